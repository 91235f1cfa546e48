"""Describes sessions and their history to clients."""

import contextlib
import copy
import heapq
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Literal

import msgspec

from longwatch.parsers import Capabilities
from longwatch.store import ConversationTurn, Layout, catalog, families, history, reviews, setbacks
from longwatch.store.described import describe_event
from longwatch.store.errors import NotFoundError, StoreError
from longwatch.store.inbox.inbox_log import Message, Progress, first_messages
from longwatch.store.layout import is_id
from longwatch.store.pulls import read_pull
from longwatch.store.records import as_moment
from longwatch.store.search.words import fold
from longwatch.store.unseen import Ending
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import read_entry
from longwatch.store.worktrees.snapshots import Snapshot, read_workspace

from ...config.keys import Provider
from ...config.session_settings import chosen_in
from ...sessions import own_commands, settings
from ...sessions.faults import explain
from ...sessions.pause_records import Wait
from ...sessions.registry import Registry
from ...sessions.session import Contents
from ...sessions.session_core import SessionSnapshot
from ...wording.stage_facts import Stage
from ...wording.text import one_line
from .. import schemas
from ..history import feed, turn_views
from . import pull_views, stages, unlanded
from .listing_cache import ListingCache, id_in

TITLE_CHARS = 80
TURNS_SEARCHED_FOR_TITLE = 9
QUEUED_TEXT_CHARS = 1000
ERROR_CHARS = 2000
SHORT_PAGE_SECONDS = 0.5

ANY = schemas.SessionFilter(include_archived=True)
SessionOrder = Literal["id", "recent"]


def receipt(progress: Progress) -> schemas.Receipt:
    status = "running" if progress.status == "sent" else progress.status
    return schemas.Receipt(progress.id, status, progress.turn_id or None)


def stored_summary(
    layout: Layout, session_id: str, wanted: schemas.SessionFilter = ANY
) -> schemas.SessionSummary | None:
    """What the files say, at a cost that does not grow with the history. It blocks."""
    summary = schemas.SessionSummary(id=session_id)
    try:
        meta = catalog.read_meta(layout, session_id)
        summary.agent, summary.cwd, summary.project = meta.active_agent, meta.cwd, meta.project
        summary.parent, summary.forked_from = meta.parent, meta.forked_from
        summary.reviewer_of = meta.reviewer_of
        summary.archived, summary.confined = meta.archived, bool(meta.confined)
        if wanted.project not in (None, meta.project) or not _is_shown(summary, wanted):
            return None
        if wanted.folder not in (None, meta.worktree.repository if meta.worktree else meta.cwd):
            return None
        if meta.worktree:
            summary.branch, summary.base = meta.worktree.branch, meta.worktree.base_name
            summary.repository = meta.worktree.repository
            workspace = read_workspace(layout, session_id)
            summary.changes = workspace.changes
        summary.review = _last_review(
            layout, session_id, workspace.latest if meta.worktree else None
        )
        summary.after, summary.awaits = meta.named_dependencies, meta.awaits
        summary.created_at = summary.last_active = as_moment(meta.created_at)
        for agent in catalog.read_agents(layout, session_id):
            if agent.name == meta.active_agent:
                summary.provider = agent.provider
        if wanted.provider not in (None, summary.provider, *summary.provider.split("/")):
            return None
        if first := _first_prompt(layout, session_id, summary.provider):
            text = first.text.strip() or ", ".join(file.name for file in first.attachments)
            summary.title, summary.source = one_line(text, TITLE_CHARS), first.source
        summary.title = meta.title or summary.title
        if wanted.source not in (None, summary.source) or not _has_words(summary, wanted.q):
            return None
        if newest := next((line.record for line in history.skim(layout, session_id)), None):
            summary.last_active, summary.last_status = as_moment(newest.ts), newest.status
        if answer := history.last_answer(layout, session_id):
            summary.usage = answer.session_usage
            summary.total_tokens = summary.usage.total_tokens if summary.usage else None
            was_cancelled, last = summary.last_status == "cancelled", answer
            is_checked = answer.until or answer.unchecked_turn or answer.next_try
            if is_checked and (line := history.last_outcome(layout, session_id)):
                last = line.record
            if last.next_try:
                summary.last_status = None  # The work has not ended, so it has not failed.
            elif work := last.work:
                summary.last_status = work.outcome
                cause = one_line(work.cause, ERROR_CHARS) if last.check else answer.error
                summary.last_error = cause[:ERROR_CHARS] or None
            # Work that never ran must not pass for a success, and nor may it hide a failure.
            if was_cancelled and summary.last_status == "answered":
                summary.last_status = "cancelled"
        # An answer to `/model`, or one that nobody asked for, does not make up for a failure.
        has_setback = any(turn and turn.setback for turn in (newest, answer))
        if (has_setback or summary.last_status == "interrupted") and (
            setback := setbacks.stored(layout, session_id)
        ):
            summary.last_status, summary.last_error = setback.status, setback.cause or None
            summary.was_stopped = setback.is_a_persons_stop
        is_recorded = not meta.worktree or not answer or answer.id == workspace.turn_id
        is_over = is_recorded and not (answer and summary.last_status is None)
        _add_stage(layout, summary, is_recorded=is_over)
        if meta.worktree and (pull := read_pull(layout, session_id)):
            ended = history.last_outcome(layout, session_id)
            tree = workspace.latest.tree if workspace.latest else ""
            pull_views.add_to(summary, pull, ended.record.id if ended else "", tree)
        is_ready = summary.stage == "ready" and meta.worktree
        is_in_doubt = meta.forked_from or (answer and answer.met_full_disk)
        if is_ready and (is_in_doubt or layout.checks(session_id).exists()):
            # A later answer mends no check. This reads back only as far as the newest one.
            for failure in unlanded.failures_of(layout, session_id)[:1]:
                summary.stage, summary.last_error = "failed", failure
        if wanted.failed and summary.last_status not in ("failed", "interrupted"):
            return None
        if wanted.outcome not in (None, summary.last_status):
            return None
    except (NotFoundError, NotADirectoryError):
        return None
    except (StoreError, OSError) as error:
        summary.error, summary.stage = str(explain(error)), "failed"
        if wanted.outcome not in (None, "failed") or not _has_words(summary, wanted.q):
            return None
    return summary if _is_shown(summary, wanted) else None


