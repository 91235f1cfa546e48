"""Writes whole lines to an agent's FIFO, even if the daemon dies meanwhile.

Half a line is fatal to claude. A write of up to PIPE_BUF bytes is atomic. Anything longer is
handed to a `cat` that outlives us. It holds a lock on the FIFO until it is done, so that neither we
nor the next daemon can write into the middle of it.
"""

import fcntl
import os
import select
import subprocess
import tempfile
from collections import deque
from pathlib import Path

from .family import MARKER


class Stdin:
    def __init__(self, fifo: Path, run: str) -> None:
        self._fifo = fifo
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
        # Read-write, so that opening works even when the agent has just died.
        fd = os.open(self._fifo, os.O_RDWR | os.O_NONBLOCK)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if len(data) <= select.PIPE_BUF:
                os.write(fd, data)
                fcntl.flock(fd, fcntl.LOCK_UN)  # a fork in another thread may share the descriptor
            else:
                os.set_blocking(fd, True)
                self._hand_over(data, fd)
        except BlockingIOError:
            return False
        finally:
            os.close(fd)
        return True

    def _hand_over(self, data: bytes, fd: int) -> None:
        with tempfile.TemporaryFile(dir=self._fifo.parent) as source:
            source.write(data)
            source.seek(0)
            helper = subprocess.Popen(
                ["cat"],
                stdin=source,
                stdout=fd,
                stderr=subprocess.DEVNULL,
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}", MARKER: self._run},
                start_new_session=True,
            )
        self._helpers.append(helper)
