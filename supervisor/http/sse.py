"""Server-sent events. A batch of events is one write."""

import contextlib
import os
from collections.abc import AsyncGenerator, Callable

import msgspec
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import LongwatchError
from ..service.feed import Item
from ..service.follower import Pack, Push
from .parcels import Parcel, deliver, pack

HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"connection", b"close"),
    (b"x-accel-buffering", b"no"),  # for nginx
]

_encode = msgspec.json.Encoder().encode


class EventStream(Response):
    def __init__(
        self, follow: Callable[[Pack[Parcel], Push | None], AsyncGenerator[Parcel]]
    ) -> None:
        self._follow = follow
        self._unsent = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._stream: trio.SocketStream = scope["state"]["stream"]
        is_chunked = scope["http_version"] == "1.1" and scope["method"] == "GET"
        batches = self._follow(_pack, self._push if is_chunked else None)
        async with contextlib.aclosing(batches):
            first = await anext(batches)  # a refusal comes here, before the headers
            await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_on_disconnect, receive, nursery.cancel_scope)
                await self._send(send, first)
                # After one of our own errors, the client hears why when it reconnects.
                with contextlib.suppress(
                    LongwatchError, trio.BrokenResourceError, trio.ClosedResourceError
                ):
                    async for batch in batches:
                        await self._send(send, batch)
                    await self._send(send, _pack([]))
                await send({"type": "http.response.body"})
                nursery.cancel_scope.cancel()

    async def _send(self, send: Send, batch: Parcel) -> None:
        if unsent := self._unsent:
            self._unsent = b""
            await self._stream.send_all(unsent)
        await deliver(batch, send, self._stream)

    def _push(self, batch: list[Item]) -> bool:
        """An HTTP chunk, straight to the socket. This is called only while no send is under way."""
        body = _frames(batch)
        self._unsent = b"%x\r\n%b\r\n" % (len(body), body)
        try:
            self._unsent = self._unsent[os.write(self._stream.socket.fileno(), self._unsent) :]
        except OSError:
            return False
        return not self._unsent


def _pack(batch: list[Item]) -> Parcel:
    return pack(_frames(batch) or b":\n\n")


def _frames(batch: list[Item]) -> bytes:
    return b"".join([b"id: %d-%d-%d\ndata: %b\n\n" % (*at, _encode(event)) for at, event in batch])


async def _cancel_on_disconnect(receive: Receive, scope: trio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
