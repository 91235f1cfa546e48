"""git's own records of a repository's worktrees. Everything here blocks.

git takes no lock on them, so a command fails if it meets one that another is making or removing.
The other may be the user's or an agent's, so a lock of ours would not do. We try again instead.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from longwatch.store import disk
from longwatch.store.catalog import Worktree

from . import git_crypt
from .git import Git, GitError, check_runs, shown
from .user_commands import UserCommands

PAUSES_SECONDS = (0.02, 0.05, 0.1, 0.2, 0.5)
# git's words differ between its versions, but the path that it names does not.
_A_RECORD = re.compile(r"git/worktrees\b|worktrees/[^/\s]+/(commondir|gitdir|locked)\b")
# This writes a large checkout in about three quarters of the time, on two cores too.
_IN_PARALLEL = {"checkout.workers": "4", "checkout.thresholdForParallelism": "1000"}

T = TypeVar("T")


def patiently(step: Callable[[], T]) -> T:
    """`step` must be safe to repeat."""
    for pause in PAUSES_SECONDS:
        try:
            return step()
        except GitError as error:
            if not _A_RECORD.search(str(error)):
                raise
        time.sleep(pause)
    return step()


def listed(repository: Git) -> list[dict[str, str]]:
    """Each worktree's facts, such as "worktree", "HEAD" and "branch". The main one is first."""
    listing = patiently(lambda: repository.text("worktree", "list", "--porcelain"))
    blocks = listing.strip("\n").split("\n\n")
    entries = (dict(line.partition(" ")[::2] for line in block.split("\n")) for block in blocks)
    return [facts for facts in entries if "worktree" in facts]


def of_directory(repository: Git, path: Path) -> dict[str, str]:
    """It is empty if git knows of no worktree there."""
    is_it = _test_for(path)
    return next((facts for facts in listed(repository) if is_it(facts["worktree"])), {})


def folder_of(repository: str, path: Path) -> Path | None:
    """The folder in which this repository keeps its record of a worktree at that path."""
    try:
        records = Git.in_worktree(repository).common_directory() / "worktrees"
    except GitError:
        check_runs()
        return None
    is_it = _test_for(path)
    # git names a record after its directory, unless that name is taken.
    for name in sorted(disk.list_names(records), key=lambda name: name != path.name):
        with contextlib.suppress(OSError), open(f"{records}/{name}/gitdir", "rb", 0) as file:
            named = os.fsdecode(file.read()).removesuffix("\n")
            if is_it(os.path.dirname(os.path.join(records, name, named))):
                return records / name
    return None


def _test_for(path: Path) -> Callable[[str], bool]:
    """There may be a thousand worktrees, so links are followed only where the name fits."""
    wanted = os.path.realpath(path)
    names = path.name, os.path.basename(wanted)
    return lambda other: os.path.basename(other) in names and os.path.realpath(other) == wanted


def is_of(repository: str, path: Path) -> bool:
    """Whether the directory and this very repository name each other."""
    try:
        own = Git.in_worktree(path).own_directory()
        return bool((record := folder_of(repository, path)) and record.samefile(own))
    except (GitError, OSError):
        check_runs()
        return False


def add(commands: UserCommands, worktree: Worktree, path: Path, start: str, *options: str) -> None:
    """Make the worktree, and its branch at `start` if that is missing. Nothing is at the path."""
    repository, branch = Git(worktree.repository).guarded_by(Git(path).guard), worktree.branch
    disk.make_directory(path.parent)
    # git would run hooks and filters among the new files, which may be a confined agent's.
    common = repository.common_directory()
    is_encrypted = git_crypt.is_unlocked(common)
    fills_later = bool(repository.guard or is_encrypted) and "--no-checkout" not in options
    options += ("--no-checkout",) * fills_later
    in_parallel = {} if repository.succeeds("config", "checkout.workers") else _IN_PARALLEL
    repository = repository.with_settings(in_parallel)

    def attempt() -> None:
        if not path.exists():
            forget(repository, path)
        has_branch = any(repository.resolve(f"refs/heads/{branch}"))
        target = (str(path), branch) if has_branch else ("-b", branch, str(path), start)
        if (ended := commands.git(repository, "worktree", "add", "-q", *options, *target)).status:
            raise GitError(f"git worktree failed in {shown(worktree.repository)}: {ended.output}")

    patiently(attempt)
    git = Git.in_worktree(path).with_settings(in_parallel)
    if is_encrypted:
        git_crypt.share_keys(git.own_directory(), common)
    # Only `checkout` runs the user's hook, as `worktree add` would have.
    filling = ("reset", "--hard") if git.guard else ("checkout", "-f", "--no-recurse-submodules")
    if fills_later and (ended := commands.git(git, *filling, "-q")).status:
        raise GitError(f"git cannot check out {shown(path)}: {ended.output}")


def forget(repository: Git, path: Path) -> None:
    """Remove the record of a directory that is gone, if there is one."""

    def remove() -> None:
        if of_directory(repository, path):
            repository.bytes("worktree", "remove", "--force", "--force", os.path.realpath(path))

    patiently(remove)
