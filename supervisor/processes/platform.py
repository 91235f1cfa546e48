"""Every call that only Linux has, each with what other systems do instead."""

import contextlib
import ctypes
import errno
import functools
import os
import socket
import struct
import sys
from pathlib import Path

import psutil

LINUX = sys.platform == "linux"

_IN_MODIFY = 0x2
_INOTIFY_EVENT = struct.Struct("iIII")  # a watch on a file gives no name after it
_KEEP_SIZE, _PUNCH_HOLE = 0x1, 0x2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BLOCK_BYTES = 1024 * 1024
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS


@functools.cache
def boot_id() -> str:
    if LINUX:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return str(round(psutil.boot_time() / 60))  # it shifts a little when the clock is set


def start_time(pid: int, *, zombie: bool = False) -> int | None:
    """When the process began, or None if it is gone. A zombie counts only on request."""
    try:
        if LINUX:
            # Not psutil's `create_time`, which moves with the wall clock.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            return int(fields[19]) if zombie or fields[0] not in (b"Z", b"X") else None
        process = psutil.Process(pid)
        counts = zombie or process.status() != psutil.STATUS_ZOMBIE
        return int(process.create_time()) if counts else None
    except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        return None
    except (PermissionError, psutil.AccessDenied):
        return None  # another user's, and so not one that we could have started


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that turns readable when the process ends. With None, poll."""
    with contextlib.suppress(OSError, AttributeError):
        return os.pidfd_open(pid) if LINUX else None
    return None


def peer_pid(connection: socket.socket) -> int | None:
    """Over TCP this blocks, and only Linux can tell it without privileges."""
    with contextlib.suppress(OSError, psutil.Error):
        if connection.family != socket.AF_UNIX:
            ends = connection.getpeername()[:2], connection.getsockname()[:2]
            found = psutil.net_connections("tcp")
            return next((c.pid for c in found if (_plain(c.laddr), _plain(c.raddr)) == ends), None)
        if sys.platform == "linux":
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int(struct.unpack("iII", credentials)[0]) or None
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    return None


def _plain(address: tuple[str, int] | tuple[()]) -> tuple[str, int] | None:
    """A dual-stack client shows an IPv4 address in its IPv6 form."""
    return (address[0].removeprefix("::ffff:"), address[1]) if address else None


def reserve(fd: int, offset: int, length: int) -> None:
    """Set disk space aside beyond the end of a file, where the file system can."""
    _fallocate(fd, _KEEP_SIZE, offset, length)


def give_back(fd: int, length: int) -> None:
    """Free the disk space of a file's first bytes, where the file system can. Offsets stay."""
    if length > 0:
        _fallocate(fd, _KEEP_SIZE | _PUNCH_HOLE, 0, length)


def give_back_large_blocks() -> None:
    """Left alone, glibc learns to keep them when they are freed, in each thread's own heap."""
    if LINUX and hasattr(_libc(), "mallopt"):
        _libc().mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        _libc().mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK_BYTES)


class Inotify:
    """One descriptor that tells which of many files grew."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def open(cls) -> "Inotify | None":
        fd = _libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if LINUX else -1
        return cls(fd) if fd >= 0 else None

    def add(self, path: Path) -> int | None:
        watch: int = _libc().inotify_add_watch(self.fd, os.fsencode(path), _IN_MODIFY)
        return watch if watch >= 0 else None

    def remove(self, watch: int) -> None:
        _libc().inotify_rm_watch(self.fd, watch)

    def read(self) -> set[int]:
        """The watches that fired. -1 among them means that the kernel lost count."""
        try:
            data = os.read(self.fd, 64 * 1024)
        except BlockingIOError:
            return set()
        return {event[0] for event in _INOTIFY_EVENT.iter_unpack(data)}


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    if LINUX and _libc().fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)):
        code = ctypes.get_errno()
        if code in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise OSError(code, os.strerror(code))
