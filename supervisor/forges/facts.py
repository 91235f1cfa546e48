"""What a forge tells, in the same form for each."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from longwatch.store.pulls import Ci


class Repository(NamedTuple):
    default_branch: str
    can_push: bool
    merge_method: str


class Issue(NamedTuple):
    number: int
    title: str
    text: str
    author: str
    labels: frozenset[str]  # These are folded to lower case.
    is_open: bool
    is_a_pull: bool
    updated_at: datetime


class Labelling(NamedTuple):
    id: int
    by: str
    at: datetime


class Comment(NamedTuple):
    id: int
    author: str
    text: str
    at: datetime


class LineComment(NamedTuple):
    path: str
    line: int | None
    text: str


class Review(NamedTuple):
    id: int
    author: str
    verdict: Literal["approved", "changes_requested", "commented", "dismissed"]
    commit: str
    text: str
    lines: tuple[LineComment, ...]


class PullRequest(NamedTuple):
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    is_draft: bool
    head_repo: str
    branch: str
    head: str
    base: str
    merge_commit: str
    updated_at: datetime


class Check(NamedTuple):
    """One job of the CI."""

    name: str
    result: Literal["pending", "green", "red", "skipped"]
    said: str = ""
    job: int = 0  # The forge has its log under this number.


def ci_of(checks: Sequence[Check]) -> Ci:
    """It is red only once all have ended, so that one round has every failure."""
    results = {check.result for check in checks}
    order: tuple[Ci, ...] = ("pending", "red", "green")
    return next((result for result in order if result in results), "none")
