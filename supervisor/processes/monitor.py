"""Wakes a session when its agent writes or ends."""

import os
from collections.abc import Callable
from pathlib import Path

import trio

from longwatch.store.catalog import ProcessId

from . import platform, tree

POLL_SECONDS = 0.02
# When this many agents have written at once, the next writes are gathered for a moment. A turn of
# trio's loop for each would cost more than the text does.
CROWD, GATHER_SECONDS = 32, 0.001


class AgentMonitor:
    """Owns the one inotify descriptor that follows all spools. Other systems poll."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._inotify = platform.Inotify.open()
        self._wakers: dict[int, Callable[[], None]] = {}
        if self._inotify:
            nursery.start_soon(self._dispatch, self._inotify)

    def watch(
        self,
        spool: Path,
        process: ProcessId,
        on_output: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> Callable[[], None]:
        """Returns the function that ends the watch."""
        scope = trio.CancelScope()
        watch = self._inotify.add(spool) if self._inotify else None
        if watch is not None:
            self._wakers[watch] = on_output

        async def follow() -> None:
            with scope:
                if watch is not None:
                    await _wait_for_exit(process)
                # A watch can be ended after its wait is over, and its files are then closed.
                while not scope.cancel_called and _may_be_alive(process):
                    on_output()
                    await trio.sleep(POLL_SECONDS)
                if not scope.cancel_called:
                    on_exit()

        def unwatch() -> None:
            scope.cancel()
            if self._inotify and watch is not None and self._wakers.pop(watch, None):
                self._inotify.remove(watch)

        self._nursery.start_soon(follow)
        return unwatch

    async def _dispatch(self, inotify: platform.Inotify) -> None:
        try:
            fired: set[int] = set()
            while True:
                if len(fired) >= CROWD:
                    await trio.sleep(GATHER_SECONDS)
                else:
                    await trio.lowlevel.wait_readable(inotify.fd)
                fired = inotify.read()
                for watch in self._wakers.keys() if -1 in fired else fired & self._wakers.keys():
                    self._wakers[watch]()
        finally:
            self._inotify = None
            os.close(inotify.fd)


def _may_be_alive(process: ProcessId) -> bool:
    try:
        return tree.is_alive(process)
    except OSError:  # out of descriptors, say; this task belongs to no session, and must not fail
        return True


async def _wait_for_exit(process: ProcessId) -> None:
    """Returns at once where the system cannot tell us."""
    if (fd := platform.exit_descriptor(process.pid)) is None:
        return
    try:
        if _may_be_alive(process):  # or else the descriptor is some other process's
            await trio.lowlevel.wait_readable(fd)
    finally:
        os.close(fd)
