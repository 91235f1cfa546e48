"""A session whose files are open: it recovers, starts agents, and hands them messages.

A worker keeps nothing that is not on disk or cheap to lose. On any fault the session drops it and
opens another, by the same path as at boot.
"""

import math
from collections.abc import Callable

import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import AgentError
from longwatch.store import Repair, disk
from longwatch.store.inbox import Message
from longwatch.store.ledger import Ledger
from longwatch.store.runs import list_runs
from longwatch.store.store import CRASH_REASON

from ..errors import CannotStartError
from ..processes import resources, tree
from ..processes.process import AgentProcess, end_run
from . import budget, launch
from .agent import Agent, Ending
from .context import Alarm, Context
from .syncer import Syncer

START_BACKOFF_SECONDS = (0.25, 1.0)  # after these, the next failure is the message's
HANDOFF_POLL_SECONDS = 0.25
SHORTAGE_POLL_SECONDS = 1.0
CATCH_UP_SECONDS = 1.0
DOUBT_REASON = (
    "the session's inbox was damaged, so it is not known whether this message had begun; "
    "send it again if it is still wanted"
)

log = structlog.get_logger()


class Worker:
    def __init__(
        self, context: Context, ledger: Ledger, alarm: Alarm, on_output: Callable[[], None]
    ) -> None:
        self.id = ledger.session_id
        self.ledger = ledger
        self.agent: Agent | None = None
        self.start_failure: AgentError | None = None
        self.blocked: str | None = None
        self._context, self._alarm = context, alarm
        self._on_output = on_output
        self._failing, self._failed_starts = "", 0  # which message, and how often
        self._not_before = -math.inf
        self._is_adopting = False
        self._syncer = Syncer(context.nursery, ledger.layout.inflight(self.id), alarm)

    async def recover(self, ending: Ending) -> None:
        """Adopt the agent that the last worker left, or store what it had said and clear up.

        `ending` is why that agent ended, if it has.
        """
        ledger = self.ledger
        await to_thread.run_sync(ledger.open)
        await to_thread.run_sync(disk.sweep, ledger.layout.runs(self.id))
        for run in list_runs(ledger.layout, self.id):
            # There is at most one: a run is removed before the next is made.
            await self.end_agent(Ending("another agent took its place"))
            if not (record := await to_thread.run_sync(run.read)):
                # Normally there is no process yet. After fsck took out a damaged record, there is.
                if await to_thread.run_sync(end_run, run, None):
                    self._report("an agent's run had no record", "ended the agent")
                await to_thread.run_sync(run.remove)
                continue
            await self._adopt(AgentProcess(run, record), ending)
        unknown = ledger.inbox.with_status("sent")
        if not self.agent and (unknown or ledger.view.turn or ledger.inbox.with_status("running")):
            await to_thread.run_sync(ledger.fail, unknown, "interrupted", CRASH_REASON)
            self._report("a turn was in flight and has no agent", "recovered it as truncated")

    async def _adopt(self, process: AgentProcess, ending: Ending) -> None:
        agent = self._take(process)
        self._context.pool.occupy(self.id)
        # A long backlog is left to the steps, between which the session can be used.
        if not agent.exited:
            await agent.catch_up(CATCH_UP_SECONDS)
            self._is_adopting = True
            await self._finish_adoption(agent)
            return
        await to_thread.run_sync(process.cut_spool, process.spool_size)  # This frees its reserve.
        await agent.catch_up(CATCH_UP_SECONDS)
        if ending.reason or not agent.is_behind or agent.breakdown():
            await self.end_agent(ending)

    async def _finish_adoption(self, agent: Agent) -> None:
        process, ledger = agent.process, self.ledger
        if agent.is_behind and not agent.breakdown():
            return
        self._is_adopting = False
        if breakdown := agent.breakdown():
            self._report(breakdown.reason, "ended the agent")
            await self.end_agent(breakdown)
            return
        if not agent.parser.ready:
            # How much of the handshake it got is unknown, and it has nothing to lose.
            await self.end_agent(Ending("the daemon restarted", is_fault=False))
            return
        is_open = ledger.view.turn or ledger.inbox.with_status("running")
        if is_open and not (agent.parser.in_turn or agent.parser.approvals):
            await to_thread.run_sync(ledger.fail, [], "interrupted", CRASH_REASON)
            self._report("a turn was open that its agent is not in", "recovered it as truncated")
        await to_thread.run_sync(process.keep_reserve)
        process.resume()  # in case it was paused for a full disk
        agent.probe()  # Its answer also shows whether the spool was cut while nobody watched.
        pid = process.record.process and process.record.process.pid
        self._report(f"agent process {pid} had no daemon", "adopted it")
        self._context.metrics.adoptions.inc()

    def _take(self, process: AgentProcess) -> Agent:
        try:
            self.agent = Agent(self._context, self.ledger, self._alarm, process, self._on_output)
        except BaseException:
            process.close()
            raise
        if process.is_ours:
            self._context.runs[process.run.path] = process.record.process
        return self.agent

    @property
    def is_disturbed(self) -> bool:
        """Whether another program may have changed one of its files. Any thread may ask."""
        agent = self.agent
        return self.ledger.is_disturbed or bool(agent and agent.process.record_is_disturbed)

    def mend(self) -> None:
        """It blocks."""
        self.ledger.mend()
        if self.agent and self.agent.process.mend_record():
            self._report("run.json was changed while in use", "wrote it again from memory")

    async def close(self) -> None:
        """Let go of the files. The agent lives on."""
        if self.agent:
            self.agent.close()
        await to_thread.run_sync(self.ledger.close)

    @property
    def has_work(self) -> bool:
        ledger = self.ledger
        return bool(self.agent or ledger.inbox.open or ledger.view.turn or ledger.meta.handed_to)

    def stream_text(self) -> bool:
        """False if a whole step is needed."""
        if not self.agent or not self.agent.stream_text():
            return False
        self._sync_soon()
        return True

    async def step(self, *, held: bool) -> None:
        """Look at everything once, do what is due, and set the alarm for what is not yet."""
        if self._syncer.failure:
            raise self._syncer.failure
        if self.agent and (ending := await self.agent.tend()):
            await self.end_agent(ending)
        if self.agent and self._is_adopting:
            await self._finish_adoption(self.agent)
        await self._check_handoff()
        was_blocked, self.blocked = self.blocked, None
        first = self.ledger.inbox.first("queued")
        may_start = self._context.accepting and not held and not self.ledger.meta.handed_to
        if self.agent and self.agent.busy:
            if may_start:
                await self._steer(self.agent)
        elif first and may_start:
            await self._start(first)
        if self.blocked and not was_blocked:
            log.warning("agent held back", session=self.id, reason=self.blocked)
        await self._retire_if_idle(is_needed=bool(first) or held)
        if self.agent:
            await self.agent.flush()
        self._sync_soon()

    async def end_agent(self, ending: Ending) -> None:
        if not (agent := self.agent):
            return
        failure = await agent.finish(ending)
        self.agent, self._is_adopting = None, False
        agent.close()
        self._context.runs.pop(agent.process.run.path, None)
        log.info("agent ended", session=self.id, run=agent.process.run.id)
        self._alarm.ring()
        self.start_failure = failure
        if failure and failure.kind != "conversation_lost":
            await self._count_failed_start(failure)

    async def spawn(self, agent_name: str) -> Agent:
        config = self._context.config
        process = await to_thread.run_sync(launch.launch, config, self.ledger, agent_name)
        agent = self._take(process)
        self._context.pool.occupy(self.id)
        agent.greet()
        pid = process.record.process and process.record.process.pid
        log.info("agent started", session=self.id, provider=process.record.provider, pid=pid)
        return agent

    async def _start(self, message: Message) -> None:
        agent, config = self.agent, self._context.config
        if self.ledger.inbox.progress[message.id].doubted:
            await to_thread.run_sync(self.ledger.fail, [message], "interrupted", DOUBT_REASON)
            self._alarm.ring()
            return
        if reason := budget.overspent(config.limits, self.ledger):
            await self._fail(message, reason)
            return
        if agent and agent.name != message.agent:
            await self.end_agent(Ending("another agent took over", is_fault=False))
        elif agent and agent.process.displaced:
            fault = "the agent's output file was removed or replaced"
            self._report(fault, "starting another agent")
            await self.end_agent(Ending(fault, is_fault=False))
        elif agent and agent.is_outdated and not agent.parser.background_tasks:
            await self.end_agent(Ending("its settings changed", is_fault=False))
        if not self.agent:
            if not self._alarm.passed(self._not_before) or not self._context.pool.acquire(self.id):
                return
            self.blocked = resources.shortage(config.limits, config.state_dir)
            if self.blocked:
                self._alarm.ring_in(SHORTAGE_POLL_SECONDS)
                return
            try:
                await self.spawn(message.agent)
            except CannotStartError as error:
                await self._fail(message, str(error))
        # Ending the last agent may have put an earlier message back, so look again.
        is_next = self.ledger.inbox.first("queued") is message
        if self.agent and self.agent.can_take_message and is_next:
            await self.agent.deliver(message)

    async def _steer(self, agent: Agent) -> None:
        turn = self.ledger.view.turn
        if not (turn and agent.parser.in_turn):
            return
        for message in self.ledger.inbox.steering():
            if message.agent == agent.name and not turn.stop and agent.can_take_message:
                await agent.deliver(message)

    async def _count_failed_start(self, failure: AgentError) -> None:
        if not (first := self.ledger.inbox.first("queued")):
            return
        if self._failing != first.id:
            self._failing, self._failed_starts = first.id, 0
        log.warning("agent failed to start", session=self.id, attempt=self._failed_starts + 1)
        if self._failed_starts < len(START_BACKOFF_SECONDS):
            self._not_before = trio.current_time() + START_BACKOFF_SECONDS[self._failed_starts]
            self._failed_starts += 1
        else:
            attempts = self._failed_starts + 1
            await self._fail(first, f"could not start, in {attempts} attempts: {failure.message}")

    async def _fail(self, message: Message, reason: str) -> None:
        await to_thread.run_sync(self.ledger.fail, [message], "failed", reason, "start")
        self._alarm.ring()

    async def _retire_if_idle(self, *, is_needed: bool) -> None:
        agent, pool = self.agent, self._context.pool
        if agent:
            is_idle = not (agent.busy or agent.parser.background_tasks or is_needed)
            pool.set_idle(self.id, is_idle)
            if not is_idle:
                agent.idle_since = None
                return
            agent.idle_since = agent.idle_since or trio.current_time()
            timeout = self._context.config.pool.idle_timeout
            if not (self._alarm.passed(agent.idle_since + timeout) or pool.wants_back(self.id)):
                return
            await self.end_agent(Ending("it was idle", is_fault=False))
        if not is_needed or self.ledger.meta.handed_to:
            pool.release(self.id)

    async def _check_handoff(self) -> None:
        meta = self.ledger.meta
        if meta.handed_to and tree.is_alive(meta.handed_to):
            self._alarm.ring_in(HANDOFF_POLL_SECONDS)
        elif meta.handed_to:
            await to_thread.run_sync(self.ledger.save_meta, replace(meta, handed_to=None))

    def _sync_soon(self) -> None:
        if self.ledger.has_unsynced:
            self._syncer.note_write()

    def _report(self, fault: str, action: str) -> None:
        self._context.report(Repair(self.id, fault, action))
