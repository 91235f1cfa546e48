"""Background work, in the words that every screen uses."""

from collections.abc import Sequence

from .text import one_line

MAX_NAMED = 10
SUBJECT_CHARS = 200


def describe_work(work: Sequence[tuple[str, str]]) -> str:
    """It takes each kind and subject, and gives one line, such as "command: sleep 9000"."""
    named = [
        f"{kind}: {one_line(subject, SUBJECT_CHARS)}" if subject else kind
        for kind, subject in work[:MAX_NAMED]
    ]
    more = [f"and {len(work) - MAX_NAMED:,} more"] if len(work) > MAX_NAMED else []
    return "; ".join([*named, *more])
