"""Tells from the environment whether this process descends from one of a daemon's own.

An agent or a check has its session's and its provider's secrets, and its session waits for it.
"""

import os
from pathlib import Path


def belongs_to(state_dir: Path) -> bool:
    """An agent of another state directory does not, since it may be trying a daemon of its own.

    A run that does not say where it is from is taken to belong to this one.
    """
    if not os.environ.get("LONGWATCH_RUN"):
        return False
    session = _session_directory()
    return not session or os.path.realpath(session.parents[1]) == os.path.realpath(state_dir)


def session_in(state_dir: Path) -> str | None:
    """The session that this process works for, if it is one of that state directory."""
    session = _session_directory()
    return session.name if session and belongs_to(state_dir) else None


def _session_directory() -> Path | None:
    # A run is at STATE/sessions/ID/runs/RUN, and a check at STATE/sessions/ID/checks/RUN.
    above = Path(os.environ.get("LONGWATCH_RUN_DIRECTORY", "")).parents
    return above[1] if len(above) > 3 else None
