"""Files that only a check or a setup wrote, such as a test report. They are no part of the work.

Each is known by the time, size and mode with which the command left it. It stays on disk, and
becomes work as soon as anyone else writes it. Everything here blocks.
"""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from longwatch.store import Layout
from longwatch.store.snapshots import Stamp, read_byproducts

from ..text import exact_line
from .git import shown

NAMES_IN_A_NOTE = 5
_DELETED: Stamp = (0, 0, 0)


def untouched(layout: Layout, session_id: str) -> dict[str, Stamp]:
    return _untouched(layout.worktree(session_id), read_byproducts(layout, session_id))


def written_during(top: Path, paths: Iterable[str], during: range) -> dict[str, Stamp]:
    """The command ran in these nanoseconds. What changed at another time is not its own."""
    stamps = {path: _stamp(top, path) for path in paths if _changed_at(top, path) in during}
    return {path: stamp for path, stamp in stamps.items() if not stat.S_ISDIR(stamp[2])}


def note(layout: Layout, session_id: str) -> str:
    return note_on(untouched(layout, session_id))


def note_on(files: Iterable[str]) -> str:
    """What a reader of the work is told of them, if there are any."""
    if not (paths := sorted(files)):
        return ""
    names = ", ".join(exact_line(shown(path)) for path in paths[:NAMES_IN_A_NOTE])
    if (others := len(paths) - NAMES_IN_A_NOTE) > 0:
        names += f" and {others:,} more"
    return (
        f"left out, since only a check or the setup changed them: {names}; "
        "`touch` one in the worktree to make it part of the work"
    )


def _untouched(top: Path, known: Mapping[str, Stamp]) -> dict[str, Stamp]:
    return {path: stamp for path, stamp in known.items() if _stamp(top, path) == stamp}


def _stamp(top: Path, path: str) -> Stamp:
    try:
        found = os.lstat(f"{top}/{path}")
    except OSError:
        return _DELETED
    return found.st_mtime_ns, found.st_size, found.st_mode


def _changed_at(top: Path, path: str) -> int:
    """For a path that is gone, the nearest directory tells when that happened at the latest."""
    while not os.path.lexists(f"{top}/{path}") and path:
        path = os.path.dirname(path)
    return os.lstat(f"{top}/{path}").st_ctime_ns