def _add_stage(layout: Layout, summary: schemas.SessionSummary, *, is_recorded: bool) -> None:
    """Done means landed, so the last status also says what came of a landing."""
    has_landed, entry, last = False, None, None
    if summary.branch:
        with contextlib.suppress(StoreError):  # The next landing reports that.
            has_landed = bool(landings.read_landings(layout, summary.id).landed)
        if entry := read_entry(layout, summary.id):
            last = line.record if (line := history.last_outcome(layout, summary.id)) else None
    landing = summary.landing = stages.shown_landing(entry, last.id if last else "")
    if landing and landing.stage == "landed" and summary.last_status in ("failed", "interrupted"):
        summary.last_status, summary.last_error = "answered", None
    summary.stage = stages.stage_of(summary, has_landed=has_landed, is_recorded=is_recorded)
    if landing and entry and entry.fault and entry.fault.kind == "red_base" and summary.last_error:
        summary.last_error = landing.detail  # Its check has failed through no fault of its own.
    if not (entry and entry.fault and entry.is_patient and summary.last_status == "answered"):
        return
    if landing and not landing.is_under_way:
        summary.last_status, summary.last_error = "failed", landing.detail
    elif entry.fault.kind == "cancelled" and last and stages.is_about(entry, last):
        summary.last_status, summary.last_error = "cancelled", entry.headline


def _last_review(
    layout: Layout, session_id: str, files: Snapshot | None
) -> schemas.ReviewBrief | None:
    if not (review := reviews.latest(layout, session_id)):
        return None
    return schemas.ReviewBrief(
        id=review.id,
        provider=review.provider,
        verdict=review.verdict,
        findings=len(review.findings),
        focus=one_line(review.focus, TITLE_CHARS),
        error=review.error,
        is_current=files.tree == review.tree if files and review.tree else None,
        objects=bool(files and reviews.objection(layout, session_id, files.tree)),
    )


def _is_shown(summary: schemas.SessionSummary, wanted: schemas.SessionFilter) -> bool:
    shows_all = wanted.include_archived or wanted.family
    return summary.archived if wanted.archived else bool(shows_all) or not summary.archived


