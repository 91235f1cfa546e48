"""A session's turns and events, and the events of all sessions."""

from collections.abc import AsyncGenerator, Callable
from datetime import datetime
from functools import partial
from itertools import islice

import trio
from trio import to_thread

from longwatch.store import ConversationTurn, history
from longwatch.store.errors import StoreError
from longwatch.store.journal import SessionEvent

from ...background.journal_feed import EVENTS_AT_ONCE, Events, parse_position
from ...errors import BadRequestError
from ...policy.callers import OWNER, Asker
from ...sessions.registry import Registry
from ...sessions.watchers import Watcher
from .. import schemas
from ..access import in_thread, lending, using
from . import feed, turn_numbers, turn_pages
from .follower import Follower, Pack, T

HEARTBEAT_SECONDS = 15.0
WATCHER_HEARTBEAT_SECONDS = 5.0  # By this a screen soon notices a daemon that is frozen.


class History:
    """Owns nothing. It reads what was said."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._layout, self._feed = registry, registry.layout, registry.news.feed

    async def turns(
        self,
        session_id: str,
        limit: int,
        after: str | None,
        order: turn_pages.TurnOrder,
        count: bool = False,
        before: int | None = None,
    ) -> schemas.TurnPage:
        with using(self._registry, session_id) as session:
            # Past this end a line may be written and not yet synced.
            end = (await session.current_view()).end
            page = partial(turn_pages.turn_page, self._layout, session_id, end, limit, after, order)
            return await to_thread.run_sync(page, count, before, limiter=session.reading)

    async def find_turn(self, session_id: str, turn_id: str) -> schemas.TurnPlace:
        """It waits until the files of the last turn are recorded."""
        with using(self._registry, session_id) as session:
            end = (await session.current_view()).end
            await session.settled()
            find = partial(turn_numbers.find_turn, self._layout, session_id, turn_id, end)
            return await to_thread.run_sync(find, limiter=session.reading)

    async def turn_after(
        self, session_id: str, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        """The next finished turn, and the cursor after it."""
        with using(self._registry, session_id) as session:
            end = (await session.current_view()).end
            return await to_thread.run_sync(
                feed.next_turn, self._layout, session_id, int(cursor), last_ts, end
            )

    async def follow(
        self,
        session_id: str,
        after: str | None,
        pack: Pack[T],
        stream: trio.SocketStream | None = None,
        asker: Asker = OWNER,
    ) -> AsyncGenerator[T]:
        """Batches of events. The first comes at once, and an empty one says that all is well.

        With no `after` it starts at the beginning of the open turn. Given the `stream` of a chunked
        HTTP response, plain text may be written straight to that, between batches.
        """
        with using(self._registry, session_id) as session:
            view = await session.current_view()
            cursor = feed.Cursor.parse(after) if after else feed.Cursor(view.end)
            if cursor.offset > view.end:
                raise BadRequestError(f"the cursor {cursor} is past the end of this session")
            follower = Follower(self._layout, session, cursor, pack, stream)
            batch: T | None = await follower.take() or pack([])
            # An agent that follows a session waits for it. One that has an agent needs no slot.
            lender = OWNER if session.snapshot().pid else asker
            async with lending(self._registry, lender, (session_id,)):
                while batch is not None:
                    yield batch
                    batch = await follower.wait()

    # These open no session, so they work while the daemon leaves. They are for what an event has
    # told of, since that is synced and does not change.

    async def turn_at(self, session_id: str, offset: int) -> ConversationTurn | None:
        def read() -> list[ConversationTurn]:
            end = self._layout.conversation(session_id).stat().st_size
            found = feed.next_turn(self._layout, session_id, offset, None, end)
            return [found[0]] if found else []

        return next(iter(await _if_readable(read)), None)

    async def turns_before(
        self, session_id: str, offset: int, limit: int
    ) -> list[ConversationTurn]:
        """The newest comes first."""

        def read() -> list[ConversationTurn]:
            lines = islice(history.backwards(self._layout, session_id, offset), limit)
            return [history.whole(self._layout, session_id, line.record) for line in lines]

        return await _if_readable(read)

    # The events of all sessions

    async def add_events(self, events: list[SessionEvent], *, may_be_known: bool) -> None:
        """These are another host's, and from here on are told as this one's own are."""
        journal = self._feed.journal
        try:
            for event in events:
                await in_thread(journal.add_if_missing if may_be_known else journal.add, event)
        finally:
            self._feed.look()

    async def follow_all(
        self, cursor: str, watcher: Watcher | None = None
    ) -> AsyncGenerator[Events]:
        """Batches of events. The first comes at once, and an empty one says that all is well.

        A batch also comes when the `watcher` has something to tell. It raises `GoneError` at the
        first batch if the cursor is too old.
        """
        after = parse_position(cursor)
        quiet = WATCHER_HEARTBEAT_SECONDS if watcher else HEARTBEAT_SECONDS
        while True:
            self._registry.check_open()
            end = self._feed.journal.end
            events, after = await self._feed.read(after)
            yield events
            if len(events) < EVENTS_AT_ONCE:
                with trio.move_on_after(quiet):
                    await (watcher.wait() if watcher else self._feed.passes(end))


async def _if_readable(read: Callable[[], list[ConversationTurn]]) -> list[ConversationTurn]:
    """A session that was removed, or is damaged, has no turns to give."""
    try:
        return await to_thread.run_sync(read, abandon_on_cancel=True)
    except (StoreError, history.BadOffsetError, OSError):
        return []
