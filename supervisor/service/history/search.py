"""Keeps the index up to date behind the sessions' backs, and answers from it."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

import trio
from trio import to_thread

from longwatch.store import Layout
from longwatch.store.search import queries
from longwatch.store.search.index import Index
from longwatch.store.search.indexer import PATIENCE_SECONDS, Indexer, UnusableIndexError
from longwatch.store.search.words import BadQueryError

from ...background.health import Description
from ...background.loops import Background
from ...background.retried_task import RetriedTask
from ...errors import BadRequestError, DiskError
from ...sessions.news import News
from .. import schemas

SETTLE_SECONDS = 2.0  # Changes are gathered for this long, and a boot is left in peace.
# Indexing competes with the streams for the GIL. When nobody waits for it, it works in sips.
SIP_SECONDS, REST_SECONDS = 0.003, 0.015
WORTH_SHOWING = 500  # A backlog of fewer sessions is gone in about a second.

T = TypeVar("T")


class Search:
    """Owns the daemon's indexer. It tells it which sessions changed, and runs it in a thread."""

    def __init__(self, layout: Layout, news: News) -> None:
        self._indexer = Indexer(layout, news.repaired)
        self._lock = trio.Lock()
        self._changed: set[str] = set()
        self._task: RetriedTask | None = None
        news.listeners.append(self._note)

    def start(self, background: Background) -> None:
        background.part("index").describe = self._describe
        self._task = background.start("index", self._advance)

    async def _advance(self) -> None:
        await trio.sleep(SETTLE_SECONDS)
        while await self._use(lambda changed: self._indexer.advance(changed, SIP_SECONDS)):
            await trio.sleep(REST_SECONDS)

    async def search(
        self, query: str, filters: queries.Filters, limit: int, after: str | None
    ) -> schemas.HitPage:
        (hits, following), progress = await self._ask(
            lambda index: queries.search(index, query, filters, limit, after)
        )
        return schemas.HitPage(hits, following, progress)

    async def usage(
        self, by: queries.Grouping, filters: queries.UsageFilters
    ) -> schemas.UsageReport:
        return schemas.UsageReport(
            *await self._ask(lambda index: queries.usage(index, by, filters))
        )

    async def catch_up(self) -> None:
        """After a removal, this erases the session's words. Its task does what is left."""
        with contextlib.suppress(DiskError):
            await self._ask(lambda index: None)

    def _describe(self) -> Description:
        backlog = self._indexer.backlog
        if not backlog or backlog.total < WORTH_SHOWING:
            return "", ()
        return f"being built, {backlog.done:,} of {backlog.total:,} sessions", ()

    def _wake(self) -> None:
        if self._task:
            self._task.request()

    def _note(self, session_id: str) -> None:
        self._changed.add(session_id)
        self._wake()

    async def _ask(self, question: Callable[[Index], T]) -> tuple[T, schemas.Indexing | None]:
        deadline = time.monotonic() + PATIENCE_SECONDS  # The wait for the lock counts too.
        try:
            answer, backlog = await self._use(
                lambda changed: self._indexer.ask(question, deadline, changed)
            )
        except BadQueryError as error:
            raise BadRequestError(str(error)) from None
        if not backlog:
            return answer, None
        self._wake()
        return answer, schemas.Indexing(*backlog)

    async def _use(self, action: Callable[[set[str]], T]) -> T:
        """Run an action on the indexer, and give it the sessions that changed since the last."""
        async with self._lock:
            changed, self._changed = self._changed, set()
            try:
                return await to_thread.run_sync(action, changed)
            except UnusableIndexError as error:
                raise DiskError(str(error)) from None
            except trio.Cancelled:  # The thread never started.
                self._changed |= changed
                raise
