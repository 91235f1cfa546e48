"""Syncs open turns' text behind their sessions' backs, so that a slow disk delays no stream.

One sweep serves all sessions, on one thread if the disk is quick. With a hop to a thread for each,
the slowest hundredth of 200 streams' deltas took ten times as long.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable
from pathlib import Path

import trio
from trio import to_thread

from longwatch.store import disk

# A power cut may cost the last second of an open turn. What is left of that second is for the disk.
SYNC_SECONDS, PACE_SECONDS = 0.6, 0.1
THREADS = 40

OnFailure = Callable[[OSError], None]


def threads_wanted(threads: int, done: int, left: int) -> int:
    """So many would end a sweep in two more periods, at the pace of the last one.

    Threads help only a disk that is slow. With a quick one, they take the streams' CPU.
    """
    wanted = math.ceil(threads * left / (2 * done)) if done else THREADS
    return min(wanted, threads + left, THREADS)


class Syncer:
    """Owns the files that are to be synced, and threads that no request waits for."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery, self._threads = nursery, trio.CapacityLimiter(THREADS)
        self._written: dict[Path, OnFailure] = {}
        self._in_hand: set[Path] = set()  # A sweep has these, and a thread takes each out.

    def note_write(self, path: Path, on_failure: OnFailure) -> None:
        if not self._written:
            self._nursery.start_soon(self._sweep, trio.current_time() + SYNC_SECONDS)
        self._written[path] = on_failure

    async def _sweep(self, due: float) -> None:
        await trio.sleep_until(due)
        written, self._written, left = self._written, {}, deque[tuple[Path, OnFailure]]()
        for path, on_failure in written.items():
            if path in self._in_hand:  # A file that is stuck holds only one thread.
                self.note_write(path, on_failure)
            else:
                self._in_hand.add(path)
                left.append((path, on_failure))
        try:
            async with trio.open_nursery() as nursery:
                threads, wanted = 0, 1
                while before := len(left):
                    for _ in range(wanted - threads):
                        nursery.start_soon(self._work_off, left)
                    threads = max(threads, wanted)
                    await trio.sleep(PACE_SECONDS)
                    wanted = threads_wanted(threads, before - len(left), len(left))
        finally:
            left.clear()  # The daemon is leaving, and has closed the sessions' files.

    async def _work_off(self, left: deque[tuple[Path, OnFailure]]) -> None:
        while left and (
            failure := await to_thread.run_sync(
                self._until_one_fails, left, limiter=self._threads, abandon_on_cancel=True
            )
        ):
            on_failure, error = failure
            on_failure(error)

    def _until_one_fails(
        self, left: deque[tuple[Path, OnFailure]]
    ) -> tuple[OnFailure, OSError] | None:
        """It blocks. Any number of threads may share `left`."""
        with contextlib.suppress(IndexError):
            while True:
                path, on_failure = left.popleft()
                try:
                    # It uses a descriptor of its own, so that the writer still hears of any error.
                    with contextlib.suppress(FileNotFoundError):  # The turn has been stored.
                        disk.sync_file(path)
                except OSError as error:
                    return on_failure, error
                finally:
                    self._in_hand.discard(path)
        return None
