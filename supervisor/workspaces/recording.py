"""Keeps a session's record of its files up to date.

Everything here blocks. The caller lets one such call run at a time.
"""

import os
from pathlib import Path, PurePath

from msgspec.structs import replace

from longwatch.store import Layout, history
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.snapshots import (
    Snapshot,
    TurnFiles,
    Workspace,
    read_workspace,
    write_turn,
    write_workspace,
)

from . import snapshots, worktrees
from .git import Git, GitError, fields

# The kernel stamps files from a clock that can be this far behind.
CLOCK_TICK_NS = 10_000_000


def record(layout: Layout, session_id: str, worktree: Worktree) -> Workspace:
    now = snapshots.take(layout, session_id, worktree)
    return _keep(layout, session_id, read_workspace(layout, session_id), now)


def record_edits_before(layout: Layout, session_id: str, worktree: Worktree, start_ns: int) -> None:
    """Keep what a person changed between turns out of the turn that began at `start_ns`.

    The turn did not wait for this look, so the look counts only if it saw nothing newer.
    """
    workspace, path = read_workspace(layout, session_id), layout.worktree(session_id)
    now, latest = snapshots.take(layout, session_id, worktree), workspace.latest
    if now == latest:
        return
    names = ("diff-tree", "-r", "-z", "--name-only", latest.tree if latest else now.head, now.tree)
    differing = fields(Git.in_worktree(path).bytes(*names))
    if all(_changed_at(path, name) < start_ns - CLOCK_TICK_NS for name in differing):
        _keep(layout, session_id, workspace, now)


def record_turns(layout: Layout, session_id: str, meta: Meta, end: int) -> str:
    """Record the answers before offset `end`. It returns why that failed, if it did."""
    assert meta.worktree
    workspace = read_workspace(layout, session_id)
    known, turn_ids = _unrecorded(layout, session_id, workspace, end)
    if not turn_ids:
        return ""
    last = TurnFiles(number=known + len(turn_ids), turn_id=turn_ids[-1], before=workspace.latest)
    workspace = replace(workspace, turns=last.number, turn_id=last.turn_id)
    try:
        if not (meta.archived or meta.worktree.stage == "checkout"):
            if worktrees.is_missing(layout.worktree(session_id)):
                raise GitError("its worktree had been deleted")
            now = snapshots.take(layout, session_id, meta.worktree)
            workspace = _with_latest(layout, session_id, workspace, now)
        last = replace(last, after=workspace.latest)
        if last.before and last.after:
            trees = last.before.tree, last.after.tree
            last = replace(last, changes=snapshots.count(Git(meta.worktree.repository), *trees))
    except GitError as error:
        last = replace(last, error=str(error))
    write_turn(layout, session_id, last)
    write_workspace(layout, session_id, workspace)
    return last.error


def _unrecorded(
    layout: Layout, session_id: str, workspace: Workspace, end: int
) -> tuple[int, list[str]]:
    """How many answers are dealt with, and the ids of the rest, oldest first."""
    ids: list[str] = []
    for line in history.skim(layout, session_id, end):
        if line.record.id == workspace.turn_id:
            return workspace.turns, ids[::-1]
        if line.record.role == "assistant":
            ids.append(line.record.id)
    return 0, ids[::-1]


def _keep(layout: Layout, session_id: str, workspace: Workspace, now: Snapshot) -> Workspace:
    if (updated := _with_latest(layout, session_id, workspace, now)) != workspace:
        write_workspace(layout, session_id, updated)
    return updated


def _with_latest(layout: Layout, session_id: str, workspace: Workspace, now: Snapshot) -> Workspace:
    if now == workspace.latest and workspace.changes:
        return workspace
    changes = snapshots.count(Git.in_worktree(layout.worktree(session_id)), now.base, now.tree)
    return replace(workspace, latest=now, changes=changes)


def _changed_at(top: Path, name: str) -> int:
    """For a path that is gone, the nearest directory tells when that happened at the latest."""
    paths = (top / path for path in (PurePath(name), *PurePath(name).parents))
    return next(path for path in paths if os.path.lexists(path)).lstat().st_ctime_ns
