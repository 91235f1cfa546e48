"""A git worktree and branch for each session, so that parallel ones do not trample each other.

Everything here blocks.
"""

import os
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.worktrees.snapshots import read_workspace

from ..errors import BadRequestError, ConflictError
from . import (
    archives,
    bases,
    branch_choice,
    branch_history,
    branches,
    conflicts,
    freed_marks,
    objects,
    registrations,
    remotes,
    restore,
    submodules,
    tree_merges,
)
from .branch_choice import Wanted
from .confined import guard
from .folders import is_missing as is_missing
from .git import Git, GitError, shown
from .user_commands import UserCommands


def plan(
    layout: Layout,
    session_id: str,
    directory: str,
    base: str = "",
    wanted: Wanted | None = None,
    may_fetch: bool = True,
) -> tuple[Worktree, str]:
    """The worktree that a session would get, and where in it `directory` is. It only fetches."""
    try:
        top = Git(directory).text("rev-parse", "--show-toplevel")
    except GitError as error:
        raise BadRequestError(f"a worktree needs a git repository, but {error}") from None
    inside, git = Git(directory).text("rev-parse", "--show-prefix"), Git(top)
    wanted, found = wanted or Wanted(), ""
    branch = wanted.name_for(session_id)
    branch_choice.check_name(git, branch, is_given=bool(wanted.name))
    notes = remotes.fetch_base(git, base) if may_fetch else []
    ref, commit = bases.choose(git, base or "HEAD")
    if wanted.name:
        notes += remotes.fetch_branch(git, branch) if may_fetch else []
        found = branch_choice.find(git, branch)
    if inside and not git.succeeds("cat-file", "-e", f"{found or commit}:{inside}"):
        start = branch if found else base or "HEAD"
        raise BadRequestError(
            f"{shown(inside)} is not committed in {start}, so a worktree would not have it"
        )
    if Path(top).is_relative_to(layout.worktrees.resolve()):
        # Another session's worktree may be removed first, so the repository's own is recorded.
        top = registrations.listed(git)[0]["worktree"]
    worktree = Worktree(top, branch, ref, commit, "checkout", base or "HEAD", found, tuple(notes))
    check_branch_is_free(layout, session_id, worktree)
    return worktree, os.path.normpath(layout.worktree(session_id) / inside)


def plan_fork(layout: Layout, fork_id: str, original: Worktree, prefix: str) -> Worktree:
    """It has the original's base, and a new branch."""
    worktree = replace(original, branch=prefix + fork_id, stage="checkout", found_at="", notes=())
    branch_choice.check_name(Git(worktree.repository), worktree.branch, is_given=False)
    check_branch_is_free(layout, fork_id, worktree)
    return worktree


def check_branch_is_free(layout: Layout, session_id: str, worktree: Worktree) -> None:
    if layout.session(session_id).exists():
        return  # That the session exists is the better reason, which its creation gives.
    if worktree.found_at:
        branch_choice.check_continued(layout, worktree)
    else:
        branch_choice.check_new(worktree)
    for path in (layout.worktree(session_id), layout.archive(session_id)):
        if not is_missing(path):
            advice = "move it, or choose a new id"
            raise ConflictError(f"{path} is left from an earlier session; {advice}")


def check_out(layout: Layout, session_id: str, worktree: Worktree, is_guarded: bool = False) -> str:
    """Make the directory, from the archive or else from the files that were last recorded.

    Whatever is there goes to the trash. If the branch has moved since, the two are merged.
    It returns what to say of that in the conversation. A first checkout tells only what it lacks.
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
    if account and (why := freed_marks.account(layout, session_id)):
        account += f" {why}"
    freed_marks.clear(layout, session_id)
    if entry and account:
        account += f" What was in its place is now in {shown(entry)}."
    return account


def _check_out_recorded(
    layout: Layout, session_id: str, worktree: Worktree, commands: UserCommands
) -> str:
    path, repository = layout.worktree(session_id), Git(worktree.repository)
    latest, is_first = read_workspace(layout, session_id).latest, worktree.stage == "checkout"
    # Nothing keeps a snapshot's commit from `git gc`, and its files fit only its own base.
    recorded = (latest.head, latest.base) if latest else ("", "")
    starts = (*recorded, worktree.found_at, worktree.base_commit, "HEAD")
    tip, head, *others = repository.resolve(f"refs/heads/{worktree.branch}", *starts)
    start = next(filter(None, (tip, head, *others)), "HEAD")
    branches.provide(layout, session_id, worktree, start)
    registrations.add(commands, worktree, path, start)
    git, tree, merge = commands.marked(Git.in_worktree(path)), "HEAD", ""
    said = "The worktree was made again from its branch. No uncommitted file had been recorded."
    if latest:
        said = "The worktree was made again, with its files as last recorded, but no ignored ones."
        git, tree, shared = objects.seeing(git, layout, session_id), latest.tree, head or others[0]
        if tip and shared and not repository.is_ancestor(tip, shared):
            merged = tree_merges.merge(git, shared, latest.tree, tip, worktree.branch)
            conflicts.remember(layout, session_id, merged.clashes)
            tree, merge = merged.tree, archives.merge_account(merged)
        restore.restore_work(git, start, tree, source=latest)
    lacking = submodules.check_out(commands, git, repository, tree)
    return " ".join(filter(None, (said * bool(merge or not is_first), merge, *lacking)))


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
