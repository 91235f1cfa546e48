"""Plain output. Everything from an agent or a file passes through `show_controls` first."""

import json
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import IO, Any

from ...wording import turn_facts
from ...wording.text import ACTIVE, one_line, plural, show_controls, tool_summary

LONGEST_CELL = 300
MAX_NOTE_CHARS = 2000  # A warning or a refusal often has its remedy at the end.

Remarks = Sequence[tuple[str, str]]  # Each is a text, which may be empty, and its style.


def prose(text: str) -> str:
    """For an answer, where a carriage return is only part of a line ending."""
    return show_controls(text.replace("\r", ""))


def has_colour(stream: IO[str]) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, code: str, stream: IO[str] | None) -> str:
    """With no code, or no stream to show it, the text stays plain."""
    return f"\x1b[{code}m{text}\x1b[0m" if code and stream and has_colour(stream) else text


def say(*lines: str) -> None:
    """Lines of a result, in which nothing can act on the terminal."""
    print(show_controls("\n".join(lines)))


def note(text: str) -> None:
    """Progress, which goes to stderr."""
    print(styled(show_controls(text), "2", sys.stderr), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    # In another encoding, Python's own escape for a missing character would not be JSON.
    text = json.dumps(value, ensure_ascii=sys.stdout.encoding != "utf-8")
    print(ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def terminal_columns() -> int | None:
    """None if stdout is not a terminal of a known size."""
    return os.get_terminal_size().columns or None if sys.stdout.isatty() else None


def print_table(
    heading: Sequence[str], rows: Sequence[Sequence[str]], below: Sequence[Remarks] = ()
) -> None:
    """`below` has what stands under each row, if anything does."""
    cells = [heading, *([one_line(cell, LONGEST_CELL) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(heading))]
    room = terminal_columns()
    whole = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    first, *lines = (f"{row[: room - 1]}…" if room and len(row) > room else row for row in whole)
    print(styled(first, "1", sys.stdout))
    for line, remarks in zip_longest(lines, below):
        print(line)
        for text, code in remarks or ():
            if text:
                print(styled(f"  {text}", code, sys.stdout))


def trace_line(event: dict[str, Any]) -> str | None:
    """One line for an event of the trace, if it is worth one."""
    match event["type"]:
        case "tool_use":
            return "• " + tool_summary(event)
        case "tool_result" if event.get("is_error"):
            return one_line(f"  failed: {event.get('text', '')}")
        case "warning":
            return one_line(f"! {event.get('text', '')}", MAX_NOTE_CHARS)
        case "choice_changed":
            return one_line(turn_facts.choice_line(event), 200)
        case "approval_decision" if event["by"] != "config" or event["decision"] == "deny":
            verdict = "denied" if event["decision"] == "deny" else "allowed"
            reason = f": {event['text']}" if event.get("text") else ""
            return one_line(f"  {verdict} by {event['by']}{reason}", MAX_NOTE_CHARS)
    return None


def ending(turn: dict[str, Any]) -> str | None:
    """How a turn went wrong, if it did."""
    ended = turn_facts.ending(turn.get("status"), turn.get("error", ""), goes_on="next_try" in turn)
    return show_controls(ended.line) if ended else None


def usage_text(report: dict[str, Any]) -> str:
    """Of a turn, a session or the daemon's status."""
    if not (usage := report.get("usage")):
        return ""
    tokens, cost = report["total_tokens"], usage["cost_usd"]
    return plural(tokens, "token") + ("" if cost is None else f", ${cost:.{4 if cost < 1 else 2}f}")


def age(timestamp: str | None) -> str:
    if not timestamp:
        return ""
    seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"
