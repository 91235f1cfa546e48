"""How the health of a part of the daemon reads, from the API's JSON."""

from typing import Any


def lines(part: dict[str, Any]) -> list[str]:
    """Its state, with the faults of the part as a whole, and then each other fault."""
    whole = [fault["text"] for fault in part["faults"] if not fault["subject"]]
    others = (
        f"{fault['subject']}: {fault['text']}" for fault in part["faults"] if fault["subject"]
    )
    return [": ".join([part["state"], *whole]), *others]
