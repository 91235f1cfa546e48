"""Turns one session's `AgentEvent`s into finished turns on disk.

A turn is committed in three steps, and a crash between any two is harmless:

1. its blobs are written, under names that depend only on their content;
2. its line is appended to `conversation.jsonl` and synced, which is the commit;
3. `inflight.jsonl` is removed. If it is still there, its turn id shows that step 2 was done.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from longwatch import parsers
from longwatch.parsers import AgentEvent

from . import blobs, catalog, disk, history, outlines
from .errors import AlreadyExistsError
from .inflight import entry_for, read_leftover
from .jsonl import Writer
from .jsonl.reader import Line
from .layout import Layout
from .open_turn import OpenTurn, TurnStart
from .raw import RawMirror
from .records import (
    Attachment,
    Clock,
    ConversationTurn,
    InflightEntry,
    Origin,
    Outcome,
    TurnEvent,
    new_id,
    utc_now,
)
from .repairs import Repair, RepairReporter, log_repair

# These mean nothing by themselves, so they do not open a turn.
_INCIDENTAL = frozenset({"warning", "usage", "text_withdrawn", "approval_closed"})
CRASH_REASON = "the turn was cut off by a crash"


class View(NamedTuple):
    """One consistent moment: the synced end of the conversation, and the turn open after it."""

    end: int
    turn: OpenTurn | None


class Store:
    """The one writer of a session. One thread writes; any thread may read the open turn."""

    def __init__(
        self,
        layout: Layout,
        session_id: str,
        *,
        agent_name: str = "",
        provider: str = "",
        record_raw: bool = False,
        now: Clock = utc_now,
        on_repair: RepairReporter = log_repair,
    ) -> None:
        self.layout = layout
        self.session_id = session_id
        self.agent_name = agent_name
        self.provider = provider
        self._now = now
        self._report = on_repair
        self._conversation = Writer(
            layout.conversation(session_id), owner=session_id, report=on_repair
        )
        self._inflight: Writer | None = None
        self._raw = RawMirror(layout, session_id, on_repair) if record_raw else None
        self._is_open = False
        self._view = View(0, None)
        self._last_answer: ConversationTurn | None = None
        self._origin: Origin | None = None  # How far the stored answers go into a spool.
        self._run = ""  # these two are stamped on turns, as the agent and provider are
        self._cli_session_id = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def append_user_turn(
        self,
        role: Literal["user", "system"],
        source: str,
        text: str,
        attachments: Sequence[Attachment] = (),
    ) -> ConversationTurn:
        if role not in ("user", "system"):
            raise ValueError(f"role must be 'user' or 'system', not {role!r}")
        self._open()
        turn = ConversationTurn(
            id=new_id(),
            ts=self._now(),
            role=role,
            source=source,
            text=text,
            attachments=list(attachments),
        )
        self._append(turn)
        return turn

    def apply(self, event: AgentEvent) -> bool:
        """Take in one event. True if it finished a turn, which is then synced."""
        self._open()
        match event:
            case parsers.SessionStart(cli_session_id):
                self._name_conversation(cli_session_id)
            case parsers.Done() | parsers.AgentError():
                return self._end(event, None) is not None
            case parsers.Unknown(line) if self._raw:
                self._raw.append([(None, line.encode())], self._run, self._now())
            case _:
                self._write([(None, event)])
        return False

    def flush(self, reason: str = "") -> bool:
        """Store the open turn as truncated. False if there is none."""
        self._open()
        if not self._view.turn:
            return False
        self._commit("interrupted", reason, cut_off=True)
        return True

    def partial_text(self) -> str:
        turn = self._view.turn
        return turn.since()[2] if turn else ""

    def in_flight_events(self) -> list[TurnEvent]:
        turn = self._view.turn
        return turn.since()[0] if turn else []

    def sync(self) -> None:
        """Make the open turn safe against a power cut, as it already is against a crash."""
        self._mend_inflight()
        if self._inflight:
            self._inflight.flush()

    def close(self) -> None:
        """Let the next writer in. An open turn stays in `inflight.jsonl`."""
        with contextlib.ExitStack() as stack:
            for held in (self._conversation, self._inflight, self._raw):
                if held:
                    stack.callback(held.release)
            self._mend_inflight()

    # Opening, and what a crash left

    def _open(self) -> None:
        if not self._is_open:
            self._recover()

    def _recover(self) -> bool:
        recovered = self._resume() and self._commit_leftover()
        self._is_open = True
        return recovered

    def _commit_leftover(self) -> bool:
        turn = self._commit("interrupted", CRASH_REASON, cut_off=True)
        fault = "a turn was in flight when its writer died"
        self._report(Repair(self.session_id, fault, f"recovered it as truncated turn {turn.id}"))
        return True

    def _resume(self) -> bool:
        """Become the writer, and take up the turn that the last one left open, if any."""
        layout, session_id = self.layout, self.session_id
        if not layout.session(session_id).exists():
            meta = catalog.new_meta(self._now(), active_agent=self.agent_name)
            with contextlib.suppress(AlreadyExistsError):
                catalog.create_session(layout, session_id, meta, [])
        disk.sync_directory(layout.sessions)  # whoever made the session may have died before this
        # Its lock stands for the whole session.
        self._conversation.open(create=True, meta=self._header_meta())
        self._last_answer = history.last_answer(layout, session_id)
        self._origin = self._last_answer.origin if self._last_answer else None
        self._view = View(self._conversation.size, None)

        path = layout.inflight(session_id)
        if not (leftover := read_leftover(path, salvage=True)):
            return False
        disk.sweep(layout.blobs(session_id))  # The last writer may have died in a commit.
        if leftover.report.skipped:
            kept = self._keep_copy(path)
            lines = ", ".join(str(damage.line) for damage in leftover.report.skipped[:10])
            fault = f"inflight.jsonl is damaged at line {lines}"
            self._report(Repair(session_id, fault, f"skipped that, and kept a copy as {kept}"))
        start, last = leftover.start, self._last_answer
        if not start or not leftover.entries:
            fault = "inflight.jsonl held no whole event"
        elif last and last.id == start.turn_id:
            fault = f"inflight.jsonl was left behind by committed turn {last.id}"
        else:
            self._close_inflight()
            self._inflight = self._inflight_writer()
            self._inflight.open()
            turn = OpenTurn(start)
            turn.add(leftover.entries)
            self._view = View(self._view.end, turn)
            return True
        os.unlink(path)
        self._report(Repair(session_id, fault, "removed it"))
        return False

    def _keep_copy(self, path: Path) -> Path:
        data, directory = path.read_bytes(), self.layout.removed(self.session_id)
        disk.make_directory(directory)
        disk.replace_file(kept := directory / f"{path.stem}-{blobs.name_for(data)}", data)
        return kept

    def _header_meta(self) -> dict[str, str]:
        return {}

    def _taken_ids(self) -> list[str]:
        """Messages that the open turn answers, whether or not its own entries say so."""
        return []

    # The open turn

    def _inflight_writer(self) -> Writer:
        path = self.layout.inflight(self.session_id)
        return Writer(path, owner=self.session_id, sync="flush", lock=False, report=self._report)

    def _mend_inflight(self) -> None:
        if self._inflight and self._view.turn and self._inflight.is_displaced:
            self._inflight.rewrite(self._view.turn.entries())
            fault = "inflight.jsonl was changed by another program"
            self._report(Repair(self.session_id, fault, "wrote it again from memory"))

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
                run=self._run,
            )
        )

    def _write(self, events: Iterable[tuple[int | None, AgentEvent]]) -> None:
        """Add events that do not end the turn, in one write."""
        turn, at = self._view.turn, self._now()
        length = turn.length if turn else 0
        entries: list[InflightEntry] = []
        for position, event in events:
            entry = entry_for(event, at, length)
            if entry and (turn or entries or entry.type not in _INCIDENTAL):
                entry.position = position
                entries.append(entry)
                if entry.type == "text_delta":
                    length += len(entry.text)
                elif entry.type == "text_withdrawn":
                    length = entry.text_offset
        if entries:
            self._write_entries(entries)

    def _write_entries(self, entries: list[InflightEntry]) -> None:
        turn = self._view.turn or self._new_turn()
        if not self._inflight:
            # One may be here: a commit whose last step failed, or a turn that never got an event.
            self.layout.inflight(self.session_id).unlink(missing_ok=True)
            writer = self._inflight_writer()
            writer.create(msgspec.to_builtins(turn.start))
            self._inflight = writer
        try:
            self._inflight.append(*entries)
        except OSError:
            if not self._view.turn:
                self._close_inflight()
            raise
        turn.add(entries)
        if turn is not self._view.turn:
            self._view = View(self._view.end, turn)

    def _name_conversation(self, cli_session_id: str) -> None:
        if self.agent_name:
            known = catalog.read_agents(self.layout, self.session_id)
            agents = known
            if all(agent.name != self.agent_name for agent in known):
                newcomer = catalog.AgentRecord(
                    name=self.agent_name, provider=self.provider, created_at=self._now()
                )
                agents = [*known, newcomer]
            agents = catalog.with_cli_session_id(agents, self.agent_name, cli_session_id)
            if agents != known:
                catalog.write_agents(self.layout, self.session_id, agents)
        self._cli_session_id = cli_session_id

    # Finishing

    def _end(
        self, event: parsers.Done | parsers.AgentError, position: int | None
    ) -> ConversationTurn | None:
        if isinstance(event, parsers.AgentError):
            cut_off = event.kind == "line_too_long"
            return self._commit(
                "failed", event.message, kind=event.kind, cut_off=cut_off, position=position
            )
        if not self._view.turn:
            return None
        status: Outcome = "interrupted" if event.interrupted else "answered"
        return self._commit(status, cut_off=event.interrupted, position=position)

    def _commit(
        self,
        status: Outcome,
        error: str = "",
        *,
        kind: str = "",
        cut_off: bool = False,
        position: int | None = None,
    ) -> ConversationTurn:
        turn = self._view.turn or self._new_turn()
        start, (events, _, text) = turn.start, turn.since()
        if turn.stop and status != "answered":
            # We asked for this end, and our reason says more than the CLI's.
            status = "failed" if turn.stop.is_error else "interrupted"
            error, kind, cut_off = turn.stop.text, "", True
        total = self._last_answer.session_usage if self._last_answer else None
        if turn.usage:
            total = total + turn.usage if total else turn.usage
        position = turn.position if position is None else position
        if (before := self._origin) and before.run == start.run:
            position = max(position, before.position)  # a turn may have nothing from the spool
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
            message_ids=list(dict.fromkeys([*turn.message_ids, *self._taken_ids()])),
            events=events,
            usage=turn.usage,
            session_usage=total,
            started_at=start.started_at,
            cut_off=cut_off,
            cli_session_id=self._cli_session_id,
            origin=Origin(start.run, position) if start.run else None,
        )
        self._append(finished)
        if self._inflight:
            self._close_inflight()
            self.layout.inflight(self.session_id).unlink(missing_ok=True)
        return finished

    def _append(self, turn: ConversationTurn) -> None:
        stored = blobs.shorten(turn, self.layout.blobs(self.session_id))
        start = self._conversation.size
        self._conversation.append(stored)
        line = Line(start, self._conversation.size, stored)
        outlines.keep_if_long(self.layout.outlines(self.session_id), line)
        if turn.role == "assistant":
            self._origin = turn.origin
            self._last_answer = msgspec.structs.replace(stored, text="", events=[])
            self._view = View(self._conversation.size, None)
        else:
            self._view = View(self._conversation.size, self._view.turn)


def recover_inflight(
    layout: Layout,
    session_id: str,
    agent_name: str = "",
    provider: str = "",
    now: Clock = utc_now,
    *,
    on_repair: RepairReporter = log_repair,
) -> bool:
    """Store what a dead writer left in `inflight.jsonl` as one truncated turn.

    True if a turn was written. It is safe to repeat after a crash or an error at any step. The
    agent and provider are stamped on the turn only if the file does not name its own.
    """
    if not layout.inflight(session_id).exists():
        return False
    with Store(
        layout, session_id, agent_name=agent_name, provider=provider, now=now, on_repair=on_repair
    ) as store:
        return store._recover()
