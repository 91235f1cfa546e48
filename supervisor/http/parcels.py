"""Bytes on their way to a client. Large ones wait on disk, so a slow client costs no memory."""

import contextlib
import io
import tempfile
from typing import IO

import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

MEMORY_BYTES = 512 * 1024
SLICE_BYTES = 64 * 1024
STALL_SECONDS = 300.0  # A client that takes nothing of a large parcel for so long is cut off.

Parcel = bytes | IO[bytes]


def pack(data: bytes) -> Parcel:
    if len(data) <= MEMORY_BYTES:
        return data
    # History must stay readable when the disk is full.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        file.write(data)
        file.seek(0)
        stack.pop_all()
        return file
    return io.BytesIO(data)


async def deliver(parcel: Parcel, send: Send, stream: trio.SocketStream) -> None:
    """Send it as a part of a response's body."""
    if isinstance(parcel, bytes):
        await send({"type": "http.response.body", "body": parcel, "more_body": True})
        return
    patience = trio.move_on_at(trio.current_time() + STALL_SECONDS)

    async def cut_off() -> None:
        with patience:
            await trio.sleep_forever()
        await trio.aclose_forcefully(stream)  # hypercorn's sends cannot be cancelled.

    with parcel:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cut_off)
            while not patience.cancel_called and (piece := parcel.read(SLICE_BYTES)):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                patience.deadline = trio.current_time() + STALL_SECONDS
            nursery.cancel_scope.cancel()


class LargeResponse(Response):
    """Given a file, it sends all of it and then closes it."""

    def __init__(self, data: Parcel, status: int, media_type: str) -> None:
        if isinstance(data, bytes):
            size, self._parcel = len(data), pack(data)
        else:
            size, self._parcel = data.seek(0, io.SEEK_END), data
            data.seek(0)
        super().__init__(None, status, {"content-length": str(size)}, media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await deliver(self._parcel, send, scope["state"]["stream"])
        await send({"type": "http.response.body"})
