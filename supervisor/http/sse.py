"""Server-sent events. A batch of events is one write."""

import contextlib
from collections.abc import AsyncGenerator

import msgspec
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import LongwatchError
from ..sessions.feed import Item

HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"connection", b"close"),
]

_encode = msgspec.json.Encoder().encode


class EventStream(Response):
    def __init__(self, batches: AsyncGenerator[list[Item]]) -> None:
        self._batches = batches

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._batches):
            first = await anext(self._batches)  # a refusal comes here, before the headers
            await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_on_disconnect, receive, nursery.cancel_scope)
                await _send_batch(send, first)
                with contextlib.suppress(LongwatchError):  # it hears why when it reconnects
                    async for batch in self._batches:
                        await _send_batch(send, batch)
                await send({"type": "http.response.body"})
                nursery.cancel_scope.cancel()


async def _send_batch(send: Send, batch: list[Item]) -> None:
    frames = [b"id: %d-%d-%d\ndata: %b\n\n" % (*cursor, _encode(event)) for cursor, event in batch]
    await send(
        {"type": "http.response.body", "body": b"".join(frames) or b":\n\n", "more_body": True}
    )


async def _cancel_on_disconnect(receive: Receive, scope: trio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
