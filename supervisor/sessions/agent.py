"""One agent process in conversation: its output goes to the ledger, and our wishes go to it.

What is wanted (a decision, a stop) is in the ledger, and what the agent knows is in the parser.
`tend` compares the two and sends what is missing. It cannot tell a process that it spawned from
one that it adopted, so recovery is the everyday path.
"""

import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import PARSERS, AgentError, TextDelta
from longwatch.parsers.lines import LineSplitter
from longwatch.store import InflightEntry, Repair
from longwatch.store.catalog import with_cli_session_id
from longwatch.store.inbox import Message
from longwatch.store.ledger import Ledger, Positioned
from longwatch.store.open_turn import OpenTurn
from longwatch.store.records import new_id, utc_now

from ..config import Provider
from ..processes.process import AgentProcess
from ..processes.resources import Sample
from ..quantities import Size
from ..text import plural
from . import approvals, budget, launch, prompts
from .context import Alarm, Context
from .watchdog import Watchdog

STOP_GRACE_SECONDS = 2.0  # then the process is ended, so that a stop takes under 5 s in all
STDIN_RETRY_SECONDS = 0.01
CHECKPOINT_BYTES = 1024 * 1024
DRAIN_SECONDS = 1.5  # This is how long we read on in the output of an agent that we ended.
PROBE_SECONDS = 2.0  # This is how long a probe may hold up messages, if none depends on its answer.
MAX_JUNK_LINES = 100_000
_START_FAILURES = ("start", "conversation_lost")


class Ending(NamedTuple):
    """Why the process is to be ended. An empty reason means that it ended by itself."""

    reason: str = ""
    is_fault: bool = True
    is_failure: bool = False  # Its messages count as failed, and are not sent again.


