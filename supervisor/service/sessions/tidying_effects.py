"""What archiving or removing a session would do, in words for the person who is about to."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from longwatch.store.journal import key_of

from ...wording.text import one_line, plural
from ..schemas import SessionSummary

Tidying = Literal["archive", "remove"]


class Effects(Struct):
    effects: list[str]
    key: str  # As `if_effects`, it refuses the action if they have changed.


def of(action: Tidying, session: SessionSummary, schedules: Sequence[str], waiting: int) -> Effects:
    """`schedules` are those that send to it, and so many tasks are `waiting` for its work."""
    found = [*_sentences(action == "remove", session, schedules)]
    if waiting:
        found.append(f"Its work is awaited by {plural(waiting, 'task')}, which would be blocked.")
    return Effects(found, key_of(action, *found))


def _sentences(is_final: bool, session: SessionSummary, schedules: Sequence[str]) -> Iterator[str]:
    yield (
        "Its conversation goes for good."
        if is_final
        else "It leaves the list, and a new message brings it back."
    )
    if session.state != "idle":
        yield f"It has work under way, which {'is stopped' if is_final else 'must end first'}."
    if session.held:
        yield f"It has {plural(session.held, 'message')} held behind work that went wrong."
    for work in session.background:
        yield f"Its background work is ended: {one_line(f'{work.kind} {work.subject}')}."
    if session.branch:
        fate = (
            "goes to the trash"
            if is_final
            else "is put away, and its ignored files go to the trash"
        )
        yield f"Its worktree on {session.branch} {fate}."
    if session.changes and session.changes.files and session.stage != "in review":
        files = plural(session.changes.files, "file")
        yield f"Its changes to {files} have not landed{'' if is_final else ', and are kept'}."
    if session.landing and session.landing.is_queued:
        yield f"It will not land on {session.landing.branch}."
    if (pull := session.pull_request) and pull.state in ("working", "open"):
        what = "pull request" if pull.number else "issue"
        yield f"Its {what} stays open, and is no longer followed."
    for name in schedules:
        fate = "whose runs then fail" if is_final else "whose next run brings it back"
        yield f"It gets messages from the schedule {name}, {fate}."
