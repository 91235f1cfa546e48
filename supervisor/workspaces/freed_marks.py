"""`sessions/<id>/freed` tells a worktree that was freed from one that was lost. It all blocks.

It is apart from the session's other files, since writing those would count as a use.
"""

import contextlib
import os
from pathlib import Path

from longwatch.store import Layout, disk

from .folders import is_missing
from .git import shown

CAUSE = "the worktree was freed, since it held no work that its base lacked"


def write(layout: Layout, session_id: str, only_copies: Path | None) -> None:
    disk.replace_file(_path(layout, session_id), os.fsencode(only_copies or ""))


def clear(layout: Layout, session_id: str) -> None:
    _path(layout, session_id).unlink(missing_ok=True)


def is_freed(layout: Layout, session_id: str) -> bool:
    return _path(layout, session_id).exists() and is_missing(layout.worktree(session_id))


def account(layout: Layout, session_id: str) -> str:
    """What to say once the worktree is made again. It is empty if it was not freed."""
    with contextlib.suppress(OSError):
        folder = _path(layout, session_id).read_bytes()
        said = "It had been freed, since it was unused and held no work that its base lacked."
        if folder and os.path.exists(folder):
            said += f" Its files that had no other copy are in {shown(folder)}."
        return said
    return ""


def _path(layout: Layout, session_id: str) -> Path:
    return layout.session(session_id) / "freed"