class Agent:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        alarm: Alarm,
        process: AgentProcess,
        on_output: Callable[[], None],
    ) -> None:
        record = process.record
        kind = record.provider.partition("/")[0]
        self.process = process
        self.name = record.agent
        self.provider = launch.provider_of(
            context.config, record.provider, ledger.meta.project
        ) or Provider(type=kind)
        self.parser = PARSERS[kind](record.options, checkpoint=record.checkpoint)
        self.exited = not process.alive
        self.idle_since: float | None = None
        age = (utc_now() - record.started_at).total_seconds()
        self.sample, self.cpu_percent = Sample(time.monotonic() - age), 0.0
        self._context, self._ledger, self._alarm = context, ledger, alarm
        self._watchdog = Watchdog(self.provider, alarm)
        self._mirrored = LineSplitter(process.offset) if context.config.record_raw else None
        self._unstored: list[Positioned] = []
        self._answered: set[str] = set()
        self._stopping: tuple[OpenTurn, float] | None = None
        self._awaited_probe: str | None = None
        self._probe_deadline = math.inf
        # Silence proves that a message never began only if we know that we would have heard of it.
        self._is_heard = False
        self._delivered_at = 0  # The spool's offset when it was last given a message.
        # What it wrote before we came, or before it ended, is read before anything is decided.
        self._backlog_end = process.spool_size
        self._asked_at: datetime | None = None  # of the message whose first text is awaited
        self._unwatch = None
        if record.process and not self.exited:
            self._unwatch = context.monitor.watch(
                process.run.stdout, record.process, on_output, self._on_exit
            )
        ledger.attach(process.run.id, self.name, record.provider, self.parser.conversation_id)

    def close(self) -> None:
        """Let go of it. The process lives on."""
        if self._unwatch:
            self._unwatch()
        self.process.close()

    @property
    def busy(self) -> bool:
        ledger = self._ledger
        is_in_turn = self.parser.in_turn or ledger.view.turn
        return bool(is_in_turn or self.is_behind or ledger.inbox.with_status("sent"))

    @property
    def is_behind(self) -> bool:
        return self.process.offset < self._backlog_end

    @property
    def can_take_message(self) -> bool:
        return self.parser.ready and not self._awaited_probe and not self.is_behind

    @property
    def is_outdated(self) -> bool:
        return self.process.record.settings != launch.digest(self.provider)

    def take_sample(self, sample: Sample) -> None:
        used, before = sample.cpu_seconds - self.sample.cpu_seconds, self.sample
        self.cpu_percent = round(100 * max(0.0, used) / max(sample.at - before.at, 0.1), 1)
        self.sample = sample
        if self._over_memory_limit:
            self._alarm.ring()

    @property
    def _over_memory_limit(self) -> bool:
        limit = self._context.config.limits.memory
        return bool(limit and self.sample.memory_bytes > limit)

    def greet(self) -> None:
        self._is_heard, self._backlog_end = True, 0
        self._send(self.parser.handshake())

    def probe(self) -> None:
        """No message is sent until it has answered, and so shown which ones it has."""
        self._awaited_probe = new_id()
        is_needed = self._is_heard or self._ledger.inbox.with_status("sent")
        self._probe_deadline = math.inf if is_needed else trio.current_time() + PROBE_SECONDS
        self._send(self.parser.probe(self._awaited_probe))

    async def deliver(self, message: Message) -> None:
        ledger = self._ledger
        conversation = self.parser.conversation_id or self.process.record.options.resume or ""

        def prepare() -> bytes:
            where = ledger.layout, ledger.session_id
            context = "" if ledger.view.turn else prompts.brief(*where, self.name, conversation)
            prompt = prompts.compose_prompt(*where, message, context)
            return self.parser.prompt(replace(prompt, id=ledger.note_sending(message)))

        self._asked_at = self._asked_at if ledger.view.turn else message.at
        self._delivered_at = self.process.offset
        self._send(await to_thread.run_sync(prepare))

    # Its output

    def stream_text(self) -> bool:
        """The common case, with no task or thread. False if there is more for `tend` to do."""
        if self._unstored or self._mirrored or self.is_behind:
            return False
        data = self._read()
        if self._ledger.ingest_text(self._unstored):
            self._unstored = []
            return not self.process.has_more and not self.process.reserve_is_low
        return not data and self.process.spool_size >= self.process.offset

    async def read_some(self) -> None:
        """One batch: one read and one write. Text alone needs no sync, and so no thread."""
        data = self._read()
        if self._mirrored and data:
            lines = [(at, line) for at, line in self._mirrored.feed(data) if line]
            await to_thread.run_sync(self._ledger.mirror, lines)
        events, self._unstored = self._unstored, []
        if events and not self._ledger.ingest_text(events):
            await to_thread.run_sync(self._ledger.ingest, events)

    async def catch_up(self, seconds: float = math.inf) -> None:
        size, deadline = self.process.spool_size, trio.current_time() + seconds
        while self.process.offset < size or self._unstored:
            before = self.process.offset
            await self.read_some()
            await trio.lowlevel.checkpoint()
            if self.process.offset == before or trio.current_time() > deadline or self.breakdown():
                break

    def _read(self) -> bytes:
        if data := self.process.read():
            before = self.parser.useful_end
            self._unstored += self.parser.feed_positioned(data)
            if self.parser.useful_end > before:
                self._watchdog.heard()
            if self._asked_at and any(type(event) is TextDelta for _, event in self._unstored):
                waited, self._asked_at = utc_now() - self._asked_at, None
                self._context.metrics.first_text.observe(waited.total_seconds())
            if self.process.has_more:
                self._alarm.ring()
        return data

    def breakdown(self) -> Ending | None:
        """Why its output is not to be read any further."""
        process, ledger, limit = self.process, self._ledger, self._context.config.limits.turn_size
        if process.lost_output(ledger.stored_position):
            return Ending("the file that takes the agent's output was cut or replaced")
        if self.parser.junk_lines > MAX_JUNK_LINES and process.offset > ledger.stored_position:
            reason = f"the agent wrote more than {MAX_JUNK_LINES:,} lines that are not JSON"
            return Ending(reason, is_failure=True)
        if (turn := ledger.view.turn) and turn.size > limit:
            return Ending(
                f"too large: the turn is over {limit} (limits.turn_size)", is_failure=True
            )
        return None

    # Our wishes

    async def tend(self) -> Ending | None:
        await self.read_some()
        if self.is_behind and not self.breakdown():
            self._alarm.ring()
            stop = (turn := self._ledger.view.turn) and turn.stop
            return Ending(stop.text, is_fault=False) if stop else None
        if self.exited:
            return Ending()
        parser, ledger = self.parser, self._ledger
        if parser.fatal:
            return Ending(parser.fatal.message)
        ending = self.breakdown()
        if not ending and "stdin" in self.process.displaced:
            ending = Ending("the pipe that takes the agent's input was removed or replaced")
        if ending:
            self._report(ending.reason, "ended the agent")
            return ending
        if self.process.reserve_is_low:
            await to_thread.run_sync(self.process.keep_reserve)
        while parser.refusals:
            self._send(parser.refusals.pop(0))
        if self._awaited_probe and parser.last_probe == self._awaited_probe:
            self._awaited_probe, self._is_heard = None, True
            await self._requeue_undelivered()
        elif self._awaited_probe and self._alarm.passed(self._probe_deadline):
            self._awaited_probe = None
        if turn := ledger.view.turn:
            await self._settle_approvals(turn)
        ending = await self._enforce_limits() or await self._watch(ledger.view.turn)
        await self._checkpoint_if_due()
        return ending

    async def flush(self) -> None:
        stdin = self.process.stdin
        if stdin.needs_helper:
            await to_thread.run_sync(stdin.flush)
        else:
            stdin.flush()
        if stdin.busy:
            self._alarm.ring_in(STDIN_RETRY_SECONDS)

    async def request_stop(self, reason: str, *, by: str, is_error: bool = False) -> None:
        turn = self._ledger.view.turn
        if not turn or not turn.stop:
            entry = InflightEntry(type="stop", text=reason, by=by, is_error=is_error)
            await to_thread.run_sync(self._ledger.note, entry)
        self._alarm.ring()

    def _send(self, data: bytes) -> None:
        self.process.stdin.send(data)
        self._watchdog.heard()
        self._watchdog.wait_anew()
        self._alarm.ring()

    def _on_exit(self) -> None:
        self.exited = True
        self._backlog_end = self.process.spool_size
        self._alarm.ring()

    async def _requeue_undelivered(self) -> None:
        ledger = self._ledger
        for message in ledger.inbox.with_status("sent"):
            if ledger.inbox.progress[message.id].token not in self.parser.received:
                await to_thread.run_sync(ledger.requeue, message)
                self._report(f"message {message.id} had not reached the agent", "sending it again")

    async def _settle_approvals(self, turn: OpenTurn) -> None:
        if not self.parser.approvals:
            self._answered.clear()
            return
        for request in turn.undecided():
            overdue = self._watchdog.approval_is_overdue(turn, request)
            grants = self._ledger.meta.grants
            decision = approvals.automatic_decision(request, self.provider, grants, overdue=overdue)
            if decision and not turn.stop:
                await to_thread.run_sync(
                    approvals.record_decision, self._ledger, request.approval_id, decision
                )
        for approval_id in self.parser.approvals.keys() - self._answered:
            if stored := turn.decisions.get(approval_id):
                self._answered.add(approval_id)
                self._send(self.parser.answer(approval_id, approvals.for_agent(stored)))

    async def _enforce_limits(self) -> Ending | None:
        limits, turn = self._context.config.limits, self._ledger.view.turn
        if self._over_memory_limit:
            used = Size(self.sample.memory_bytes)
            reason = f"out of memory: the agent's processes used {used}, over limits.memory"
            if turn:
                await self.request_stop(reason, by="limits", is_error=True)
            self._report(reason, "ended the agent")
            return Ending(reason)  # at once: an interrupt would leave background tasks running
        if turn and not turn.stop:
            breach = budget.overspent(limits, self._ledger)
            if self._watchdog.has_run_for(turn, limits.turn_time):
                breach = f"out of time: the turn ran for {limits.turn_time} (limits.turn_time)"
            if breach:
                await self.request_stop(breach, by="limits", is_error=True)
        return None

    async def _watch(self, turn: OpenTurn | None) -> Ending | None:
        """Every way of being stuck has a deadline here."""
        parser, watchdog = self.parser, self._watchdog
        if turn and turn.stop:
            if not self._stopping or self._stopping[0] is not turn:
                self._stopping = turn, trio.current_time() + STOP_GRACE_SECONDS
                self._send(parser.interrupt())
            return Ending(turn.stop.text, False) if self._alarm.passed(self._stopping[1]) else None
        self._stopping = None
        if turn or parser.in_turn:
            in_tool = turn and turn.running_tools
            is_excused = in_tool or parser.approvals or parser.background_tasks
            if is_excused and watchdog.wants_probe():
                self.process.stdin.send(parser.probe(self._awaited_probe or "alive"))
            if watchdog.stalled():
                reason = f"stalled: the agent was silent for {self.provider.stall_timeout}"
                await self.request_stop(reason, by="watchdog", is_error=True)
                self._report("the agent stalled", "stopping its turn")
        elif self.busy or not self.can_take_message:
            if not watchdog.start_is_overdue():
                return None
            # What it printed after it got a message may have been work on that message.
            has_printed = self.busy and self.process.offset > self._delivered_at
            reason = f"the agent did not respond within {self.provider.start_timeout}"
            return Ending(reason, is_failure=has_printed)
        watchdog.wait_anew()
        return None

    async def _checkpoint_if_due(self) -> None:
        is_due = self.process.offset - self.process.record.checkpoint.offset > CHECKPOINT_BYTES
        if is_due and not self.busy and (checkpoint := self.parser.checkpoint()):
            await to_thread.run_sync(self.process.save_checkpoint, checkpoint)

    # Its end

    async def finish(self, ending: Ending) -> AgentError | None:
        """End the process, store all that it said, and settle the messages that it held.

        If it failed before it began a turn, that failure is returned. Each step can be repeated
        after a crash, since the run's directory goes last.
        """
        process = self.process
        strays = await to_thread.run_sync(process.end)
        # A full disk must not keep us from storing the turn, so the spool's spare room goes first.
        await to_thread.run_sync(process.cut_spool, process.spool_size)
        await self.catch_up(DRAIN_SECONDS if ending.reason else math.inf)
        breakdown, unread = self.breakdown(), process.spool_size - process.offset
        if unread > 0 and not breakdown:
            self._report(f"the ended agent left {Size(unread)} of output unread", "dropped that")
        await to_thread.run_sync(process.cut_spool, self.parser.useful_end)
        if breakdown and not ending.reason:
            ending = breakdown
        is_whole = process.is_ours and not breakdown and unread <= 0 and not ending.is_failure
        never_began = self.parser.fatal and self.parser.fatal.kind in _START_FAILURES
        has_proof = is_whole and bool(self._is_heard or never_began)
        how, reason = process.reap(), ending.reason
        if not reason:
            reason = f"the agent {how}" + (f": {tail}" if (tail := process.stderr_tail()) else "")
            if strays:
                self._report(f"the agent {how} and left {plural(strays, 'process')}", "ended that")
        had_turn = await to_thread.run_sync(
            self._settle, ending._replace(reason=reason), how, has_proof
        )
        if ending.is_fault and not had_turn and not breakdown:
            return self.parser.fatal or AgentError(reason, "start")
        return None

    def _settle(self, ending: Ending, how: str, has_proof: bool) -> bool:
        """True if it ended a turn. With `has_proof`, what it did not acknowledge never began."""
        process, ledger = self.process, self._ledger
        unbegun = ledger.inbox.with_status("sent")
        while unbegun and has_proof:
            ledger.requeue(unbegun.pop())
        had_turn = bool(unbegun or ledger.view.turn or ledger.inbox.with_status("running"))
        if had_turn:
            ledger.fail(unbegun, "failed" if ending.is_failure else "interrupted", ending.reason)
            for message in unbegun:
                self._report(f"message {message.id} may have begun", "did not send it again")
            if ending.is_fault and ledger.last_answer:
                action = f"recovered what it had said as truncated turn {ledger.last_answer.id}"
                self._report(f"the agent {how} in the middle of a turn", action)
        if self.parser.fatal and self.parser.fatal.kind == "conversation_lost":
            self._forget_conversation()
        process.run.remove()
        ledger.attach("", "", "", None)
        return had_turn

    def _forget_conversation(self) -> None:
        record, ledger = self.process.record, self._ledger
        fault = f"{record.provider} no longer has conversation {record.options.resume}"
        action = "going on in a new one, seeded from the stored transcript"
        ledger.announce("conversation_lost", f"{fault}; {action}.", turn_id=self.process.run.id)
        ledger.save_agents(with_cli_session_id(ledger.agents, self.name, ""))
        self._report(fault, action)

    def _report(self, fault: str, action: str) -> None:
        self._context.report(Repair(self._ledger.session_id, fault, action))
