"""A git worktree and branch for each session, so that parallel ones do not trample each other.

Everything here blocks.
"""

import hashlib
import os
import shutil
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.snapshots import read_workspace

from ..errors import BadRequestError, ConflictError
from . import bases, merging, registrations, restoring
from .checkouts import named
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
    if not is_missing(path := layout.worktree(session_id)):
        raise ConflictError(f"{path} is left from an earlier session; move it, or choose a new id")


def check_out(layout: Layout, session_id: str, worktree: Worktree) -> str:
    """Make the directory, with the files that were last recorded. Whatever is there is replaced.

    If the branch has moved since, the two are merged, and it returns what to say of that.
    """
    path, repository = layout.worktree(session_id), Git(worktree.repository)
    latest, commands = read_workspace(layout, session_id).latest, checkout_commands(path)
    # An earlier daemon's git may be at work still, and would delete the directory when it failed.
    commands.end_leftovers()
    # Nothing keeps a snapshot's commit from `git gc`, and its files fit only its own base.
    starts = (latest and latest.head, latest and latest.base, worktree.base_commit, "HEAD")
    tip, head, *others = repository.resolve(
        f"refs/heads/{worktree.branch}", *(start or "-" for start in starts)
    )
    start = next(filter(None, (tip, head, *others)), "HEAD")
    registrations.patiently(lambda: _add(commands, worktree, path, start))
    if not latest:
        return ""
    git, shared = commands.marked(Git.in_worktree(path)), head or others[0]
    if not (tip and shared) or repository.is_ancestor(tip, shared):
        restoring.restore_work(git, start, latest.tree)
        return ""
    merged = merging.merge(git, shared, latest.tree, tip, worktree.branch)
    restoring.restore_work(git, start, merged.tree)
    said = "Its branch had moved meanwhile, so those files were merged with it."
    if merged.conflicts:
        said += (
            f" These conflict, and must be resolved: {named(merged.conflicts)}. "
            "A text file has markers, a binary file is the session's version, and a file that "
            f"one side deleted is kept. The files as recorded are the git tree {latest.tree[:12]}."
        )
    return said


def checkout_commands(path: Path) -> UserCommands:
    """Their mark comes from the directory, so a later daemon needs no record to find them."""
    return UserCommands(hashlib.sha256(bytes(path)).hexdigest()[:32])


def _add(commands: UserCommands, worktree: Worktree, path: Path, start: str) -> None:
    repository, branch = Git(worktree.repository), worktree.branch
    disk.make_directory(path.parent)
    shutil.rmtree(path, ignore_errors=True)
    registrations.forget(repository, path)
    target = (str(path), branch) if has_branch(worktree) else ("-b", branch, str(path), start)
    if (ended := commands.git(repository, "worktree", "add", "--quiet", *target)).status:
        raise GitError(f"git worktree failed in {shown(worktree.repository)}: {ended.output}")


def is_absent(layout: Layout, session_id: str, meta: Meta) -> bool:
    """Whether a session's worktree must be made. One that is half made counts as none."""
    is_unmade = meta.archived or (meta.worktree and meta.worktree.stage == "checkout")
    return bool(is_unmade) or is_missing(layout.worktree(session_id))


def is_missing(path: Path) -> bool:
    """It is also missing if all that was in it was deleted."""
    try:
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except FileNotFoundError:
        return True


def is_ours(path: Path) -> bool:
    """Not if it is gone, or is in a copy of the state directory. Its files are left alone then."""
    try:
        registration = Path(Git.in_worktree(path).text("rev-parse", "--absolute-git-dir"), "gitdir")
        return (registration.parent / registration.read_text().strip()).samefile(path / ".git")
    except (GitError, OSError):
        return False


def has_branch(worktree: Worktree) -> bool:
    return any(Git(worktree.repository).resolve(f"refs/heads/{worktree.branch}"))
