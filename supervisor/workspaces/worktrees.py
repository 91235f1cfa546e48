"""A git worktree and branch for each session, so that parallel ones do not trample each other."""

import subprocess
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree

from ..errors import BadRequestError, ConflictError
from ..processes.environment import agent_environment
from ..text import plural

GIT_SECONDS = 300


def plan(layout: Layout, session_id: str, directory: str) -> tuple[Worktree, str]:
    """The worktree that a session would get, and where in it `directory` is. These all block."""
    repository = _git(directory, "rev-parse", "--show-toplevel")
    inside = _git(directory, "rev-parse", "--show-prefix")
    worktree = Worktree(repository, f"longwatch/{session_id}")
    if _has_branch(worktree) and not layout.session(session_id).exists():
        raise ConflictError(f"{repository} already has a branch {worktree.branch}")
    return worktree, str(layout.worktree(session_id) / inside)


def ensure(path: Path, worktree: Worktree) -> None:
    """Make it, unless it was made before. A crash can come between the session and this."""
    if path.exists() or _has_branch(worktree):
        return
    disk.make_directory(path.parent)
    _git(
        worktree.repository, "worktree", "add", "--quiet", "-b", worktree.branch, str(path), "HEAD"
    )


def check_disposable(path: Path, worktree: Worktree) -> None:
    """Raise if removing it would discard work."""
    if not _is_ours(path):
        return
    advice = "or remove the session with --force"
    if changes := _git(str(path), "status", "--porcelain", "--untracked-files=normal"):
        count = plural(len(changes.splitlines()), "uncommitted change")
        raise ConflictError(f"{path} has {count}; commit them, {advice}")
    tips = ["HEAD", f"refs/heads/{worktree.branch}"] if _has_branch(worktree) else ["HEAD"]
    # Not other sessions' branches: they come and go.
    elsewhere = ("--exclude=longwatch/*", "--branches", "--remotes", "--tags")
    if commits := int(_git(str(path), "rev-list", "--count", *tips, "--not", *elsewhere)):
        raise ConflictError(
            f"{worktree.branch} has {plural(commits, 'unmerged commit')}; merge them, {advice}"
        )


def remove(path: Path, worktree: Worktree) -> None:
    if _is_ours(path):
        _git(worktree.repository, "worktree", "remove", "--force", "--force", str(path))
        if _has_branch(worktree):
            _git(worktree.repository, "branch", "--quiet", "-D", worktree.branch)


def _is_ours(path: Path) -> bool:
    """Not if it is gone, or is in a copy of the state directory. Its files are left alone then."""
    try:
        registration = Path(_git(str(path), "rev-parse", "--absolute-git-dir"), "gitdir")
        return (registration.parent / registration.read_text().strip()).samefile(path / ".git")
    except (BadRequestError, OSError):
        return False


def _has_branch(worktree: Worktree) -> bool:
    return bool(_git(worktree.repository, "branch", "--list", worktree.branch))


def _git(directory: str, *arguments: str) -> str:
    try:
        result = subprocess.run(
            ["git", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            env=agent_environment(),  # the repository's hooks run in it
            timeout=GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadRequestError(f"cannot run git: {error}") from None
    if result.returncode:
        raise BadRequestError(f"git {arguments[0]} failed in {directory}: {result.stderr.strip()}")
    return result.stdout.removesuffix("\n")
