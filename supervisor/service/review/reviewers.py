"""A reviewer's own session: how it is set up, what it has answered, and its end."""

import contextlib

from msgspec import UNSET
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Offer
from longwatch.parsers.offers import Freedom
from longwatch.store import Layout, catalog, history
from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.records import Review, utc_now

from ...config.keys import Config
from ...errors import CannotConfineError, ConflictError, DamagedError, MissingError
from ...sessions import confinement, launch, settings
from ...sessions.registry import Registry
from ...wording.text import one_line
from ...workspaces.confined import guard
from ..access import using
from . import review_texts

MESSAGE_ID = "review"
MAX_ERROR_CHARS = 500


async def make(registry: Registry, author_id: str, review: Review) -> None:
    """It is left as it is if it exists."""
    config, layout = registry.config, registry.layout
    if layout.session(review.reviewer).exists():
        return
    agent = launch.new_agent(config, review.provider, review.provider)
    meta = await to_thread.run_sync(_planned, registry, author_id, agent)
    if not meta.confined:
        known = await registry.offers.get(review.provider, settings.require(config, meta, agent))
        meta = meta.with_settings(agent.name, **_only_reading(known.offer))
    else:
        meta = meta.with_settings(
            None, allow_commands=tuple(f"{name} *" for name in review_texts.READERS)
        )
    await to_thread.run_sync(catalog.create_session, layout, review.reviewer, meta, [agent])
    registry.news.changed(review.reviewer)


def _planned(registry: Registry, author_id: str, agent: AgentRecord) -> Meta:
    """It has walls wherever there can be any, and may run commands only if its author may."""
    config, layout = registry.config, registry.layout
    author = catalog.read_meta(layout, author_id)
    meta = replace(
        catalog.new_meta(utc_now(), author.cwd, agent.name),
        title=f"Review of {author_id}",
        project=author.project,
        reviewer_of=author_id,
        approvals="deny",
        confined=None if author.worktree else author.confined,
    ).with_settings(None, recover="all", delegate=False)
    # What a confined agent has written may run only within walls.
    needs_walls = bool(author.confined) or guard.is_up(layout, author_id)
    if settings.require(config, meta, agent).confine is False and not needs_walls:
        return meta
    try:
        walled = confinement.settled(config, meta.with_settings(None, confine=True), agent)
    except CannotConfineError:
        if needs_walls:
            raise
        return meta.with_settings(None, confine=False)
    assert walled.confined
    return replace(
        walled,
        approvals="allow" if _is_allowed_everything(config, author_id, author) else "deny",
        confined=replace(walled.confined, is_read_only=True),
    )


def _is_allowed_everything(config: Config, session_id: str, meta: Meta) -> bool:
    stamp = catalog.provider_of(Layout(config.state_dir), session_id, meta.active_agent)
    provider = settings.resolve(config, meta, meta.active_agent, stamp)
    return bool(provider and provider.approvals == "allow" and not provider.deny_commands)


def _only_reading(offer: Offer) -> dict[str, str]:
    """The CLI's own way to keep an agent from writing. A plan mode is its second best."""
    sandbox, mode = (
        next((choice.id for choice in choices if choice.freedom is Freedom.READS), "")
        for choices in (offer.sandboxes, offer.modes)
    )
    if not sandbox:
        return {"permission_mode": mode} if mode else {}
    # Every request is denied, so within the sandbox it must not ask.
    unasked = (choice.id for choice in offer.modes if choice.freedom is Freedom.ANYTHING)
    return {"sandbox": sandbox} | ({"permission_mode": mode} if (mode := next(unasked, "")) else {})


def result(layout: Layout, review: Review) -> Review:
    """The review as its idle reviewer has left it. It blocks."""
    turns = (line.record for line in history.backwards(layout, review.reviewer))
    ours = (t for t in turns if t.work and t.until and t.until.first_message_id == MESSAGE_ID)
    last = next(ours, None)
    if last and last.value is not UNSET:
        return review_texts.judged(review, last.value)
    if last and last.check and last.check.outcome == "failed" and last.until:
        return failed(review, f"none of its {last.until.round} answers had the form of one")
    # A message that no agent could take up has no check.
    ended = line.record if (line := history.last_outcome(layout, review.reviewer)) else None
    return failed(
        review, (ended and ended.work and ended.work.cause) or "its message was cancelled"
    )


def failed(review: Review, cause: str) -> Review:
    return replace(review, verdict="failed", error=one_line(cause, MAX_ERROR_CHARS).rstrip("."))


async def retire(registry: Registry, review: Review) -> None:
    """Its conversation stays, out of the way. A person may have removed it, or taken it over."""
    with (
        contextlib.suppress(MissingError, DamagedError, ConflictError),
        using(registry, review.reviewer) as reviewer,
    ):
        await reviewer.stop("the end of its review", everything=True)
        await reviewer.hide("its review is over")
