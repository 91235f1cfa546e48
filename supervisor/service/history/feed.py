"""The stream of a session's events, as a pure function of what is stored and a cursor.

Nothing is queued for a client. Each one pulls what lies after its own cursor, from the open turn
or from the finished ones. So a slow client costs nothing, and a restart changes nothing.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, Self

from msgspec import Struct

from longwatch.store import ConversationTurn, Layout, TurnEvent, history
from longwatch.store.described import describe_event
from longwatch.store.jsonl.reader import Line
from longwatch.store.open_turn import OpenTurn
from longwatch.store.records import as_moment

from ...errors import BadRequestError
from ...wording.turn_facts import in_order
from ..schemas import Turn
from .turn_views import shown_turn

BATCH_BYTES = 256 * 1024
BATCH_CHARS = DELTA_CHARS = 64 * 1024


class Cursor(NamedTuple):
    """A place in `conversation.jsonl`, and how much of the next answer after it was seen."""

    offset: int
    events: int = 0
    chars: int = 0

    def __str__(self) -> str:
        return f"{self.offset}-{self.events}-{self.chars}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[0-9]{1,15}(-[0-9]{1,15}-[0-9]{1,15})?", text):
            raise BadRequestError(f"{text[:60]!r} is not an event id or a cursor")
        return cls(*map(int, text.split("-")))


class Text(Struct, tag="text_delta"):
    text: str


class MessageStored(Struct, tag="message"):
    """A user or system turn entered the conversation."""

    turn: Turn


class TurnStored(Struct, tag="turn"):
    """Closes the answer whose events came before."""

    turn: Turn


StreamEvent = Text | TurnEvent | MessageStored | TurnStored
Item = tuple[Cursor, StreamEvent]


def from_open_turn(turn: OpenTurn, cursor: Cursor) -> list[Item]:
    offset, count, chars = cursor
    events, start, text = turn.since(count, chars, BATCH_CHARS)
    if not events and 0 < len(text) <= DELTA_CHARS:  # by far the commonest case
        return [(Cursor(offset, count, chars + len(text)), Text(text))]
    described = [describe_event(event, turn.start.provider) for event in events]
    return list(_with_cursors(cursor, described, start, text))


def from_history(layout: Layout, session_id: str, cursor: Cursor, end: int) -> list[Item]:
    """At least one turn's worth, and not much more than `BATCH_BYTES` beyond that. It blocks."""
    items: list[Item] = []
    weight = 0
    for line in history.forwards(layout, session_id, cursor.offset, end):
        turn = shown_turn(layout, session_id, line.record)
        if turn.role == "assistant":
            items += _with_cursors(cursor, turn.events[cursor.events :], 0, turn.text)
            cursor = Cursor(line.end)
            items.append((cursor, TurnStored(turn)))
        else:
            cursor = cursor._replace(offset=line.end)
            items.append((cursor, MessageStored(turn)))
        weight += line.end - line.start + weigh(turn)
        if weight > BATCH_BYTES:
            break
    return items


def next_turn(
    layout: Layout, session_id: str, offset: int, last_ts: datetime | None, end: int
) -> tuple[ConversationTurn, str] | None:
    """It blocks. If a repair has moved the lines, the time of the last turn finds the place."""
    try:
        last = next(history.skim(layout, session_id, offset), None)
        is_in_place = offset <= end and last_ts in (None, last and last.record.ts)
    except history.BadOffsetError:
        is_in_place = False
    lines: Iterator[Line[ConversationTurn]]
    lines = history.forwards(layout, session_id, offset if is_in_place else 0, end)
    if not is_in_place:
        since = last_ts and as_moment(last_ts)
        lines = (n for n in lines if (as_moment(n.record.ts) > since if since else n.end > offset))
    line = next(lines, None)
    return line and (history.whole(layout, session_id, line.record), str(line.end))


def weigh(turn: ConversationTurn) -> int:
    descriptions = (event.description for event in turn.events if event.description)
    traced = sum(len(event.text) + len(event.tool_input) for event in turn.events)
    return len(turn.text) + traced + sum(len(d.subject) + len(d.diff) for d in descriptions)


def _with_cursors(cursor: Cursor, events: list[TurnEvent], start: int, text: str) -> Iterator[Item]:
    """Each piece of text and each event, with the cursor after it. `text` begins at `start`."""
    offset, count, chars = cursor
    for part in in_order(((e.type, e.text_offset) for e in events), chars, start + len(text)):
        if isinstance(part, tuple):
            for first in range(*part, DELTA_CHARS):
                chars = min(first + DELTA_CHARS, part[1])
                yield Cursor(offset, count, chars), Text(text[first - start : chars - start])
        else:
            event, count = events[part], count + 1
            if event.type == "text_withdrawn":
                chars = min(chars, event.text_offset)
            yield Cursor(offset, count, chars), event
