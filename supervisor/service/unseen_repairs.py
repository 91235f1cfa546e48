"""Keeps each repair until a person has seen it, through any number of restarts."""

import contextlib
from datetime import datetime
from typing import Annotated

import trio
from msgspec import Meta
from trio import to_thread

from longwatch.store import Layout
from longwatch.store.errors import StoreError
from longwatch.store.records import utc_now
from longwatch.store.unseen_repairs import REPAIRS, DatedRepair, Repairs

from ..background.loops import Background
from ..sessions.news import News
from .access import explained
from .schemas import Request

MAX_KEPT = 100
RETRY_SECONDS = 30.0


class SeenRepairs(Request, frozen=True, kw_only=True):
    until: Annotated[datetime, Meta(tz=True)]  # This is the time of the latest that was shown.


class UnseenRepairs:
    """Owns `repairs.json`. A repair that is made again counts once, with its latest time."""

    def __init__(self, layout: Layout, news: News) -> None:
        self._path, self._news = layout.root / REPAIRS.pattern, news
        self._stored: Repairs | None = None
        self._unseen: list[DatedRepair] = []
        self._lock = trio.Lock()

    def start(self, background: Background) -> None:
        task, token = background.start("repairs", self._keep), trio.lowlevel.current_trio_token()

        def request() -> None:
            with contextlib.suppress(RuntimeError):  # The daemon is leaving, and takes no task.
                task.request()

        def wake() -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(request, idempotent=True)

        self._news.on_repair = wake

    async def all(self) -> list[DatedRepair]:
        """The oldest is first. A fault of the file hides none of this boot."""
        async with self._lock:
            with contextlib.suppress(OSError, StoreError):
                await self._catch_up()
            return [*self._unseen]

    async def see(self, until: datetime) -> None:
        async with self._lock:
            with explained():
                await self._catch_up()
                await self._save([each for each in self._unseen if each.at > until])

    async def _keep(self) -> float | None:
        async with self._lock:
            try:
                await self._catch_up()
                await self._save(self._unseen)
            except (OSError, StoreError):  # A full disk has its own warning.
                return RETRY_SECONDS
        return None

    async def _catch_up(self) -> None:
        try:
            if not self._stored:
                found = await to_thread.run_sync(REPAIRS.recover, self._path, self._news.repaired)
                self._stored = found or Repairs()
                self._unseen[:0] = self._stored.repairs
        finally:
            fresh = self._news.untold_repairs
            while fresh:
                one = fresh.popleft()
                self._unseen.append(DatedRepair(utc_now(), one.session, one.fault, one.action))
            latest = {(each.session, each.fault, each.action): each for each in self._unseen}
            self._unseen = sorted(latest.values(), key=lambda each: each.at)[-MAX_KEPT:]

    async def _save(self, unseen: list[DatedRepair]) -> None:
        if (record := Repairs(tuple(unseen))) != self._stored:
            await to_thread.run_sync(REPAIRS.write, self._path, record)
        self._stored, self._unseen = record, unseen
