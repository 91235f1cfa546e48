"""Turns one session's `AgentEvent`s into finished turns on disk.

A turn is committed in three steps, and a crash between any two is harmless:

1. its blobs are written, under names that depend only on their content;
2. its line is appended to `conversation.jsonl` and synced, which is the commit;
3. `inflight.jsonl` is removed. If it is still there, its turn id shows that step 2 was done.

Whatever came from an agent's spool is stored with its position there, so a spool can be replayed
from any earlier point and only what is new is written.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from longwatch import parsers
from longwatch.parsers import AgentEvent, Cause

from . import blobs, catalog, disk, history, outlines
from .errors import AlreadyExistsError
from .inbox.seal import Seal, read_seal
from .inflight import entry_for, read_leftover
from .jsonl import Writer
from .jsonl.reader import Line
from .layout import Layout
from .open_turn import OpenTurn, TurnStart
from .raw import RawMirror
from .records import (
    OWN_SOURCE,
    WITH_SUB_AGENTS,
    Clock,
    ConversationTurn,
    InflightEntry,
    Moment,
    Origin,
    Outcome,
    Setback,
    TurnEvent,
    Until,
    moment_of,
    new_id,
)
from .repairs import Repair, RepairReporter

# These mean nothing by themselves, so they do not open a turn.
_INCIDENTAL = frozenset({"warning", "usage", "text_withdrawn", "approval_closed", "paused"})
CRASH_REASON = "the turn was cut off by a crash"

_Event = tuple[int | None, AgentEvent]  # The position is None if the event is not from a spool.


class View(NamedTuple):
    """One consistent moment: the synced end of the conversation, and the turn open after it."""

    end: int
    turn: OpenTurn | None


class Hooks(NamedTuple):
    """What a turn log tells and asks its owner. The defaults suit an owner with no inbox."""

    on_stored: Callable[[Line[ConversationTurn]], None] = lambda line: None
    on_agents_changed: Callable[[list[catalog.AgentRecord]], None] = lambda agents: None
    # This gives the id of the message that was sent under a token, or None if there is none.
    on_taken: Callable[[str], str | None] = lambda token: token
    on_refused: Callable[[str, str], None] = lambda token, reason: None
    on_choice_changed: Callable[[str, str], None] = lambda setting, value: None
    # These are the messages that the open turn answers, whether or not its own entries say so.
    running_ids: Callable[[], Iterable[str]] = tuple
    running_until: Callable[[], Until | None] = lambda: None
    unchecked_turn: Callable[[], str] = str
    setback_after: Callable[[ConversationTurn], Setback | None] = lambda turn: None
    plan_recovery: Callable[[ConversationTurn], None] = lambda answer: None
    retries_starts: bool = False  # If the owner tries again, a failure to start is no turn.
    ends_pauses: bool = False  # The owner ends a turn that waits for its sub-agents.


class TurnLog:
    """Owns a session's lock, its conversation, its open turn and the mirror of the CLI's lines.

    One thread writes, and any thread may read `view`.
    """

    def __init__(
        self,
        layout: Layout,
        session_id: str,
        hooks: Hooks,
        *,
        record_raw: bool,
        now: Clock,
        on_repair: RepairReporter,
    ) -> None:
        self.layout, self.session_id = layout, session_id
        self.view = View(0, None)
        self.last_answer: ConversationTurn | None = None  # It has no text and no trace.
        self.origin: Origin | None = None  # The stored answers go this far into a spool.
        self.found_seal: Seal | None = None  # The last writer left this one.
        self.stored_position = -1  # All of the attached spool up to here is stored.
        # These say whose output comes next, and are stamped on its turns.
        self.model = self.cli_version = ""
        self.run = self.agent_name = self.provider = self._cli_session_id = ""
        self._hooks, self._now, self._report = hooks, now, on_repair
        self._conversation = Writer(
            layout.conversation(session_id), owner=session_id, report=on_repair
        )
        self._inflight: Writer | None = None
        self._raw = RawMirror(layout, session_id, on_repair) if record_raw else None

    def open(self, header_meta: dict[str, str]) -> None:
        """Become the writer, and take up the turn that the last one left open, if any."""
        layout, session_id = self.layout, self.session_id
        if not layout.session(session_id).exists():
            meta = catalog.new_meta(self._now(), active_agent=self.agent_name)
            with contextlib.suppress(AlreadyExistsError):
                catalog.create_session(layout, session_id, meta, [])
        disk.sync_directory(layout.sessions)  # Whoever made the session may have died before this.
        self._conversation.hold()  # The conversation's lock stands for the whole session.
        seal = self.found_seal = read_seal(layout, session_id)
        synced = seal.conversation_size if seal else 0
        self._conversation.open(create=True, meta=header_meta, synced=synced)
        self.last_answer = history.last_answer(layout, session_id)
        self.origin = self.last_answer.origin if self.last_answer else None
        self.view = View(self._conversation.size, None)

        path = layout.inflight(session_id)
        if not (leftover := read_leftover(path, salvage=True)):
            return
        disk.sweep(layout.blobs(session_id))  # The last writer may have died in a commit.
        if leftover.report.skipped:
            kept = self.keep_copy(path)
            lines = ", ".join(str(damage.line) for damage in leftover.report.skipped[:10])
            fault = f"inflight.jsonl is damaged at line {lines}"
            self._report(Repair(session_id, fault, f"skipped that, and kept a copy as {kept}"))
        start = leftover.start
        if not start or not leftover.entries:
            fault = "inflight.jsonl held no whole event"
        elif self._is_committed(start):
            fault = f"inflight.jsonl was left behind by committed turn {start.turn_id}"
        else:
            self._close_inflight()
            self._inflight = self._inflight_writer()
            self._inflight.open()
            turn = OpenTurn(start)
            turn.add(leftover.entries)
            self.view = View(self.view.end, turn)
            return
        os.unlink(path)
        self._report(Repair(session_id, fault, "removed it"))

    def _is_committed(self, start: TurnStart) -> bool:
        """The removal of `inflight.jsonl` is not synced, and a later answer may have had none."""
        for turn in (line.record for line in history.skim(self.layout, self.session_id)):
            if turn.id == start.turn_id:
                return True
            if (
                turn.role == "assistant"
                and turn.source != OWN_SOURCE
                and (turn.text or turn.events)
            ):
                break  # This one had the file, and making that synced the directory.
        return False

    def close(self) -> None:
        """Let the next writer in. An open turn stays in `inflight.jsonl`."""
        with contextlib.ExitStack() as stack:
            for held in (self._conversation, self._inflight, self._raw):
                if held:
                    stack.callback(held.release)
            self._mend_inflight()

    @property
    def has_unsynced(self) -> bool:
        return bool(self._inflight and self._inflight.has_unsynced)

    def sync(self) -> None:
        """Make the open turn safe against a power cut, as it already is against a crash."""
        self._mend_inflight()
        if self._inflight:
            self._inflight.flush()

    # Files that another program changed

    @property
    def is_displaced(self) -> bool:
        return any(w and w.is_displaced for w in (self._conversation, self._inflight))

    def mend(self) -> None:
        """Go on in the conversation that now has the name, and write the open turn again."""
        self._conversation.follow()
        self.view = View(self._conversation.size, self.view.turn)
        self._mend_inflight()

    def keep_copy(self, path: Path) -> Path:
        """Copy a file into the session's `removed/`, before a repair changes it."""
        data, directory = path.read_bytes(), self.layout.removed(self.session_id)
        disk.make_directory(directory)
        disk.replace_file(kept := directory / f"{path.stem}-{blobs.name_for(data)}", data)
        return kept

    def _mend_inflight(self) -> None:
        if self._inflight and self.view.turn and self._inflight.is_displaced:
            self._inflight.rewrite(self.view.turn.entries())
            fault = "inflight.jsonl was changed by another program"
            self._report(Repair(self.session_id, fault, "wrote it again from memory"))

    # An agent's output

    def attach(self, run: str, agent: str, provider: str, cli_session_id: str | None) -> None:
        """Say whose output comes next. An empty `run` is nobody's."""
        self.run, self.agent_name, self.provider = run, agent, provider
        self._cli_session_id, self.model, self.cli_version = cli_session_id or "", "", ""
        origin, turn = self.origin, self.view.turn
        self.stored_position = max(
            origin.position if origin and origin.run == run else -1,
            turn.position if turn and turn.start.run == run else -1,
        )

    def ingest_text(self, events: list[tuple[int, AgentEvent]]) -> bool:
        """If the events only add text to the open turn, store them, which needs no sync."""
        turn, texts = self.view.turn, [e.text for _, e in events if type(e) is parsers.TextDelta]
        if (
            not turn
            or not texts
            or len(texts) < len(events)
            or events[0][0] <= self.stored_position
        ):
            return False
        text, position = "".join(texts), events[-1][0]
        self._write_entries(
            [InflightEntry(type="text_delta", at=self._now(), text=text, position=position)]
        )
        return True

    def ingest(self, events: Iterable[_Event]) -> bool:
        """Store the events that are new. It returns True if one of them finished a turn."""
        batch: list[_Event] = []
        has_finished = False
        for position, event in _merge_text(events, after=self.stored_position):
            is_new = position is None or position > self.stored_position
            match event:
                # These three are heeded in a replay too, since their effects are stored elsewhere.
                case parsers.SessionStart(cli_session_id):
                    if is_new and self.agent_name:
                        self._name_conversation(cli_session_id)
                    self._cli_session_id = cli_session_id
                case parsers.MessageRefused(token, reason):
                    self._write(batch)
                    self._hooks.on_refused(token, reason)
                case parsers.MessageTaken(token):
                    self._write(batch)
                    if (message_id := self._hooks.on_taken(token)) is not None and is_new:
                        batch.append((position, parsers.MessageTaken(message_id)))
                case _ if not is_new:
                    pass
                case parsers.ChoiceChanged(setting, value):
                    # The setting goes first. If a crash comes between, the replay sets it again.
                    self._hooks.on_choice_changed(setting, value)
                    batch.append((position, event))
                case parsers.Unknown(line):
                    if self._raw and position is None:  # A spool's reader mirrors all its lines.
                        self.mirror([(None, line.encode())])
                case parsers.AgentError(kind="start" | "conversation_lost") if (
                    self._hooks.retries_starts
                ):
                    pass
                case parsers.AgentError(message, kind):
                    self._write(batch)
                    cut_off = kind == "line_too_long"
                    self.commit(
                        "failed",
                        message,
                        kind=kind,
                        cause=event.cause,
                        resets_at=moment_of(event.resets_at),
                        cut_off=cut_off,
                        position=position,
                    )
                    has_finished = True
                case parsers.Done(interrupted=False, goes_on=True) if self._hooks.ends_pauses:
                    batch.append((position, event))
                case parsers.Done(interrupted=cut_off, fork_point=point):
                    self._write(batch)
                    if turn := self.view.turn:
                        # A stop can end the sub-agents and miss the agent, which then answers.
                        cut_off |= bool(turn.stop and turn.stop.scope == WITH_SUB_AGENTS)
                        status: Outcome = "interrupted" if cut_off else "answered"
                        self.commit(status, cut_off=cut_off, position=position, fork_point=point)
                        has_finished = True
                case _:
                    batch.append((position, event))
        self._write(batch)
        return has_finished

    def mirror(self, lines: Iterable[tuple[int | None, bytes]]) -> None:
        if self._raw:
            self._raw.append(lines, self.run, self._now())

    def _name_conversation(self, cli_session_id: str) -> None:
        agents = known = catalog.read_agents(self.layout, self.session_id)
        if all(agent.name != self.agent_name for agent in known):
            newcomer = catalog.AgentRecord(
                name=self.agent_name, provider=self.provider, created_at=self._now()
            )
            agents = [*known, newcomer]
        agents = catalog.with_cli_session_id(agents, self.agent_name, cli_session_id)
        if agents != known:
            catalog.write_agents(self.layout, self.session_id, agents)
        self._hooks.on_agents_changed(agents)

    # The open turn

    def note(self, entry: InflightEntry) -> None:
        """Add something of our own to the open turn, such as a decision, and sync it."""
        entry.at = self._now()
        self._write_entries([entry])
        self.sync()

    def _inflight_writer(self) -> Writer:
        path = self.layout.inflight(self.session_id)
        return Writer(path, owner=self.session_id, sync="flush", lock=False, report=self._report)

    def _close_inflight(self) -> None:
        writer, self._inflight = self._inflight, None
        if writer:
            writer.abandon()

    def _new_turn(self) -> OpenTurn:
        return OpenTurn(
            TurnStart(
                turn_id=new_id(),
                started_at=self._now(),
                agent=self.agent_name,
                provider=self.provider,
                run=self.run,
            )
        )

    def _write(self, batch: list[_Event]) -> None:
        """Move a batch of events that do not end the turn into it, in one write."""
        if not batch:
            return
        turn, at = self.view.turn, self._now()
        length = turn.length if turn else 0
        entries: list[InflightEntry] = []
        for position, event in batch:
            entry = entry_for(event, at, length)
            if entry and (turn or entries or entry.type not in _INCIDENTAL):
                entry.position = position
                entries.append(entry)
                if entry.type == "text_delta":
                    length += len(entry.text)
                elif entry.type == "text_withdrawn":
                    length = entry.text_offset
        batch.clear()
        if entries:
            self._write_entries(entries)

    def _write_entries(self, entries: list[InflightEntry]) -> None:
        turn = self.view.turn or self._new_turn()
        if not self._inflight:
            # One may be here: a commit whose last step failed, or a turn that never got an event.
            self.layout.inflight(self.session_id).unlink(missing_ok=True)
            writer = self._inflight_writer()
            writer.create(msgspec.to_builtins(turn.start))
            self._inflight = writer
        try:
            self._inflight.append(*entries)
        except OSError:
            if not self.view.turn:
                self._close_inflight()
            raise
        turn.add(entries)
        if turn is not self.view.turn:
            self.view = View(self.view.end, turn)

    # Finished turns

    def commit(
        self,
        status: Outcome,
        error: str = "",
        *,
        kind: str = "",
        cause: Cause | None = None,
        resets_at: Moment | None = None,
        cut_off: bool = False,
        position: int | None = None,
        fork_point: str = "",
    ) -> ConversationTurn:
        """Store the open turn, or an empty one if none is open."""
        turn = self.view.turn or self._new_turn()
        start, (events, _, text) = turn.start, turn.since()
        if status == "answered" and (unanswered := turn.unanswered()):
            status, error, kind = "failed", unanswered, "unanswered"
        if turn.stop and status != "answered":
            # We asked for this end, and our reason says more than the CLI's.
            status = "failed" if turn.stop.is_error else "interrupted"
            error, kind, cut_off = turn.stop.text, "", True
            cause, resets_at = turn.stop.cause, turn.stop.end_at
        total = self.last_answer.session_usage if self.last_answer else None
        if turn.usage:
            total = total + turn.usage if total else turn.usage
        position = turn.position if position is None else position
        if (before := self.origin) and before.run == start.run:
            position = max(position, before.position)  # A turn may have nothing from the spool.
        until = self._hooks.running_until()
        if until and turn.stop:
            until = msgspec.structs.replace(until, stop_reason=turn.stop.text)
        finished = ConversationTurn(
            id=start.turn_id,
            ts=self._now(),
            role="assistant",
            agent=start.agent or self.agent_name,
            provider=start.provider or self.provider,
            text=text,
            truncated=cut_off,
            status=status,
            error=error,
            error_kind=kind,
            error_cause=None if status == "answered" else cause or "other",
            resets_at=resets_at,
            message_ids=list(dict.fromkeys([*turn.message_ids, *self._hooks.running_ids()])),
            events=events,
            usage=turn.usage,
            session_usage=total,
            started_at=start.started_at,
            cut_off=cut_off,
            met_full_disk=_met_full_disk(events, self.last_answer),
            cli_session_id=self._cli_session_id,
            model=self.model,
            cli_version=self.cli_version,
            origin=Origin(start.run, position) if start.run else None,
            until=until,
            unchecked_turn=self._hooks.unchecked_turn(),
            fork_point=fork_point,
        )
        self._hooks.plan_recovery(finished)
        self.append(finished)
        if self._inflight:
            self._close_inflight()
            self.layout.inflight(self.session_id).unlink(missing_ok=True)
        return finished

    def append(self, turn: ConversationTurn) -> None:
        """Add a turn to the conversation, and sync it."""
        if turn.outcome:
            turn.setback = self._hooks.setback_after(turn)
        stored = blobs.shorten(turn, self.layout.blobs(self.session_id))
        start = self._conversation.size
        self._conversation.append(stored)
        line = Line(start, self._conversation.size, stored)
        outlines.keep_if_long(self.layout.outlines(self.session_id), line)
        if turn.role == "assistant":
            self.origin = turn.origin
            self.last_answer = msgspec.structs.replace(stored, text="", events=[])
            self.view = View(self._conversation.size, None)
        else:
            self.view = View(self._conversation.size, self.view.turn)
        self._hooks.on_stored(line._replace(record=turn))


def _merge_text(events: Iterable[_Event], after: int) -> list[_Event]:
    """Join neighbouring deltas under the position of the last. Those up to `after` are dropped."""
    merged: list[_Event] = []
    texts: list[str] = []
    last: int | None = None
    for position, event in events:
        if type(event) is parsers.TextDelta:
            if position is None or position > after:
                texts.append(event.text)
                last = position
            continue
        if texts:
            merged.append((last, parsers.TextDelta("".join(texts))))
            texts = []
        merged.append((position, event))
    if texts:
        merged.append((last, parsers.TextDelta("".join(texts))))
    return merged


def _met_full_disk(events: Iterable[TurnEvent], before: ConversationTurn | None) -> bool:
    """A try only goes on with the turn before it, so it has that turn's files to answer for."""
    errors = (event.text for event in events if event.type == "tool_result" and event.is_error)
    is_inherited = bool(before and before.next_try and before.met_full_disk)
    return is_inherited or any(map(disk.tells_of_no_room, errors))
