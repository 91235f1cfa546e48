"""Serves a listening socket, and passes bytes between two connections."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable

BLOCK_BYTES = 64 * 1024
MAX_CONNECTIONS = 256  # On one listener. More wait until one has ended.
LINGER_SECONDS = 60  # One side may stay silent for this long after the other has finished.


def start(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    """It returns once the listener has been shut down."""
    room = threading.Semaphore(MAX_CONNECTIONS)

    def attend(client: socket.socket) -> None:
        try:
            with client, contextlib.suppress(OSError):
                handle(client)
        finally:
            room.release()

    with listener:
        while room.acquire():
            try:
                start(attend, listener.accept()[0])
            except (OSError, RuntimeError):
                if not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    return
                room.release()
                time.sleep(0.05)  # It is out of descriptors or threads for now.


def join(client: socket.socket, server: socket.socket) -> None:
    """Until the server has finished. A client that has finished still gets the rest."""

    def send_up() -> None:
        _pour(client, server)
        if server_has_finished.wait(LINGER_SECONDS) or not has_left(client):
            return
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RD)

    server_has_finished = threading.Event()
    for end in (client, server):
        end.settimeout(None)
        if end.family != socket.AF_UNIX:  # A model's text comes in small pieces.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    upwards = threading.Thread(target=send_up, daemon=True)
    upwards.start()
    _pour(server, client)
    server_has_finished.set()
    upwards.join(LINGER_SECONDS)
    for end in (client, server):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    upwards.join()


def has_left(client: socket.socket) -> bool:
    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return bool(poller.poll(0))


def _pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(BLOCK_BYTES):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
