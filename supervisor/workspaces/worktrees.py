"""A git worktree and branch for each session, so that parallel ones do not trample each other.

Everything here blocks.
"""

import os
import shutil
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree
from longwatch.store.snapshots import read_workspace

from ..errors import BadRequestError, ConflictError
from . import bases, restoring
from .bases import branch_point as branch_point
from .git import Git, GitError, shown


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
    if Path(top).is_relative_to(layout.worktree(session_id).parent.resolve()):
        # Another session's worktree may be removed first, so the repository's own is recorded.
        top = git.text("worktree", "list", "--porcelain").partition("\n")[0].partition(" ")[2]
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


def check_out(layout: Layout, session_id: str, worktree: Worktree) -> bool:
    """Make the directory, with the files that were last recorded. Whatever is there is replaced.

    It returns False if those files were not put in, because the branch has gained commits since.
    """
    path, repository = layout.worktree(session_id), Git(worktree.repository)
    latest = read_workspace(layout, session_id).latest
    starts = (latest and latest.head, worktree.base_commit, "HEAD")
    tip, head, *others = repository.resolve(
        f"refs/heads/{worktree.branch}", *(start or "-" for start in starts)
    )
    disk.make_directory(path.parent)
    shutil.rmtree(path, ignore_errors=True)
    repository.attempt("worktree", "remove", "--force", "--force", str(path))  # It may be listed.
    start = next(filter(None, (tip, head, *others)), "HEAD")
    target = (str(path), worktree.branch) if tip else ("-b", worktree.branch, str(path), start)
    repository.bytes("worktree", "add", "--quiet", *target)
    if not latest:
        return True
    if tip and head and not repository.succeeds("merge-base", "--is-ancestor", tip, head):
        return repository.resolve(f"{head}^{{tree}}") == [latest.tree]
    restoring.restore(Git.in_worktree(path), start, latest.tree)
    return True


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
