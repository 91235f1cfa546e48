"""One agent process in conversation: its output goes to the ledger, and our wishes go to it."""

import signal
import uuid
from datetime import datetime
from pathlib import Path
from typing import Literal

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import (
    PARSERS,
    AgentError,
    AgentWarning,
    Decision,
    Done,
    MessageTaken,
    NotSupportedError,
    SessionStart,
    TextDelta,
    Window,
    Work,
)
from longwatch.parsers.lines import LineSplitter
from longwatch.store import Repair
from longwatch.store.catalog import with_cli_session_id
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.ledger import Ledger, Positioned
from longwatch.store.records import Outcome, new_id, utc_now

from ..config.keys import Config, Provider
from ..config.quantities import Size
from ..errors import CannotStartError
from ..processes.process import AgentProcess
from ..wording.text import one_line, plural
from ..wording.work_facts import describe_work
from ..workspaces.confined.private_git import PrivateGit
from . import approvals, launch, limits, prompts, shown_requests, walls
from .agent_log import AgentLog
from .host_requests import HostRequests
from .news import News
from .request_rules import RequestRules
from .run_settings import RunSettings
from .states import NOW, AgentFacts, End

CHECKPOINT_BYTES = 1024 * 1024
SYNC_SECONDS = 20.0  # The session is locked meanwhile. What takes longer is done by the next look.
DRAIN_SECONDS = 1.5  # This is how long we read on in the output of an agent that we ended.
_LOST_INPUT = "the pipe that takes the agent's input was removed or replaced"
_LOST_GATE = "the process that connects the confined agent to the network was ended"
_STALE = "The files changed after this was allowed, while no daemon ran. So it was denied."
_REBOOT = "the machine was restarted"
_START_FAILURES = ("start", "conversation_lost")


