"""How a child process is started. Every agent, check, hook and helper program takes this way."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from . import tree

Stream = IO[bytes] | int


class Launch(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str]  # This is all of it. Nothing is inherited.
    cwd: str | Path | None = None
    mark: str = ""  # Its descendants inherit this, and any daemon finds them by it.

    def spawn(self, stdin: Stream, stdout: Stream, stderr: Stream) -> subprocess.Popen[bytes]:
        """It has a process session of its own, so a Ctrl-C that is for the daemon misses it."""
        return subprocess.Popen(
            self.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self.cwd,
            env={**self.environment, **({tree.MARKER: self.mark} if self.mark else {})},
            start_new_session=True,
        )
