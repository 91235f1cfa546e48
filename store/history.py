"""Reads finished turns. It takes no lock, so it works beside a running daemon."""

from collections.abc import Callable, Generator, Iterable, Iterator
from datetime import datetime

from . import blobs, outlines, tally
from .described import describe_turn
from .errors import NotFoundError
from .jsonl.reader import Line, Reader
from .layout import Layout
from .records import ConversationTurn


class BadOffsetError(ValueError):
    """No turn starts at this offset."""


def load_turns(layout: Layout, session_id: str) -> Iterator[ConversationTurn]:
    """Every finished turn, oldest first, with its whole texts and its descriptions."""
    for line in forwards(layout, session_id):
        yield describe_turn(whole(layout, session_id, line.record))


def whole(layout: Layout, session_id: str, turn: ConversationTurn) -> ConversationTurn:
    return blobs.restore(turn, layout.blobs(session_id)) if blobs.names(turn) else turn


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
            _stop_at(reader, session_id, end)
            yield from reader.backwards()


def skim(
    layout: Layout, session_id: str, end: int | None = None
) -> Generator[Line[ConversationTurn]]:
    """As `backwards`, but a very long turn may come with only the last events of its trace."""
    if reader := _open(layout, session_id):
        with reader:
            _stop_at(reader, session_id, end)
            directory = layout.outlines(session_id)
            while True:
                if not (line := outlines.read(directory, reader)):
                    if not (line := next(reader.backwards(), None)):
                        return
                    outlines.keep_if_long(directory, line)
                yield line
                reader.end = line.start


def last_answer(layout: Layout, session_id: str) -> ConversationTurn | None:
    """As `skim` gives it."""
    turns = (line.record for line in skim(layout, session_id))
    return next((turn for turn in turns if turn.role == "assistant"), None)


def count_answers(layout: Layout, session_id: str, end: int | None = None) -> int:
    """Turn N is the Nth answer, so this is the number of the last one before the offset."""
    if reader := _open(layout, session_id):
        with reader:
            end = reader.end if end is None else end
            return tally.count_answers(layout.outlines(session_id), reader, end)
    return 0


def last_outcome(layout: Layout, session_id: str) -> Line[ConversationTurn] | None:
    """The last answer or check, as `skim` gives it."""
    lines = skim(layout, session_id)
    return next((x for x in lines if x.record.role == "assistant" or x.record.outcome), None)


def last_ending(layout: Layout, session_id: str) -> datetime | None:
    """When a turn or a check last ended, or a message was cancelled."""
    turns = (line.record for line in skim(layout, session_id))
    return next((turn.ts for turn in turns if turn.status or turn.check), None)


def is_work(turn: ConversationTurn) -> bool:
    """Whether `usage` counts it. A turn that a fork inherited is counted where it ran."""
    is_own_answer = turn.role == "assistant" and not turn.copied_from
    return is_own_answer and bool(turn.usage or turn.text or turn.events)


def with_providers(
    lines: Iterable[Line[ConversationTurn]], active: Callable[[], str]
) -> Iterator[tuple[Line[ConversationTurn], str]]:
    """A prompt counts under the provider that answered it, or else the one that is about to."""
    waiting: list[Line[ConversationTurn]] = []
    for line in lines:
        waiting.append(line)
        if line.record.provider or len(waiting) > 100:
            provider = line.record.provider or active()
            yield from ((held, provider) for held in waiting)
            waiting = []
    if waiting:
        provider = active()
        yield from ((held, provider) for held in waiting)


def _stop_at(reader: Reader[ConversationTurn], session_id: str, end: int | None) -> None:
    reader.end = reader.end if end is None else min(end, reader.end)
    if not reader.starts_line(reader.end):
        raise BadOffsetError(f"no turn of session {session_id} starts at {end}")


def _open(layout: Layout, session_id: str) -> Reader[ConversationTurn] | None:
    try:
        return Reader(layout.conversation(session_id), ConversationTurn)
    except NotFoundError:
        return None
