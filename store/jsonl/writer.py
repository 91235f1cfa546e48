"""The one writer of a file.

A failed sync is final. The kernel may drop the pages that it could not write and report success
next time, so we cut the file back to what was synced before, and never sync those bytes again.
If that is cut short too, they are the file's last ones, which the next writer writes once more.

A line counts only if it is in the file that has our name, so the name is checked around each sync.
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
from . import displaced
from .header import Header, new_header
from .reader import Reader, start_of_line

SyncPolicy = Literal["append", "flush"]

# So much before a file's last line may be unsynced: one batch, or all since the last flush.
_IN_DOUBT_BYTES = {"append": 64 * 1024, "flush": 4 * 1024 * 1024}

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
        self._inode = 0
        self._header: Header | None = None
        self._synced_size = 0
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def has_unsynced(self) -> bool:
        return self.size > self._synced_size

    @property
    def is_displaced(self) -> bool:
        """Whether another program has removed, replaced, cut or added to the open file."""
        if self._fd is None or self._failure:
            return False
        found = disk.signature(self.path)
        return not found or found[:2] != (self._inode, self.size)

    def create(self, meta: dict[str, Any] | None = None) -> None:
        header = new_header(self._owner, meta)
        line = _encode_lines([header])
        if self.path.exists():
            raise AlreadyExistsError(f"{self.path} already exists")
        self.hold()
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
        try:
            self._fd = os.open(self.path, flags, disk.FILE_MODE)
        except FileExistsError:
            raise AlreadyExistsError(f"{self.path} already exists") from None
        try:
            self._inode, self._header = os.fstat(self._fd).st_ino, header
            self._write(line, sync=True)
            disk.sync_directory(self.path.parent)
        except OSError:
            self._close()
            with contextlib.suppress(OSError):
                os.unlink(self.path)
            raise

    def open(
        self, *, create: bool = False, meta: dict[str, Any] | None = None, synced: int = 0
    ) -> None:
        """Become the writer now, and not at the first append.

        `synced` is how many bytes are known to be on the disk. They need not be written again.
        """
        if self._fd is not None:
            return
        if not self.path.exists():
            if not create:
                raise NotFoundError(f"{self.path} does not exist")
            with contextlib.suppress(AlreadyExistsError):
                return self.create(meta)
        self.hold()
        with Reader(self.path, object) as reader:  # refuses a newer format before any change
            torn = reader.report.torn_bytes
        self._fd = os.open(self.path, os.O_RDWR | os.O_APPEND)
        self.size = self._synced_size = reader.end
        try:
            self._inode = os.fstat(self._fd).st_ino
            self._header = reader.header or new_header(self._owner, meta)
            if torn:
                os.ftruncate(self._fd, reader.end)
                fault = f"{self.path.name} ended in a torn line"
                self._report(Repair(self._owner, fault, "removed the torn line", torn))
            if reader.header:
                start = start_of_line(self._fd, self.size - 1, synced)
                start = max(start - _IN_DOUBT_BYTES[self._sync], synced)
                disk.sync_inherited(self.path, start)  # We are about to rely on its lines.
            else:
                self._write(_encode_lines([self._header]), sync=True)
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
        if data and self._sync == "append":
            self.follow()
            self._write(data, sync=True)
            self._confirm()
        elif data:
            self._write(data, sync=False)

    def flush(self) -> None:
        if self.has_unsynced or self._failure:
            self._write(b"", sync=True)
            self._confirm()

    def follow(self) -> bool:
        """Go on in the file that now has our name. False if it may lack some of our lines."""
        if self._fd is None or not self.is_displaced:
            return True
        finding = displaced.reconcile(self.path, self._fd, self.size)
        if finding:
            fault = f"{self.path.name} {finding.fault} while it was in use"
            self._report(Repair(self._owner, fault, finding.action))
        self._close()
        self.open(meta=self._header.meta if self._header else None)
        return not finding or finding.has_our_lines

    def rewrite(self, records: Iterable[object]) -> None:
        """Replace all records at once. A crash leaves the old ones or the new."""
        self.open()
        try:
            disk.replace_file(self.path, _encode_lines([self._header, *records]))
        finally:
            self._close()  # the name may now be another file's
        self.open()

    def delete(self) -> None:
        if not self.path.exists():
            raise NotFoundError(f"{self.path} does not exist")
        self.hold()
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

    def hold(self) -> None:
        """Take the lock now, if that has not been done."""
        if self.released:
            raise StoreError(f"this writer has released {self.path}")
        if self._wants_lock and not self._lock:
            self._lock = take_lock(self.path)

    def _confirm(self) -> None:
        if not self.follow():
            reason = "another program changed the file while it was being written"
            raise OSError(errno.ESTALE, reason, str(self.path))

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


def take_lock(guarded: Path, patience: float = 0) -> filelock.BaseFileLock:
    path = guarded.with_name(f".{guarded.stem}.lock")
    # A new object for each holder: filelock lets the same object in twice.
    lock = filelock.FileLock(
        path, mode=disk.FILE_MODE, timeout=patience, thread_local=False, fallback_to_soft=False
    )
    try:
        lock.acquire()
    except filelock.Timeout:
        raise LockedError(f"{guarded} is held by another writer") from None
    return lock
