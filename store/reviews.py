"""A session's reviews: the one that is under way, and those that have ended. It all blocks."""

import contextlib
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from . import disk
from .errors import CorruptError, StoreError
from .layout import Layout
from .record_file import RecordFile
from .records import Review

MAX_KEPT = 100


class OpenReview(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is written before the reviewer's session is made, and removed when all is told."""

    review: Review
    number: int  # The ended review is kept under this.
    is_a_step: bool = False  # It is a step of the check, and its id is that of the turn before it.
    fixes: bool = False  # If it asks for changes, the author is sent the findings.
    attended: bool = False
    has_begun: bool = False  # The reviewer has its message.

    @property
    def shown(self) -> Review:
        """Its verdict is shown only once all that follows from it is done."""
        return replace(self.review, verdict="running", summary="", findings=(), error="")


OPEN = RecordFile(
    "sessions/*/reviewing.json",
    OpenReview,
    "that review counts for nothing",
    has_checksum=True,
    is_in_use=True,
)
ENDED = RecordFile(
    "sessions/*/reviews/*.json", Review, "that review counts for nothing", has_checksum=True
)


def newest_first(layout: Layout, session_id: str) -> Iterator[Review]:
    """A damaged one may have objected, so none before it is given. fsck names it."""
    with contextlib.suppress(CorruptError):
        for number in reversed(_numbers(layout, session_id)):
            if review := ENDED.find(layout.reviews(session_id) / f"{number}.json"):
                yield review


def latest(layout: Layout, session_id: str) -> Review | None:
    """The one that is under way, or else the last."""
    with contextlib.suppress(CorruptError):
        if under_way := OPEN.find(layout.open_review(session_id)):
            return under_way.shown
    return next(newest_first(layout, session_id), None)


def objection(layout: Layout, session_id: str, tree: str) -> Review | None:
    """A review against these files, unless one has since approved of them as a whole."""
    for review in newest_first(layout, session_id):
        if review.tree == tree and review.verdict == "changes_requested":
            return review
        if review.tree == tree and review.verdict == "approved" and not review.focus:
            break
    return None


def find(layout: Layout, session_id: str, review_id: str) -> Review | None:
    return next((one for one in newest_first(layout, session_id) if one.id == review_id), None)


def reviewers(layout: Layout, session_id: str) -> set[str]:
    with contextlib.suppress(StoreError, OSError):
        every = (latest(layout, session_id), *newest_first(layout, session_id))
        return {review.reviewer for review in every if review}
    return set()


def next_number(layout: Layout, session_id: str) -> int:
    return max(_numbers(layout, session_id), default=0) + 1


def keep(layout: Layout, session_id: str, ended: OpenReview) -> None:
    """Doing it again changes nothing."""
    disk.make_child(folder := layout.reviews(session_id))
    ENDED.write(folder / f"{ended.number}.json", ended.review)
    for number in _numbers(layout, session_id)[:-MAX_KEPT]:
        (folder / f"{number}.json").unlink(missing_ok=True)


def _numbers(layout: Layout, session_id: str) -> list[int]:
    names = disk.list_names(layout.reviews(session_id))
    return sorted(int(found[1]) for name in names if (found := re.fullmatch(r"(\d+)\.json", name)))
