"""What can be done to a session."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Work
from longwatch.store import catalog, disk, spent
from longwatch.store.catalog import AgentRecord, ProcessId
from longwatch.store.inbox.inbox_log import Message, Progress
from longwatch.store.ledger import Ledger
from longwatch.store.records import CheckResult, ConversationTurn, Review, Until, utc_now
from longwatch.store.turn_log import View
from longwatch.store.worktrees.snapshots import Undo, Workspace

from ..errors import (
    BadRequestError,
    BusyError,
    CannotStartError,
    ConflictError,
    DiskError,
    LongwatchError,
    MissingError,
)
from ..processes.process import end_runs
from ..wording.text import plural
from ..workspaces import removal, undo_steps
from ..workspaces.threads import in_git_thread
from . import approvals, confinement, launch, states
from .reconciler import Reconciler
from .session_core import Opened, SessionCore, stopped_by
from .states import End, Phase, UnrecordedStop

MAX_AGENTS_PER_SESSION = 32
UNRECORDED_STOP = (
    "the agent was ended, but the disk cannot record the stop: {}. If the daemon ends before the "
    "disk works again, the work may go on, so stop it again then"
)

# It is given the session, its active agent and the one that is to follow, and may refuse.
AgentCheck = Callable[[catalog.Meta, AgentRecord | None, AgentRecord], None]


class InHand(NamedTuple):
    """The work that is under way or comes next. Every round and try has the first one's id."""

    message_id: str | None = None
    until: Until | None = None


class Contents(NamedTuple):
    view: View
    queue: list[Message]
    sent: list[Message]
    agents: list[AgentRecord]
    meta: catalog.Meta
    in_hand: InHand
    held: list[str]


class Acceptance(NamedTuple):
    progress: Progress
    replayed: bool = False
    text_differs: bool = False


class Stopped(NamedTuple):
    stopped: bool  # It is false if there was nothing to stop.
    cancelled: list[str]
    ended: tuple[Work, ...] = ()


