"""Runs what may take any time: a user's hooks, a signing program, a push. It all blocks."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

from ..config.quantities import Duration
from ..errors import ConflictError
from ..processes import tree
from ..processes.process import tail_of
from .git import Git

TIME_LIMIT = Duration(600)
MAX_OUTPUT_BYTES = 64 * 1024 * 1024
SHOWN_BYTES = 8000
GRACE_SECONDS = 5.0
POLL_SECONDS = 0.05
# Housekeeping would leave a process behind, and is for the user's own commands to start.
NO_HOUSEKEEPING = {"gc.auto": "0", "maintenance.auto": "false"}


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}".strip()


class UserCommands:
    """Owns the processes of a landing, checkout or undo. A later daemon finds them by their mark.

    `check` is called while one runs, and raises if the daemon is leaving.
    """

    def __init__(self, mark: str, check: Callable[[], None] = lambda: None) -> None:
        self._mark, self._check = mark, check

    def marked(self, git: Git) -> Git:
        return git.with_variables(**{tree.MARKER: self._mark})

    def git(self, git: Git, *arguments: str, input: bytes = b"", grace: float = 0) -> Ended:
        command = git.with_settings(NO_HOUSEKEEPING).command(*arguments)
        return self.run(f"git {arguments[0]}", command, git, input=input, grace=grace)

    def run(
        self, name: str, command: list[str], place: Git, *, input: bytes = b"", grace: float = 0
    ) -> Ended:
        """If the daemon leaves, the command still gets `grace` seconds to finish."""
        self._check()
        # With files and not pipes, nothing waits for a process that a hook leaves behind.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(input)
            stdin.seek(0)
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=place.directory,
                env=self.marked(place).environment(),
                start_new_session=True,
            )
            try:
                excess = self._wait(process, lambda: stdout.tell() + stderr.tell(), grace)
            finally:
                if process.poll() is None:
                    tree.end_tree(self._mark, tree.identify(process.pid))
                status = process.wait()
            ended = Ended(status, tail_of(stdout, SHOWN_BYTES), tail_of(stderr, SHOWN_BYTES))
        if excess:
            raise ConflictError(f"{name} was ended, since it {excess}\n{ended.output}".strip())
        return ended

    def end_leftovers(self, grace: float = 0) -> None:
        """End those that an earlier daemon left running."""
        deadline = time.monotonic() + grace
        while tree.members_of({self._mark: None})[self._mark]:
            if time.monotonic() >= deadline:
                tree.end_tree(self._mark, None)
                return
            time.sleep(POLL_SECONDS)

    def _wait(
        self, process: subprocess.Popen[bytes], written: Callable[[], int], grace: float
    ) -> str:
        """It returns the limit that the process passed, or nothing once that has exited."""
        deadline = time.monotonic() + TIME_LIMIT
        while not _exits_within(process, POLL_SECONDS):
            if time.monotonic() > deadline:
                return f"took more than {TIME_LIMIT}"
            if written() > MAX_OUTPUT_BYTES:
                return f"wrote more than {MAX_OUTPUT_BYTES:,} bytes"
            try:
                self._check()
            except Exception:
                if not _exits_within(process, grace):
                    raise
        return ""


def _exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None
