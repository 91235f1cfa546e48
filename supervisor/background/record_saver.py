"""Keeps a file in step with a record that a background task changes in place."""

import threading
from pathlib import Path
from typing import Generic, TypeVar

import trio
from trio import to_thread

from longwatch.store import disk
from longwatch.store.record_file import RecordFile

T = TypeVar("T")


class RecordSaver(Generic[T]):
    """Owns the one file. It writes only when the record has changed."""

    def __init__(self, kind: RecordFile[T], path: Path, record: T) -> None:
        self._kind, self._path, self._record = kind, path, record
        self._wanted = self._saved = b""
        self._lock, self._mutex = trio.Lock(), threading.Lock()

    async def save(self) -> None:
        async with self._lock:
            self._wanted = self._kind.encode(self._record)
            if self._wanted != self._saved:
                await to_thread.run_sync(self._write)

    def make_sure_of_one(self) -> None:
        """It blocks, and does what `save` could not, if no save has worked yet."""
        if not self._saved:
            self._write()

    def _write(self) -> None:
        with self._mutex:
            data = self._wanted
            if not (self._saved and self._path.parent.is_dir()):  # Its name may be unsynced.
                disk.make_directory(self._path.parent)
            disk.replace_file(self._path, data)
            self._saved = data
