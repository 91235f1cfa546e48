"""Accepts connections, and gives each to hypercorn.

Its own `serve` would hide two things that we need: which process is at the other end, and a way to
close a connection whose client has stopped reading, as its sends cannot be cancelled.
"""

import logging
import socket
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import hypercorn.config
import structlog
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longwatch.store.layout import is_id

from ..gate.main import PREAMBLE

CLOSE_GRACE_SECONDS = 0.5
KEEP_ALIVE_SECONDS = 60
MAX_PREAMBLE_BYTES = 256
SMALL_BODY_BYTES, SMALL_BODY_SECONDS = 64 * 1024, 1.0
MAX_TCP_CONNECTIONS = 512  # strangers must not use up the descriptors that sessions need

log = structlog.get_logger()


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        # Or else it keeps the socket of a client that has left until its keep-alive timer ends.
        await self.context.terminated.set()


class Server:
    def __init__(self, app: ASGIApp, peer_pid: Callable[[socket.socket], int | None]) -> None:
        self._app = ASGIWrapper(cast(Any, _discarding_unread_bodies(app)))
        self._peer_pid = peer_pid
        self._config = hypercorn.config.Config()
        self._config.include_server_header = False
        self._config.keep_alive_timeout = KEEP_ALIVE_SECONDS
        self._config.errorlog = silent = logging.getLogger("longwatch-http")
        silent.disabled = True  # the application has logged the same errors already
        self._streams: dict[trio.SocketStream, WorkerContext] = {}
        self._accepting = trio.CancelScope()

    async def serve(self, listening: socket.socket) -> None:
        """Returns after `close`. The listening socket stays open, for the next daemon."""
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening.dup()))
        async with trio.open_nursery() as connections:
            with self._accepting:
                await trio.serve_listeners(self._handle, [listener], handler_nursery=connections)

    def stop_accepting(self) -> None:
        self._accepting.cancel()

    async def close(self) -> None:
        self.stop_accepting()
        for context in list(self._streams.values()):
            await context.terminated.set()
        with trio.move_on_after(CLOSE_GRACE_SECONDS):
            while self._streams:
                await trio.sleep(0.005)
        for stream in list(self._streams):
            await trio.aclose_forcefully(stream)

    async def _handle(self, stream: trio.SocketStream) -> None:
        is_unix = stream.socket.family == socket.AF_UNIX
        if not is_unix and len(self._streams) >= MAX_TCP_CONNECTIONS:
            return
        context = self._streams[stream] = WorkerContext(None)
        try:
            state: Any = {
                "confined_in": await _confined_in(stream) if is_unix else "",
                "find_peer": cache(partial(self._peer_pid, cast(socket.socket, stream.socket))),
                "is_unix": is_unix,
                "stream": stream,
            }
            await _Connection(self._app, self._config, context, state, cast(Any, stream))
        except (trio.BrokenResourceError, trio.ClosedResourceError, ConnectionError):
            return
        except Exception:  # one connection must never take the daemon down
            log.warning("connection failed", exc_info=True)
        finally:
            del self._streams[stream]


async def _confined_in(stream: trio.SocketStream) -> str:
    """A gate names its session before anything that a confined process sends."""
    with trio.move_on_after(KEEP_ALIVE_SECONDS):
        if await stream.socket.recv(1, socket.MSG_PEEK) != PREAMBLE[:1]:
            return ""
        start = await stream.socket.recv(MAX_PREAMBLE_BYTES, socket.MSG_PEEK)
        line = await stream.socket.recv(start.find(b"\n") + 1 or 1)
        if is_id(session_id := line.removeprefix(PREAMBLE)[:-1].decode(errors="replace")):
            return session_id
    raise ConnectionError("the client said nothing, or named no session")


def _discarding_unread_bodies(app: ASGIApp) -> ASGIApp:
    """hypercorn cannot finish a response while its queue is full of a body that we refused.

    It also hangs up on a client that is still sending, which then gets an error in place of our
    answer. Many clients send even `{}` apart from its headers, so a small body is waited for.
    """

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        length = dict(scope["headers"]).get(b"content-length", b"0")
        is_awaited = 0 < int(length) <= SMALL_BODY_BYTES

        async def receive_and_note() -> Message:
            nonlocal is_awaited
            message = await receive()
            is_awaited = is_awaited and message.get("more_body", False)
            return message

        async def discard() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def send_and_discard(message: Message) -> None:
            if is_awaited and message["type"] == "http.response.start":
                with trio.move_on_after(SMALL_BODY_SECONDS):
                    while is_awaited:
                        await receive_and_note()
            if message["type"] != "http.response.body" or message.get("more_body"):
                await send(message)
                return
            async with trio.open_nursery() as nursery:
                nursery.start_soon(discard)
                await send(message)
                nursery.cancel_scope.cancel()

        await app(scope, receive_and_note, send_and_discard)

    return wrapped
