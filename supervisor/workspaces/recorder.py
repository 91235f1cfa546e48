"""Keeps a session's record of its files up to date.

Everything here blocks. The caller lets one such call run at a time.
"""

import contextlib

from msgspec.structs import replace

from longwatch.store import Layout, history
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.worktrees.snapshots import (
    Snapshot,
    TurnFiles,
    Workspace,
    all_snapshots,
    read_workspace,
    write_turn,
    write_workspace,
)

from . import objects, snapshots, worktrees
from .git import Git, GitError


def record(layout: Layout, session_id: str, worktree: Worktree) -> Workspace:
    now = snapshots.take(layout, session_id, worktree)
    workspace = read_workspace(layout, session_id)
    if (updated := _with_latest(layout, session_id, workspace, now)) != workspace:
        write_workspace(layout, session_id, updated)
    return updated


def record_start(layout: Layout, session_id: str, worktree: Worktree) -> None:
    """Before a turn or a setup. If this fails, older files must not pass for their start."""
    try:
        record(layout, session_id, worktree)
    except (GitError, OSError):
        workspace = read_workspace(layout, session_id)
        write_workspace(layout, session_id, replace(workspace, is_outdated=True))
        raise


def record_turns(layout: Layout, session_id: str, meta: Meta, end: int) -> str:
    """Record the answers before offset `end`. It returns why that failed, if it did."""
    assert meta.worktree
    workspace = read_workspace(layout, session_id)
    known, turn_ids = _unrecorded(layout, session_id, workspace, end)
    if not turn_ids:
        return ""
    before = None if workspace.is_outdated else workspace.latest
    if len(turn_ids) > 1:  # The last one began with files that nobody saw.
        first = TurnFiles(number=known + 1, turn_id=turn_ids[0], before=before)
        write_turn(layout, session_id, replace(first, error="the next turn came too soon"))
        before = None
    last = TurnFiles(number=known + len(turn_ids), turn_id=turn_ids[-1], before=before)
    workspace = replace(workspace, turns=last.number, turn_id=last.turn_id)
    try:
        if not (meta.archived or meta.worktree.stage == "checkout"):
            if worktrees.is_missing(layout.worktree(session_id)):
                raise GitError("its worktree had been deleted")
            now = snapshots.take(layout, session_id, meta.worktree)
            workspace = _with_latest(layout, session_id, workspace, now)
        last = replace(last, after=workspace.latest)
        if last.before and last.after:
            seen = objects.seeing(Git(meta.worktree.repository), layout, session_id)
            last = replace(last, changes=snapshots.count(seen, last.before.tree, last.after.tree))
    except GitError as error:
        last = replace(last, error=str(error))
        workspace = replace(workspace, is_outdated=not last.after)
    write_turn(layout, session_id, last)
    write_workspace(layout, session_id, workspace)
    return last.error


def record_command(layout: Layout, session_id: str, worktree: Worktree, during: range) -> Workspace:
    """Record the files after a check or a setup, which began with those that were last recorded.

    Its time is stored first, so that if git fails now, a later snapshot still knows its files.
    """
    workspace = read_workspace(layout, session_id)
    if during and not workspace.is_outdated:
        ran = during.start, during.stop
        write_workspace(layout, session_id, replace(workspace, command_ran=ran))
    return record(layout, session_id, worktree)


def note_checked(layout: Layout, session_id: str, turn_id: str, tree: str) -> None:
    workspace = read_workspace(layout, session_id)
    write_workspace(layout, session_id, replace(workspace, checked_id=turn_id, checked_tree=tree))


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


def _with_latest(layout: Layout, session_id: str, workspace: Workspace, now: Snapshot) -> Workspace:
    if now != workspace.latest or not workspace.changes:
        seen = objects.seeing(Git.in_worktree(layout.worktree(session_id)), layout, session_id)
        old_base = workspace.latest.base if workspace.latest else now.base
        if old_base != now.base and not seen.is_ancestor(old_base, now.base):
            # The branch no longer keeps the old base from `git gc`, which may have run already.
            with contextlib.suppress(GitError):
                objects.secure_beside(seen, {*all_snapshots(layout, session_id)}, now.base)
        workspace = replace(workspace, changes=snapshots.count(seen, now.base, now.tree))
    return replace(workspace, latest=now, is_outdated=False, command_ran=None)
