"""The JSON that GitHub and Gitea have in common. A user who was deleted is null."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from . import facts


class User(Struct):
    login: str = ""


def login(user: User | None) -> str:
    return user.login if user else ""


class Named(Struct):
    name: str = ""


class Issue(Struct):
    number: int
    title: str
    state: str
    updated_at: datetime
    body: str | None = None
    user: User | None = None
    labels: list[Named | str] | None = None
    pull_request: Any = None

    @property
    def fact(self) -> facts.Issue:
        names = (each if isinstance(each, str) else each.name for each in self.labels or ())
        return facts.Issue(
            number=self.number,
            title=self.title,
            text=self.body or "",
            author=login(self.user),
            labels=frozenset(name.casefold() for name in names),
            is_open=self.state == "open",
            is_a_pull=self.pull_request is not None,
            updated_at=self.updated_at,
        )


class Comment(Struct):
    id: int
    created_at: datetime
    body: str = ""
    user: User | None = None

    @property
    def fact(self) -> facts.Comment:
        return facts.Comment(self.id, login(self.user), self.body, self.created_at)


class _Repository(Struct):
    full_name: str


class _Side(Struct):
    ref: str
    sha: str
    repo: _Repository | None = None
    label: str | None = None


class Pull(Struct):
    number: int
    html_url: str
    state: str
    head: _Side
    base: _Side
    updated_at: datetime
    draft: bool = False
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None
    mergeable_state: str = ""

    @property
    def fact(self) -> facts.PullRequest:
        # Gitea gives a ref of its own once the branch is deleted.
        is_gone = self.head.ref.startswith("refs/pull/")
        return facts.PullRequest(
            number=self.number,
            url=self.html_url,
            state="merged" if self.merged_at else "open" if self.state == "open" else "closed",
            is_draft=self.draft,
            head_repo=self.head.repo.full_name if self.head.repo else "",
            branch=(self.head.label or "") if is_gone else self.head.ref,
            head=self.head.sha,
            base=self.base.ref,
            merge_commit=(self.merged_at and self.merge_commit_sha) or "",
            updated_at=self.updated_at,
        )


class Review(Struct):
    id: int
    state: str
    body: str | None = None
    user: User | None = None
    commit_id: str | None = None
    dismissed: bool = False
    comments_count: int = 0


class Permission(Struct):
    permission: str


class Repository(Struct):
    default_branch: str
    permissions: dict[str, bool] = {}
    default_merge_style: str = ""
    allow_squash_merge: bool = True
    allow_merge_commit: bool = True
