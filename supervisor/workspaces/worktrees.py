"""A git worktree and branch for each session, so that parallel ones do not trample each other.

Everything here blocks.
"""

import os
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.worktrees.snapshots import read_workspace

from ..errors import BadRequestError, ConflictError
from . import (
    archives,
    bases,
    branch_history,
    conflicts,
    objects,
    registrations,
    restore,
    tree_merges,
)
from .confined import guard
from .folders import is_missing as is_missing
from .git import Git, GitError, shown
from .user_commands import UserCommands


def plan(layout: Layout, session_id: str, directory: str, base: str = "") -> tuple[Worktree, str]:
    """The worktree that a session would get, and where in it `directory` is. It makes nothing."""
    try:
        top = Git(directory).text("rev-parse", "--show-toplevel")
    except GitError as error:
        raise BadRequestError(f"a worktree needs a git repository, but {error}") from None
    inside, git = Git(directory).text("rev-parse", "--show-prefix"), Git(top)
    ref, commit = bases.choose(git, base or "HEAD")
    if inside and not git.succeeds("cat-file", "-e", f"{commit}:{inside}"):
        raise BadRequestError(
            f"{shown(inside)} is not committed in {base or 'HEAD'}, so a worktree would not have it"
        )
    if Path(top).is_relative_to(layout.worktrees.resolve()):
        # Another session's worktree may be removed first, so the repository's own is recorded.
        top = registrations.listed(git)[0]["worktree"]
    worktree = Worktree(top, branch_of(session_id), ref, commit, "checkout", base or "HEAD")
    check_branch_is_free(layout, session_id, worktree)
    return worktree, os.path.normpath(layout.worktree(session_id) / inside)


def branch_of(session_id: str) -> str:
    return f"longwatch/{session_id}"


def check_branch_is_free(layout: Layout, session_id: str, worktree: Worktree) -> None:
    if not Git(worktree.repository).succeeds("check-ref-format", f"refs/heads/{worktree.branch}"):
        raise BadRequestError(f"{worktree.branch} is not a valid branch name; choose another id")
    if layout.session(session_id).exists():
        return  # That the session exists is the better reason, which its creation gives.
    if has_branch(worktree):
        raise ConflictError(f"{worktree.repository} already has a branch {worktree.branch}")
    for path in (layout.worktree(session_id), layout.archive(session_id)):
        if not is_missing(path):
            advice = "move it, or choose a new id"
            raise ConflictError(f"{path} is left from an earlier session; {advice}")


def check_out(layout: Layout, session_id: str, worktree: Worktree, is_guarded: bool = False) -> str:
    """Make the directory, from the archive or else from the files that were last recorded.

    Whatever is there goes to the trash. If the branch has moved since, the two are merged.
    It returns what to say of that in the conversation, which is nothing after a first checkout.
    With `is_guarded`, the files may be a confined agent's.
    """
    if is_guarded:
        guard.put_up(layout, session_id, layout.worktree(session_id), Git(worktree.repository))
    commands = UserCommands.of_directory(layout.worktree(session_id))
    # An earlier daemon's git may be at work still, and would delete the directory when it failed.
    commands.end_leftovers()
    disk.write_json(layout.worktree_copy(session_id), worktree)
    branch_history.remember(layout, session_id, worktree)
    if worktree.stage == "checkout":
        archives.take_back(layout, session_id)
    entry = archives.discard_worktree(layout, session_id, worktree)
    if archives.has_files(layout, session_id):
        account = archives.put_back(layout, session_id, worktree, commands)
    else:
        archives.discard(layout, session_id)
        account = _check_out_recorded(layout, session_id, worktree, commands)
    if entry and account:
        account += f" What was in its place is now in {shown(entry)}."
    return account


def _check_out_recorded(
    layout: Layout, session_id: str, worktree: Worktree, commands: UserCommands
) -> str:
    path, repository = layout.worktree(session_id), Git(worktree.repository)
    latest, is_first = read_workspace(layout, session_id).latest, worktree.stage == "checkout"
    # Nothing keeps a snapshot's commit from `git gc`, and its files fit only its own base.
    starts = (*((latest.head, latest.base) if latest else ("", "")), worktree.base_commit, "HEAD")
    tip, head, *others = repository.resolve(f"refs/heads/{worktree.branch}", *starts)
    start = next(filter(None, (tip, head, *others)), "HEAD")
    registrations.add(commands, worktree, path, start)
    if not latest:
        said = "The worktree was made again from its branch. No uncommitted file had been recorded."
        return "" if is_first else said
    said = "The worktree was made again, with its files as last recorded, but no ignored ones."
    git = objects.seeing(commands.marked(Git.in_worktree(path)), layout, session_id)
    shared = head or others[0]
    if not (tip and shared) or repository.is_ancestor(tip, shared):
        restore.restore_work(git, start, latest.tree, source=latest)
        return "" if is_first else said
    merged = tree_merges.merge(git, shared, latest.tree, tip, worktree.branch)
    conflicts.remember(layout, session_id, merged.clashes)
    restore.restore_work(git, start, merged.tree, source=latest)
    return f"{said} {archives.merge_account(merged)}"


def is_absent(layout: Layout, session_id: str, meta: Meta) -> bool:
    """Whether a session's worktree must be made. One that is half made counts as none."""
    is_unmade = meta.archived or (meta.worktree and meta.worktree.stage == "checkout")
    return bool(is_unmade) or is_missing(layout.worktree(session_id))


def is_ours(path: Path) -> bool:
    """Not if it is gone, or is in a copy of the state directory. Its files are left alone then."""
    try:
        registration = Git.in_worktree(path).own_directory() / "gitdir"
        return (registration.parent / registration.read_text().strip()).samefile(path / ".git")
    except (GitError, OSError):
        return False


def has_branch(worktree: Worktree) -> bool:
    return any(Git(worktree.repository).resolve(f"refs/heads/{worktree.branch}"))
