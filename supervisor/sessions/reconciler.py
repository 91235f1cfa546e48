"""Brings a session's agent into line with its files, by doing what `states.decide` says."""

import contextlib
import signal
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Literal

import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Cause, Chosen, Work
from longwatch.parsers.commands import Command
from longwatch.store import InflightEntry, Repair, TurnEvent, disk, history
from longwatch.store.catalog import with_cli_session_id
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.ledger import Ledger
from longwatch.store.records import WITH_SUB_AGENTS, Moment, as_moment, moment_of, utc_now
from longwatch.store.runs import list_runs
from longwatch.store.turn_log import CRASH_REASON

from ..errors import BadRequestError, CannotStartError
from ..processes import resources, tree
from ..processes.process import AgentProcess, end_run
from . import approvals, launch, limits, own_commands, states
from .agent_run import AgentRun
from .checker import Checker
from .dispatcher import Dispatcher
from .live_agents import Footprint
from .shared import Shared
from .states import NEVER, NOW, Action, Do, End, FailTurn, Phase, Refuse, Report
from .text_path import TextPath
from .worktree_keeper import WorktreeKeeper

CATCH_UP_SECONDS = 1.0  # A longer backlog is left to the steps, between which a stop can come.
STDIN_RETRY_SECONDS = 0.01
DECISIONS_PER_STEP = 32  # After so many, whoever waits for the session's lock gets a turn.

log = structlog.get_logger()


