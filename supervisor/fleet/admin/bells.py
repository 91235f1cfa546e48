"""Wakes the errands that wait, on every server. One that is missed only makes them wait longer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from ...errors import FleetDownError
from .. import subjects

SUBJECT = "lw.bell"
NEXT_HOST_SECONDS = 0.2

Chore = Coroutine[None, None, None]  # The clerk runs it, and cancels it when it closes.


class Bells:
    """Owns those who wait, by the subject that they wait for, with the earliest first."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: dict[str, dict[asyncio.Event, None]] = {}

    async def open(
        self, has_tasks: Callable[[set[str]], Awaitable[bool]], start: Callable[[Chore], None]
    ) -> None:
        async def offer(queue: str) -> None:
            """Hosts are woken one by one, so that a task costs the same among many."""
            with contextlib.suppress(FleetDownError):
                for bell in list(self._waiting.get(queue, ())):
                    if not bell.is_set():
                        bell.set()
                        await asyncio.sleep(NEXT_HOST_SECONDS)
                        if not await has_tasks({queue}):
                            return

        async def hear(message: Msg) -> None:
            if (subject := message.data.decode()).startswith(subjects.work("")):
                start(offer(subject))
            else:
                for bell in self._waiting.get(subject, ()):
                    bell.set()

        await self._client.subscribe(SUBJECT, cb=hear)

    async def ring(self, subject: str) -> None:
        with contextlib.suppress(nats.errors.Error, OSError):
            await self._client.publish(SUBJECT, subject.encode())

    @contextlib.contextmanager
    def listening(self, wanted: Iterable[str]) -> Iterator[asyncio.Event]:
        bell, keys = asyncio.Event(), list(wanted)
        for subject in keys:
            self._waiting.setdefault(subject, {})[bell] = None
        try:
            yield bell
        finally:
            bell.set()  # An offer that is under way passes over it.
            for subject in keys:
                del self._waiting[subject][bell]
                if not self._waiting[subject]:
                    del self._waiting[subject]


async def is_rung(bell: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(bell.wait(), seconds)
    return bell.is_set()