def _has_words(summary: schemas.SessionSummary, query: str) -> bool:
    if not query:
        return True
    places = summary.project, summary.repository or summary.cwd, summary.branch
    labels = fold("\n".join((summary.title, summary.id, *places)))
    return all(word in labels for word in fold(query).replace('"', " ").split())


def _first_prompt(
    layout: Layout, session_id: str, provider: str
) -> ConversationTurn | Message | None:
    """A command that only sets the session up stands for it until something better comes.

    A message that has yet to begin is only in the inbox.
    """
    turns = (line.record for line in history.forwards(layout, session_id))
    sources: list[Iterator[ConversationTurn | Message]] = [
        turns,
        first_messages(layout, session_id),
    ]
    first = None
    for prompts in sources:
        for prompt in islice(prompts, TURNS_SEARCHED_FOR_TITLE):
            if prompt.role == "user":
                if not own_commands.find(prompt.text, provider):
                    return prompt
                first = first or prompt
    return first


def add_unseen(summary: schemas.SessionSummary, endings: Mapping[str, Ending]) -> None:
    ending = endings.get(summary.id)
    # An ending from before it was made belongs to a removed session of the same name.
    if ending and not (summary.created_at and ending.at < summary.created_at):
        summary.unseen = ending.turn_id


def shown_pause(wait: Wait | None) -> schemas.Pause | None:
    if not wait:
        return None
    return schemas.Pause(wait.cause, wait.provider, wait.until, wait.is_reset, wait.reason)


def add_live_state(summary: schemas.SessionSummary, live: SessionSnapshot | None) -> None:
    """Work that is on its way to land is not over, so whoever waits for it goes on waiting."""
    if live:
        _add_snapshot(summary, live)
    summary.stage = stages.with_live_state(summary)
    if summary.state == "idle" and summary.landing and summary.landing.is_under_way:
        summary.state, summary.blocked = "queued", summary.landing.detail
    elif summary.state == "idle" and summary.pull_request and summary.pull_request.is_under_way:
        summary.state, summary.blocked = "queued", "its pull request is being brought up to date"
    elif summary.awaits and summary.blocked and (landing := summary.landing):
        landing.stage, landing.detail = "blocked", summary.blocked
        landing.is_under_way &= not summary.is_stuck


def _add_snapshot(summary: schemas.SessionSummary, live: SessionSnapshot) -> None:
    summary.error = live.fault or summary.error
    summary.state, summary.pid, summary.queued = live.state, live.pid, live.queued
    summary.place, summary.blocked, summary.handed_off = live.place, live.blocked, live.handed_off
    summary.background, summary.checking, summary.held = live.background, live.checking, live.held
    summary.step = live.step
    summary.paused, summary.is_stuck = shown_pause(live.paused), live.is_stuck
    if live.confined is not None:
        summary.confined = live.confined
    if live.memory_bytes:
        summary.memory_bytes, summary.cpu_percent = live.memory_bytes, live.cpu_percent


def full_view(
    registry: Registry, summary: schemas.SessionSummary, contents: Contents
) -> schemas.SessionView:
    """It blocks, since a long trace takes a while to describe."""
    end, turn = contents.view
    events, _, text = turn.since() if turn else ([], 0, "")
    provider = turn.start.provider if turn else ""
    waiting = [describe_event(asked, provider) for asked in (turn.undecided() if turn else ())]
    held = set(contents.held)
    chosen, capabilities = _settings(registry, summary, contents.meta)
    return schemas.SessionView(
        **msgspec.structs.asdict(summary),
        partial_text=text,
        events=[describe_event(event, provider) for event in events],
        parts=turn_views.parts(events, text),
        approvals=[*map(turn_views.shown_approval, waiting)],
        queue=[_waiting(message, message.id in held) for message in contents.queue],
        sent=[*map(_waiting, contents.sent)],
        agents=[_shown_agent(registry, contents.meta, agent) for agent in contents.agents],
        settings=chosen,
        capabilities=capabilities,
        cursor=str(feed.Cursor(end, len(events), len(text))),
        turn_id=turn.start.turn_id if turn else None,
        message_id=contents.in_hand.message_id,
        until=contents.in_hand.until,
    )


