"""Gitea."""

import contextlib
import re
from datetime import datetime
from functools import partial
from typing import ClassVar, Literal
from urllib.parse import quote

import trio
from msgspec import Struct

from ..errors import ForgeRefusedError
from . import wire
from .facts import Check, Comment, Labelling, LineComment, PullRequest, Review
from .forge import ANYTHING, Forge

NOT_OF_AN_ORGANISATION = 405
_PAGE_OF_A_JOB = re.compile(r"/actions/runs/\d{1,15}/jobs/\d{1,15}\Z")
_VERDICTS: dict[str, Literal["approved", "changes_requested", "commented"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}
_RESULTS: dict[str, Literal["pending", "green", "skipped"]] = {
    "pending": "pending",
    "success": "green",
    "skipped": "skipped",
}


class _Event(Struct):
    id: int
    type: str
    created_at: datetime
    body: str = ""  # It is "1" if a label was added, and empty if it was taken off.
    user: wire.User | None = None
    label: wire.Named | None = None


class _LineComment(Struct):
    path: str
    body: str
    user: wire.User | None = None
    position: int = 0
    original_position: int = 0


class _Status(Struct):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Statuses(Struct):
    statuses: list[_Status] | None = None


class _Job(Struct):
    id: int
    name: str = ""
    conclusion: str = ""


class _Actions(Struct):
    workflow_runs: list[_Job] | None = None
    jobs: list[_Job] | None = None


class _Commit(Struct):
    id: str


class _Branch(Struct):
    commit: _Commit


class Gitea(Forge):
    PAGE = "limit", 50
    RECENT_FIRST: ClassVar = {"sort": "recentupdate"}

    @staticmethod
    def api_of(url: str) -> str:
        return f"{url}/api/v1"

    async def _ask_rights(self, login: str) -> bool:
        """Only an admin may ask. But a person's repository can assign exactly its writers."""
        try:
            return await super()._ask_rights(login)
        except ForgeRefusedError as error:
            if error.answer != 403 or await self._is_of_an_organisation():
                raise
        assignable = await self.link.get(f"{self._path}/assignees", list[wire.User])
        return login in map(wire.login, assignable)

    async def _is_of_an_organisation(self) -> bool:
        try:
            await self.link.get(f"{self._path}/teams", ANYTHING)
        except ForgeRefusedError as error:
            return error.answer != NOT_OF_AN_ORGANISATION
        return True

    async def labellings(self, number: int, label: str) -> list[Labelling]:
        """With no page it gives all, and a page may be short though more follow."""
        path, kind = f"{self._path}/issues/{number}/timeline", list[_Event] | None
        events: list[_Event] | None = await self.link.get(path, kind)  # type: ignore[arg-type]
        return [
            Labelling(event.id, wire.login(event.user), event.created_at)
            for event in events or ()
            if (event.type, event.body) == ("label", "1") and event.label
            if event.label.name.casefold() == label.casefold()
        ]

    async def comments(self, number: int) -> list[Comment]:
        """This list has no pages."""
        found = await self.link.get(f"{self._path}/issues/{number}/comments", list[wire.Comment])
        return [each.fact for each in found]

    async def _pulls_from(self, head_repo: str, branch: str) -> list[PullRequest]:
        found = await self._list("pulls", wire.Pull, state="open")
        found += await self._list("pulls", wire.Pull, 1, state="closed", **self.RECENT_FIRST)
        return [each.fact for each in found]

    async def open_pull(
        self, head_repo: str, branch: str, base: str, title: str, text: str, *, is_draft: bool
    ) -> PullRequest:
        head, title = self._head(head_repo, branch), "WIP: " * is_draft + title
        fields = {"head": head, "base": base, "title": title[:255], "body": text}
        ask = partial(self.link.send, "POST", f"{self._path}/pulls", wire.Pull, **fields)
        for seconds in (0.25, 0.5, 1, 2, 4):  # Gitea takes in a push a moment after it has ended.
            try:
                return (await ask()).fact
            except ForgeRefusedError as error:
                if error.answer != 404:
                    raise
            await trio.sleep(seconds)
        return (await ask()).fact

    async def reviews(self, number: int) -> list[Review]:
        found = await self._list(f"pulls/{number}/reviews", wire.Review)
        found = [each for each in found if each.state in _VERDICTS]
        last = {wire.login(each.user): each.id for each in found if each.state != "COMMENT"}
        for each in found:  # Gitea itself dismisses a verdict when its author gives another.
            each.dismissed &= last.get(wire.login(each.user), each.id) <= each.id
        return [await self._whole(number, each) for each in found]

    async def _whole(self, number: int, review: wire.Review) -> Review:
        path, author = f"{self._path}/pulls/{number}/reviews/{review.id}", wire.login(review.user)
        found = (
            await self.link.get(f"{path}/comments", list[_LineComment])
            if review.comments_count
            else []
        )
        lines = tuple(
            LineComment(each.path, each.position or each.original_position or None, each.body)
            for each in found
            if wire.login(each.user) == author  # A reply by someone else joins the same review.
        )
        verdict = "dismissed" if review.dismissed else _VERDICTS[review.state]
        return Review(review.id, author, verdict, review.commit_id or "", review.body or "", lines)

    async def checks(self, commit: str) -> list[Check]:
        route = f"commits/{commit}/status"
        return [
            Check(
                each.context,
                _RESULTS.get(each.status, "red"),
                f"{each.description} {each.target_url}".strip(),
            )
            for each in await self._list_within(route, _Statuses, lambda page: page.statuses or [])
        ]

    async def logs(self, commit: str, failed: list[Check]) -> dict[str, str]:
        """A job of Gitea Actions has a status that is called `WORKFLOW / JOB (EVENT)`."""
        found: dict[str, str] = {}
        with contextlib.suppress(ForgeRefusedError):  # Only the repository's owner may ask.
            runs = await self._list_within(
                "actions/runs", _Actions, lambda page: page.workflow_runs or [], head_sha=commit
            )
            for run in runs:
                route = f"actions/runs/{run.id}/jobs"
                for job in await self._list_within(route, _Actions, lambda page: page.jobs or []):
                    for check in failed if job.conclusion == "failure" else ():
                        if f"/ {job.name} (" in check.name and check.name not in found:
                            found[check.name] = await self._log(job.id)
        # Anyone else can read a log only as the web shows it, and so only in a public repository.
        top = f"{self.link.api.removesuffix('/api/v1')}/{self.repo}"
        for check in (each for each in failed if each.name not in found):
            if page := _PAGE_OF_A_JOB.search(check.said):
                found[check.name] = await self._log(0, f"{top}{page[0]}/logs")
        return found

    async def tip(self, branch: str) -> str:
        return (await self.link.get(f"{self._path}/branches/{quote(branch)}", _Branch)).commit.id

    async def merge(self, number: int, commit: str) -> None:
        path, method = f"{self._path}/pulls/{number}/merge", (await self.repository()).merge_method
        await self.link.send("POST", path, ANYTHING, Do=method, head_commit_id=commit)
