"""Writes whole lines to an agent's FIFO, even if the daemon dies meanwhile.

Half a line is fatal to claude. A write of up to PIPE_BUF bytes is atomic. Anything longer is
handed to a `cat` that outlives us. It holds a lock until it is done, so that neither we nor the
next daemon can write into the middle of it. The lock is on a file beside the FIFO, because macOS
cannot lock a FIFO.
"""

import contextlib
import errno
import fcntl
import os
import select
import subprocess
import tempfile
from collections import deque
from pathlib import Path

from longwatch.store.disk import FILE_MODE

from .tree import MARKER


class Stdin:
    def __init__(self, fifo: Path, run: str) -> None:
        self._fifo = fifo
        self._lock_file = fifo.with_suffix(".lock")
        self._run = run
        self._pending: deque[bytes] = deque()
        self._helpers: list[subprocess.Popen[bytes]] = []

    @property
    def busy(self) -> bool:
        """Whether `flush` should be called again soon."""
        return bool(self._pending or self._helpers)

    @property
    def needs_helper(self) -> bool:
        return any(len(data) > select.PIPE_BUF for data in self._pending)

    def send(self, data: bytes) -> None:
        if data:
            self._pending.append(data)

    def flush(self) -> None:
        """Write what the agent has room for. It never waits for the agent."""
        self._helpers = [helper for helper in self._helpers if helper.poll() is None]
        while self._pending and self._try_write(self._pending[0]):
            self._pending.popleft()

    def discard(self) -> None:
        self._pending.clear()
        self.flush()

    def _try_write(self, data: bytes) -> bool:
        with contextlib.ExitStack() as descriptors, contextlib.suppress(BlockingIOError):

            def opened(path: Path, flags: int) -> int:
                fd = os.open(path, flags | os.O_NONBLOCK, FILE_MODE)
                descriptors.callback(os.close, fd)
                return fd

            # With a reader of our own, writing works even when the agent has just died. The helper
            # gets none, so it ends with the agent even where its marker cannot be seen.
            opened(self._fifo, os.O_RDONLY)
            fifo = opened(self._fifo, os.O_WRONLY)
            locks = [opened(self._lock_file, os.O_WRONLY | os.O_CREAT)]
            fcntl.flock(locks[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _lock_if_supported(fifo):  # a helper of release 0df752e holds only this one
                locks.append(fifo)
            if len(data) <= select.PIPE_BUF:
                os.write(fifo, data)
                for fd in locks:  # a fork in another thread may share the descriptors
                    fcntl.flock(fd, fcntl.LOCK_UN)
            else:
                os.set_blocking(fifo, True)
                self._hand_over(data, fifo, locks)
            return True
        return False

    def _hand_over(self, data: bytes, fifo: int, locks: list[int]) -> None:
        with tempfile.TemporaryFile(dir=self._fifo.parent) as source:
            source.write(data)
            source.seek(0)
            helper = subprocess.Popen(
                ["cat"],
                stdin=source,
                stdout=fifo,
                stderr=subprocess.DEVNULL,
                pass_fds=locks,
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}", MARKER: self._run},
                start_new_session=True,
            )
        self._helpers.append(helper)


def _lock_if_supported(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.ENOTSUP, errno.EOPNOTSUPP):
            return False
        raise
    return True
