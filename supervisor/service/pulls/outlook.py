"""What the forge now says of one pull request and its issue, with as few requests as will do."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from longwatch.store.pulls import Approval, Pull, Take

from ...errors import ForgeRefusedError
from ...forges import posting, reading
from ...forges.facts import Check, Comment, Issue, PullRequest, Review, ci_of
from ...forges.forge import Forge

LOOKS_BETWEEN_RECHECKS = 10  # CI that has ended may be run again.
GONE = (404, 410)
_ADDRESSED = re.compile(r"@longwatch(?![\w-])[\s,:]*", re.IGNORECASE)


class Listing(NamedTuple):
    """What one poll has read for all of a project's sessions."""

    pulls: Mapping[int, PullRequest]
    tips: Mapping[str, str]


class Remark(NamedTuple):
    """Something that a person with write access has said for the agent."""

    key: str
    text: str
    on: int


class Outlook:
    """Owns what was last read. It is never stored, and a new daemon reads it all again."""

    def __init__(self) -> None:
        self.pull: PullRequest | None = None
        self.checks: list[Check] = []
        self.tip = ""
        self.withdrawal = ""  # This says why the issue is no longer to be worked on.
        self.looks = 0
        self._reviews: list[Review] = []
        self._remarks: dict[int, list[Remark]] = {}
        self._read_at: dict[int, datetime] = {}  # It had this time when its comments were read.
        self._checked = ""

    @property
    def remarks(self) -> list[Remark]:
        return [remark for each in self._remarks.values() for remark in each]

    @property
    def approval(self) -> Approval:
        """Each writer's last verdict counts, and an approval only for the present commit."""
        last = {each.author: each for each in self._reviews if each.verdict != "commented"}.values()
        if any(each.verdict == "changes_requested" for each in last):
            return "changes_requested"
        head = self.pull and self.pull.head
        is_approved = any((each.verdict, each.commit) == ("approved", head) for each in last)
        return "approved" if is_approved else "none"

    async def look(self, forge: Forge, known: Pull, listing: Listing | None) -> None:
        """With no listing, all is read afresh. The issue comes first, since a merge closes it."""
        self.looks += 1
        is_thorough = not listing or (forge.is_blind and not self.looks % LOOKS_BETWEEN_RECHECKS)
        if is_thorough:
            self._read_at.clear()
        withdrawal = await self._look_at_issue(forge, known.take) if known.take else ""
        if known.number:
            listed = listing.pulls.get(known.number) if listing and not withdrawal else None
            pull = listed or await forge.pull(known.number)
            if pull.state == "open":
                await self._look_at_pull(forge, pull, is_thorough=is_thorough)
                self.tip = (listing.tips.get(pull.base) if listing else "") or await forge.tip(
                    pull.base
                )
            self.pull = pull
        self.withdrawal = withdrawal

    async def _look_at_issue(self, forge: Forge, take: Take) -> str:
        number, issue = take.issue, await _issue_or_withdrawal(forge, take)
        if isinstance(issue, str):
            return issue
        if self._read_at.get(number) != issue.updated_at:
            settled = forge.link.settled_before()
            self._remarks[number] = await _addressed(forge, number)
            self._note_read(number, issue.updated_at, settled)
        return ""

    async def _look_at_pull(self, forge: Forge, pull: PullRequest, *, is_thorough: bool) -> None:
        if (
            self._read_at.get(pull.number) != pull.updated_at
            or not self.looks % LOOKS_BETWEEN_RECHECKS
        ):
            settled, every = forge.link.settled_before(), await forge.reviews(pull.number)
            reviews = [each for each in every if await forge.may_write(each.author)]
            said = [
                Remark(f"r{r.id}", text, pull.number) for r in reviews if (text := _words_of(r))
            ]
            self._remarks[pull.number] = said + await _addressed(forge, pull.number)
            self._reviews = reviews
            self._note_read(pull.number, pull.updated_at, settled)
        is_over = self._checked == pull.head and ci_of(self.checks) in ("green", "red")
        if is_thorough or not is_over or not self.looks % LOOKS_BETWEEN_RECHECKS:
            self.checks, self._checked = await forge.checks(pull.head), pull.head

    def _note_read(self, number: int, updated_at: datetime, settled: datetime) -> None:
        if updated_at < settled:
            self._read_at[number] = updated_at

    @property
    def is_of(self) -> str:
        """The commit that `checks` are about."""
        return self._checked


async def withdrawal_of(forge: Forge, take: Take) -> str:
    return found if isinstance(found := await _issue_or_withdrawal(forge, take), str) else ""


async def _issue_or_withdrawal(forge: Forge, take: Take) -> Issue | str:
    try:
        issue = await forge.issue(take.issue)
    except ForgeRefusedError as error:
        if error.answer not in GONE:
            raise
        await forge.repository()  # A token that has lost the repository is told the same.
        return "its issue was deleted"
    if not issue.is_open:
        return "its issue was closed"
    if take.label and take.label.casefold() not in issue.labels:
        return f"the label {take.label} was taken off its issue"
    return issue


async def of_writers(forge: Forge, comments: list[Comment]) -> list[Comment]:
    """Ours are left out. The token may be a person's own, so only their mark tells them apart."""
    others = (each for each in comments if not each.text.startswith(posting.MARK))
    return [each for each in others if await forge.may_write(each.author)]


def remark_of(comment: Comment, number: int) -> Remark:
    text = reading.visible(comment.text)
    text = text[found.end() :] if (found := _ADDRESSED.match(text)) else text
    return Remark(f"c{comment.id}", f"{comment.author} wrote:\n{text}", number)


def _is_addressed(text: str) -> bool:
    """The name may have been copied from a post of ours, with its word joiner."""
    return bool(_ADDRESSED.match(reading.plain(text[:100]).lstrip()))


async def _addressed(forge: Forge, number: int) -> list[Remark]:
    ours = [each for each in await forge.comments(number) if _is_addressed(each.text)]
    return [remark_of(each, number) for each in await of_writers(forge, ours)]


def _words_of(review: Review) -> str:
    """The words of an approval ask for nothing, unless they are addressed to us."""
    if review.verdict == "dismissed":
        return ""
    text = reading.visible(review.text) * (
        review.verdict != "approved" or _is_addressed(review.text)
    )
    places = (
        f"{reading.plain(each.path)}{f':{each.line}' * bool(each.line)}" for each in review.lines
    )
    lines = [
        f"{place}:\n{reading.visible(each.text)}"
        for place, each in zip(places, review.lines, strict=True)
    ]
    how = "asked for changes" if review.verdict == "changes_requested" else "commented"
    return (
        "\n\n".join(filter(None, (f"{review.author} {how}:", text, *lines)))
        if text or lines
        else ""
    )