class Session(SessionCore):
    """All that can be done to a session. Others get these operations and a snapshot.

    An operation writes down what is wanted, and the session's task then makes it so.
    """

    @contextlib.asynccontextmanager
    async def standing_still(self) -> AsyncIterator[Contents]:
        """Nothing is written meanwhile, so the files and a snapshot agree with the contents."""
        async with self._operation() as (ledger, _):
            queue, sent = ledger.inbox.with_status("queued"), ledger.inbox.with_status("sent")
            yield Contents(
                ledger.view,
                queue,
                sent,
                ledger.agents,
                ledger.meta,
                _in_hand(ledger),
                ledger.inbox.held,
            )

    # Messages

    async def accept(self, message: Message, *, id_is_new: bool) -> Acceptance:
        """The message goes to the active agent, and is synced before this returns."""
        settings = self._config.pool
        async with self._operation() as (ledger, _):
            inbox = ledger.inbox
            if not id_is_new and (known := await to_thread.run_sync(inbox.find, message.id)):
                return Acceptance(known, True, inbox.has_other_text(known, message.text))
            if len(inbox.open) >= (limit := settings.max_queue):
                raise BusyError(f"this session's queue is full (pool.max_queue is {limit})")
            await self._make_ready_for_work(ledger)
            message = replace(message, agent=ledger.meta.active_agent)
            return Acceptance(await to_thread.run_sync(ledger.accept, message))

    async def _make_ready_for_work(self, ledger: Ledger) -> None:
        if not self._is_at_work:
            if (
                waiting := self._pool.waiting + self._shared.pauses.waiting
            ) >= self._config.pool.max_waiting:
                line = plural(waiting, "session")
                raise BusyError(f"the line for an agent is full, with {line} (pool.max_waiting)")
            self._pool.expect(self.id)
        if ledger.meta.archived and not ledger.meta.worktree:  # A worktree is remade first.
            await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, archived=False))

    async def expect_message(self) -> None:
        """A person has begun to type, so the agent may start now and be ready in time."""
        async with self._operation() as (_, reconciler):
            await reconciler.spawn_ahead(is_held=self._holds > 0)

    async def find(self, message_id: str) -> Progress:
        async with self._operation() as (ledger, _):
            if progress := await to_thread.run_sync(ledger.inbox.find, message_id):
                return progress
        raise MissingError(f"session {self.id} has no message {message_id[:200]!r}")

    async def has_message(self, message_id: str | None) -> bool:
        with contextlib.suppress(MissingError):
            return bool(message_id and await self.find(message_id))
        return False

    async def cancel(self, message_id: str) -> Progress:
        """Cancel a message or its next try if that is queued, and say what has become of it."""
        async with self._operation() as (ledger, _):
            message = ledger.inbox.work_on(message_id)
            is_meant = message and (message.id == message_id or message.recovery)
            if message and is_meant and ledger.inbox.status_of(message.id) == "queued":
                await to_thread.run_sync(ledger.cancel, message)
                message_id = message.id
        return await self.find(message_id)

    def is_held(self, message_id: str) -> bool:
        return bool(self._open and self._open.ledger.inbox.is_held(message_id))

    async def resume(self, by: str) -> list[str]:
        """Let the held messages run. It returns their ids."""
        async with self._operation() as (ledger, _):
            if ledger.inbox.held:
                await self._make_ready_for_work(ledger)
            return await to_thread.run_sync(ledger.resume, by)

    async def decide(self, approval_id: str, verdict: approvals.Verdict) -> None:
        async with self._operation() as (_, reconciler):
            await to_thread.run_sync(reconciler.decide, approval_id, verdict)

    async def stop(
        self, by: str, *, everything: bool, only: str | None = None, turn_id: str | None = None
    ) -> Stopped:
        """End the running turn, or else the next message.

        `everything` also cancels the queue, and ends the agent if it has background work. With
        `only`, nothing is stopped but the work on that message, in whichever round it is. With
        `turn_id`, nothing is stopped unless that turn is open.
        """
        asked_at = utc_now()
        with self._held():
            try:
                result = await self._stop_first(by, only, turn_id)
            except LongwatchError as error:
                # Without its files, whose work it is cannot be told.
                if self.closed or only or turn_id:
                    raise
                unrecorded = UnrecordedStop(stopped_by(by), asked_at)
                result = await self._stop_without_writing(unrecorded, error)
            if everything:
                async with self._operation() as (ledger, reconciler):
                    for message in ledger.inbox.with_status("queued"):
                        await to_thread.run_sync(ledger.cancel, message)
                        result.cancelled.append(message.id)
                    if work := reconciler.work:
                        await reconciler.end_agent(stopped_by(by))
                        result = result._replace(ended=work)
        return result._replace(stopped=any(result))

    async def _stop_first(self, by: str, only: str | None, turn_id: str | None) -> Stopped:
        async with self._operation() as opened:
            ledger, reconciler = opened
            await reconciler.step(is_held=True)
            if turn_id and not ((turn := ledger.view.turn) and turn.start.turn_id == turn_id):
                return Stopped(False, [])
            inbox, owed = ledger.inbox, reconciler.checker.owed
            first = inbox.work_on(only) if only else inbox.first()
            is_with_agent = first and inbox.status_of(first.id) != "queued"
            is_in_turn = reconciler.phase in (Phase.WORKING, Phase.STOPPING) or ledger.has_open_turn
            if was_checking := owed and only in (None, owed.first_message_id):
                await reconciler.checker.finish(stopped_by(by).reason)
            if is_in_turn and (is_with_agent or not only):
                await reconciler.stop_turn(stopped_by(by).reason, by=by)
            elif was_checking:
                return Stopped(True, [])
            elif first:
                if is_with_agent:
                    # The agent has the message and has not begun, so there is no turn to interrupt.
                    await reconciler.end_agent(stopped_by(by))
                # Its last words may have ended the turn in a way that is tried again.
                if not (first := inbox.work_on(first.id)):
                    return Stopped(True, [])
                await to_thread.run_sync(ledger.cancel, first, stopped_by(by).reason)
                return Stopped(True, [first.id])
            else:
                return Stopped(False, [])
            turn = ledger.view.turn
        while self.view and self.view.turn is turn and self._open is opened:
            await self.changed()
        await self.open()  # This raises if the session failed while we waited.
        return Stopped(True, [])

    async def _stop_without_writing(self, stop: UnrecordedStop, error: LongwatchError) -> Stopped:
        refused = replace(stop, asked_at=None)
        self._unrecorded_stop = stop if isinstance(error, DiskError) else refused
        await to_thread.run_sync(end_runs, self._layout, self.id)
        if not isinstance(error, DiskError):
            raise error
        mark, failure = partial(disk.set_mark, self._layout.stop_mark(self.id), is_set=True), None
        async with self._lock:
            try:
                if self._unrecorded_stop:  # A new daemon would take it for a death, and go on.
                    await to_thread.run_sync(mark)
            except OSError as cause:
                failure = DiskError(UNRECORDED_STOP.format(cause.strerror))
        with contextlib.suppress(DiskError):
            await self.open()  # The room that the agent held may be enough to store its turn.
        if failure and self._unrecorded_stop:
            self._unrecorded_stop = refused
            raise failure
        return Stopped(True, [])

    async def awaiting_review(self) -> ConversationTurn | None:
        """The answer or the step of its check after which a review is owed."""
        async with self._operation() as (ledger, _):
            return ledger.unchecked if ledger.owed_step == "review" else None

    async def end_review(self, turn_id: str, ending: str, review: Review | None) -> None:
        """Store the step that is owed after this turn, if it still is. With no review it passes."""
        verdict = review.verdict if review else "approved"
        result = CheckResult(outcome="passed" if verdict == "approved" else "failed")
        async with self._operation() as (ledger, _):
            if ledger.unchecked and ledger.unchecked.id == turn_id:
                end = partial(ledger.end_check, review=review)
                await to_thread.run_sync(end, result, ending, verdict == "changes_requested")

    # Its settings and its conversation

    async def active_agent(self) -> tuple[catalog.Meta, AgentRecord]:
        """An imported session may have none, and then gets one with no provider."""
        async with self._operation() as (ledger, _):
            meta = ledger.meta
            nobody = AgentRecord(name=meta.active_agent, created_at=meta.created_at)
            return meta, ledger.agent(meta.active_agent) or nobody

    async def change(self, edit: Callable[[catalog.Meta, list[AgentRecord]], catalog.Meta]) -> None:
        """`edit` may block, and may refuse. A turn that is under way keeps its settings."""
        async with self._operation() as (ledger, _):
            await to_thread.run_sync(lambda: ledger.save_meta(edit(ledger.meta, ledger.agents)))

    async def choose_agent(self, name: str, provider: str | None, check: AgentCheck) -> None:
        """Messages that were accepted before still go to the agent that they were meant for."""
        async with self._operation() as (ledger, _):
            known = ledger.agent(name)
            if known and provider not in (None, known.provider_name):
                raise ConflictError(f"agent {name} already has the provider {known.provider}")
            if not known and len(ledger.agents) >= (limit := MAX_AGENTS_PER_SESSION):
                raise BadRequestError(f"a session can have at most {limit} agents")
            chosen = known or launch.new_agent(self._config, name, provider or name)
            meta = ledger.meta
            await to_thread.run_sync(check, meta, ledger.agent(meta.active_agent), chosen)
            meta = await to_thread.run_sync(confinement.settled, self._config, meta, chosen)
            if not known:
                await to_thread.run_sync(ledger.save_agents, [*ledger.agents, chosen])
            await to_thread.run_sync(ledger.save_meta, replace(meta, active_agent=name))

    async def reset(self) -> None:
        """Every agent forgets the conversation, and the session its grants. The turns stay."""
        async with self._operation() as (ledger, reconciler):
            await self._end_idle_agent(ledger, reconciler, "the conversation was reset")
            text = "The conversation starts afresh here."
            await to_thread.run_sync(ledger.announce, "reset", text)
            forgetful = [agent.with_conversation("") for agent in ledger.agents]
            await to_thread.run_sync(ledger.save_agents, forgetful)
            await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, grants=()))

    async def hand_off(self, holder: ProcessId) -> launch.Handoff:
        """Give the conversation to a process that is about to become the CLI's own screen."""
        meta, _ = await self.active_agent()
        files = self.holding_files() if meta.worktree else contextlib.nullcontext()
        async with files, self._operation() as (ledger, reconciler):
            agent = ledger.agent(ledger.meta.active_agent)
            if not agent or not agent.cli_session_id:
                advice = "send it a message first"
                raise ConflictError(f"session {self.id} has no conversation yet; {advice}")
            handoff = await to_thread.run_sync(launch.interactive, self._config, ledger)
            await self._end_idle_agent(ledger, reconciler, "the conversation was handed off")
            await to_thread.run_sync(ledger.mark_unfinished)
            await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, handed_to=holder))
            text = (
                "The conversation went to the CLI's own screen. "
                "What was said there is not stored here."
            )
            await to_thread.run_sync(ledger.announce, "handoff", text)
            return handoff

    async def way_in(self, *, as_agent: bool) -> launch.WayIn:
        async with self._operation() as (ledger, _):
            if ledger.meta.worktree:
                self._worktree.check_present(ledger.meta)
            find = partial(launch.way_in, self._config, ledger, as_agent=as_agent)
            return await to_thread.run_sync(find)

    async def renew_walls(self) -> None:
        """A landing's hooks get the walls that the session's settings give now."""
        async with self._operation() as (ledger, _):
            agent = ledger.agent(ledger.meta.active_agent)
            if self._layout.confined(self.id).exists():
                await to_thread.run_sync(launch.walls_for, self._config, ledger, agent)

    async def check_conversation(self) -> None:
        """Have the CLI open the conversation that is being adopted, so a wrong id fails now."""
        with self._held():
            async with self._operation() as opened:
                await opened.reconciler.spawn(opened.ledger.meta.active_agent)
            await self._await_response(opened)
            opened.reconciler.probe()
            await self._await_response(opened)

    async def _await_response(self, opened: Opened) -> None:
        async with self._operation() as (_, reconciler):
            await reconciler.step(is_held=True)
        while self._open is opened and reconciler.phase in (*states.AWAITED, Phase.EXITED):
            await self.changed()
        if self._open is not opened or reconciler.phase is Phase.ABSENT:
            cause = opened.reconciler.start_failure or self._fault
            raise CannotStartError(f"cannot open that conversation: {cause}")

    async def _end_idle_agent(self, ledger: Ledger, reconciler: Reconciler, reason: str) -> None:
        self._check_idle(ledger, reconciler)
        await reconciler.end_agent(End(reason, is_fault=False))

    def _check_idle(self, ledger: Ledger, reconciler: Reconciler) -> None:
        if holder := ledger.meta.handed_to:
            raise ConflictError(f"session {self.id} is open in the CLI, in process {holder.pid}")
        is_busy = reconciler.phase in (Phase.REPLAYING, Phase.WORKING, Phase.STOPPING)
        if is_busy or ledger.inbox.first() or ledger.is_in_flight or ledger.unchecked:
            state = (
                f"paused, because {wait.reason}" if (wait := reconciler.dispatcher.wait) else "busy"
            )
            raise ConflictError(f"session {self.id} is {state}; wait for it, or stop it first")

    # Its worktree

    async def settled(self) -> None:
        """Wait until the files of the last finished turn are recorded."""
        await self.open()
        while self._open and self._worktree.is_behind(self._open.ledger):
            await self.changed()

    @contextlib.asynccontextmanager
    async def holding_files(self, *, must_exist: bool = True) -> AsyncIterator[catalog.Meta]:
        """Lets in one operation on the worktree at a time, and starts no message meanwhile."""
        async with self._operation() as (ledger, reconciler):
            if not ledger.meta.worktree:
                raise ConflictError(
                    f"session {self.id} has no worktree; `ask --worktree` starts one that has"
                )
            self._check_idle(ledger, reconciler)  # A refusal need not wait for a long setup.
        async with self._worktree.holding():
            async with self._operation() as (ledger, reconciler):
                self._check_idle(ledger, reconciler)
            with trio.CancelScope(shield=True):  # Each run of git has a time limit.
                await self._worktree.catch_up()
            async with self._writing() as ledger:
                meta = ledger.meta
            if must_exist:
                self._worktree.check_present(meta)
            yield meta

    async def record_files(self) -> Workspace:
        async with self._worktree.holding():
            return await self._worktree.record()

    async def make_worktree(self) -> None:
        """Make its worktree, unless that is there."""
        async with self._worktree.holding():
            with trio.CancelScope(shield=True):
                await self._worktree.check_out()

    async def undo(self, wish: undo_steps.Wish, *, dry_run: bool) -> Undo:
        async with self.holding_files():
            with trio.CancelScope(shield=True):
                undo = await self._worktree.undo(wish, dry_run=dry_run)
        return undo

    async def end_idle_agent(self, reason: str) -> None:
        async with self._operation() as opened:
            await self._end_idle_agent(*opened, reason)

    async def announce(self, notice: str, text: str, turn_id: str | None = None) -> None:
        """Add a system turn. With a `turn_id`, a repeat adds nothing."""
        async with self._writing() as ledger:
            await to_thread.run_sync(ledger.announce, notice, text, turn_id)

    # Its end

    async def hide(self, reason: str) -> None:
        """Archive a session that has no worktree. No message can come between the two steps."""
        async with self._operation() as (ledger, reconciler):
            await self._end_idle_agent(ledger, reconciler, reason)
            await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, archived=True))
        self._news.changed(self.id)

    async def check_removable(self, *, force: bool) -> removal.Plan:
        """Raise if a removal would be refused."""
        return await in_git_thread(self.id, removal.plan, self._layout, self.id, force)

    async def remove(
        self,
        *,
        force: bool,
        refuse: Callable[[], None] | None = None,
        tear_down: Callable[[], str] | None = None,
    ) -> str:
        """This works on a damaged session too. It says what it left in the repository, if anything.

        `refuse` is asked last, under the lock, and may raise. With it, no agent is disturbed first.
        `tear_down` blocks, and is called once nothing can refuse any more.
        """
        layout = self._layout
        await self.check_removable(force=force)  # It comes first, so a refusal disturbs nothing.
        with self._held(), trio.CancelScope(shield=True):
            if not refuse:
                with contextlib.suppress(LongwatchError):
                    async with self._operation() as (_, reconciler):
                        await reconciler.end_agent(End("the session was removed", is_fault=False))
                        await reconciler.checker.discard()
            async with self._worktree.excluded(), self._lock:
                self._check_usable()
                if refuse:
                    await to_thread.run_sync(refuse)
                await self._close_files()
                await to_thread.run_sync(end_runs, layout, self.id)
                # The agent can add no more now.
                plan = await self.check_removable(force=force)
                failure = (
                    await in_git_thread(self.id, tear_down) if tear_down and plan.worktree else ""
                )
                remark = await in_git_thread(self.id, removal.remove, layout, self.id, plan)
                await to_thread.run_sync(spent.remove_session, layout, self.id, self._news.repaired)
                self._close_as_removed()
        return "; ".join(filter(None, (failure, remark)))

    async def leave(self, reason: LongwatchError, *, end_agent: bool) -> None:
        """The daemon is going. With `end_agent`, an open turn is stored as truncated."""
        if end_agent:
            try:
                async with self._operation() as (_, reconciler):
                    await reconciler.end_agent(
                        End("the daemon was shut down", is_fault=False, cause="death")
                    )
                    await reconciler.checker.discard()
            except LongwatchError:
                with contextlib.suppress(OSError):
                    await to_thread.run_sync(end_runs, self._layout, self.id)
        if self._open and self._open.ledger.meta.worktree:
            await self._worktree.leave(end_setup=end_agent)
        async with self._lock:
            if end_agent and self._open and not self._has_work:
                with contextlib.suppress(OSError):
                    await to_thread.run_sync(self._open.ledger.mark_finished)
            await self._close_files()
            self._close(reason)


def _in_hand(ledger: Ledger) -> InHand:
    if ledger.has_open_turn:
        message = ledger.inbox.first("running")
    elif ledger.unchecked and (owed := ledger.unchecked.until):
        return InHand(owed.first_message_id, owed)
    else:
        message = ledger.inbox.first()
    if not message:
        return InHand()
    return InHand(message.work_ids[0], message.until)
