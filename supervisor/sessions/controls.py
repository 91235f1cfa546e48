"""What a person can do to a session beyond sending it messages."""

import contextlib

from msgspec.structs import replace
from trio import to_thread

from longwatch.store.catalog import AgentRecord
from longwatch.store.inbox import Message
from longwatch.store.layout import is_id
from longwatch.store.records import utc_now

from ..config import explain_unknown
from ..errors import BadRequestError, CannotStartError, ConflictError, DiskError, LongwatchError
from ..processes import tree
from ..service import schemas
from . import launch
from .agent import Ending
from .context import Context
from .session import Session, end_processes
from .worker import Worker

MAX_AGENTS_PER_SESSION = 32


async def stop(context: Context, session: Session, request: schemas.StopRequest) -> schemas.Stopped:
    """End the running turn. With none, cancel the message that is next."""
    result = schemas.Stopped(stopped=False, cancelled=[])
    reason = f"stopped by {request.by}"

    async def cancel(worker: Worker, messages: list[Message]) -> None:
        for message in messages:
            await to_thread.run_sync(worker.ledger.cancel, message)
            result.cancelled.append(message.id)
            result.stopped = True

    with session.held():
        try:
            async with session.operation() as worker:
                agent, inbox = worker.agent, worker.ledger.inbox
                if agent:
                    await agent.read_some()
                if agent and (worker.ledger.view.turn or agent.parser.in_turn):
                    await agent.request_stop(reason, by=request.by)
                    result.stopped = True
                elif first := inbox.first():
                    if inbox.progress[first.id].status != "queued":
                        # It has the message and has not begun, so there is no turn to interrupt.
                        await worker.end_agent(Ending(reason, is_fault=False))
                    await cancel(worker, [first] if first.id in inbox.open else [])
                    result.stopped = True
                turn = worker.ledger.view.turn
            while turn and session.view and session.view.turn is turn and session.worker is worker:
                await session.changed.wait()
            async with session.operation():
                pass  # This raises if the session failed while we waited.
        except LongwatchError as error:
            if session.closed:
                raise
            # Nothing can be written down, but the work can still be made to stop.
            session.ending = Ending(reason, is_fault=False)
            await to_thread.run_sync(end_processes, context.layout, session.id)
            if not isinstance(error, DiskError):
                raise
            result.stopped = True
            with contextlib.suppress(DiskError):
                async with session.operation():
                    pass  # The room that the agent held may now be enough to store its turn.
        if request.all:
            async with session.operation() as worker:
                await cancel(worker, worker.ledger.inbox.with_status("queued"))
    return result


async def choose_agent(context: Context, worker: Worker, choice: schemas.AgentChoice) -> None:
    """Messages that were accepted before still go to the agent that they were meant for."""
    ledger = worker.ledger
    known = ledger.agent(choice.name)
    if known and choice.provider not in (None, known.provider.partition("/")[2]):
        raise ConflictError(f"agent {known.name} already has the provider {known.provider}")
    if not known:
        if len(ledger.agents) >= MAX_AGENTS_PER_SESSION:
            raise BadRequestError(f"a session can have at most {MAX_AGENTS_PER_SESSION} agents")
        newcomer = new_agent(context, choice.name, choice.provider or choice.name)
        await to_thread.run_sync(ledger.save_agents, [*ledger.agents, newcomer])
    await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, active_agent=choice.name))


def new_agent(context: Context, name: str, provider: str, conversation: str = "") -> AgentRecord:
    if provider not in context.config.providers:
        raise BadRequestError(explain_unknown(context.config, "provider", provider))
    if not is_id(name):
        raise BadRequestError(f"{name[:140]!r} is not a valid name for an agent")
    stamp = launch.stamp(context.config, provider)
    return AgentRecord(name=name, provider=stamp, cli_session_id=conversation, created_at=utc_now())


async def reset(worker: Worker) -> None:
    """Every agent forgets the conversation, and the session its grants. The stored turns stay."""
    ledger = worker.ledger
    await _end_idle_agent(worker, "the conversation was reset")
    await to_thread.run_sync(ledger.announce, "reset", "The conversation starts afresh here.")
    forgetful = [replace(agent, cli_session_id="") for agent in ledger.agents]
    await to_thread.run_sync(ledger.save_agents, forgetful)
    await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, grants=()))


async def hand_off(context: Context, worker: Worker, pid: int) -> schemas.Handoff:
    """Give the conversation to a process that is about to become the CLI's own screen."""
    ledger = worker.ledger
    agent = ledger.agent(ledger.meta.active_agent)
    if not agent or not agent.cli_session_id:
        raise ConflictError(f"session {worker.id} has no conversation yet; send it a message first")
    if not (holder := tree.identify(pid)):
        raise BadRequestError(f"there is no process {pid}")
    handoff = await to_thread.run_sync(launch.interactive, context.config, ledger)
    await _end_idle_agent(worker, "the conversation was handed off")
    await to_thread.run_sync(ledger.mark_unfinished)
    await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, handed_to=holder))
    text = "The conversation went to the CLI's own screen. What was said there is not stored here."
    await to_thread.run_sync(ledger.announce, "handoff", text)
    return handoff


async def check_conversation(session: Session) -> None:
    """Have the CLI open the conversation that is being adopted, so that a wrong id fails now."""
    with session.held():
        async with session.operation() as worker:
            agent = await worker.spawn(worker.ledger.meta.active_agent)
        has_probed = False
        while session.worker is worker and worker.agent is agent:
            if agent.can_take_message and has_probed:
                return
            if agent.can_take_message:
                agent.probe()
                has_probed = True
            await session.changed.wait()
    failure = worker.start_failure.message if worker.start_failure else session.fault
    raise CannotStartError(f"cannot open that conversation: {failure}")


async def _end_idle_agent(worker: Worker, reason: str) -> None:
    if holder := worker.ledger.meta.handed_to:
        raise ConflictError(f"session {worker.id} is open in the CLI, in process {holder.pid}")
    if worker.ledger.inbox.open or (worker.agent and worker.agent.busy):
        raise ConflictError(f"session {worker.id} is busy; wait for it, or stop it first")
    await worker.end_agent(Ending(reason, is_fault=False))