class AgentRun:
    """Owns one process and its parser. It does what it is told, and decides nothing."""

    def __init__(
        self,
        config: Config,
        news: News,
        ledger: Ledger,
        process: AgentProcess,
        origin: Literal["spawned", "found"],
    ) -> None:
        record = process.record
        kind = record.provider.partition("/")[0]
        self.name = record.agent
        self.directory: Path = process.run.path
        self.pid = record.process.pid if record.process else None
        self._config, self._news, self._ledger, self.process = config, news, ledger, process
        self.is_ahead = False  # It was started with no message, and has been given none.
        self._origin: Literal["spawned", "found"] = origin
        self._parser = PARSERS[kind](record.options, checkpoint=record.checkpoint)
        self.settings = RunSettings(config, ledger.meta, record, self._parser)
        self.rules = RequestRules(config, ledger, record, self._parser)
        self.hosts = HostRequests(ledger) if record.gate else None
        self.log = AgentLog(process.run, self._parser, ledger)
        self._has_exited = not process.alive
        self._has_lost_its_gate = False
        # Its gate has these rules. The config may have changed since an earlier daemon's.
        self._network = origin == "spawned" and (self.provider.allow_hosts, self.provider.approvals)
        self._mirrored = LineSplitter(process.offset) if config.record_raw else None
        self._unstored: list[Positioned] = []
        self._answered: set[str] = set()  # These are the agent's own ids of approvals.
        self._stale: set[str] = set()  # Of those, these were allowed for other files.
        self._probe: tuple[str, float] | None = None  # These are its id and its time.
        self._late_probe: str | None = None  # We stopped waiting for its answer.
        self._silent_since, self._was_pinged = trio.current_time(), False
        self._change_sent_at: float | None = None
        self._delivered_at = 0  # This was the spool's offset when it was last given a message.
        self._asked_at: datetime | None = None  # The first text of that message is still awaited.
        self._backlog_end = process.spool_size if origin == "found" else 0
        # Silence proves that a message never began only if we know that we would have heard of it.
        self._is_heard = origin == "spawned"
        ledger.attach(process.run.id, self.name, record.provider, self._parser.conversation_id)
        if origin == "spawned":
            self._send(self._parser.handshake())
        elif process.alive or ledger.view.turn:
            turn = None if process.alive else ledger.view.turn
            process.pass_over_stderr(if_older_than=turn.start.started_at if turn else None)

    def note_exit(self) -> None:
        self._has_exited, self._backlog_end = True, self.process.spool_size

    def note_gate_exit(self) -> None:
        """The gate also ends by itself, just after the agent."""
        self._has_lost_its_gate = self.process.alive

    # What can be known of it

    def facts(self, memory_bytes: int) -> AgentFacts:
        parser, process, probe = self._parser, self.process, self._probe
        has_unsaved = process.offset - process.record.checkpoint.offset > CHECKPOINT_BYTES
        displaced = [] if self._has_exited else process.displaced
        return AgentFacts(
            origin=self._origin,
            is_ahead=self.is_ahead,
            has_exited=self._has_exited,
            is_behind=self._is_behind,
            is_ready=parser.ready,
            is_in_turn=parser.in_turn or bool(parser.approvals),
            needs_conclusion=bool(parser.conclusion()),
            has_background_tasks=bool(parser.work),
            has_sub_agents=any(work.is_sub_agent for work in parser.work.values()),
            has_new_settings=self.settings.meta is not self._ledger.meta,
            is_outdated=(is_outdated := self.settings.is_outdated),
            is_outdated_by_session=is_outdated and self.settings.is_urgent,
            is_out_of_bounds=self.settings.is_out_of_bounds,
            needs_change=self.settings.differs and not is_outdated,
            change_sent_at=self._change_sent_at,
            has_lost_its_spool="stdout" in displaced,
            has_printed=parser.capabilities.acknowledges and process.offset > self._delivered_at,
            is_due_a_checkpoint=has_unsaved and parser.checkpoint() is not None,
            silent_since=self._silent_since,
            was_pinged=self._was_pinged,
            probed_at=probe[1] if probe else None,
            has_answered_probe=bool(probe and parser.last_probe == probe[0]),
            log_read_at=self.log.read_at,
            gives_up_at=self.log.gives_up_at,
            fatal_error=parser.fatal.message if parser.fatal else "",
            damage=self._lost_output()
            or _LOST_INPUT * ("stdin" in displaced)
            or _LOST_GATE * (self._has_lost_its_gate and not self._has_exited),
            flood=self._flood(),
            excess_memory=limits.excess_memory(self._config.limits, memory_bytes),
        )

    @property
    def provider(self) -> Provider:
        return self.settings.provider

    @property
    def work(self) -> tuple[Work, ...]:
        return tuple(self._parser.work.values())

    @property
    def windows(self) -> tuple[Window, ...]:
        """It is empty while old output is replayed, since another process may know better."""
        return () if self._is_behind and not self._has_exited else self._parser.windows

    @property
    def has_answered(self) -> bool:
        origin = answer.origin if (answer := self._ledger.last_answer) else None
        return bool(origin and origin.run == self.directory.name)

    @property
    def has_more(self) -> bool:
        """Whether `read` should be called again at once."""
        return self.process.has_more or self._is_behind

    @property
    def can_be_steered(self) -> bool:
        parser = self._parser
        is_in_turn = parser.in_turn or bool((turn := self._ledger.view.turn) and turn.pause)
        return parser.capabilities.steers and is_in_turn and parser.ready and not self._probe

    @property
    def unanswered(self) -> list[str]:
        """The ids of the approvals that it waits for, and has been sent no decision on."""
        self._answered &= self._parser.approvals.keys()
        waiting = (key for key in self._parser.approvals if key not in self._answered)
        shown = [shown_requests.shown_id(self._ledger, key) for key in waiting]
        return shown + (self.hosts.unanswered if self.hosts else [])

    @property
    def awaits_any(self) -> bool:
        return bool(self._parser.approvals or (self.hosts and self.hosts.unanswered))

    @property
    def may_be_silent(self) -> bool:
        return self.awaits_any or self._parser.may_be_working_unseen

    @property
    def _is_behind(self) -> bool:
        return self.process.offset < self._backlog_end

    def _lost_output(self) -> str:
        is_lost = self.process.lost_output(max(self._ledger.stored_position, self._backlog_end))
        return "the file that takes the agent's output was cut or replaced" if is_lost else ""

    def _flood(self) -> str:
        # Junk that comes before what is stored was put up with once, and is being replayed.
        is_new = self.process.offset > self._ledger.stored_position
        junk_lines = self._parser.junk_lines if is_new else 0
        return limits.flood(self._config.limits, self._ledger.view.turn, junk_lines)

    # Its files

    def mend(self) -> None:
        """It blocks."""
        if self.process.mend_record():
            self._report("run.json was changed while in use", "wrote it again from memory")

    async def checkpoint(self) -> None:
        if checkpoint := self._parser.checkpoint():
            await to_thread.run_sync(self.process.save_checkpoint, checkpoint)

    async def resume(self) -> None:
        """It may have been paused for a full disk."""
        await to_thread.run_sync(self.process.keep_reserve)
        if self.awaits_any:
            await to_thread.run_sync(self._find_stale_decisions)
        self.process.signal_group(signal.SIGCONT)

    def _find_stale_decisions(self) -> None:
        """The last daemon may have died between storing a decision and sending it."""
        turn = self._ledger.view.turn
        for key, asked in shown_requests.open_requests(self._ledger).items():
            made = turn.decisions.get(asked.approval_id) if turn else None
            is_allowed = made and made.decision != "deny" and approvals.is_by_a_person(made)
            if is_allowed and shown_requests.if_changed(
                asked, self._parser, self.process.record.root
            ):
                self._stale.add(key)
                self._ledger.ingest([(None, AgentWarning(_STALE))])

    # Its output

    async def read(self) -> None:
        """Read and store one batch, and renew the room that it has on a full disk."""
        await self._read_batch()
        if self.hosts and self.hosts.has_news and not self._is_behind:
            await to_thread.run_sync(self.hosts.tell)
        if self.process.reserve_is_low and not (self._has_exited or self._is_behind):
            await to_thread.run_sync(self.process.keep_reserve)

    def store_without_waiting(self) -> bool:
        """Read a batch, and store it if that needs no sync. False if `read` has more to do."""
        process = self.process
        if self._unstored or self._mirrored or self._is_behind:
            return False
        if not self._parse():
            return process.spool_size >= process.offset
        if not self._ledger.ingest_text(self._unstored):
            return False
        self._unstored = []
        return not (process.has_more or process.reserve_is_low)

    async def catch_up(self, seconds: float) -> None:
        process = self.process
        size, deadline = process.spool_size, trio.current_time() + seconds
        while (before := process.offset) < size or self._unstored:
            await self._read_batch()
            await trio.lowlevel.checkpoint()
            is_stuck = process.offset == before or self._lost_output() or self._flood()
            if is_stuck or trio.current_time() > deadline:
                break

    async def _read_batch(self) -> None:
        data = self._parse()
        if self._mirrored and data:
            lines = [(at, line) for at, line in self._mirrored.feed(data) if line]
            await to_thread.run_sync(self._ledger.mirror, lines)
        events, self._unstored = self._unstored, []
        if events and not self._ledger.ingest_text(events):
            await to_thread.run_sync(self._store, events)

    def _store(self, events: list[Positioned]) -> None:
        parser, ledger = self._parser, self._ledger
        ledger.stamp(parser.model, parser.offer.version)
        is_named = any(type(event) is SessionStart for _, event in events)
        if is_named and launch.has_stale_fork(ledger, self.name):
            parser.fatal = AgentError("the original went on meanwhile", "conversation_lost")
            return
        shown_requests.prepare(events, parser, ledger, self.process.record.root)
        # An agent that cannot even be probed names its message only when the turn is over.
        if parser.in_turn and not self._is_behind and not parser.probe(""):
            for message in ledger.inbox.with_status("sent"):
                ledger.ingest([(None, MessageTaken(ledger.inbox.progress[message.id].token))])
        for last in self._endings_in(events) if self.hosts else ():
            # A turn is not over until its commits are in the repository.
            ledger.ingest(events[:last])
            self._close_confined_turn()
            events = events[last:]
        ledger.ingest(events)

    def _endings_in(self, events: list[Positioned]) -> list[int]:
        """The place of the last new event that ends a turn, if there is one."""
        stored = self._ledger.stored_position
        return [
            index
            for index, (position, event) in enumerate(events)
            if isinstance(event, Done | AgentError) and position > stored
        ][-1:]

    def _renew_network(self) -> None:
        """Other hosts need no new process, so a server of the agent's goes on."""
        ledger, wanted = self._ledger, (self.provider.allow_hosts, self.provider.approvals)
        if wanted != self._network and (agent := ledger.agent(self.name)):
            try:
                walls.renew_network(self._config, ledger.session_id, ledger.meta, agent)
            except CannotStartError as error:
                self._report(str(error), "ending the agent")
                self._has_lost_its_gate = True
            self._network = wanted

    def _close_confined_turn(self) -> None:
        if self.hosts:
            self.hosts.tell()
            self.hosts.give_up()
        note = self._git.sync(SYNC_SECONDS) if self._git.has_news else ""
        if note and self._ledger.view.turn:
            self._ledger.ingest([(None, AgentWarning(note))])

    @property
    def _git(self) -> PrivateGit:
        confined = self._ledger.meta.confined
        return PrivateGit(
            self._ledger.layout, (confined and confined.host) or self._ledger.session_id
        )

    def _parse(self) -> bytes:
        parser, is_replay = self._parser, self.process.offset <= self._ledger.stored_position
        if data := self.process.read():
            before = parser.useful_end
            self._unstored += (parser.feed_positioned if is_replay else parser.feed_joined)(data)
            if self._parser.useful_end > before:
                self._silent_since, self._was_pinged = trio.current_time(), False
            if self._late_probe and self._late_probe == self._parser.last_probe:
                self._is_heard = True
            if self._asked_at and any(type(event) is TextDelta for _, event in self._unstored):
                waited, self._asked_at = utc_now() - self._asked_at, None
                self._news.metrics.time_first_text(waited.total_seconds())
        return data

    # Our wishes

    def can_answer(self, message: Message) -> bool:
        """An agent with background work is only asked for a schema, and so keeps its process."""
        own = self.process.record.options.schema
        if not own and (self.work or message.schema is None):
            return True
        return own == self._parser.schema_option(message.schema)

    async def deliver(self, message: Message) -> None:
        ledger = self._ledger
        # Its exit may be yet to be noticed, and nothing would prove that the message never began.
        if not (self._parser.capabilities.acknowledges or self.process.alive):
            self.note_exit()
            return
        options, agent = self.process.record.options, ledger.agent(self.name)
        resumed = None if options.fork_at else options.resume
        conversation = self._parser.conversation_id or resumed or ""
        fork = agent.fork if agent else None
        # A new process that cannot resume knows no earlier turn, whatever it calls itself.
        if not (self._parser.capabilities.resumes or self.has_answered):
            conversation = ""

        def prepare() -> bytes:
            where = ledger.layout, ledger.session_id
            if self.hosts:
                self.hosts.skip_to_now()
                self._renew_network()
                if not ledger.meta.worktree:  # A worktree's files were looked at just now.
                    self._git.sync(SYNC_SECONDS)
            is_command = self._parser.is_command(message.text)
            needs_recap = not (ledger.view.turn or is_command)
            missed = (
                prompts.recap(*where, self.name, conversation, fork, message) if needs_recap else ""
            )
            prompt = prompts.compose_prompt(*where, message, missed, is_command=is_command)
            token = str(uuid.uuid4())
            try:
                data = self._parser.prompt(replace(prompt, id=token))
            except NotSupportedError as error:
                ledger.refuse(message, f"not supported: {error}")
                return b""
            ledger.note_sending(message, token)
            return data

        self._change_sent_at, self.is_ahead = None, False
        self._asked_at = self._asked_at if ledger.view.turn else message.at
        self._delivered_at = self.process.offset
        self.process.pass_over_stderr()
        if not ledger.view.turn:
            self.log.begin_turn()
        self._send(await to_thread.run_sync(prepare))

    async def take_settings(self) -> None:
        """Call this between turns. The record keeps the approvals that a turn begins with."""
        meta, record = self._ledger.meta, self.process.record
        self.settings = RunSettings(self._config, meta, record, self._parser)
        if record.approvals != meta.approvals and not self.settings.lacks_walls:
            record = replace(record, approvals=meta.approvals)
            await to_thread.run_sync(self.process.save_record, record)
        self._change_sent_at = None

    def change(self) -> None:
        """With nothing to send, there is no reply to wait for."""
        data = self._parser.change(self.settings.wanted)
        self._change_sent_at = trio.current_time() if data else NOW
        self._send(data)

    def decide(self, approval_id: str, verdict: approvals.Verdict) -> None:
        """Store what a person has decided. It blocks."""
        root = self.process.record.root
        approvals.record_persons(self._ledger, self._parser, approval_id, verdict, root)

    async def send_decisions(self) -> None:
        if self.hosts and self.hosts.unanswered:
            await to_thread.run_sync(self.hosts.send_decisions)
        turn = self._ledger.view.turn
        for shown_id in self.unanswered:
            if turn and (stored := turn.decisions.get(shown_id)):
                self._answered.add(key := shown_requests.agents_id(shown_id))
                is_stale = key in self._stale
                decision = Decision(False, _STALE) if is_stale else approvals.for_agent(stored)
                self._send(self._parser.answer(key, decision))

    def interrupt(self) -> None:
        self._send(self._parser.interrupt())

    def ping(self) -> None:
        """An agent that cannot be asked is taken to be alive."""
        data = self._parser.probe(self._probe[0] if self._probe else "alive")
        self._send(data)
        self._silent_since, self._was_pinged = trio.current_time(), bool(data)

    def conclude(self) -> None:
        self._send(self._parser.conclusion())
        self._was_pinged = True

    def probe(self) -> None:
        """Its answer shows which messages it holds, and whether its spool was cut meanwhile."""
        data = self._parser.probe(probe_id := new_id())
        self._probe = (probe_id, trio.current_time()) if data else None
        self._send(data)

    def forget_probe(self) -> None:
        self._late_probe, self._probe = self._probe[0] if self._probe else None, None

    async def settle_probe(self) -> None:
        ledger, self._probe, self._is_heard = self._ledger, None, True
        for message in ledger.inbox.with_status("sent"):
            has_it = ledger.inbox.progress[message.id].token in self._parser.received
            if not has_it and self._parser.probe_is_proof:
                await to_thread.run_sync(ledger.requeue, message)
                self._report(f"message {message.id} had not reached the agent", "sending it again")

    async def flush(self) -> bool:
        """Write what it has room for. True if this should be called again soon."""
        stdin = self.process.stdin
        if not self._has_exited and not self._is_behind:
            self._send(self._parser.data_to_send())
        if stdin.needs_helper:
            await to_thread.run_sync(stdin.flush)
        else:
            stdin.flush()
        return stdin.busy

    def _send(self, data: bytes) -> None:
        if data:
            self.process.stdin.send(data)
            self._silent_since, self._was_pinged = trio.current_time(), False

    # Its end

    async def finish(self, end: End) -> AgentError | None:
        """End the process, store all that it said, and settle the messages that it held.

        If it failed before it began a turn, that failure is returned. Each step can be repeated
        after a crash, since the run's directory goes last.
        """
        process, parser = self.process, self._parser
        # A CLI that is asked to end may first report that it has no work.
        work = () if self._is_behind else self.work
        strays = await to_thread.run_sync(process.end)
        await to_thread.run_sync(process.cut_spool)
        await self.catch_up(DRAIN_SECONDS)
        breakdown = self._lost_output() or self._flood()
        unread = process.spool_size - process.offset
        if unread > 0 and not breakdown:
            self._report(f"the ended agent left {Size(unread)} of output unread", "dropped that")
        await to_thread.run_sync(process.cut_spool, parser.useful_end)
        how = process.reap()
        if not end.reason:
            cause = _REBOOT if process.is_of_another_boot else breakdown or process.last_words()
            end = replace(end, reason=f"the agent {how}" + (cause and f": {cause}"))
            if strays:
                self._report(f"the agent {how} and left {plural(strays, 'process')}", "ended that")
        is_whole = process.is_ours and not (breakdown or unread > 0 or end.is_failure)
        never_started = parser.fatal and parser.fatal.kind in _START_FAILURES
        would_have_said = self._is_heard and parser.capabilities.acknowledges
        has_proof = is_whole and bool(never_started or would_have_said)
        had_turn = await to_thread.run_sync(self._settle, end, how, has_proof, work or self.work)
        if parser.fatal and parser.fatal.kind == "login":
            is_settled = await to_thread.run_sync(self._refuse_for_login, parser.fatal)
            return None if is_settled or had_turn or parser.ready else parser.fatal
        if end.is_fault and not had_turn:
            return parser.fatal or AgentError(end.reason, "start")
        return None

    def _settle(self, end: End, how: str, has_proof: bool, work: tuple[Work, ...]) -> bool:
        """True if it ended a turn. With `has_proof`, what was not acknowledged never began."""
        ledger, fatal = self._ledger, self._parser.fatal
        ledger.stamp(self._parser.model, self._parser.offer.version)
        if self.hosts:
            self._close_confined_turn()
        unbegun = ledger.inbox.with_status("sent")
        while unbegun and has_proof:
            ledger.requeue(unbegun.pop())
        if had_turn := ledger.is_in_flight:
            status: Outcome = "failed" if end.is_failure else "interrupted"
            ledger.fail(unbegun, status, end.reason, cause=fatal.cause if fatal else end.cause)
            for message in unbegun:
                self._report(f"message {message.id} may have begun", "did not send it again")
            if end.is_fault and ledger.last_answer:
                action = f"recovered what it had said as truncated turn {ledger.last_answer.id}"
                self._report(f"the agent {how} in the middle of a turn", action)
        if named := [(item.kind, item.subject) for item in work]:
            text = f"Background work was ended ({end.reason}): {describe_work(named)}"
            ledger.announce("work_ended", text, turn_id=f"{self.directory.name}-work")
        # With no message waiting, the next start may yet find the conversation.
        if fatal and fatal.kind == "conversation_lost" and (had_turn or ledger.inbox.open):
            self._forget_conversation(fatal)
        self.process.run.remove()
        ledger.attach("", "", "", None)
        return had_turn

    def _refuse_for_login(self, error: AgentError) -> bool:
        """Another start would fail too. An agent that got as far as a turn has failed that."""
        first = self._ledger.inbox.first("queued")
        if first and first.agent == self.name and not self._parser.ready:
            self._ledger.fail([first], "failed", error.message, error.kind, error.cause)
            return True
        return False

    def _forget_conversation(self, error: AgentError) -> None:
        record, ledger = self.process.record, self._ledger
        fault = f"{record.provider} no longer has conversation {record.options.resume}"
        if record.options.fork_at:
            reason = one_line(error.message, 200)
            fault = f"{record.provider} could not copy the original's conversation ({reason})"
        action = "going on in a new one, seeded from the stored transcript"
        ledger.announce("conversation_lost", f"{fault}; {action}.", turn_id=self.directory.name)
        ledger.save_agents(with_cli_session_id(ledger.agents, self.name, ""))
        self._report(fault, action)

    def _report(self, fault: str, action: str) -> None:
        self._news.repaired(Repair(self._ledger.session_id, fault, action))
