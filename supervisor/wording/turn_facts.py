"""What every screen says of a turn: the order of its parts, and how it ended.

The command line imports this at every start, so it uses only the standard library.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Span = tuple[int, int]  # The start and the end of a piece of the answer, in code points.


def in_order(events: Iterable[tuple[str, int]], shown: int, length: int) -> Iterator[Span | int]:
    """Pieces of an answer and the indexes of its events, in the order in which they happened.

    Each event is given as its type and its `text_offset`. Of the answer's `length` code points,
    the reader has the first `shown` already.
    """
    for index, (kind, offset) in enumerate(events):
        if (until := min(offset, length)) > shown:
            yield shown, until
            shown = until
        yield index
        if kind == "text_withdrawn":
            shown = min(shown, offset)
    if length > shown:
        yield shown, length


def replay(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An answer, from the API's JSON, as the events that made it. Withdrawals are left out."""
    text, events = turn["text"], turn.get("events", ())
    for part in in_order(((e["type"], e.get("text_offset", 0)) for e in events), 0, len(text)):
        if isinstance(part, tuple):
            yield {"type": "text_delta", "text": text[part[0] : part[1]]}
        elif events[part]["type"] != "text_withdrawn":
            yield events[part]


def events_of(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A stored turn of any role, as a follower of its session got it."""
    if is_answer := turn["role"] == "assistant":
        yield from replay(turn)
    yield {"type": "turn" if is_answer else "message", "turn": turn}


def choice_line(event: dict[str, Any]) -> str:
    """For a `choice_changed` event."""
    setting = event.get("tool_name", "").replace("_", " ")
    return f"The {setting} is now {event.get('text') or 'the default'}."


def made_by(turn: dict[str, Any]) -> str:
    """The model and the CLI's version, as far as the turn has them."""
    version = turn.get("cli_version")
    return " · ".join(filter(None, (turn.get("model"), version and f"CLI {version}")))


def held_advice(session: str) -> str:
    return f"`longwatch retry {session}`, a new message or `longwatch resume {session}` goes on"


class Ending(NamedTuple):
    """How a turn went wrong, in words for each amount of room."""

    line: str  # For a terminal and an export. It includes the reason.
    label: str  # For the console, which puts the reason beside it.
    sentence: str  # For Slack, which follows it with the `remark` and the `reason`.
    remark: str
    reason: str


def ending(
    status: str | None,
    error: str,
    *,
    has_text: bool = False,
    was_stopped: bool = False,
    goes_on: bool = False,
) -> Ending | None:
    """None for a turn that was answered, or that has no status. With `goes_on`, a try follows."""
    if status is None or status == "answered":
        return None
    if goes_on:
        line, label = f"cut off, and goes on by itself: {error}", "Cut off, and goes on by itself"
        remark = "What it had said so far follows." if has_text else ""
        return Ending(
            line, label, "This turn was cut off. The work goes on by itself.", remark, error
        )
    line, label = f"{status}: {error}" if error else status, status.capitalize()
    if status == "failed":
        return Ending(line, label, "This turn failed.", "", error)
    if status == "interrupted" and not was_stopped:
        label += ", and recovered up to here"
    remark = "What it had said was recovered, and follows." if has_text else ""
    return Ending(line, label, f"This turn was {status}.", remark, error or "stopped")
