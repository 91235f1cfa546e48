"""Delivers a session's finished turns to a subscriber, in order, through any failure or restart."""

from collections.abc import Callable
from datetime import datetime
from typing import Protocol

import trio

from longwatch.store import ConversationTurn

from ...background.health import Part
from ...background.retried_task import RetriedTask
from ...errors import MissingError
from ..schemas import SessionView
from .hosts import HostedSession


class Bookmark(Protocol):
    """A subscriber keeps this in its own record, so one write stores it with all else it knows."""

    cursor: str  # The turns before this are delivered.
    cursor_ts: datetime | None  # This is the last one's time, in case a repair moves the lines.


class Subscriber(Protocol):
    async def prepare(self) -> None:
        """Finish whatever the last run left in doubt."""

    async def deliver(self, turn: ConversationTurn) -> None:
        """After a failure or a crash the same turn comes again, so its id must be heeded."""

    async def show(self, session: SessionView) -> float | None:
        """Show what is under way. It may return in how many seconds to be called again."""

    async def save(self) -> None:
        """Store the bookmark."""


class Subscription(RetriedTask):
    """Owns the advance of one stored cursor. Call `request` whenever the session has changed."""

    def __init__(
        self,
        nursery: trio.Nursery,
        part: Part,
        find_session: Callable[[], HostedSession],
        bookmark: Bookmark,
        subscriber: Subscriber,
    ) -> None:
        super().__init__(nursery, part, find_session().name, self._catch_up)
        self._find_session = find_session  # Its name gains its host once it is placed on another.
        self._bookmark, self._subscriber = bookmark, subscriber

    async def _catch_up(self) -> float | None:
        bookmark, subscriber = self._bookmark, self._subscriber
        await subscriber.prepare()
        hosted = self._find_session()
        try:
            while found := await hosted.turn_after(bookmark.cursor, bookmark.cursor_ts):
                turn, cursor = found
                await subscriber.deliver(turn)
                bookmark.cursor, bookmark.cursor_ts = cursor, turn.ts
            session = await hosted.get_session()
        except MissingError:  # The session has yet to be made, or was removed.
            session = None
        again = await subscriber.show(session) if session else None
        await subscriber.save()
        return again
