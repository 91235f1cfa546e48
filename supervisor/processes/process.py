"""One agent process, whether this daemon spawned it or found it.

It runs in a session of its own. Its stdin is a FIFO that it holds open read-write, and its stdout
is a file, the spool. So it never blocks on us, and never sees us leave.
"""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from longwatch.parsers import Checkpoint
from longwatch.store.runs import RunDirectory, RunRecord

from ..errors import CannotStartError
from . import family, platform
from .stdin import Stdin

READ_BYTES = 256 * 1024
FIRST_READ_BYTES = 8 * 1024  # malloc maps and unmaps a large buffer, which costs more than a delta
# What an agent can still write once the disk is full. When this cannot be renewed, it is paused.
RESERVE_BYTES = 1024 * 1024
STDERR_KEEP_BYTES = 64 * 1024
STDERR_TAIL_BYTES = 2000
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class AgentProcess:
    def __init__(self, run: RunDirectory, record: RunRecord) -> None:
        self.run = run
        self.record = record
        self.stdin = Stdin(run.stdin, run.id)
        self.offset = record.checkpoint.offset
        # After a reboot, or in a copy of the state directory, there is no process that is ours,
        # and the spool may lack its end.
        self.is_ours = is_ours(run, record)
        self._child: subprocess.Popen[bytes] | None = None
        self._reserved = 0
        self._spool = os.open(run.stdout, os.O_RDWR | os.O_CREAT, 0o600)

    def spawn(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        """The record is on disk already, so a crash here leaves a process that can be found."""
        self.keep_reserve()
        cwd = self.record.options.cwd
        with (
            self.run.stdin.open("r+b", buffering=0) as stdin,
            self.run.stdout.open("ab") as stdout,
            self.run.stderr.open("ab") as stderr,
        ):
            try:
                self._child = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env={**environment, family.MARKER: self.run.id},
                    start_new_session=True,
                )
            except OSError as error:
                raise CannotStartError(f"cannot run {argv[0]} in {cwd}: {error.strerror}") from None
        self.record = replace(self.record, process=family.identify(self._child.pid))
        self.run.write(self.record)

    def close(self) -> None:
        os.close(self._spool)

    @property
    def alive(self) -> bool:
        return self.is_ours and family.is_alive(self.record.process)

    @property
    def spool_size(self) -> int:
        return os.fstat(self._spool).st_size

    def read(self) -> bytes:
        data = os.pread(self._spool, FIRST_READ_BYTES, self.offset)
        if (got := len(data)) == FIRST_READ_BYTES:
            data += os.pread(self._spool, READ_BYTES - got, self.offset + got)
        self.offset += len(data)
        return data

    @property
    def reserve_is_low(self) -> bool:
        return self._reserved - self.offset < RESERVE_BYTES // 2

    def keep_reserve(self) -> None:
        size = self.spool_size
        platform.reserve(self._spool, size, RESERVE_BYTES)
        self._reserved = size + RESERVE_BYTES

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Everything before it is stored and synced, so its disk space can go."""
        record = replace(self.record, checkpoint=checkpoint)
        self.run.write(record)
        self.record = record
        platform.give_back(self._spool, checkpoint.offset)

    def trim_stderr(self) -> None:
        with contextlib.suppress(OSError), self.run.stderr.open("r+b") as file:
            platform.give_back(file.fileno(), file.seek(0, os.SEEK_END) - STDERR_KEEP_BYTES)

    def pause(self) -> None:
        """The whole group, since the CLI may be the child of a wrapper."""
        if self.is_ours:
            family.send_signal(self.record.process, signal.SIGSTOP, group=True)

    def resume(self) -> None:
        if self.is_ours:
            family.send_signal(self.record.process, signal.SIGCONT, group=True)

    def end(self) -> int:
        """End it and all its descendants. It blocks, and returns how many of those there were."""
        strays = family.end_family(self.run.id, self.record.process) if self.is_ours else 0
        self.stdin.discard()
        return strays

    def reap(self) -> str:
        """How it ended, as far as can be known. Only a parent learns that."""
        code = self._child.poll() if self._child else self._reap_inherited()
        if code is None:
            return "ended"
        if code >= 0:
            return f"exited with status {code}"
        if code == -signal.SIGKILL:
            return "was killed by SIGKILL (as happens when the host runs out of memory)"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"

    def stderr_tail(self) -> str:
        with contextlib.suppress(OSError), self.run.stderr.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_TAIL_BYTES))
            return _COLOURS.sub("", file.read().decode(errors="replace")).strip()
        return ""

    def _reap_inherited(self) -> int | None:
        """A restart is an `exec`, so the agents of the daemon before are still our children."""
        process = self.record.process
        if (
            self.is_ours
            and process
            and platform.start_time(process.pid, zombie=True) == process.started
        ):
            with contextlib.suppress(ChildProcessError):
                pid, status = os.waitpid(process.pid, os.WNOHANG)
                return os.waitstatus_to_exitcode(status) if pid else None
        return None


def is_ours(run: RunDirectory, record: RunRecord) -> bool:
    return record.boot == platform.boot_id() and record.place == run.place()
