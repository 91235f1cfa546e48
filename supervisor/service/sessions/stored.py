"""Reads what is already stored without opening a session, so it works while the daemon leaves."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice

from trio import to_thread

from longwatch.store import ConversationTurn, Layout, catalog, history
from longwatch.store.errors import NotFoundError, StoreError
from longwatch.store.journal import ExpiredError, Journal
from longwatch.store.records import as_moment

from ...errors import GoneError
from ...sessions.faults import explain
from .. import schemas
from ..history import feed
from . import summaries, waits


class Stored:
    """It is for facts that an event has told of, since those are synced and do not change."""

    def __init__(self, layout: Layout, journal: Journal) -> None:
        self._layout, self._journal = layout, journal

    async def events_after(self, cursor: str) -> waits.Events:
        """One batch. Raises `GoneError` if the cursor is too old."""
        after = waits.parse_position(cursor)
        try:
            events, _ = await to_thread.run_sync(self._journal.read, after, waits.EVENTS_AT_ONCE)
        except ExpiredError as error:
            raise GoneError(str(error)) from None
        return events

    def before_each_event(self, precondition: Callable[[], None]) -> None:
        """It is called on a thread, and holds the event back by raising `OSError`."""
        self._journal.preconditions.append(precondition)

    def created_at(self, session_id: str) -> datetime | None:
        """A quick look. It tells a session from an earlier one of its name."""
        try:
            return as_moment(catalog.read_meta(self._layout, session_id).created_at)
        except (NotFoundError, NotADirectoryError):
            return None
        except (StoreError, OSError) as error:
            raise explain(error) from None

    async def summary(self, session_id: str) -> schemas.SessionSummary | None:
        return await to_thread.run_sync(
            summaries.stored_summary, self._layout, session_id, abandon_on_cancel=True
        )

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


async def _if_readable(read: Callable[[], list[ConversationTurn]]) -> list[ConversationTurn]:
    """A session that was removed, or is damaged, has no turns to give."""
    try:
        return await to_thread.run_sync(read, abandon_on_cancel=True)
    except (StoreError, history.BadOffsetError, OSError):
        return []
