"""What every screen says of a check, from the API's JSON. It uses only the standard library."""

from typing import Any

Json = dict[str, Any]


def parts(turn: Json) -> tuple[str, str]:
    """A check's headline, and the end of its command's output."""
    return turn["headline"], turn["text"][len(turn["headline"]) + 2 :]


def continues(turn: Json) -> bool:
    """Whether this is a message of ours that repeats a failed check, or takes work up again.

    Its source says so too, but any client may choose that source.
    """
    if turn["role"] == "assistant" or turn.get("check"):
        return False
    return "recovery" in turn or bool(turn.get("until", {}).get("round", 1) > 1)


def remark(turn: Json) -> str:
    """All that such a message adds to the turn before it. For a round, that is usually nothing."""
    if "recovery" in turn:
        return str(turn["remark"])
    return f"Round {turn['until']['round']} was {turn['status']}." if turn.get("status") else ""


def step_name(until: Json, step: str) -> str:
    """What is being checked, in a few words that follow "checking:"."""
    if step == "review":
        return f"a review by {until['review']}"
    return "the schema" if step == "schema" else str(until["command"])
