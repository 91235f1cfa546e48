"""What every screen says of a check, from the API's JSON. It uses only the standard library."""

from typing import Any

Json = dict[str, Any]


def parts(turn: Json) -> tuple[str, str]:
    """A check's headline, and the end of its command's output."""
    return split(turn["text"], turn["until"]["command"])


def split(text: str, command: str) -> tuple[str, str]:
    """As `parts`, from a check's text and its command."""
    # The headline quotes the command, which may have blank lines of its own.
    end = text.find("\n\n", text.find(f"`{command}`") + len(command))
    return (text, "") if end < 0 else (text[:end], text[end + 2 :])


def is_later_round(turn: Json) -> bool:
    """Whether this is the message that repeats a failed check to the agent.

    Its source says so too, but any client may choose that source.
    """
    return bool(turn["role"] == "user" and turn.get("until", {}).get("round", 1) > 1)


def round_remark(turn: Json) -> str:
    """All that a later round's message adds to its check. It is usually empty."""
    return f"Round {turn['until']['round']} was {turn['status']}." if turn.get("status") else ""


def goes_on(turn: Json) -> bool:
    """Whether a check or an answer is still to come after this turn."""
    if check := turn.get("check"):
        return bool(check["next_message_id"])
    return "until" in turn and turn.get("status") in (None, "answered")
