"""The few ways in which we change the disk, each safe against a crash at any point."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from longwatch.parsers.wire import DECODE_ERRORS

from .errors import CorruptError

DIRECTORY_MODE = 0o700
FILE_MODE = 0o600
TEMPORARY_SUFFIX = ".tmp"
BLOCK_BYTES = 1024 * 1024

T = TypeVar("T")


def tells_of_no_room(said: str) -> bool:
    """Whether another program's output says that a disk is full. Node writes it in lower case."""
    return any(os.strerror(n).lower() in said.lower() for n in (errno.ENOSPC, errno.EDQUOT))


def sync_directory(path: Path) -> None:
    sync_file(path, os.O_DIRECTORY)


def sync_file(path: Path, flags: int = 0) -> None:
    fd = os.open(path, os.O_RDONLY | flags)
    try:
        sync_descriptor(fd)
    finally:
        os.close(fd)


def sync_descriptor(fd: int) -> None:
    """On macOS, `fsync` only hands the bytes to the drive, whose cache a power cut empties."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError as error:
            # Only a file system that lacks the call falls back. A real failure must be heard.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(fd)


def sync_inherited(path: Path, start: int = 0) -> None:
    """Sync a file whose last writer may have died before it could. Nobody else may be writing it.

    After a failed sync the kernel takes the pages for written, and the next sync passes over them.
    Nothing tells whether that has happened, so all from `start` on are written over themselves.
    """
    fd = os.open(path, os.O_RDWR)
    try:
        status = os.fstat(fd)
        while block := os.pread(fd, BLOCK_BYTES, start):
            start += os.pwrite(fd, block, start)
        with contextlib.suppress(PermissionError):  # Listings and retention go by this time.
            os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        sync_descriptor(fd)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(fd)


def make_directory(path: Path) -> None:
    """Make it and any missing parents, private and durable."""
    if not path.parent.is_dir():
        make_directory(path.parent)
    if not path.is_dir():
        path.mkdir(DIRECTORY_MODE, exist_ok=True)
    # Also if it was there: whoever made it may have died before this step.
    with contextlib.suppress(PermissionError):  # a parent that we may not read is not of our making
        sync_directory(path.parent)


def make_child(path: Path) -> None:
    """No parent is made, so a session that was removed meanwhile stays removed."""
    with contextlib.suppress(FileExistsError):
        path.mkdir(DIRECTORY_MODE)
        sync_directory(path.parent)


def set_mark(path: Path, *, is_set: bool) -> None:
    """A mark is an empty file. It takes no block, so most disks accept it when they are full."""
    if is_set:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, FILE_MODE))
    else:
        path.unlink(missing_ok=True)
    sync_directory(path.parent)


def write_all(fd: int, data: bytes) -> None:
    # One write, unless the disk is filling up; the next one then raises the reason.
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


def replace_file(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Readers, and the disk after a power cut, see all of the old content or all of the new."""
    temporary = path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")
    fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, FILE_MODE)
    try:
        for block in [data] if isinstance(data, bytes) else data:
            write_all(fd, block)
        sync_descriptor(fd)
        os.replace(temporary, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    finally:
        os.close(fd)
    sync_directory(path.parent)


def copy_file(source: Path, target: Path, size: int | None = None) -> None:
    """As `replace_file`, with the whole of another file or with its first `size` bytes."""
    with source.open("rb") as file:
        size = os.fstat(file.fileno()).st_size if size is None else size
        replace_file(target, read_blocks(file.fileno(), size))


def read_blocks(fd: int, size: int) -> Iterator[bytes]:
    """The first `size` bytes of a file, or as many as it has."""
    for offset in range(0, size, BLOCK_BYTES):
        if not (block := os.pread(fd, min(BLOCK_BYTES, size - offset), offset)):
            return
        yield block


def signature(path: Path) -> tuple[int, int, int] | None:
    """A value that changes when the file does. It is None if there is no such file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_gone(path: Path) -> bool:
    """A path that cannot be looked at, as on a failing disk, is not known to be gone."""
    try:
        return signature(path) is None
    except OSError:
        return False


def write_json(path: Path, value: object) -> None:
    replace_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def read_json(path: Path, kind: type[T]) -> T:
    return decode_json(path, read_file(path), kind)


def read_file(path: Path) -> bytes:
    """With no buffer and no decoder to set up, a small file is read in half the time."""
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def expect_read(path: str) -> None:
    """Have the kernel fetch a file's start meanwhile. It is only a hint, which macOS lacks."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 64 * 1024, os.POSIX_FADV_WILLNEED)


def decode_json(path: Path, data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=kind)
    except DECODE_ERRORS as error:
        raise CorruptError(path, None, str(error)) from None


def remove_tree(path: Path) -> None:
    """A crash leaves it whole, or under a temporary name that `sweep` removes."""
    doomed = temporary_name(path)
    os.rename(path, doomed)
    sync_directory(path.parent)
    shutil.rmtree(doomed)


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")


def is_temporary(name: str) -> bool:
    return name.startswith(".") and name.endswith(TEMPORARY_SUFFIX)


def sweep(directory: Path) -> None:
    """Remove what a crash left half made or half removed. Nothing may be writing there."""
    for name in list_names(directory):
        if is_temporary(name):
            leftover = directory / name
            if leftover.is_dir():
                sync_directory(directory)  # Or a power cut could give it its old name back.
                shutil.rmtree(leftover)
            else:
                leftover.unlink()


def list_names(directory: Path) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except FileNotFoundError:
        return []
