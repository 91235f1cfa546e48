"""Finds the events that a target is owed."""

import contextlib
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from longwatch.store.journal import SessionEvent
from longwatch.store.records import OWN_SOURCE

from ...config.notify_settings import NotifySettings
from ...service.service import Service
from . import composer
from .notices import MAX_LISTED_ENDED, Notice, outcome_of
from .targets import Target


def is_wanted(settings: NotifySettings, event: SessionEvent | Notice) -> bool:
    """A stored notice is asked about again, since the config may have changed."""
    if outcome_of(event) not in settings.on:
        return False
    if event.type == "paused":  # It holds up every project.
        return True
    if settings.projects and event.project not in settings.projects:
        return False
    if event.type == "waiting":  # However soon it comes, nothing goes on without the person.
        return True
    if event.held and event.status != "cancelled":  # The same goes for held messages.
        return True
    if event.type == "landing" and event.status == "failed":
        return True
    is_long_enough = event.seconds >= (settings.min_duration or 0)
    is_own = isinstance(event, SessionEvent) and event.source == OWN_SOURCE
    return bool(event.final) and not is_own and is_long_enough


def _latest() -> deque[SessionEvent]:
    return deque(maxlen=MAX_LISTED_ENDED)


@dataclass
class Backlog:
    """Its size is bounded by the requests that are open, however many events it counts."""

    end: str  # It covers the events up to this id.
    first: tuple[str, SessionEvent] | None = None  # with its id
    counts: Counter[str] = field(default_factory=Counter)  # by outcome
    waiting: dict[tuple[str, str], SessionEvent] = field(default_factory=dict)
    unanswered: deque[SessionEvent] = field(default_factory=_latest)
    answered: deque[SessionEvent] = field(default_factory=_latest)

    def add(self, event_id: str, event: SessionEvent) -> None:
        self.first = self.first or (event_id, event)
        if event.type == "waiting":
            self.waiting[event.session, event.approval_id] = event
            self.counts["waiting"] = len(self.waiting)
        else:
            self.counts[outcome_of(event)] += 1
            (self.answered if event.status == "answered" else self.unanswered).append(event)


async def read(
    service: Service,
    settings: NotifySettings,
    target: Target,
    cursor: str,
    sent: Collection[str],
    *,
    whole: bool,
) -> Backlog:
    """Without `whole` it stops at the first event that is owed."""
    backlog = Backlog(cursor)
    requests: dict[str, Collection[str] | None] = {}  # The open ones, by session.

    async def is_open(event: SessionEvent) -> bool:
        # What was read for an earlier event may be from before this request was made.
        if event.approval_id not in (requests.get(event.session) or ()):
            requests[event.session] = await composer.open_requests(service, event.session)
        return (known := requests[event.session]) is None or event.approval_id in known

    async with contextlib.aclosing(service.feed.events_after(cursor)) as events:
        async for backlog.end, event in events:
            if not event or event.key in sent or not is_wanted(settings, event):
                continue
            if event.type == "waiting" and not await is_open(event):
                continue
            if not await target.shows_already(event):
                backlog.add(backlog.end, event)
                if not whole:
                    break
    return backlog
