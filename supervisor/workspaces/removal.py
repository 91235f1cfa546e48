"""Takes away a session's worktree and branch. Everything here blocks."""

from pathlib import Path

from longwatch.store.catalog import Worktree

from ..errors import ConflictError
from ..text import plural
from .git import Git
from .worktrees import has_branch, is_ours


def check_disposable(path: Path, worktree: Worktree) -> None:
    """Raise if removing it would discard work."""
    if not is_ours(path):
        return
    git, advice = Git.in_worktree(path), "or remove the session with --force"
    if changes := git.text("status", "--porcelain", "--untracked-files=normal"):
        count = plural(len(changes.splitlines()), "uncommitted change")
        raise ConflictError(f"{path} has {count}; commit them, {advice}")
    tips = ["HEAD", f"refs/heads/{worktree.branch}"] if has_branch(worktree) else ["HEAD"]
    # Not other sessions' branches: they come and go.
    elsewhere = ("--exclude=longwatch/*", "--branches", "--remotes", "--tags")
    if commits := int(git.text("rev-list", "--count", *tips, "--not", *elsewhere)):
        raise ConflictError(
            f"{worktree.branch} has {plural(commits, 'unmerged commit')}; merge them, {advice}"
        )


def remove(path: Path, worktree: Worktree) -> None:
    if is_ours(path):
        repository = Git(worktree.repository)
        repository.bytes("worktree", "remove", "--force", "--force", str(path))
        if has_branch(worktree):
            repository.bytes("branch", "--quiet", "-D", worktree.branch)
