"""Frees the room of a worktree whose work is on its base. Its branch and snapshots stay.

The whole worktree goes to the trash first, as for a removal. Only then is that entry cut down to
the files that have no other copy, so a crash at any point loses none. Everything here blocks.
"""

import contextlib
import os
from pathlib import Path

import psutil

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.put_away import FILES
from longwatch.store.worktrees.snapshots import Snapshot

from . import (
    archives,
    branch_history,
    folders,
    freed_marks,
    inventory,
    losses,
    merged,
    objects,
    packs,
    registrations,
    submodules,
    trash,
)
from .confined.private_git import PrivateGit
from .git import Git
from .user_commands import UserCommands


def holds_nothing(layout: Layout, session_id: str, worktree: Worktree, now: Snapshot) -> bool:
    """Whether all of its work, of which `now` was just taken, has reached the base."""
    path, private = layout.worktree(session_id), PrivateGit(layout, session_id)
    if private.left_behind() or private.has_news or layout.landing_intent(session_id).exists():
        return False
    if not registrations.is_of(worktree.repository, path):
        return False
    git = objects.seeing(Git(worktree.repository), layout, session_id)
    has_arrived = git.find(f"{now.base}^{{tree}}") == now.tree or any(
        merged.missing_paths(git, now.head, now.tree, destination) == []
        for destination in merged.destinations(git, worktree)
    )
    return has_arrived and not (
        losses.of_archiving(path, worktree) or losses.beyond_snapshot(path, now)
    )


def has_a_process(path: Path) -> bool:
    """Whether any program works there, such as a person's shell."""
    top = path.resolve()
    directories = (process.info["cwd"] for process in psutil.process_iter(["cwd"]))
    return any(Path(directory).is_relative_to(top) for directory in directories if directory)


def free(layout: Layout, session_id: str, worktree: Worktree) -> Path | None:
    """It returns the folder in the trash that has the files with no other copy, if any."""
    path = layout.worktree(session_id)
    UserCommands.of_directory(path).end_leftovers()
    branch_history.remember(layout, session_id, worktree)
    inner = {name: inventory.take(path / name) for name in submodules.checked_out(path)}
    freed_marks.write(layout, session_id, None)
    entry = archives.discard_worktree(layout, session_id, worktree)
    kept = entry and _cut_down(layout, session_id, worktree, entry, inner)
    freed_marks.write(layout, session_id, kept and kept / FILES)
    with contextlib.suppress(OSError):
        folders.delete(layout.index_cache(session_id))
    return kept and kept / FILES


def _cut_down(
    layout: Layout,
    session_id: str,
    worktree: Worktree,
    entry: Path,
    inner: dict[str, inventory.Inventory],
) -> Path | None:
    """If anything is in doubt, the entry stays whole."""
    found = packs.saved_inventory(entry)
    if not found or os.path.lexists(entry / packs.STAGED):
        trash.label(entry, inventory.all_of(entry / FILES))
        return entry
    ignored, others = [*found.ignored], [*found.uncommitted]
    for name, own in inner.items():
        ignored += (f"{name}/{path}" for path in own.ignored)
        others += (f"{name}/{path}" for path in own.uncommitted)
    only_here, _ = inventory.only_copies(entry / FILES, worktree.repository, ignored, others)
    kept = None
    if only_here:
        disk.make_directory((kept := trash.new_place(layout, session_id)) / FILES)
        stayed = folders.move_some(entry / FILES, sorted(only_here), kept / FILES)
        trash.label(kept, inventory.all_of(kept / FILES))
        if stayed:
            trash.label(entry, inventory.all_of(entry / FILES))
            return kept
    trash.delete([entry])
    return kept
