"""Keeps the index up to date behind the sessions' backs, and answers from it."""

import sqlite3
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout, Repair
from longwatch.store.search import queries
from longwatch.store.search.index import BATCH_SECONDS, Index, is_damage
from longwatch.store.search.words import BadQueryError

from ..errors import BadRequestError, DiskError
from ..sessions.news import News
from . import schemas

SETTLE_SECONDS = 2.0  # changes are gathered for this long, and a boot is left in peace
# Indexing competes with the streams for the GIL. When nobody waits for it, it works in sips.
SIP_SECONDS, REST_SECONDS = 0.003, 0.015
PATIENCE_SECONDS = 1.0  # after this, an answer says that it is from a part of the history

T = TypeVar("T")

log = structlog.get_logger()


class Search:
    def __init__(self, layout: Layout, news: News) -> None:
        self._news = news
        self._index = Index(layout)
        self._lock = trio.Lock()
        self._changed: set[str] = set()
        self._wanted = trio.Event()
        self._total = 0  # of the sessions in the present stretch of catching up
        news.listen(self._note)

    async def run(self) -> None:
        while True:
            await trio.sleep(SETTLE_SECONDS)
            self._wanted = trio.Event()
            try:
                # A session that is made or removed is noted, so only the first look must be a scan.
                is_first = not self._index.is_open
                while await self._advance(scan=is_first, seconds=SIP_SECONDS):
                    is_first = False
                    await trio.sleep(REST_SECONDS)
            except DiskError as error:
                log.warning("the index is not up to date", error=str(error))
            await self._wanted.wait()

    async def search(
        self, query: str, filters: queries.Filters, limit: int, after: str | None
    ) -> schemas.HitPage:
        (hits, following), progress = await self._ask(
            partial(queries.search, self._index, query, filters, limit, after)
        )
        return schemas.HitPage(hits, following, progress)

    async def usage(self, by: queries.Grouping, filters: queries.Filters) -> schemas.UsageReport:
        return schemas.UsageReport(
            *await self._ask(partial(queries.usage, self._index, by, filters))
        )

    def _note(self, session_id: str) -> None:
        self._changed.add(session_id)
        self._wanted.set()

    async def _ask(self, question: Callable[[], T]) -> tuple[T, schemas.Indexing | None]:
        deadline = trio.current_time() + PATIENCE_SECONDS
        while True:
            left = await self._advance(scan=True)
            while left and trio.current_time() < deadline:
                left = await self._advance(scan=False)
            if left:
                self._wanted.set()
            try:
                if answer := await self._use(question):
                    return answer[0], schemas.Indexing(
                        self._total - left, self._total
                    ) if left else None
            except BadQueryError as error:
                raise BadRequestError(str(error)) from None
            if trio.current_time() > deadline + PATIENCE_SECONDS:
                raise DiskError("the index is being built again; try again")

    async def _advance(self, *, scan: bool, seconds: float = BATCH_SECONDS) -> int:
        """One batch. Returns how many sessions are still behind."""
        index, changed, self._changed = self._index, self._changed, set()

        def step() -> int:
            index.behind |= changed
            if scan or not index.is_open:
                index.scan()
            self._total = max(self._total, len(index.behind)) if index.behind else 0
            if index.behind:
                index.update(seconds)
            return len(index.behind)

        left = await self._use(step) or await self._use(step)
        return left[0] if left else 0

    async def _use(self, action: Callable[[], T]) -> tuple[T] | None:
        """None if the index turned out to be damaged. It is gone then, and is built anew."""
        async with self._lock:
            try:
                try:
                    return (await to_thread.run_sync(action),)
                except sqlite3.Error as error:
                    if not is_damage(error):
                        raise
                    await to_thread.run_sync(self._index.discard)
                    fault = f"the search index is damaged: {error}"
                    self._news.repaired(Repair("", fault, "building it again"))
                    return None
            except (sqlite3.Error, OSError) as error:
                await to_thread.run_sync(self._index.close)
                raise DiskError(f"cannot use the search index: {error}") from None
