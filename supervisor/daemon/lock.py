"""The daemon's hold on a state directory: a kernel lock, and the socket that it listens on."""

import contextlib
import os
import socket
import time
from pathlib import Path

import filelock

from longwatch.store import disk

from ..config.locations import AUTOSTARTED, DAEMON_PID, socket_path
from ..errors import ConflictError, DiskError
from ..processes import platform

INHERITED = "LONGWATCH_INHERITED_FDS"
BACKLOG = 1024
ORPHAN_SECONDS = 2.0


class DaemonRunningError(ConflictError):
    pass


def is_held(state_dir: Path) -> bool:
    """Whether a daemon listens there. Trying its lock could make a starting daemon fail."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(state_dir / "daemon.sock"))
        except OSError:
            return False
    return True


def _is_dead(pid: int) -> bool:
    return platform.start_time(pid) is None


class DaemonLock:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._pid_file = state_dir / DAEMON_PID
        self._lock_fd = -1
        self._lock = filelock.FileLock(
            state_dir / "daemon.lock",
            mode=disk.FILE_MODE,
            blocking=False,
            thread_local=False,
            fallback_to_soft=False,
            on_acquired=lambda fd: setattr(self, "_lock_fd", fd),
        )

    def lock(self) -> None:
        try:
            disk.make_directory(self._state_dir)
            self._acquire()
        except filelock.Timeout:
            holder = f" (pid {pid})" if (pid := self._last_pid()) else ""
            raise DaemonRunningError(
                f"another daemon{holder} is already running on {self._state_dir}"
            ) from None
        except OSError as error:
            raise DiskError(
                f"cannot use {self._state_dir} as the state directory: {error}"
            ) from None
        with contextlib.suppress(OSError):  # only a courtesy, which a full disk must not stop
            self._pid_file.touch(disk.FILE_MODE)
            self._pid_file.write_text(f"{os.getpid()}\n")

    def _acquire(self) -> None:
        """A killed daemon's lock outlasts it, in its last threads or in a child just forked."""
        give_up = time.monotonic() + ORPHAN_SECONDS
        while time.monotonic() < give_up and (pid := self._last_pid()) and _is_dead(pid):
            with contextlib.suppress(filelock.Timeout):
                self._lock.acquire()
                return
            time.sleep(0.01)
        self._lock.acquire()

    def take(self) -> socket.socket:
        """Lock, then listen: in the other order we could unlink a running daemon's socket."""
        if inherited := os.environ.pop(INHERITED, None):
            lock_fd, socket_fd = map(int, inherited.split(","))
            os.close(lock_fd)
            self.lock()
            os.set_inheritable(socket_fd, False)
            return socket.socket(fileno=socket_fd)
        self.lock()
        path, listening = socket_path(self._state_dir), socket.socket(socket.AF_UNIX)
        try:
            (self._state_dir / AUTOSTARTED).unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            listening.bind(str(path))
            path.chmod(disk.FILE_MODE)
        except OSError as error:
            raise DiskError(f"cannot listen on {path}: {error.strerror}") from None
        listening.listen(BACKLOG)
        return listening

    def pass_on(self, listening: socket.socket) -> None:
        """Keep both across `exec`. Clients then wait in the backlog, and start no other daemon."""
        for fd in (self._lock_fd, listening.fileno()):
            os.set_inheritable(fd, True)
        os.environ[INHERITED] = f"{self._lock_fd},{listening.fileno()}"

    def leave(self) -> None:
        for path in (socket_path(self._state_dir), self._pid_file):
            with contextlib.suppress(OSError):
                path.unlink()
        self._lock.release()

    def _last_pid(self) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            return int(self._pid_file.read_text()) % 2**31
        return None
