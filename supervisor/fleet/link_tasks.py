"""Runs the fleet's work for as long as there is a connection. No session may feel its faults."""

from collections.abc import Awaitable, Callable

import trio

from longwatch.store.errors import StoreError

from ..background.backoff import Backoff
from ..background.health import Part
from ..background.retried_task import STEADY_SECONDS, RetriedTask
from ..errors import LongwatchError
from .link import Link

RETRY_SECONDS = 0.25, 0.5  # A server that has just come back must soon be used again.


class LinkTasks:
    def __init__(self, link: Link, part: Part, nursery: trio.Nursery) -> None:
        self._link, self._part, self._nursery = link, part, nursery

    async def keep_doing(self, what: str, work: Callable[[], Awaitable[None]]) -> None:
        async def while_connected() -> float:
            await self._link.connected()
            try:
                await work()
            except Exception as error:
                if self._is_news(error):
                    raise
            return 0

        backoff = Backoff(*RETRY_SECONDS)
        await RetriedTask(
            self._nursery, self._part, what, while_connected, backoff=backoff, is_lasting=True
        ).run()

    def note_fault(self, what: str, error: Exception) -> None:
        """For work that has its own retries. A fault that lasts is soon noted again."""
        if self._is_news(error):
            self._part.note(what, what, error)
            self._part.clear(what, after=STEADY_SECONDS)

    def _is_news(self, error: Exception) -> bool:
        """Without a connection, the link's own fault says all."""
        is_bug = not isinstance(error, LongwatchError | StoreError | OSError)
        return is_bug or bool(self._link.state.server)
