"""How a child process is started. Every agent, check, hook and helper program takes this way."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from longwatch.store.catalog import ProcessId

from . import tree

SHELL = "/bin/sh"
Stream = IO[bytes] | int


class Launch(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str]  # This is all of it. Nothing is inherited.
    cwd: str | Path | None = None
    mark: str = ""  # Its descendants inherit this, and any daemon finds them by it.
    kept: Sequence[int] = ()  # It inherits these descriptors.
    gate: ProcessId | None = None  # If it is confined, this process is its way to the network.

    def spawn(self, stdin: Stream, stdout: Stream, stderr: Stream) -> subprocess.Popen[bytes]:
        """It has a process session of its own, so a Ctrl-C that is for the daemon misses it."""
        return subprocess.Popen(
            self.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self.cwd,
            env={**self.environment, **({tree.MARKER: self.mark} if self.mark else {})},
            pass_fds=self.kept,
            start_new_session=True,
        )
