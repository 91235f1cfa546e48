"""The one writer of a file.

A failed sync is final. The kernel may drop the pages that it could not write and report success
next time, so we cut the file back to what was synced before, and never sync those bytes again.
"""

import contextlib
import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import filelock
import msgspec

from .. import disk
from ..errors import AlreadyExistsError, LockedError, NotFoundError, StoreError
from ..repairs import Repair, RepairReporter
from .header import new_header
from .reader import Reader

SyncPolicy = Literal["append", "flush"]

_encode_lines = msgspec.json.Encoder().encode_lines


class Writer:
    """A lease on one file. It takes the lock at its first write, and holds it until `release`."""

    def __init__(
        self,
        path: Path,
        *,
        owner: str,
        sync: SyncPolicy = "append",
        lock: bool = True,
        report: RepairReporter,
    ) -> None:
        self.path = path
        self.size = 0
        self.released = False
        self._owner = owner  # the id in the header, and in reports
        self._sync = sync
        self._report = report
        self._wants_lock = lock
        self._lock: filelock.BaseFileLock | None = None
        self._fd: int | None = None
        self._synced_size = 0
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def has_unsynced(self) -> bool:
        return self.size > self._synced_size

    def create(self, meta: dict[str, Any] | None = None) -> None:
        header = _encode_lines([new_header(self._owner, meta)])
        if self.path.exists():
            raise AlreadyExistsError(f"{self.path} already exists")
        self._take_lock()
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        try:
            self._fd = os.open(self.path, flags, disk.FILE_MODE)
        except FileExistsError:
            raise AlreadyExistsError(f"{self.path} already exists") from None
        try:
            self._write(header, sync=True)
            disk.sync_directory(self.path.parent)
        except OSError:
            self._close()
            with contextlib.suppress(OSError):
                os.unlink(self.path)
            raise

    def open(self, *, create: bool = False, meta: dict[str, Any] | None = None) -> None:
        """Become the writer now, and not at the first append."""
        if self._fd is not None:
            return
        if not self.path.exists():
            if not create:
                raise NotFoundError(f"{self.path} does not exist")
            with contextlib.suppress(AlreadyExistsError):
                return self.create(meta)
        self._take_lock()
        with Reader(self.path, object) as reader:  # refuses a newer format before any change
            torn = reader.report.torn_bytes
        self._fd = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        self.size = self._synced_size = reader.end
        try:
            if torn:
                os.ftruncate(self._fd, reader.end)
                fault = f"{self.path.name} ended in a torn line"
                self._report(Repair(self._owner, fault, "removed the torn line", torn))
            # The last writer may have died before its sync. We are about to rely on its lines.
            header = b"" if reader.header else _encode_lines([new_header(self._owner, meta)])
            self._write(header, sync=True)
            disk.sync_directory(self.path.parent)
        except OSError:
            self._close()
            raise

    def append(self, *records: object) -> None:
        """Add the records in one write. If that fails, none of them is left in the file."""
        data = _encode_lines(records)
        if data.count(b"\n") != len(records):  # only a `msgspec.Raw` can do this
            raise ValueError("a record must be one line")
        self.open()
        if data:
            self._write(data, sync=self._sync == "append")

    def flush(self) -> None:
        if self.has_unsynced or self._failure:
            self._write(b"", sync=True)

    def rewrite(self, records: Iterable[object]) -> None:
        """Replace all records at once. A crash leaves the old ones or the new."""
        self.open()
        with Reader(self.path, object) as reader:
            header = reader.header
        try:
            disk.replace_file(self.path, _encode_lines([header, *records]))
        finally:
            self._close()  # the name may now be another file's

    def delete(self) -> None:
        if not self.path.exists():
            raise NotFoundError(f"{self.path} does not exist")
        self._take_lock()
        self._close()
        os.unlink(self.path)
        disk.sync_directory(self.path.parent)
        if self._lock:
            os.unlink(self._lock.lock_file)  # filelock passes over a file unlinked under it
        self.release()

    def release(self) -> None:
        """Sync what is not yet synced, and let the next writer in."""
        try:
            if self._fd is not None and not self._failure:
                self.flush()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Release without a sync."""
        self.released = True
        self._close()
        if self._lock:
            self._lock.release()
            self._lock = None

    def _take_lock(self) -> None:
        if self.released:
            raise StoreError(f"this writer has released {self.path}")
        if self._wants_lock and not self._lock:
            self._lock = take_lock(self.path)

    def _write(self, data: bytes, *, sync: bool) -> None:
        if self._failure:
            raise OSError(
                self._failure.errno or errno.EIO,
                f"an earlier write failed ({self._failure.strerror}); release the file first",
                str(self.path),
            )
        assert self._fd is not None
        keep = self.size
        try:
            if data:
                disk.write_all(self._fd, data)
            if sync:
                keep = self._synced_size
                disk.sync_descriptor(self._fd)
                self._synced_size = self.size + len(data)
        except OSError as error:
            self._cut_back(self._fd, keep, error)
            error.filename = str(self.path)
            raise
        self.size += len(data)

    def _cut_back(self, fd: int, size: int, error: OSError) -> None:
        if size < self.size:
            self._failure = error  # earlier appends are gone, so no later flush may succeed
        try:
            os.ftruncate(fd, size)
            self.size = size
        except OSError:
            self._failure = error

    def _close(self) -> None:
        fd, self._fd = self._fd, None
        self.size = self._synced_size = 0
        if fd is not None:
            os.close(fd)


def take_lock(guarded: Path) -> filelock.BaseFileLock:
    path = guarded.with_name(f".{guarded.stem}.lock")
    # A new object for each holder: filelock lets the same object in twice.
    lock = filelock.FileLock(
        path, mode=disk.FILE_MODE, blocking=False, thread_local=False, fallback_to_soft=False
    )
    try:
        lock.acquire()
    except filelock.Timeout:
        raise LockedError(f"{guarded} is held by another writer") from None
    return lock
