"""`events/`: what has happened in all sessions, in one order, for whoever must miss none of it.

The sessions' files stay the truth. An event is added straight after the fact that it tells, under
the session's lock, so a crash leaves out at most each session's last one. The session adds that
when it is next opened, unless its key is found here.
"""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, Self

from msgspec import Struct

from longwatch.parsers import Cause, Usage

from . import disk
from .errors import StoreError
from .jsonl import Reader, Writer
from .layout import Layout
from .records import ConversationTurn, Moment, Outcome, new_id, utc_now
from .repairs import Repair, RepairReporter

KEPT_FOR = timedelta(days=7)
SEGMENT_AGE = timedelta(days=1)
SEGMENT_BYTES = 4 * 1024 * 1024
MAX_SEGMENTS = 32

PauseCause = Literal[Cause, "daily_limit"]

_SEGMENT = re.compile(r"([0-9]{1,12})-[0-9a-f]{8}")


class SessionEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It holds no text of a message or an answer, so removing a session removes all of that."""

    type: Literal["turn_ended", "check_ended", "waiting", "paused", "landing"]
    key: str  # It follows from the fact that is told, so it is the same however often that is.
    at: Moment
    session: str
    project: str = ""
    provider: str = ""
    source: str = ""  # It is "longwatch" for our own answer to a command.
    turn_id: str = ""
    offset: int = 0  # This is where the turn's line began in the conversation.
    message_ids: tuple[str, ...] = ()
    status: Outcome | None = None
    final: bool | None = None  # It is false if a check, a round, a try or a landing follows.
    seconds: float = 0.0  # This is how long the work had gone on, over all its rounds.
    approval_id: str = ""
    held: int = 0  # So many messages are held, now that this work has gone wrong.
    cause: PauseCause | None = None
    until: Moment | None = None  # A pause ends then, if that is known.
    stage: str = ""  # A landing has left the work at this one.
    tokens: int = 0  # These are the turn's, as a budget counts them.
    cost_usd: float = 0.0


def key_of(*facts: str) -> str:
    return hashlib.sha256("\0".join(facts).encode()).hexdigest()[:24]


def event_for(
    session: str, project: str, turn: ConversationTurn, offset: int
) -> SessionEvent | None:
    """A turn is an event if it says how the work went."""
    if not (status := turn.outcome):
        return None
    work = turn.until or turn.recovery
    started, usage = work.since if work else turn.started_at, turn.usage or Usage()
    return SessionEvent(
        type="check_ended" if turn.role != "assistant" and turn.until else "turn_ended",
        key=key_of(session, turn.id),
        at=turn.ts,
        session=session,
        project=project,
        provider=turn.provider,
        source=turn.source if turn.role == "assistant" else "",
        turn_id=turn.id,
        offset=offset,
        message_ids=turn.work_ids,
        status=status,
        final=turn.is_final,
        cause=turn.error_cause,
        tokens=usage.budget_tokens,
        cost_usd=usage.cost_usd or 0.0,
        held=len(turn.setback.held)
        if turn.setback and status != "answered" and turn.is_final
        else 0,
        seconds=round(max(0.0, (turn.ts - (started or turn.ts)).total_seconds()), 3),
    )


class Position(NamedTuple):
    """A place between two events. As text, it is the id of the event before it."""

    segment: str = ""  # With none, this is the start of whatever is kept.
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.segment}-{self.offset}" if self.segment else "0"

    @classmethod
    def parse(cls, text: str) -> Self:
        segment, _, offset = text.rpartition("-")
        if not (
            text == "0" or (_SEGMENT.fullmatch(segment) and re.fullmatch("[0-9]{1,15}", offset))
        ):
            raise ValueError(f"{text[:60]!r} is not the id of an event")
        return cls(segment, int(offset))


class ExpiredError(StoreError):
    """Some of the events after a position are no longer kept."""


class Journal:
    """Owns `events/`. Everything here blocks, and any thread may call it."""

    def __init__(self, layout: Layout, report: RepairReporter) -> None:
        self.end = Position()  # All before this is synced, and only that is ever read.
        # Each is called before an event is added. If one raises, the event is owed and not added.
        self.preconditions: list[Callable[[], None]] = []
        self._directory, self._report = layout.events, report
        self._mutex = threading.Lock()
        self._writer: Writer | None = None
        self._begun_at = utc_now()  # This is when the segment that is being written was made.
        self._failed_keys: set[str] = set()  # These are owed, even if every segment is lost.
        self._damage_reported: set[tuple[str, int]] = set()

    def open(self) -> None:
        """It must come before any session is opened, so that `add_if_missing` has a start."""
        with self._mutex:
            self._ready_writer()

    def make_sure_of_a_start(self) -> None:
        """An event from before the first segment is never added late, so nothing may precede it."""
        if not (self._writer or any(map(self._made_at, self._segments()))):
            self.open()

    def add(self, event: SessionEvent) -> None:
        with self._mutex:
            try:
                for precondition in self.preconditions:
                    precondition()
                (writer := self._ready_writer()).append(event)
            except (OSError, StoreError):
                self._failed_keys.add(event.key)
                self._drop_writer()
                raise
            self._failed_keys.discard(event.key)
            self.end = Position(writer.path.stem, writer.size)

    def add_if_missing(self, event: SessionEvent) -> None:
        """What happened before the oldest segment began was never ours to tell, or has expired."""
        if not self._writer:  # A write that failed may have left the key in a torn line.
            self.open()
        needle, segments = f'"key":"{event.key}"'.encode(), self._segments()
        for name in reversed(segments):
            with contextlib.suppress(FileNotFoundError):
                if needle in self._path(name).read_bytes():
                    self._failed_keys.discard(event.key)
                    return
        begun_at = next(filter(None, map(self._made_at, segments)), self._begun_at)
        if event.type == "waiting" or event.at >= begun_at or event.key in self._failed_keys:
            self.add(event)

    def read(
        self, after: Position, limit: int
    ) -> tuple[list[tuple[Position, SessionEvent]], Position]:
        """Up to `limit` events, each with its position, and where to go on from."""
        self._replace_if_displaced()
        end, segments = self.end, self._segments()
        if after.segment and after.segment not in segments:
            raise ExpiredError(_expired(after))
        found: list[tuple[Position, SessionEvent]] = []
        for name in segments[segments.index(after.segment) if after.segment else 0 :]:
            start = after.offset if name == after.segment else 0
            found += self._read_segment(Position(name, start), end, limit - len(found))
            if len(found) == limit:
                return found, found[-1][0]
            if name == end.segment:
                return found, end
        return found, found[-1][0] if found else after

    def _read_segment(
        self, start: Position, end: Position, limit: int
    ) -> list[tuple[Position, SessionEvent]]:
        try:
            reader = Reader(self._path(start.segment), SessionEvent, salvage=True)
        except StoreError as error:
            self._note_damage(start.segment, 0, str(error))
            return []
        with reader:
            if not reader.starts_line(start.offset):
                raise ExpiredError(_expired(start))
            if start.segment == end.segment:
                reader.end = min(reader.end, end.offset)
            lines = list(islice(reader.forwards(start.offset), limit))
        for damage in reader.report.skipped:
            fault = f"{reader.path} is damaged at line {damage.line}"
            self._note_damage(start.segment, damage.offset, fault)
        return [(Position(start.segment, line.end), line.record) for line in lines]

    def _note_damage(self, segment: str, offset: int, fault: str) -> None:
        if (segment, offset) not in self._damage_reported:
            self._damage_reported.add((segment, offset))
            self._report(Repair("", fault, "went on with the events after it"))

    # Segments

    def _segments(self) -> list[str]:
        names = disk.list_names(self._directory) if self._directory.is_dir() else []
        stems = (name.removesuffix(".jsonl") for name in names)
        return sorted(filter(_SEGMENT.fullmatch, stems), key=_number_of)

    def _path(self, segment: str) -> Path:
        return self._directory / f"{segment}.jsonl"

    def _made_at(self, segment: str) -> datetime | None:
        with contextlib.suppress(StoreError), Reader(self._path(segment), object) as reader:
            return reader.header.created_at if reader.header else None
        return None

    def _replace_if_displaced(self) -> None:
        with self._mutex:
            if self._writer and self._writer.is_displaced:
                self._ready_writer()

    def _ready_writer(self) -> Writer:
        if self._writer and self._writer.is_displaced:
            fault = f"{self._writer.path} was changed by another program"
            self._report(Repair("", fault, "went on in a new file"))
            return self._rotate()
        if not self._writer:
            newest = self._segments()[-1:]
            if begun_at := next(map(self._made_at, newest), None):
                self._begin(newest[0], begun_at)
        writer = self._writer
        if writer and writer.size < SEGMENT_BYTES and utc_now() - self._begun_at < SEGMENT_AGE:
            return writer
        return self._rotate()

    def _rotate(self) -> Writer:
        self._drop_writer()
        if os.path.lexists(self._directory) and not self._directory.is_dir():
            kept = self._directory.rename(self._directory.with_suffix(f".{new_id()}"))
            self._report(Repair("", f"{self._directory} was no directory", f"moved it to {kept}"))
        disk.make_directory(self._directory)
        earlier = self._segments()
        # The random part keeps an old id from meaning a new place if the directory is removed.
        name = f"{_number_of(earlier[-1]) + 1 if earlier else 1}-{new_id()[:8]}"
        writer = self._begin(name, utc_now())
        self._prune([*earlier, name])
        return writer

    def _begin(self, segment: str, begun_at: datetime) -> Writer:
        writer = Writer(self._path(segment), owner="", lock=False, report=self._report)
        writer.open(create=True)
        self._writer, self._begun_at, self.end = writer, begun_at, Position(segment, writer.size)
        return writer

    def _drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.abandon()

    def _prune(self, segments: list[str]) -> None:
        """A segment's events are all older than the start of the next."""
        for index, (name, following) in enumerate(pairwise(segments)):
            ended_at = self._made_at(following)
            is_expired = ended_at and utc_now() - ended_at > KEPT_FOR
            if not is_expired and len(segments) - index <= MAX_SEGMENTS:
                break
            self._path(name).unlink(missing_ok=True)


def _number_of(segment: str) -> int:
    return int(segment.partition("-")[0])


def _expired(position: Position) -> str:
    return (
        f"{position} is the id of no event that is kept; events are kept for {KEPT_FOR.days} days"
    )
