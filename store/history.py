"""Reads finished turns. It takes no lock, so it works beside a running daemon."""

from collections.abc import Generator, Iterator

from . import blobs
from .errors import NotFoundError
from .jsonl.reader import Line, Reader
from .layout import Layout
from .records import ConversationTurn


class BadOffsetError(ValueError):
    """No turn starts at this offset."""


def load_turns(layout: Layout, session_id: str) -> Iterator[ConversationTurn]:
    """Every finished turn, oldest first, with its whole texts."""
    for line in forwards(layout, session_id):
        yield whole(layout, session_id, line.record)


def whole(layout: Layout, session_id: str, turn: ConversationTurn) -> ConversationTurn:
    return blobs.restore(turn, layout.blobs(session_id))


def forwards(
    layout: Layout, session_id: str, start: int = 0, end: int | None = None
) -> Generator[Line[ConversationTurn]]:
    """The turns as they are stored, between two offsets."""
    if reader := _open(layout, session_id):
        with reader:
            if not reader.starts_line(start):
                raise BadOffsetError(f"no turn of session {session_id} starts at {start}")
            reader.end = reader.end if end is None else min(end, reader.end)
            yield from reader.forwards(start)
    elif start:
        raise BadOffsetError(f"session {session_id} has no turns")


def backwards(
    layout: Layout, session_id: str, end: int | None = None
) -> Generator[Line[ConversationTurn]]:
    if reader := _open(layout, session_id):
        with reader:
            reader.end = reader.end if end is None else min(end, reader.end)
            if not reader.starts_line(reader.end):
                raise BadOffsetError(f"no turn of session {session_id} starts at {end}")
            yield from reader.backwards()


def last_answer(layout: Layout, session_id: str) -> ConversationTurn | None:
    turns = (line.record for line in backwards(layout, session_id))
    return next((turn for turn in turns if turn.role == "assistant"), None)


def end_offset(layout: Layout, session_id: str) -> int:
    if reader := _open(layout, session_id):
        with reader:
            return reader.end
    return 0


def _open(layout: Layout, session_id: str) -> Reader[ConversationTurn] | None:
    try:
        return Reader(layout.conversation(session_id), ConversationTurn)
    except NotFoundError:
        return None
