"""GitHub, with GitHub Enterprise."""

from collections import defaultdict
from datetime import datetime
from typing import ClassVar, Literal
from urllib.parse import quote, urlsplit

from msgspec import Struct

from ..errors import ForgeRefusedError
from . import wire
from .facts import Check, Comment, Labelling, LineComment, PullRequest, Review
from .forge import ANYTHING, Forge

_VERDICTS: dict[str, Literal["approved", "changes_requested", "commented", "dismissed"]] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "COMMENTED": "commented",
    "DISMISSED": "dismissed",
}
_RESULTS: dict[str | None, Literal["pending", "green", "red", "skipped"]] = {
    None: "pending",
    "pending": "pending",
    "action_required": "pending",
    "success": "green",
    "neutral": "skipped",
    "skipped": "skipped",
}


class _Event(Struct):
    id: int
    event: str
    created_at: datetime
    actor: wire.User | None = None
    label: wire.Named | None = None


class _LineComment(Struct):
    path: str
    body: str
    pull_request_review_id: int | None = None
    user: wire.User | None = None
    line: int | None = None
    original_line: int | None = None


class _Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(Struct):
    slug: str = ""


class _Run(Struct):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    app: _App | None = None


class _Runs(Struct):
    check_runs: list[_Run]


class _Commit(Struct):
    sha: str


class _Branch(Struct):
    commit: _Commit


class GitHub(Forge):
    PAGE = "per_page", 100
    RECENT_FIRST: ClassVar = {"sort": "updated", "direction": "desc"}
    SECONDS_BETWEEN_WRITES = 1.0

    @staticmethod
    def api_of(url: str) -> str:
        host = urlsplit(url).hostname or ""
        is_hosted = host == "github.com" or host.endswith(".ghe.com")
        return f"https://api.{host}" if is_hosted else f"{url}/api/v3"

    async def labellings(self, number: int, label: str) -> list[Labelling]:
        return [
            Labelling(event.id, wire.login(event.actor), event.created_at)
            for event in await self._list(f"issues/{number}/events", _Event)
            if event.event == "labeled" and event.label
            if event.label.name.casefold() == label.casefold()
        ]

    async def comments(self, number: int) -> list[Comment]:
        return [each.fact for each in await self._list(f"issues/{number}/comments", wire.Comment)]

    async def _pulls_from(self, head_repo: str, branch: str) -> list[PullRequest]:
        head = f"{head_repo.partition('/')[0]}:{branch}"
        return [each.fact for each in await self._list("pulls", wire.Pull, state="all", head=head)]

    async def open_pull(
        self, head_repo: str, branch: str, base: str, title: str, text: str, *, is_draft: bool
    ) -> PullRequest:
        head = self._head(head_repo, branch)
        fields = {"head": head, "base": base, "title": title, "body": text, "draft": is_draft}
        fields |= {"head_repo": head_repo} if head != branch else {}
        return (await self.link.send("POST", f"{self._path}/pulls", wire.Pull, **fields)).fact

    async def reviews(self, number: int) -> list[Review]:
        """The comments are read last, so that none is missing from a review that is new."""
        found = await self._list(f"pulls/{number}/reviews", wire.Review)
        lines = defaultdict[tuple[int | None, str], list[LineComment]](list)
        for each in await self._list(f"pulls/{number}/comments", _LineComment) if found else ():
            comment = LineComment(each.path, each.line or each.original_line, each.body)
            lines[each.pull_request_review_id, wire.login(each.user)].append(comment)
        return [
            Review(
                id=each.id,
                author=(author := wire.login(each.user)),
                verdict=_VERDICTS[each.state],
                commit=each.commit_id or "",
                text=each.body or "",
                lines=tuple(lines[each.id, author]),
            )
            for each in found
            if each.state in _VERDICTS
        ]

    async def checks(self, commit: str) -> list[Check]:
        """Results are split between statuses and check runs."""
        statuses = await self._list_within(
            f"commits/{commit}/status", _Statuses, lambda page: page.statuses
        )
        runs = await self._list_within(
            f"commits/{commit}/check-runs", _Runs, lambda page: page.check_runs
        )
        return [*map(_of_status, statuses), *map(_of_run, runs)]

    async def logs(self, commit: str, failed: list[Check]) -> dict[str, str]:
        return {check.name: await self._log(check.job) for check in failed if check.job}

    async def tip(self, branch: str) -> str:
        return (
            await self.link.get(f"{self._path}/branches/{quote(branch, '')}", _Branch)
        ).commit.sha

    async def merge(self, number: int, commit: str) -> None:
        """An admin's token would pass over the branch's protection, so that is looked at first."""
        path, method = f"{self._path}/pulls/{number}", (await self.repository()).merge_method
        state = (await self.link.get(path, wire.Pull)).mergeable_state
        if state not in ("clean", "has_hooks"):
            raise ForgeRefusedError(f"GitHub calls it {state}")
        await self.link.send("PUT", f"{path}/merge", ANYTHING, sha=commit, merge_method=method)


def _of_status(status: _Status) -> Check:
    said = " ".join(filter(None, (status.description, status.target_url)))
    return Check(status.context, _RESULTS.get(status.state, "red"), said)


def _of_run(run: _Run) -> Check:
    said = "\n".join(filter(None, (run.output.title, run.output.summary, run.output.text)))
    is_a_job = bool(run.app and run.app.slug == "github-actions")
    return Check(run.name, _RESULTS.get(run.conclusion, "red"), said, run.id * is_a_job)