def _shown_agent(
    registry: Registry, meta: catalog.Meta, agent: catalog.AgentRecord
) -> schemas.AgentView:
    own = shown_settings(meta, settings.resolve(registry.config, meta, agent.name, agent.provider))
    return schemas.AgentView(
        agent.name, agent.provider, agent.cli_session_id, own.model, own.permission_mode
    )


def _settings(
    registry: Registry, summary: schemas.SessionSummary, meta: catalog.Meta
) -> tuple[schemas.Settings, Capabilities]:
    provider = settings.resolve(registry.config, meta, summary.agent, summary.provider)
    known = provider and registry.offers.known(summary.provider.partition("/")[2], provider)
    return shown_settings(meta, provider), known.offer.capabilities if known else Capabilities()


def shown_settings(meta: catalog.Meta, provider: Provider | None) -> schemas.Settings:
    return schemas.Settings(**chosen_in(provider) if provider else {}, env=tuple(sorted(meta.env)))


def _waiting(message: Message, is_held: bool = False) -> schemas.QueuedMessage:
    text = message.text[:QUEUED_TEXT_CHARS]
    return schemas.QueuedMessage(
        message.id,
        message.at,
        message.source,
        message.mode,
        text,
        message.attachments,
        message.until,
        is_held,
    )


def candidates(
    listing: ListingCache,
    wanted: schemas.SessionFilter,
    live: Mapping[str, SessionSnapshot],
    unseen: Collection[str],
    order: SessionOrder,
    after: str,
    landing: Collection[str] = (),
) -> Iterator[tuple[str, str]]:
    """The key and the id of each session that may be wanted, as far as can be told without its
    files, in order. It blocks."""
    # Only a session that is in memory, or on its way to land, can be other than idle.
    busy = dict.fromkeys(landing, "queued")
    busy |= {key: snapshot.state for key, snapshot in live.items() if snapshot.state != "idle"}
    limits: list[Collection[str]] = []
    if wanted.ids is not None:
        limits.append(set(filter(is_id, wanted.ids.split(","))))
    if wanted.state not in (None, "idle"):
        limits.append({key for key, state in busy.items() if state == wanted.state})
    if wanted.active:
        held = {key for key, s in live.items() if s.fault or s.background or s.handed_off or s.held}
        limits.append(busy.keys() | held)
    if wanted.family:
        limits.append(families.of(listing.layout, wanted.family))
    if wanted.unseen:
        limits.append(unseen)
    among = set(limits[0]).intersection(*limits[1:]) if limits else None
    left_out = busy if wanted.state == "idle" or wanted.outcome else ()
    if order == "recent":
        found = ((key, id_in(key)) for key in listing.most_recent(after, among))
    else:
        ids = listing.ids() if among is None else among
        later = [name for name in ids if name > after and name.startswith(wanted.prefix)]
        heapq.heapify(later)  # A page needs only the first few in order.
        found = ((name := heapq.heappop(later), name) for _ in range(len(later)))
    return (item for item in found if item[1].startswith(wanted.prefix) and item[1] not in left_out)


def session_page(
    layout: Layout,
    found: Iterable[tuple[str, str]],
    wanted: schemas.SessionFilter,
    limit: int,
    may_be_short: bool = False,
    live: Mapping[str, SessionSnapshot] | None = None,
) -> schemas.SessionPage:
    """It blocks. Only the `candidates` that it must look at to fill the page are read."""
    page, last = schemas.SessionPage([], None), None
    deadline = time.monotonic() + SHORT_PAGE_SECONDS
    for key, session_id in found:
        if len(page.sessions) == limit or (may_be_short and last and time.monotonic() > deadline):
            page.next = last
            break
        last = key
        summary = stored_summary(layout, session_id, wanted)
        if summary and _is_at(summary, wanted.stage, (live or {}).get(session_id)):
            page.sessions.append(summary)
    return page


def _is_at(
    summary: schemas.SessionSummary, stage: Stage | None, live: SessionSnapshot | None
) -> bool:
    if not stage:
        return True
    add_live_state(now := copy.copy(summary), live)
    return now.stage == stage
