"""One agent process, whether this daemon spawned it or found it.

It runs in a session of its own. Its stdin is a FIFO that it holds open read-write, and its stdout
is a file, the spool. So it never blocks on us, and never sees us leave.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from longwatch.parsers import Checkpoint, Options
from longwatch.store import Layout, disk
from longwatch.store.errors import StoreError
from longwatch.store.records import new_id, utc_now
from longwatch.store.runs import (
    RUN_VERSION,
    RunDirectory,
    RunRecord,
    list_checks,
    list_runs,
    list_setups,
    list_trial_runs,
)

from ..errors import CannotStartError
from . import platform, tree
from .launch import Launch
from .stdin import Stdin
from .strays import DIRECTORY

READ_BYTES = 256 * 1024
FIRST_READ_BYTES = 8 * 1024  # malloc maps and unmaps a large buffer, which costs more than a delta
MAX_LINES_PER_READ = 4096  # Each line costs time, during which no other session is served.
# What an agent can still write once the disk is full. When this cannot be renewed, it is paused.
RESERVE_BYTES = 1024 * 1024
STDERR_TAIL_BYTES = 2000
# A file that is cut while its writer goes on has zeros from the cut to the next line.
_GAP = b'\0{"'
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
        self.has_more = False  # The last read may have left something.
        self._child: subprocess.Popen[bytes] | None = None
        self._reserved = 0
        self._stderr_start = 0  # What it wrote there before this does not explain its end.
        self._exit_code: int | None = None
        self._inodes = record.inodes or run.inodes()
        self._is_its_spool = self._inodes[1] == run.inodes()[1]
        self._record_signature = disk.signature(run.record)
        self._spool = os.open(run.stdout, os.O_RDWR | os.O_CREAT, 0o600)
        # A checkpoint is at the start of a line, though what came before may have been given back.
        before = os.pread(self._spool, 1, self.offset - 1) if self.offset else b"\n"
        self._has_gap = before not in (b"\n", b"\0")

    def spawn(self, launch: Launch) -> None:
        """The record is on disk already, so a crash here leaves a process that can be found."""
        self.keep_reserve()
        environment = {**launch.environment, DIRECTORY: str(self.run.path)}
        launch = launch._replace(environment=environment, mark=self.run.id)
        with (
            self.run.stdin.open("r+b", buffering=0) as stdin,
            # It does not append, so that a cut leaves a gap which shows that output was lost.
            self.run.stdout.open("r+b") as stdout,
            self.run.stderr.open("ab") as stderr,
        ):
            try:
                self._child = launch.spawn(stdin, stdout, stderr)
            except OSError as error:
                raise CannotStartError(
                    f"cannot run {launch.argv[0]} in {launch.cwd}: {error.strerror}"
                ) from None
        self.record = replace(self.record, process=tree.identify(self._child.pid))
        self.run.write(self.record)

    def close(self) -> None:
        os.close(self._spool)

    @property
    def alive(self) -> bool:
        return self.is_ours and tree.is_alive(self.record.process)

    @property
    def is_of_another_boot(self) -> bool:
        return self.record.boot != platform.boot_id()

    @property
    def spool_size(self) -> int:
        return os.fstat(self._spool).st_size

    def read(self) -> bytes:
        data = os.pread(self._spool, FIRST_READ_BYTES, self.offset)
        if (got := len(data)) == FIRST_READ_BYTES:
            data += os.pread(self._spool, READ_BYTES - got, self.offset + got)
        self.has_more = len(data) == READ_BYTES
        if len(data) > FIRST_READ_BYTES and data.count(b"\n") > MAX_LINES_PER_READ:
            data, self.has_more = data[: _end_of_lines(data)], True
        if b"\0" in data:
            self._has_gap |= _GAP in data + os.pread(self._spool, 2, self.offset + len(data))
        self.offset += len(data)
        return data

    def lost_output(self, stored_position: int) -> bool:
        """Whether some of what the agent wrote can no longer be read."""
        if self._has_gap or self.spool_size < max(self.offset, stored_position):
            return True
        return self.is_ours and not self._is_its_spool

    @property
    def displaced(self) -> list[str]:
        """The names of those of its two files that another program has removed or replaced."""
        pairs = zip(("stdin", "stdout"), self._inodes, self.run.inodes(), strict=True)
        return [name for name, given, now in pairs if given != now or not now]

    @property
    def record_is_disturbed(self) -> bool:
        return disk.signature(self.run.record) != self._record_signature

    def mend_record(self) -> bool:
        """Write `run.json` again if it is not what we know. True if that was needed."""
        self._record_signature = disk.signature(self.run.record)
        with contextlib.suppress(StoreError):
            if self.run.read() == self.record or not self.run.path.is_dir():
                return False
        self.run.write(self.record)
        return True

    @property
    def reserve_is_low(self) -> bool:
        return self._reserved - self.offset < RESERVE_BYTES // 2

    def keep_reserve(self) -> None:
        size = self.spool_size
        platform.reserve(self._spool, size, RESERVE_BYTES)
        self._reserved = size + RESERVE_BYTES

    def save_record(self, record: RunRecord) -> None:
        self.run.write(record)
        self.record = record

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Everything before it is stored and synced, so its disk space can go."""
        self.save_record(replace(self.record, checkpoint=checkpoint))
        platform.give_back(self._spool, checkpoint.offset)

    def cut_spool(self, size: int = sys.maxsize) -> None:
        """Free the reserve, and all after `size`. This is only for a process that has ended.

        A full disk must not keep us from storing the last that it said.
        """
        if self.is_ours:
            os.ftruncate(self._spool, min(size, self.spool_size))

    def signal_group(self, number: int) -> None:
        """The whole group gets it, since the CLI may be the child of a wrapper."""
        if self.is_ours:
            tree.send_signal(self.record.process, number, group=True)

    def end(self) -> int:
        """End it and all its descendants. It blocks, and returns how many of those there were."""
        if self.is_ours:
            leader = self.record.process
            strays = tree.end_tree(self.run.id, leader, is_confined=bool(self.record.gate))
        else:
            strays = end_run(self.run, self.record)
        self.stdin.discard()
        return strays

    def reap(self) -> str:
        """How it ended, as far as can be known. Only a parent learns that."""
        code = self._exit_code = self._child.poll() if self._child else self._reap_inherited()
        if code and self.record.gate and 128 < code <= 128 + signal.NSIG:
            code = self._exit_code = 128 - code  # bwrap reports a signal as a shell does.
        if code is None:
            return "ended"
        if code >= 0:
            return f"exited with status {code}"
        if code == -signal.SIGKILL:
            return "was killed by SIGKILL (as happens when the host runs out of memory)"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"

    def pass_over_stderr(self, if_older_than: datetime | None = None) -> None:
        """It has outlived all that it wrote there so far, such as a warning at its start."""
        with contextlib.suppress(OSError):
            status = self.run.stderr.stat()
            if not if_older_than or status.st_mtime < if_older_than.timestamp():
                self._stderr_start = status.st_size

    def last_words(self) -> str:
        """What may explain its end, after `reap`. A signal from outside needs no explanation."""
        if self._exit_code in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
            return ""
        with contextlib.suppress(OSError), self.run.stderr.open("rb") as file:
            new_bytes = file.seek(0, os.SEEK_END) - self._stderr_start
            return tail_of(
                file, new_bytes if 0 <= new_bytes < STDERR_TAIL_BYTES else STDERR_TAIL_BYTES
            )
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


