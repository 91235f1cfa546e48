"""Syncs an open turn's text behind its session's back, so that a slow disk delays no stream."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import trio
from trio import to_thread

from longwatch.store import disk

SYNC_SECONDS = 0.7  # A power cut may cost the last second of an open turn.


class Syncer:
    def __init__(
        self, nursery: trio.Nursery, path: Path, on_failure: Callable[[OSError], None]
    ) -> None:
        self._nursery, self._path, self._on_failure = nursery, path, on_failure
        self._due: float | None = None
        self._is_running = False

    def note_write(self) -> None:
        if self._due is None:
            self._due = trio.current_time() + SYNC_SECONDS
            if not self._is_running:
                self._is_running = True
                self._nursery.start_soon(self._run)

    async def _run(self) -> None:
        while self._due is not None:
            await trio.sleep_until(self._due)
            self._due = None
            try:
                # It uses a descriptor of its own, so that the writer still hears of any error.
                with contextlib.suppress(FileNotFoundError):  # The turn has been stored.
                    await to_thread.run_sync(disk.sync_file, self._path)
            except OSError as error:
                self._on_failure(error)
        self._is_running = False
