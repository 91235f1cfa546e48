"""Every call that differs between Linux and macOS, each with what other systems do instead."""

import contextlib
import ctypes
import errno
import functools
import os
import resource
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psutil

LINUX = sys.platform == "linux"

_IN_MODIFY = 0x2
_INOTIFY_EVENT = struct.Struct("iIII")  # a watch on a file gives no name after it
_KEEP_SIZE, _PUNCH_HOLE = 0x1, 0x2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BLOCK_BYTES = 1024 * 1024
_WANTED_DESCRIPTORS = 65536  # a session holds about six

# From macOS's sys/un.h, sys/syslimits.h, sys/proc.h and sys/proc_info.h.
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2
_OPEN_MAX = 10240
_PROC_PIDTBSDINFO, _SZOMB = 3, 5
_PROC_BSDINFO = struct.Struct("4xI112xQQ")  # the status, and the start in seconds and microseconds


@functools.cache
def boot_id() -> str:
    """It changes at a reboot and at no other time. The boot time would move with the clock."""
    if LINUX:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    if hasattr(_libc(), "sysctlbyname"):
        value = ctypes.create_string_buffer(64)
        size, nothing = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
        name = b"kern.bootsessionuuid"
        if _libc().sysctlbyname(name, value, ctypes.byref(size), None, nothing) == 0:
            return value.value.decode()
    return str(start_time(1))


def start_time(pid: int, *, zombie: bool = False) -> int | None:
    """A number that stands for the moment when the process began, or None if it is gone.

    A zombie counts only on request. The number is stored, and compared by later daemons. So it is
    never psutil's `create_time`, which moves when the clock is set.
    """
    try:
        started, is_zombie = _start_and_state(pid)
    except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        return None
    except (PermissionError, psutil.AccessDenied):
        return None  # another user's, and so not one that we could have started
    return started if zombie or not is_zombie else None


def _start_and_state(pid: int) -> tuple[int, bool]:
    if LINUX:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[19]), fields[0] in (b"Z", b"X")
    if hasattr(_libc(), "proc_pidinfo"):
        info, zombies_too = ctypes.create_string_buffer(_PROC_BSDINFO.size), ctypes.c_uint64(1)
        if _libc().proc_pidinfo(pid, _PROC_PIDTBSDINFO, zombies_too, info, len(info)) <= 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        status, seconds, microseconds = _PROC_BSDINFO.unpack(info.raw)
        return seconds * 1_000_000 + microseconds, status == _SZOMB
    # psutil makes this hash from the steadiest start time that the system has.
    process = psutil.Process(pid)
    return abs(hash(process)), process.status() == psutil.STATUS_ZOMBIE


def scratch_file() -> IO[bytes]:
    """Where Python's build can, it is in memory. Input may be secret, and the disk may be full."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("longwatch"), "w+b")
    return tempfile.TemporaryFile()


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that turns readable when the process ends. With None, poll."""
    with contextlib.suppress(OSError, AttributeError):
        return os.pidfd_open(pid) if LINUX else None
    return None


def peer_pid(connection: socket.socket) -> int | None:
    """The process at the other end, if it is on this host. Over TCP this blocks."""
    with contextlib.suppress(OSError, psutil.Error):
        if connection.family != socket.AF_UNIX:
            ends = connection.getpeername()[:2], connection.getsockname()[:2]
            for pid, found in _tcp_connections():
                if (_plain(found.laddr), _plain(found.raddr)) == ends:
                    return pid
            return None
        if sys.platform == "linux":
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int(struct.unpack("iII", credentials)[0]) or None
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    return None


def _tcp_connections() -> Iterator[tuple[int | None, Any]]:
    try:
        yield from ((found.pid, found) for found in psutil.net_connections("tcp"))
    except psutil.AccessDenied:
        # macOS gives the whole table only to root, but anyone may ask about their own processes.
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                yield from ((pid, found) for found in psutil.Process(pid).net_connections("tcp"))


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


def raise_descriptor_limit() -> None:
    """macOS starts at 256, calls its hard limit infinite, and may refuse more than OPEN_MAX."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED_DESCRIPTORS, _OPEN_MAX):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, wanted)), hard))
            return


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
