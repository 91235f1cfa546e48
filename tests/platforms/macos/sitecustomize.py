"""Makes a Python process on Linux meet what differs on macOS. Put this directory on PYTHONPATH.

The facts are from the source of Apple's kernel (xnu) and of psutil, in the files named below.
$MACOS is a directory through which a test steers and watches:

    clock     by how many seconds the clock has been set since the boot
    boot      the id of this boot
    syncs     a line for each sync: "full" or "cached", and the path
    loaded    made once all of this file has run
    no-full   while it exists, the file system refuses F_FULLFSYNC
"""

import builtins
import ctypes
import errno
import fcntl
import os
import resource
import select
import socket
import stat
import sys
import types
from pathlib import Path

import psutil

CONTROL = Path(os.environ["MACOS"])
REAL = types.SimpleNamespace(
    importing=builtins.__import__,
    flock=fcntl.flock,
    fcntl=fcntl.fcntl,
    fsync=os.fsync,
    getrlimit=resource.getrlimit,
    setrlimit=resource.setrlimit,
    getsockopt=socket.socket.getsockopt,
    peer_credentials=socket.SO_PEERCRED,
    boot_time=psutil.boot_time,
    create_time=psutil.Process.create_time,
    environ=psutil.Process.environ,
)


def refuse(code):
    raise OSError(code, os.strerror(code))


def is_longwatch(module_globals):
    return (module_globals or {}).get("__name__", "").startswith("longwatch.")


# Only longwatch is told that this is macOS. Its libraries must go on using Linux's calls.


class Darwin:
    platform = "darwin"

    def __getattr__(self, name):
        return getattr(sys, name)


def importing(name, globals=None, *arguments, **options):
    if name == "sys" and is_longwatch(globals):
        return Darwin()
    return REAL.importing(name, globals, *arguments, **options)


def hide_proc(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc"):
        frame = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith("pathlib"):
            frame = frame.f_back
        if frame and is_longwatch(frame.f_globals):
            refuse(errno.ENOENT)


builtins.__import__ = importing
sys.addaudithook(hide_proc)
for missing in ("pidfd_open", "fdatasync", "posix_fallocate", "posix_fadvise", "O_PATH"):
    vars(os).pop(missing, None)
select.PIPE_BUF = 512


# A FIFO cannot be locked: fifo_advlock in bsd/miscfs/fifofs/fifo_vnops.c.


def flock(file, operation):
    if stat.S_ISFIFO(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode):
        refuse(errno.ENOTSUP)
    return REAL.flock(file, operation)


fcntl.flock = flock


# fsync leaves the data in the drive's cache, and F_FULLFSYNC does not: fsync(2).


def note_sync(kind, fd):
    with (CONTROL / "syncs").open("a") as log:
        log.write(f"{kind} {os.readlink(f'/proc/self/fd/{fd}')}\n")
    REAL.fsync(fd)


def control_file(fd, command, *arguments):
    if command != fcntl.F_FULLFSYNC:
        return REAL.fcntl(fd, command, *arguments)
    if (CONTROL / "no-full").exists():
        refuse(errno.ENOTSUP)
    note_sync("full", fd)
    return 0


fcntl.F_FULLFSYNC, fcntl.fcntl = 51, control_file
os.fsync = lambda fd: note_sync("cached", fd)


# The limit on descriptors starts at 256, and may not pass OPEN_MAX: setrlimit(2).


def setrlimit(kind, limits):
    hard = REAL.getrlimit(kind)[1]
    if kind == resource.RLIMIT_NOFILE:
        if limits[0] > 10240:
            raise ValueError("current limit exceeds maximum limit")
        limits = min(limits[0], hard), hard
    REAL.setrlimit(kind, limits)


def getrlimit(kind):
    soft, hard = REAL.getrlimit(kind)
    return soft, 2**63 - 1 if kind == resource.RLIMIT_NOFILE else hard


setrlimit(resource.RLIMIT_NOFILE, (256, None))
resource.getrlimit, resource.setrlimit = getrlimit, setrlimit


# A socket's peer is LOCAL_PEERPID at the level SOL_LOCAL: bsd/sys/un.h.


def getsockopt(self, level, option, *size):
    if self.family == socket.AF_UNIX and (level, option) == (0, 2):
        return REAL.getsockopt(self, socket.SOL_SOCKET, REAL.peer_credentials)
    return REAL.getsockopt(self, level, option, *size)


socket.socket.getsockopt = getsockopt
del socket.SO_PEERCRED
socket.__all__.remove("SO_PEERCRED")


# psutil's times move with the clock, and it lists all connections only for root: _psosx.py.
# The environment of Apple's own programs is hidden: sysctl_procargsx in bsd/kern/kern_sysctl.c.


def clock_shift():
    return float((CONTROL / "clock").read_text())


def net_connections(kind):
    raise psutil.AccessDenied


def environ(process):
    return {} if process.name() in ("sh", "bash", "cat", "sleep") else REAL.environ(process)


psutil.boot_time = lambda: REAL.boot_time() + clock_shift()
psutil.Process.create_time = lambda process: REAL.create_time(process) + clock_shift()
psutil.net_connections, psutil.Process.environ = net_connections, environ


# The C library has these two functions, and none of Linux's.


class BsdInfo(ctypes.Structure):
    """`struct proc_bsdinfo` in bsd/sys/proc_info.h."""

    _fields_ = (
        ("flags", ctypes.c_uint32),
        ("status", ctypes.c_uint32),
        ("exit_status_and_ids", ctypes.c_uint32 * 10),
        ("command", ctypes.c_char * 16),
        ("name", ctypes.c_char * 32),
        ("files_group_and_terminal", ctypes.c_uint32 * 5),
        ("nice", ctypes.c_int32),
        ("start_seconds", ctypes.c_uint64),
        ("start_microseconds", ctypes.c_uint64),
    )


def proc_pidinfo(pid, flavour, zombies_too, buffer, size):
    assert flavour == 3 and size >= ctypes.sizeof(BsdInfo)
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        fields = None
    if not fields or (fields[0] in "ZX" and not zombies_too.value):
        ctypes.set_errno(errno.ESRCH)
        return 0
    info = BsdInfo.from_buffer(buffer)
    info.status = 5 if fields[0] in "ZX" else 2
    seconds, ticks = divmod(int(fields[19]), 100)
    info.start_seconds, info.start_microseconds = 1_700_000_000 + seconds, ticks * 10_000
    return ctypes.sizeof(BsdInfo)


def sysctlbyname(name, buffer, size, new, new_size):
    assert (name, new, new_size.value) == (b"kern.bootsessionuuid", None, 0)
    buffer.value = (CONTROL / "boot").read_bytes()
    return 0


class Library(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        if name is None and is_longwatch(sys._getframe(1).f_globals):
            return types.SimpleNamespace(proc_pidinfo=proc_pidinfo, sysctlbyname=sysctlbyname)
        return super().__new__(cls)


ctypes.CDLL = Library
(CONTROL / "loaded").touch()  # Python goes on after an error in this file
