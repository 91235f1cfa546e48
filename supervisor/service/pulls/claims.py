"""An issue's status comment. It is also a host's claim to the issue, and the first claim holds."""

import re
from typing import NamedTuple

from longwatch.store.pulls import Take

from ...errors import ForgeRefusedError
from ...forges import posting
from ...forges.facts import Comment
from ...forges.forge import Forge

_MARK = re.compile(rf"{re.escape(posting.MARK)}status (\w+) ([\w-]+) (claimed|begun) -->")


class Claim(NamedTuple):
    comment: Comment
    host: str
    take_id: str
    has_begun: bool  # A session was started, or could not be.


def text_of(take: Take, words: str, *, has_begun: bool = True) -> str:
    step = "begun" if has_begun else "claimed"
    return f"{posting.MARK}status {take.host} {take.id} {step} -->\n{words}"


async def on(forge: Forge, take: Take) -> list[Claim]:
    """Those for this giving of the issue, oldest first. Anyone can type a mark, so few count."""
    found = []
    for comment in sorted(await forge.comments(take.issue)):
        if not (mark := _MARK.match(comment.text)):
            continue
        # Work that a person began by hand since the label was added counts too.
        is_by_hand = not mark[2].isdecimal() and take.at and comment.at >= take.at
        is_trusted = comment.author == await forge.own_name() or await forge.may_write(
            comment.author
        )
        if (mark[2] == take.id or is_by_hand) and is_trusted:
            found.append(Claim(comment, mark[1], mark[2], mark[3] == "begun"))
    return found


async def stake(forge: Forge, take: Take) -> Claim | None:
    """Our claim, unless another host's came first. Repeating it posts no second one."""
    if not (claims := await on(forge, take)):
        await forge.post(take.issue, text_of(take, "longwatch has seen this.", has_begun=False))
        claims = await on(forge, take)
    for late in claims[1:]:
        if late.host == take.host and late.take_id == take.id:
            await forge.delete(late.comment.id)
    is_ours = claims and (claims[0].host, claims[0].take_id) == (take.host, take.id)
    return claims[0] if is_ours else None


async def update(forge: Forge, take: Take, comment_id: int, words: str) -> int:
    """It returns the comment's id, which is new if a person had deleted it."""
    text = text_of(take, words)
    if comment_id:
        try:
            await forge.edit(comment_id, text)
            return comment_id
        except ForgeRefusedError as error:
            if error.answer != 404:
                raise
    own = [
        c.comment.id for c in await on(forge, take) if (c.host, c.take_id) == (take.host, take.id)
    ]
    if not own:
        return (await forge.post(take.issue, text)).id
    await forge.edit(own[0], text)
    return own[0]
