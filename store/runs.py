"""`runs/<run>/`: one agent process's identity, and how far its output is stored."""

import contextlib
import os
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from longwatch.parsers import PARSERS, Checkpoint, Options

from . import disk
from .catalog import Approvals, ProcessId
from .errors import CorruptError, NewerFormatError
from .layout import Layout, is_id
from .records import Moment

RUN_VERSION = 1
STDERR_KEEP_BYTES = 64 * 1024


class _Versioned(Struct):
    version: int = 0


class _RawCheckpoint(Struct):
    checkpoint: dict[str, Any] = {}


class RunRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int = 0  # A record that states none has the same format as version 1.
    agent: str
    provider: str  # "type/name"
    options: Options
    settings: str  # a digest of the provider's settings, to notice when they change
    started_at: Moment
    boot: str
    # The device and inode of this directory. They differ in a backup, so a daemon started there
    # never signals the original's agent.
    directory_id: str = field(name="place")
    process: ProcessId | None = None  # None until it is spawned
    checkpoint: Checkpoint = Checkpoint()
    inodes: tuple[int, int] | None = None  # of the stdin and stdout that the process was given
    own_settings: str = ""  # a digest of the session's own settings when the process started
    approvals: Approvals | None = None  # The session's choice, as it was when the turn began.
    # A confined run has these: the process that is its network, and the directory that it works in.
    gate: ProcessId | None = None
    root: str = ""
    logins: dict[str, int] = {}  # A file that has another inode by now is no longer mounted.
    checked_turn: str = ""  # For a check, this is the id of the answer that it follows.


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.record = path / "run.json"
        self.stdin = path / "stdin"
        self.stdout = path / "stdout"
        self.stderr = path / "stderr"
        self.status = path / "status"  # Only a check writes this.

    def create(self) -> None:
        disk.make_directory(self.path)
        os.mkfifo(self.stdin, disk.FILE_MODE)
        self.stdout.touch(disk.FILE_MODE)
        self.stderr.touch(disk.FILE_MODE)

    def directory_id(self) -> str:
        """Within one boot this survives a move, and no copy of the directory has it."""
        status = self.path.stat()
        return f"{status.st_dev}:{status.st_ino}"

    def inodes(self) -> tuple[int, int]:
        """Of the files that are now named stdin and stdout, with 0 for one that is missing."""
        stdin, stdout = (
            found[0] if (found := disk.signature(p)) else 0 for p in (self.stdin, self.stdout)
        )
        return stdin, stdout

    def trim_stderr(self) -> bool:
        """Keep only its end. The agent appends to it, and so goes on after what is kept.

        True if that worked or was not needed, which also shows that the directory is there.
        """
        with contextlib.suppress(OSError):
            if self.stderr.stat().st_size > 2 * STDERR_KEEP_BYTES:
                with self.stderr.open("r+b", buffering=0) as file:
                    file.seek(-STDERR_KEEP_BYTES, os.SEEK_END)
                    tail = file.read(STDERR_KEEP_BYTES)
                    file.truncate(0)
                    os.pwrite(file.fileno(), tail, 0)
            return True
        return False

    def read(self) -> RunRecord | None:
        """None if a crash came before the record, and so before any process."""
        try:
            data = disk.read_file(self.record)
        except FileNotFoundError:
            return None
        if (version := disk.decode_json(self.record, data, _Versioned).version) > RUN_VERSION:
            raise NewerFormatError(self.record, version, RUN_VERSION)
        record = disk.decode_json(self.record, data, RunRecord)
        written = disk.decode_json(self.record, data, _RawCheckpoint).checkpoint
        # Older daemons wrote a parser's own state among the fields that all parsers share.
        if own := {key: written[key] for key in written.keys() - Checkpoint.__struct_fields__}:
            record = replace(record, checkpoint=replace(record.checkpoint, state=own))
        if record.provider.partition("/")[0] not in PARSERS:
            raise CorruptError(
                self.record, None, f"no provider has the type of {record.provider!r}"
            )
        if not 0 <= record.checkpoint.offset < 2**62:
            raise CorruptError(self.record, None, "its checkpoint is no place in a file")
        if record.process and not 0 < record.process.pid < 2**31:
            raise CorruptError(self.record, None, f"{record.process.pid} is no process id")
        return record

    def write(self, record: RunRecord) -> None:
        disk.write_json(self.record, record)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            disk.remove_tree(self.path)


def list_runs(layout: Layout, session_id: str) -> list[RunDirectory]:
    return _listed(layout.runs(session_id))


def list_checks(layout: Layout, session_id: str) -> list[RunDirectory]:
    return _listed(layout.checks(session_id))


def list_setups(layout: Layout, session_id: str) -> list[RunDirectory]:
    return _listed(layout.setups(session_id))


def list_trial_runs(layout: Layout, session_id: str) -> list[RunDirectory]:
    return _listed(layout.trial_runs(session_id))


def _listed(directory: Path) -> list[RunDirectory]:
    return [RunDirectory(directory / name) for name in disk.list_names(directory) if is_id(name)]