def new_run(directory: Path) -> RunDirectory:
    run = RunDirectory(directory / new_id())
    run.create()
    return run


def new_record(run: RunDirectory, agent: str, provider: str, options: Options) -> RunRecord:
    return RunRecord(
        version=RUN_VERSION,
        agent=agent,
        provider=provider,
        options=options,
        settings="",
        started_at=utc_now(),
        boot=platform.boot_id(),
        directory_id=run.directory_id(),
        inodes=run.inodes(),
    )


def start(run: RunDirectory, record: RunRecord, launch: Launch) -> AgentProcess:
    record = replace(record, gate=launch.gate)
    run.write(record)
    process = AgentProcess(run, record)
    try:
        process.spawn(launch)
    except BaseException as error:
        process.end()
        process.reap()
        process.close()
        if isinstance(error, CannotStartError):
            run.remove()
        raise
    return process


def tail_of(output: IO[bytes], size: int = STDERR_TAIL_BYTES) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - size))
    return _COLOURS.sub("", output.read(size).decode(errors="replace")).strip()


def _end_of_lines(data: bytes) -> int:
    return len(data) - len(data.split(b"\n", MAX_LINES_PER_READ)[-1])


def is_ours(run: RunDirectory, record: RunRecord) -> bool:
    return record.boot == platform.boot_id() and record.directory_id == run.directory_id()


def end_run(run: RunDirectory, record: RunRecord | None) -> int:
    """End a run's processes, if they are ours. It returns how many there were besides the agent."""
    if record and is_ours(run, record):
        return tree.end_tree(run.id, record.process)
    # Whatever its record says, a process that writes to this very spool belongs to this run.
    return tree.end_tree(run.id, None) if tree.is_writing_to(run.id, run.stdout) else 0


def end_runs(layout: Layout, session_id: str) -> None:
    """End a session's processes from their files alone, for when the rest cannot be used."""
    for listing in (list_runs, list_checks, list_setups, list_trial_runs):
        for run in listing(layout, session_id):
            end_run(run, readable_record(run))


def readable_record(run: RunDirectory) -> RunRecord | None:
    try:
        return run.read()
    except StoreError:
        return None
