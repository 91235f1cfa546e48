"""All that longwatch asks of a forge. What GitHub and Gitea do alike is done here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote

import trio

from ..errors import ForgeError, ForgeRefusedError
from . import wire
from .facts import Check, Comment, Issue, Labelling, PullRequest, Repository, Review
from .link import Link

RIGHTS_SECONDS = 60.0  # A person's rights are asked for again after so long.
LOG_BYTES = 6000
ANYTHING: Any = Any

T = TypeVar("T")


class Forge(ABC):
    """One repository. It owns nothing but what it has learnt of who may write there."""

    PAGE: ClassVar[tuple[str, int]]  # This is the parameter for a page's size, and its most.
    RECENT_FIRST: ClassVar[dict[str, str | int]]
    SECONDS_BETWEEN_WRITES: ClassVar[float] = 0.0

    def __init__(self, link: Link, repo: str) -> None:
        self.link, self.repo, self._path = link, repo, f"/repos/{repo}"
        self.is_blind = False  # The token may not ask who has write access, so nobody has.
        self._rights: dict[str, tuple[bool, float]] = {}
        self._own_name = "", ""

    @staticmethod
    @abstractmethod
    def api_of(url: str) -> str: ...

    # People

    async def own_name(self) -> str:
        if not self.link.token or self._own_name[0] != self.link.token:
            name = (await self.link.get("/user", wire.User)).login
            self._own_name = self.link.token, name
        return self._own_name[1]

    async def may_write(self, login: str) -> bool:
        known, until = self._rights.get(login, (False, -1.0))
        if login and trio.current_time() > until:
            try:
                known, self.is_blind = (
                    await self._ask_rights(login),
                    self.is_blind and login == await self.own_name(),
                )
            except ForgeRefusedError as error:
                known = login == await self.own_name()
                self.is_blind |= error.answer == 403
            self._rights[login] = known, trio.current_time() + RIGHTS_SECONDS
        return known

    async def _ask_rights(self, login: str) -> bool:
        path = f"{self._path}/collaborators/{quote(login, '')}/permission"
        return (await self.link.get(path, wire.Permission)).permission in (
            "write",
            "admin",
            "owner",
        )

    async def repository(self) -> Repository:
        found = await self.link.get(self._path, wire.Repository)
        allowed = (
            "squash"
            if found.allow_squash_merge
            else "merge"
            if found.allow_merge_commit
            else "rebase"
        )
        can_push = found.permissions.get("push", False)
        return Repository(found.default_branch, can_push, found.default_merge_style or allowed)

    async def check_access(self) -> None:
        """A token that is shut out of the repository is an outage, whatever was being asked."""
        try:
            await self.repository()
        except ForgeRefusedError as error:
            raise ForgeError(str(error)) from None

    # Issues, and comments on them or on pull requests

    async def labelled(self, label: str) -> list[Issue]:
        """The open ones, oldest first. Gitea ignores a label that it does not have."""
        found = await self._list("issues", wire.Issue, state="open", labels=label)
        wanted = (each.fact for each in found if label.casefold() in each.fact.labels)
        return sorted({each.number: each for each in wanted if not each.is_a_pull}.values())

    async def issue(self, number: int) -> Issue:
        return (await self.link.get(f"{self._path}/issues/{number}", wire.Issue)).fact

    @abstractmethod
    async def labellings(self, number: int, label: str) -> list[Labelling]:
        """Each time that the issue was given this label, oldest first."""

    @abstractmethod
    async def comments(self, number: int) -> list[Comment]: ...

    async def post(self, number: int, text: str) -> Comment:
        path = f"{self._path}/issues/{number}/comments"
        return (await self.link.send("POST", path, wire.Comment, body=text)).fact

    async def edit(self, comment: int, text: str) -> None:
        await self.link.send(
            "PATCH", f"{self._path}/issues/comments/{comment}", ANYTHING, body=text
        )

    async def delete(self, comment: int) -> None:
        await self.link.send("DELETE", f"{self._path}/issues/comments/{comment}", ANYTHING)

    async def close(self, number: int) -> None:
        await self.link.send("PATCH", f"{self._path}/issues/{number}", ANYTHING, state="closed")

    # Pull requests

    async def recent_pulls(self, count: int) -> list[PullRequest]:
        """At least so many of the open ones, if there are that many."""
        pages = 1 + count // self.PAGE[1]
        found = await self._list("pulls", wire.Pull, pages, state="open", **self.RECENT_FIRST)
        return [each.fact for each in found]

    async def pull(self, number: int) -> PullRequest:
        return (await self.link.get(f"{self._path}/pulls/{number}", wire.Pull)).fact

    async def find_pull(
        self, head_repo: str, branch: str, commit: str, known: Collection[int]
    ) -> PullRequest | None:
        """The branch's open one, or else one of this very commit that has ended unknown to us."""
        own = [
            pull
            for pull in await self._pulls_from(head_repo, branch)
            if (pull.head_repo.casefold(), pull.branch) == (head_repo.casefold(), branch)
        ]
        ended = (pull for pull in own if pull.head == commit and pull.number not in known)
        return next((pull for pull in own if pull.state == "open"), next(ended, None))

    @abstractmethod
    async def _pulls_from(self, head_repo: str, branch: str) -> list[PullRequest]:
        """It may give others too."""

    @abstractmethod
    async def open_pull(
        self, head_repo: str, branch: str, base: str, title: str, text: str, *, is_draft: bool
    ) -> PullRequest: ...

    @abstractmethod
    async def reviews(self, number: int) -> list[Review]:
        """Those that were submitted, oldest first."""

    @abstractmethod
    async def checks(self, commit: str) -> list[Check]: ...

    @abstractmethod
    async def logs(self, commit: str, failed: list[Check]) -> dict[str, str]:
        """By name, the end of each log that the forge itself has. No other address is fetched."""

    @abstractmethod
    async def tip(self, branch: str) -> str: ...

    @abstractmethod
    async def merge(self, number: int, commit: str) -> None:
        """It raises `ForgeRefusedError` if the head is another, or a rule is in the way."""

    def _head(self, head_repo: str, branch: str) -> str:
        is_fork = head_repo.casefold() != self.repo.casefold()
        return f"{head_repo.partition('/')[0]}:{branch}" if is_fork else branch

    async def _log(self, job: int, page: str = "") -> str:
        address = page or f"{self.link.api}{self._path}/actions/jobs/{job}/logs"
        try:
            return await self.link.tail(address, LOG_BYTES)
        except ForgeRefusedError as error:
            return f"(The log could not be read: {error})"

    async def _list(
        self, route: str, item: type[T], most: int | None = None, /, **query: str | int
    ) -> list[T]:
        kind: Any = list[item]  # type: ignore[valid-type]
        return await self.link.pages(f"{self._path}/{route}", kind, list, self.PAGE, query, most)

    async def _list_within(
        self, route: str, kind: type[T], items: Callable[[T], list[Any]], **query: str | int
    ) -> list[Any]:
        return await self.link.pages(f"{self._path}/{route}", kind, items, self.PAGE, query)
