"""Keeps what a person has yet to see, so that all their screens agree."""

from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar

import structlog
import trio
from msgspec import Meta
from trio import to_thread

from longwatch.store import Layout
from longwatch.store.errors import StoreError
from longwatch.store.records import utc_now
from longwatch.store.unseen import Ending, UnseenTurns

from ...sessions.news import News
from .. import schemas
from ..access import explained

SAVE_SECONDS = 600.0  # The journal keeps an event for days, so there is no hurry.

T = TypeVar("T")

log = structlog.get_logger()


class SeenTurn(schemas.Request, frozen=True, kw_only=True):
    turn_id: schemas.Label


class SeenTurns(schemas.Request, frozen=True, kw_only=True):
    turns: Annotated[dict[str, str], Meta(max_length=1000)]  # Each session has one turn's id.


class Unseen:
    """Owns the record of unseen turns, and runs it in a thread."""

    def __init__(self, layout: Layout, news: News) -> None:
        self._layout, self._news, self._started_at = layout, news, utc_now()
        self._turns: UnseenTurns | None = None
        self._lock = trio.Lock()

    async def save(self) -> float:
        await self._use(UnseenTurns.save)
        return SAVE_SECONDS

    async def endings(self) -> dict[str, Ending]:
        """A fault here must not hide the sessions themselves."""
        try:
            return await self._use(UnseenTurns.endings)
        except (OSError, StoreError) as error:
            log.warning("cannot tell what is unseen", error=str(error))
            return {}

    async def see(self, turns: Mapping[str, str]) -> None:
        """Each session's turn is named, so one that has ended since the look stays new."""
        with explained():
            if seen := await self._use(lambda record: record.see(turns)):
                for session_id in seen:
                    self._news.watchers.note("sessions", session_id)
                await self._use(UnseenTurns.save)

    async def _use(self, action: Callable[[UnseenTurns], T]) -> T:
        def act() -> T:
            news = self._news
            self._turns = self._turns or UnseenTurns(
                self._layout, news.journal, self._started_at, news.repaired
            )
            return action(self._turns)

        async with self._lock:
            return await to_thread.run_sync(act)
