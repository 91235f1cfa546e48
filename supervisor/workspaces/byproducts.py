"""Files that only a check or a setup wrote, such as a test report. They are no part of the work.

Each is known by the time, size and mode with which the command left it. It stays on disk, and
becomes work as soon as anyone else writes it. Everything here blocks.
"""

import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.worktrees.snapshots import Stamp, read_byproducts, saved_in

from . import folders
from .git import in_a_note, shown
from .trees import Change

_DELETED: Stamp = (0, 0, 0)


def untouched(layout: Layout, session_id: str) -> dict[str, Stamp]:
    top, known = layout.worktree(session_id), read_byproducts(layout, session_id)
    return {path: stamp for path, stamp in known.items() if _stamp(top, path) == stamp}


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
    return (
        f"left out, since only a check or the setup changed them: {in_a_note(paths)}; "
        "`touch` one in the worktree to make it part of the work"
    )


def save(
    layout: Layout, session_id: str, landing_id: str, changes: list[Change], kept: Collection[str]
) -> None:
    """Copy those that a landing is about to replace. A person may have edited one meanwhile."""
    top, folder = layout.worktree(session_id), saved_in(layout, session_id, landing_id)
    known = untouched(layout, session_id)
    for path in (change.path for change in changes):
        if known.get(path, _DELETED) != _DELETED and shown(path) not in kept:
            disk.make_directory((folder / path).parent)
            folders.copy_whole(top / path, folder / path, disk.temporary_name(folder))
            disk.sync_directory((folder / path).parent)


def saved(layout: Layout, session_id: str, landing_id: str) -> list[str]:
    """What a person is told of them, if there are any."""
    folder = saved_in(layout, session_id, landing_id)
    if not (paths := sorted(folders.files_under(folder))):
        return []
    return [
        f"the worktree's {in_a_note(paths)} changed during a check or the setup, and had to be "
        f"replaced; a copy is in {shown(folder)}"
    ]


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