class Reconciler:
    """Owns the phase and the agent's run, for as long as the session's files are open.

    It keeps nothing that is not on disk or cheap to lose. On any fault the session drops it and
    makes another, by the same path as at boot. The caller holds the session's lock.
    """

    def __init__(
        self,
        shared: Shared,
        ledger: Ledger,
        text_path: TextPath,
        worktree: WorktreeKeeper,
        wake: Callable[[], None],
    ) -> None:
        self.phase = Phase.ABSENT
        self._shortage: str | None = None
        self.start_failure = ""  # This is why the last agent could not start.
        self._config, self._pool, self._agents = shared.config, shared.pool, shared.agents
        self._news, self._offers = shared.news, shared.offers
        self._id, self._ledger, self._text_path = ledger.session_id, ledger, text_path
        self._worktree, self._wake = worktree, wake
        self._since = trio.current_time()
        self._run: AgentRun | None = None
        self._unwatch: Callable[[], None] | None = None
        self._unwatch_gate: Callable[[], None] = lambda: None
        self._failed_starts = "", 0  # These are a message's id, and how often it has had one.
        self._failed_at = self._shortage_seen_at = self._handoff_checked_at = NOW
        self._times: dict[datetime, float] = {}
        self._told: set[str] = set()  # The journal knows that these requests wait.
        self.checker = Checker(shared, ledger, wake)
        self.dispatcher = Dispatcher(shared, ledger)

    @property
    def blocked(self) -> str | None:
        """Why no agent may start just now."""
        return self.dispatcher.reason or self._shortage

    @property
    def pid(self) -> int | None:
        return self._run.pid if self._run else None

    @property
    def is_confined(self) -> bool:
        return bool(self._run.hosts if self._run else self._ledger.meta.confined)

    @property
    def work(self) -> tuple[Work, ...]:
        return self._run.work if self._run else ()

    @property
    def footprint(self) -> Footprint | None:
        return self._agents.footprint(self._run.directory) if self._run else None

    @property
    def is_disturbed(self) -> bool:
        """Whether another program may have changed one of the files. Any thread may ask."""
        run = self._run
        return self._ledger.is_disturbed or bool(run and run.process.record_is_disturbed)

    def mend(self) -> None:
        """It blocks."""
        self._ledger.mend()
        if self._run:
            self._run.mend()

    # Coming and going

    async def recover(self, stop: states.UnrecordedStop | None) -> None:
        """Take up the agent that was left, or store what it had said and clear up.

        No later round or try follows a `stop`. If it ended nothing, it was for the next message.
        """
        ledger, end = self._ledger, stop.end if stop else None
        self.dispatcher.open()
        await to_thread.run_sync(disk.sweep, ledger.layout.runs(self._id))
        for directory in list_runs(ledger.layout, self._id):
            # There should be at most one, since a run is removed before the next is made.
            await self.end_agent(End("another agent took its place", cause="death"))
            if not (record := await to_thread.run_sync(directory.read)):
                # Normally there is no process yet. After fsck took out a damaged record, there is.
                if await to_thread.run_sync(end_run, directory, None):
                    self._report("an agent's run had no record", "ended the agent")
                await to_thread.run_sync(directory.remove)
                continue
            run = self._take(process := AgentProcess(directory, record), "found")
            if not process.alive:
                await to_thread.run_sync(process.cut_spool)
            if end:
                await self.end_agent(end)
            else:
                await run.catch_up(CATCH_UP_SECONDS)
        if not self._run and ledger.is_in_flight:
            unbegun = ledger.inbox.with_status("sent")
            cause = end.cause if end else "death"
            await to_thread.run_sync(ledger.fail, unbegun, "interrupted", CRASH_REASON, "", cause)
            self._report("a turn was in flight and has no agent", "recovered it as truncated")
        await self.checker.recover()
        if end and self.checker.owed:
            await self.checker.finish(end.reason)
        if stop and (first := ledger.inbox.first("queued")):
            ended_at = await to_thread.run_sync(history.last_ending, ledger.layout, self._id)
            is_for_it = stop.asked_at and not (ended_at and ended_at >= stop.asked_at)
            if first.continues or is_for_it:
                await to_thread.run_sync(ledger.cancel, first, stop.end.reason)
        await self._worktree.recover(ledger)
        await self._advance(is_held=True)

    def close(self, *, pause: bool = False) -> None:
        """Let go of the agent, which lives on."""
        run, self._run = self._run, None
        unwatch, self._unwatch = self._unwatch, None
        if unwatch:
            unwatch()
            self._unwatch_gate()
            self._unwatch_gate = lambda: None
        if run:
            try:
                if pause:
                    run.process.signal_group(signal.SIGSTOP)
            finally:
                run.process.close()

    async def spawn(self, agent_name: str) -> None:
        def start() -> AgentProcess:
            config, meta, agent = self._config, self._ledger.meta, self._ledger.agent(agent_name)
            defaults = self._offers.of(config, meta, agent).offer.defaults if agent else Chosen()
            return launch.launch(config, self._ledger, agent_name, defaults)

        process = await to_thread.run_sync(start)
        run = self._take(process, "spawned")
        log.info("agent started", session=self._id, provider=process.record.provider, pid=run.pid)

    async def spawn_ahead(self, *, is_held: bool) -> None:
        """Start the active agent before its message, if that costs nobody else anything.

        No failure is reported, since the message will meet it too.
        """
        config = self._config
        if self.phase is Phase.IDLE:  # An agent that is here must not leave in mid-sentence.
            self._since = trio.current_time()
        if not self._snapshot(is_held).may_start_ahead:
            return
        is_suitable = await to_thread.run_sync(launch.may_start_ahead, self._ledger)
        is_short = resources.shortage(config.limits, config.state_dir)
        if is_suitable and not is_short and self._pool.take_if_spare(self._id):
            with contextlib.suppress(CannotStartError):
                await self.spawn(self._ledger.meta.active_agent)
            if self._run:
                self._run.is_ahead = True

    async def end_agent(self, end: End) -> None:
        if not (run := self._run):
            return
        failure, was_watched = await run.finish(end), self._unwatch is not None
        self.close()
        if was_watched:
            self._agents.forget(run.directory)
        self._enter(Phase.ABSENT)
        self._told = set()
        log.info("agent ended", session=self._id, run=run.directory.name)
        self.start_failure = failure.message if failure else ""
        first = self._ledger.inbox.first("queued")
        if first and failure and failure.kind != "conversation_lost":
            attempt = self._failed_starts_of(first.id) + 1
            self._failed_starts, self._failed_at = (first.id, attempt), trio.current_time()
            log.warning("agent failed to start", session=self._id, attempt=attempt)

    async def kill_agent(self) -> None:
        """End the process, and store nothing. This is for when its files are no longer there."""
        await self.checker.discard()
        if run := self._run:
            await to_thread.run_sync(run.process.end)
            run.process.reap()
            self._agents.forget(run.directory)
            self._report("the directory of a running agent was removed", "ended the agent")

    def probe(self) -> None:
        if self._run:
            self._run.probe()

    def decide(self, approval_id: str, verdict: approvals.Verdict) -> None:
        """Store what a person has decided. It blocks."""
        if self._run:
            self._run.decide(approval_id, verdict)
        else:
            approvals.record(self._ledger, approval_id, verdict)

    async def stop_turn(
        self,
        reason: str,
        *,
        by: str,
        is_failure: bool = False,
        cause: Cause | None = None,
        resets_at: Moment | None = None,
    ) -> None:
        """Write down the wish. The next step acts on it, under this daemon or the next."""
        earlier = turn.stop if (turn := self._ledger.view.turn) else None
        if not earlier or (earlier.cause and not cause):
            entry = InflightEntry(
                type="stop", text=reason, by=by, is_error=is_failure, cause=cause, end_at=resets_at
            )
            if any(work.is_sub_agent for work in self.work):
                entry.scope = WITH_SUB_AGENTS
            await to_thread.run_sync(self._ledger.note, entry)

    def _take(self, process: AgentProcess, origin: Literal["spawned", "found"]) -> AgentRun:
        def on_exit() -> None:
            run.note_exit()
            self._wake()

        def on_gate_exit() -> None:
            run.note_gate_exit()
            self._wake()

        try:
            run = self._run = AgentRun(self._config, self._news, self._ledger, process, origin)
        except BaseException:
            process.close()
            raise
        if process.alive:
            self._pool.occupy(self._id)
            on_output = partial(self._text_path.on_output, run)
            self._unwatch = self._agents.watch(process, on_output, on_exit)
            if run.hosts and (gate := process.record.gate):
                watch = self._agents.monitor.watch
                self._unwatch_gate = watch(run.hosts.log, gate, self._wake, on_gate_exit)
        else:
            run.note_exit()
        return run

    # Steps

    async def step(self, *, is_held: bool) -> float:
        """Read what the agent wrote, and do all that is due. It returns when to step again."""
        if self._run:
            await self._run.read()
        return await self._advance(is_held=is_held)

    async def _advance(self, *, is_held: bool) -> float:
        for _ in range(DECISIONS_PER_STEP):
            decision = states.decide(self._snapshot(is_held), trio.current_time())
            if not decision.cause:
                break
            self._enter(decision.phase)
            for action in decision.actions:
                await self._perform(action)
        if not (run := self._run):
            return decision.deadline
        retry = trio.current_time() + STDIN_RETRY_SECONDS if await run.flush() else NEVER
        return NOW if run.has_more else min(decision.deadline, retry)

    def _enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase, self._since, self._times = phase, trio.current_time(), {}

    async def _perform(self, action: Action) -> None:
        ledger, first = self._ledger, self._ledger.inbox.first("queued")
        match action:
            case End():
                await self.end_agent(action)
            case FailTurn(reason, by, cause):
                await self.stop_turn(reason, by=by, is_failure=True, cause=cause)
            case Refuse(cannot_start=True) if first and self.dispatcher.agent != first.agent:
                self.dispatcher.give_up_on_fallback(action.reason)
                self._failed_starts = "", 0
            case Refuse(reason, status):
                assert first
                kind = "start" if status == "failed" else ""
                await to_thread.run_sync(ledger.fail, [first], status, reason, kind)
            case Report(reason, remedy):
                self._report(reason, remedy)
            case Do.ASK_FOR_SLOT:
                self._pool.acquire(self._id, is_attended=self.dispatcher.is_attended)
            case Do.RELEASE_SLOT:
                self._pool.release(self._id)
                self._shortage = None
            case Do.SPAWN:
                assert first
                await self._spawn_if_there_is_room(first)
            case Do.JUDGE_FALLBACK:
                await self.dispatcher.judge_fallback()
            case Do.OBEY:
                assert first
                await self._obey(first)
            case Do.TELL_OF_UNKNOWN_COST:
                await to_thread.run_sync(limits.tell_of_unknown_cost, ledger)
            case Do.START_CHECK:
                await self.checker.start()
            case Do.FINISH_CHECK:
                await self.checker.finish(background=self.work)
            case Do.RECORD_FILES:
                self._worktree.start_catching_up()
            case Do.PREPARE_WORKTREE:
                self._worktree.start_preparing()
            case Do.END_PAUSE:
                await to_thread.run_sync(ledger.end_pause)
            case Do.CLOSE_TURN:
                await to_thread.run_sync(ledger.fail, [], "interrupted", CRASH_REASON, "", "death")
            case Do.CHECK_HANDOFF:
                self._handoff_checked_at = trio.current_time()
                if not tree.is_alive(ledger.meta.handed_to):
                    await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, handed_to=None))
            case _:
                assert self._run
                await self._perform_with(self._run, action)

    async def _perform_with(self, run: AgentRun, action: Do) -> None:
        ledger = self._ledger
        match action:
            case Do.ADOPT:
                await run.resume()
                run.probe()
                fault = f"agent process {run.pid} had no daemon"
                self._news.repaired(Repair(self._id, fault, "adopted it", routine=True))
                self._news.metrics.adoptions += 1
            case Do.SETTLE_PROBE:
                await run.settle_probe()
            case Do.FORGET_PROBE:
                run.forget_probe()
            case Do.DELIVER if first := ledger.inbox.first("queued"):
                await run.deliver(first)
            case Do.STEER:
                await run.deliver(self._steering(run)[0])
            case Do.DECIDE_BY_RULE:
                for request in self._undecided(run):
                    is_new = run.rules.may_decide(request)
                    if is_new and (verdict := await to_thread.run_sync(run.rules.decide, request)):
                        await self._record(request, verdict)
            case Do.TELL_OF_REQUESTS:
                for request in (undecided := self._undecided(run)):
                    if request.approval_id not in self._told:
                        await to_thread.run_sync(ledger.note_waiting, request)
                self._told = {request.approval_id for request in undecided}
            case Do.DENY_OLDEST:
                await self._record(self._undecided(run)[0], approvals.by_timeout(run.provider))
            case Do.SEND_DECISIONS:
                await run.send_decisions()
            case Do.TAKE_SETTINGS:
                await run.take_settings()
            case Do.CHANGE:
                run.change()
            case Do.READ_LOG:
                await run.log.read()
            case Do.GIVE_UP if trouble := run.log.trouble:
                reason, cause, reset = trouble.message, trouble.cause, moment_of(trouble.resets_at)
                await self.stop_turn(
                    reason, by="watchdog", is_failure=True, cause=cause, resets_at=reset
                )
                await self.end_agent(End(reason, is_fault=False, is_failure=True))
            case Do.PING:
                run.ping()
            case Do.CONCLUDE:
                run.conclude()
            case Do.INTERRUPT:
                run.interrupt()
            case Do.CHECKPOINT:
                await run.checkpoint()
            case _:
                raise AssertionError(f"{action} cannot be done in phase {self.phase}")

    async def _obey(self, message: Message) -> None:
        config, ledger = self._config, self._ledger
        agent, command = ledger.agent(message.agent), self._own_command(message)
        assert agent and command
        try:
            known = await to_thread.run_sync(self._offers.of, config, ledger.meta, agent)
            meta, answer, clears = own_commands.carry_out(
                command, config, ledger.meta, agent, known
            )
        except (BadRequestError, CannotStartError) as error:
            await to_thread.run_sync(ledger.fail, [message], "failed", str(error))
            return
        if clears:
            await self.end_agent(End("the conversation was cleared", is_fault=False))
            forgetful = with_cli_session_id(ledger.agents, agent.name, "")
            await to_thread.run_sync(ledger.save_agents, forgetful)
        elif meta != ledger.meta:
            await to_thread.run_sync(ledger.save_meta, meta)
        await to_thread.run_sync(partial(ledger.answer_ourselves, message, answer, clears=clears))

    def _own_command(self, message: Message) -> Command | None:
        agent = self._ledger.agent(message.agent)
        return own_commands.find(message.text, agent.provider) if agent else None

    async def _spawn_if_there_is_room(self, message: Message) -> None:
        shortage = resources.shortage(self._config.limits, self._config.state_dir)
        if shortage and not self._shortage:
            log.warning("agent held back", session=self._id, reason=shortage)
        self._shortage, self._shortage_seen_at = shortage, trio.current_time() if shortage else NOW
        if not shortage:
            try:
                if (agent := self.dispatcher.agent) != message.agent:
                    await to_thread.run_sync(self.dispatcher.hand_over, message)
                await self.spawn(agent)
            except CannotStartError as error:
                await self._perform(Refuse(str(error), cannot_start=True))

    async def _record(self, request: TurnEvent, verdict: approvals.Verdict) -> None:
        await to_thread.run_sync(approvals.record, self._ledger, request.approval_id, verdict)

    # Snapshots

    def _snapshot(self, is_held: bool) -> states.Snapshot:
        config, ledger, run, footprint = self._config, self._ledger, self._run, self.footprint
        queue = self._queue_facts()
        is_ahead = bool(run and run.is_ahead)
        is_free = self.phase is Phase.IDLE or (is_ahead and self.phase is Phase.STARTING)
        is_idle = is_free and not (queue.has_next or is_held)
        self._pool.set_idle(self._id, is_idle, leaves_first=is_ahead)
        snapshot = states.Snapshot(
            phase=self.phase,
            since=self._since,
            queue=queue,
            check=self.checker.facts(self._monotonic),
            worktree=self._worktree.facts(
                ledger, self.phase, message_waits=queue.has_next, is_held=is_held
            ),
            is_held=is_held,
            pool_is_open=self._pool.is_open,
            slot=self._pool.slot_of(self._id),
            overspent=limits.overspent(config.limits, ledger),
            has_untold_cost=limits.has_untold_cost(config.limits, ledger),
            shortage_seen_at=self._shortage_seen_at,
            handoff_checked_at=self._handoff_checked_at if ledger.meta.handed_to else None,
        )
        if not run:
            return replace(snapshot, turn=states.TurnFacts(is_open=ledger.has_open_turn))
        timeouts = states.Timeouts(
            start=run.provider.start_timeout,
            stall=run.provider.stall_timeout,
            approval=run.provider.approval_timeout,
            turn=config.limits.turn_time,
            idle=config.pool.idle_timeout,
        )
        agent = run.facts(footprint.sample.memory_bytes if footprint else 0)
        return replace(snapshot, timeouts=timeouts, agent=agent, turn=self._turn_facts(run, agent))

    def _queue_facts(self) -> states.QueueFacts:
        inbox, run = self._ledger.inbox, self._run
        first, dispatcher = inbox.first("queued"), self.dispatcher
        is_doubted = bool(first and inbox.progress[first.id].doubted)
        is_our_command = bool(first and self._own_command(first))
        awaits = bool(self._ledger.meta.awaits)
        dispatcher.look(first, needs_model=not (is_doubted or is_our_command or awaits))
        if run:
            dispatcher.note_windows(run.process.record.provider, run.windows)
        # Work that has begun keeps its slot, and so does an agent that has yet to use it.
        is_backlog = first and not (first.continues or dispatcher.is_attended)
        may_leave = is_backlog and run and run.has_answered
        return states.QueueFacts(
            has_unbegun=bool(inbox.with_status("sent")),
            has_steering=bool(run and run.can_be_steered and self._steering(run)),
            has_next=bool(first),
            is_doubted=is_doubted,
            is_our_command=is_our_command,
            is_for_another_agent=bool(first and run and run.name != dispatcher.agent),
            needs_other_schema=bool(first and run and not run.can_answer(first)),
            is_paused=awaits or bool(dispatcher.wait),
            must_judge_fallback=dispatcher.must_judge_fallback,
            gives_way=bool(may_leave and self._pool.keeps_a_person_waiting),
            failed_starts=self._failed_starts_of(first.id) if first else 0,
            last_failure=self.start_failure,
            failed_at=self._failed_at,
        )

    def _steering(self, run: AgentRun) -> list[Message]:
        """A fallback is also steered by what was meant for the agent that it stands in for."""
        inbox = self._ledger.inbox
        if not (self._ledger.view.turn and (wishes := inbox.steering())):
            return []
        agents = {run.name, *(message.agent for message in inbox.with_status("running"))}
        return [message for message in wishes if message.agent in agents]

    def _turn_facts(self, run: AgentRun, agent: states.AgentFacts) -> states.TurnFacts:
        if not (turn := self._ledger.view.turn):
            return states.TurnFacts(is_open=self._ledger.has_open_turn)
        undecided = self._undecided(run)
        return states.TurnFacts(
            is_open=True,
            is_paused=bool(turn.pause) and not agent.is_in_turn,
            started_at=self._monotonic(turn.start.started_at),
            stop_reason=turn.stop.text if turn.stop else None,
            is_excused=bool(turn.running_tools) or run.may_be_silent,
            undecided_since=self._monotonic(undecided[0].at) if undecided else NEVER,
            can_be_decided_by_rule=any(map(run.rules.may_decide, undecided)),
            has_untold_request=any(request.approval_id not in self._told for request in undecided),
            has_unsent_decision=any(key in turn.decisions for key in run.unanswered),
        )

    def _undecided(self, run: AgentRun) -> list[TurnEvent]:
        turn = self._ledger.view.turn
        return turn.undecided() if turn and run.awaits_any else []

    def _failed_starts_of(self, message_id: str) -> int:
        return self._failed_starts[1] if self._failed_starts[0] == message_id else 0

    def _monotonic(self, stored: datetime | None) -> float:
        """A stored time outlasts a restart. It is read once, so setting the clock does no harm."""
        stored = stored or datetime.max
        if stored not in self._times:
            age = (utc_now() - as_moment(stored)).total_seconds()
            self._times[stored] = trio.current_time() - max(0.0, age)
        return self._times[stored]

    def _report(self, fault: str, action: str) -> None:
        self._news.repaired(Repair(self._id, fault, action))
