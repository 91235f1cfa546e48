"""Serves other hosts' requests from this daemon's own API, as if they had come over TCP."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from trio.lowlevel import ParkingLot

from ..errors import BusyError, HostDownError, LongwatchError
from . import signatures
from .frames import Packet
from .link import Link
from .membership import Membership
from .pace import LARGEST_BYTES
from .tunnel import HOLD_SECONDS, Head, Part, Step

MAX_EXCHANGES = 512
ABANDONED_SECONDS = 300.0
DESERTED_SECONDS = 30.0  # When there is no room, an exchange that was idle for so long makes way.
MAX_REMEMBERED = 10_000

App = Callable[[Any, Any, Any], Any]


class _Serving(trio.abc.AsyncResource):
    """Owns one request's body and its response, between the API and the caller's steps."""

    def __init__(self) -> None:
        self.steps, self.used_at = 0, trio.current_time()
        self._incoming: tuple[bytes, bool] | None = None
        self._has_whole_body = self._is_complete = self._has_failed = self._is_abandoned = False
        self._start: tuple[int, tuple[tuple[bytes, bytes], ...]] = 0, ()
        self._outgoing, self._changed = bytearray(), ParkingLot()

    async def run(self, app: App, head: Head) -> None:
        state = {"find_peer": lambda: None, "is_unix": False, "stream": self, "chat": head.chat}
        request = {
            "type": "http",
            "http_version": "2",  # A stream writes straight to its socket only in version 1.1.
            "method": head.method,
            "path": head.path,
            "query_string": head.query,
            "headers": [*head.headers],
            "state": state,
        }
        # The API has logged any error, and one request must never take the daemon down.
        with contextlib.suppress(Exception):
            await app(request, self._receive, self._send)
        self._has_failed = not self._is_complete
        self._changed.unpark_all()

    async def aclose(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        """As when a client closes its socket, the request is told so and is not cancelled."""
        self._is_abandoned = True
        self._changed.unpark_all()

    async def answer(self, step: Step) -> Part:
        self.steps, self.used_at = self.steps + 1, trio.current_time()
        if not self._has_whole_body and (step.body or not (step.has_more_body or self._incoming)):
            self._incoming = step.body, step.has_more_body
            self._has_whole_body = not step.has_more_body
            self._changed.unpark_all()
        with trio.move_on_after(HOLD_SECONDS):
            while not (self._outgoing or self._is_complete or self._has_failed or self._wants_body):
                await self._changed.park()
        if self._has_failed and not self._outgoing:
            raise HostDownError("the host broke off its answer")
        body = bytes(self._outgoing[: step.wanted_bytes])
        del self._outgoing[: step.wanted_bytes]
        self._changed.unpark_all()
        is_last = self._is_complete and not self._outgoing
        return Part(*self._start, body, is_last, self._wants_body)

    @property
    def _wants_body(self) -> bool:
        return not (self._has_whole_body or self._incoming or self._start[0])

    async def _receive(self) -> dict[str, object]:
        while not self._incoming:
            if self._is_abandoned:
                return {"type": "http.disconnect"}
            await self._changed.park()
        (body, has_more), self._incoming = self._incoming, None
        self._changed.unpark_all()
        return {"type": "http.request", "body": body, "more_body": has_more}

    async def _send(self, message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self._start = message["status"], tuple(message["headers"])
            return
        while len(self._outgoing) >= LARGEST_BYTES and not self._is_abandoned:
            await self._changed.park()
        if self._is_abandoned:
            return await trio.lowlevel.checkpoint()
        self._outgoing += message.get("body", b"")
        self._is_complete = not message.get("more_body")
        self._changed.unpark_all()


class TunnelServer:
    """Owns the exchanges that other hosts have open with this one."""

    def __init__(
        self,
        link: Link,
        membership: Membership,
        app: App,
        nursery: trio.Nursery,
        on_inquiry: Callable[[str], Awaitable[str]],
    ) -> None:
        self._on_inquiry = on_inquiry
        self._link, self._membership, self._app, self._nursery = link, membership, app, nursery
        self._open: dict[str, _Serving] = {}
        self._begun: dict[str, None] = {}  # These cannot be begun again by a copy of their step.

    def take(self, packet: Packet) -> None:
        self._nursery.start_soon(self._answer, packet)

    async def _answer(self, packet: Packet) -> None:
        try:
            _, step = signatures.verify(self._membership, packet.subject, packet.data, Step)
            part = await self._take_step(step)
        except LongwatchError as error:
            part = Part(error_code=error.code, error=str(error))
        if packet.reply:
            await self._link.publish(packet.reply, msgspec.msgpack.encode(part))

    async def _take_step(self, step: Step) -> Part:
        if step.inquiry:
            return Part(body=(await self._on_inquiry(step.inquiry)).encode(), is_last=True)
        if step.head and step.exchange not in self._begun:
            self._begin(step.exchange, step.head)
        serving = self._open.get(step.exchange)
        if serving and step.is_goodbye:
            self._end(step.exchange)
            return Part(is_last=True)
        if not serving or step.number != serving.steps:
            name = self._membership.name
            raise HostDownError(f"the connection to host {name} was cut, or it has restarted")
        is_over = True
        try:
            is_over = (part := await serving.answer(step)).is_last
            return part
        finally:
            if is_over:
                self._end(step.exchange)

    def _begin(self, exchange: str, head: Head) -> None:
        if len(self._open) >= MAX_EXCHANGES:
            self._end_idle(DESERTED_SECONDS)
        if len(self._open) >= MAX_EXCHANGES:
            name = self._membership.name
            raise BusyError(f"host {name} is serving {MAX_EXCHANGES} requests of other hosts")
        if len(self._begun) >= MAX_REMEMBERED:
            del self._begun[next(iter(self._begun))]
        self._begun[exchange] = None
        serving = self._open[exchange] = _Serving()
        self._nursery.start_soon(serving.run, self._app, head)

    def _end(self, exchange: str) -> None:
        if serving := self._open.pop(exchange, None):
            serving.abandon()

    async def sweep(self) -> None:
        """End the exchanges whose callers have gone without a word."""
        while True:
            await trio.sleep(DESERTED_SECONDS)
            self._end_idle(ABANDONED_SECONDS)

    def _end_idle(self, seconds: float) -> None:
        oldest = trio.current_time() - seconds
        for exchange in [key for key, serving in self._open.items() if serving.used_at < oldest]:
            self._end(exchange)
