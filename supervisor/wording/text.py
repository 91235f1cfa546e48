"""Text from an agent, made fit to be shown. It imports only the standard library."""

import re
from typing import Any

# Control characters other than newline and tab, and those that reorder what is shown.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Those, and the marks that take up no room. Prose needs some of them, but a request must show them.
_UNSEEN = re.compile(
    f"{ACTIVE.pattern}|[\xad\u061c\u180e\u200b-\u200f\u2028\u2029\u2060-\u206f\ufeff\ufff9-\ufffb"
    "\U000e0000-\U000e007f]"
)


def show_controls(text: str) -> str:
    """One character at a time, so it holds for a sequence that is split between two deltas."""
    return ACTIVE.sub(_picture, text)


def exact(text: str) -> str:
    """For what a person approves: every character can be seen."""
    return _UNSEEN.sub(_picture, text)


def exact_line(text: str) -> str:
    """For a field that must not start a line of its own."""
    return exact(text).replace("\n", "\u240a")


def _picture(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code > 0xFFFF:
        return f"\\U{code:08x}"
    return chr(0x2400 + code) if code < 0x20 else f"\\u{code:04x}"


def one_line(text: str, limit: int = 100) -> str:
    line = show_controls(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    """Such as "1 session" or "2 sessions"."""
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def tool_summary(call: dict[str, Any]) -> str:
    """One line for a `tool_use` event, from the API's JSON."""
    name, given = call.get("tool_name", ""), call.get("tool_input", "")
    description = call["description"]
    # A question is nothing without its options, and only the input has those.
    subject = "" if description["kind"] == "question" else description.get("subject")
    return one_line(f"{description.get('label') or name} {subject or given}")


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
