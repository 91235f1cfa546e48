"""Tells systemd how the daemon is. With no systemd, it does nothing."""

import contextlib
import os
import socket
from collections.abc import Callable

import trio

STATUS_SECONDS = 10.0


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.setblocking(False)
            target = "\0" + address[1:] if address.startswith("@") else address
            out.sendto("\n".join(lines).encode(), target)


async def keep_reporting(status: Callable[[], str]) -> None:
    """From the trio loop, so that the watchdog fires if that is ever blocked."""
    watchdog = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
    while "NOTIFY_SOCKET" in os.environ:
        notify("WATCHDOG=1", f"STATUS={status()}")
        await trio.sleep(min(STATUS_SECONDS, watchdog / 3 or STATUS_SECONDS))
