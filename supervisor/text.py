"""Text from an agent, made fit to be shown. It uses only the standard library."""

import json
import re
from typing import Any

# Control characters other than newline and tab, and those that reorder what is shown.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SUMMARY_FIELDS = ("command", "file_path", "path", "pattern", "query", "url", "description", "tool")


def show_controls(text: str) -> str:
    """One character at a time, so it holds for a sequence that is split between two deltas."""
    return ACTIVE.sub(_picture, text)


def _picture(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else f"\\u{code:04x}"


def one_line(text: str, limit: int = 100) -> str:
    line = show_controls(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    """Such as "1 session" or "2 sessions"."""
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def tool_subject(tool_input: str) -> str:
    """What a tool call is about: its command, its file, or else all of its input."""
    try:
        fields = json.loads(tool_input)
        paths = " ".join(change["path"] for change in fields.get("changes", ()))
        return paths or next(str(fields[name]) for name in _SUMMARY_FIELDS if fields.get(name))
    except (ValueError, AttributeError, TypeError, KeyError, StopIteration, RecursionError):
        return tool_input


def tool_summary(tool_name: str, tool_input: str) -> str:
    return one_line(f"{tool_name} {tool_subject(tool_input)}")


def code_block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def unfold(turn: dict[str, Any]) -> list[dict[str, Any]]:
    """A finished answer as the events that made it."""
    events: list[dict[str, Any]] = []
    shown = 0
    for event in turn.get("events", ()):
        if (offset := event.get("text_offset", 0)) > shown:
            events.append({"type": "text_delta", "text": turn["text"][shown:offset]})
            shown = offset
        if event["type"] != "text_withdrawn":
            events.append(event)
    return [*events, {"type": "text_delta", "text": turn["text"][shown:]}]
