"""Finds agents from the process table alone, for when their files no longer name them."""

import contextlib
import os
from pathlib import Path

import psutil

from longwatch.store.runs import RunDirectory

DIRECTORY = "LONGWATCH_RUN_DIRECTORY"


def find_runs(sessions: Path) -> list[RunDirectory]:
    """The runs under this directory that have a live process. It blocks."""
    found: set[Path] = set()
    moved: set[Path] = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            path = Path(process.environ().get(DIRECTORY, ""))
            if path.parents[2:3] == (sessions,) and process.pid != os.getpid():
                found.add(path)
                if not path.exists() and _lives_elsewhere(process, path):
                    moved.add(path)
    return [RunDirectory(path) for path in sorted(found - moved)]


def _lives_elsewhere(process: psutil.Process, run: Path) -> bool:
    """A run that was moved, or that is in a container with the same paths, is another daemon's."""
    if os.path.exists(f"/proc/{process.pid}/root{run}"):
        return True
    spools = (Path(file.path) for file in process.open_files())
    return any(spool.parts[-2:] == (run.name, "stdout") and spool.exists() for spool in spools)
