"""What every screen says of a check, from the API's JSON. It uses only the standard library."""

from typing import Any

Json = dict[str, Any]


def parts(turn: Json) -> tuple[str, str]:
    """A check's headline, and the end of its command's output."""
    return turn["headline"], turn["text"][len(turn["headline"]) + 2 :]


def is_later_round(turn: Json) -> bool:
    """Whether this is the message that repeats a failed check to the agent.

    Its source says so too, but any client may choose that source.
    """
    return bool(turn["role"] == "user" and turn.get("until", {}).get("round", 1) > 1)


def round_remark(turn: Json) -> str:
    """All that a later round's message adds to its check. It is usually empty."""
    return f"Round {turn['until']['round']} was {turn['status']}." if turn.get("status") else ""
