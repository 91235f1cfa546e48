"""Server-sent events. A batch of events is one write."""

import contextlib
from collections.abc import AsyncGenerator, Callable

import msgspec
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import LongwatchError
from ..service.history.feed import Item
from ..service.history.follower import Pack
from ..service.service import Service
from .parcels import Parcel, deliver, pack

HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"connection", b"close"),
    (b"x-accel-buffering", b"no"),  # for nginx
]

_HEARTBEAT = b":\n\n"
_encode = msgspec.json.Encoder().encode


class EventStream(Response):
    def __init__(
        self, follow: Callable[[Pack[Parcel], trio.SocketStream | None], AsyncGenerator[Parcel]]
    ) -> None:
        self._follow = follow

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream: trio.SocketStream = scope["state"]["stream"]
        is_chunked = scope["http_version"] == "1.1" and scope["method"] == "GET"
        batches = self._follow(_pack, stream if is_chunked else None)
        async with contextlib.aclosing(batches):
            first = await anext(batches)  # A refusal comes here, before the headers.
            await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_on_disconnect, receive, nursery.cancel_scope)
                await deliver(first, send, stream)
                # After one of our own errors, the client hears why when it reconnects.
                with contextlib.suppress(
                    LongwatchError, trio.BrokenResourceError, trio.ClosedResourceError
                ):
                    async for batch in batches:
                        await deliver(batch, send, stream)
                await send({"type": "http.response.body"})
                nursery.cancel_scope.cancel()


async def all_events(
    service: Service, after: str | None, *, with_changes: bool = False
) -> AsyncGenerator[Parcel]:
    """A client that gave no id is first given one, so that it can resume before any event."""
    start = after or service.feed.end
    greeting = b"" if after else _frame(start, {"type": "ready"})
    with service.watchers.new() if with_changes else contextlib.nullcontext() as watcher:
        async with contextlib.aclosing(service.history.follow_all(start, watcher)) as batches:
            async for batch in batches:
                frames = greeting + b"".join([_frame(str(at), event) for at, event in batch])
                greeting = b""
                if watcher:  # It has no id, since it is not kept for a client that resumes.
                    changed = {"type": "changed", **watcher.take()}
                    frames += b"data: %b\n\n" % _encode(changed)
                yield pack(frames or _HEARTBEAT)


def _frame(event_id: str, event: object) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (event_id.encode(), _encode(event))


def _pack(batch: list[Item]) -> Parcel:
    return pack(_frames(batch) or _HEARTBEAT)


def _frames(batch: list[Item]) -> bytes:
    return b"".join([b"id: %d-%d-%d\ndata: %b\n\n" % (*at, _encode(event)) for at, event in batch])


async def cancel_on_disconnect(receive: Receive, scope: trio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
