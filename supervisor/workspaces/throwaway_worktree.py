"""A worktree like a session's, in which a project's commands are tried. It all blocks."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from . import copied_secrets, folders, git_crypt, registrations, submodules, worktree_include
from .git import Git, GitError
from .user_commands import UserCommands


class Throwaway(NamedTuple):
    folder: Path  # This stands for the project's folder.
    notes: list[str]
    commands: UserCommands


@contextlib.contextmanager
def made(folder: Path, commit: str, copy: Sequence[str]) -> Iterator[Throwaway]:
    """It is on no branch, and leaves nothing in the repository."""
    repository = Git(worktree_include.top_of(folder))
    scratch = Path(tempfile.mkdtemp(prefix="longwatch-")).resolve()
    git = Git.in_worktree(path := scratch / (repository.directory.name or "worktree"))
    commands = UserCommands.of_directory(path)
    try:
        repository.bytes("worktree", "add", "-q", "--detach", "--no-checkout", str(path), commit)
        git_crypt.share_keys(git.own_directory(), repository.common_directory())
        if (ended := commands.git(git, "checkout", "-qf", "--no-recurse-submodules")).status:
            raise GitError(f"git cannot check out a worktree: {ended.output}")
        notes = submodules.check_out(commands, git, repository)
        unmatched = copied_secrets.copy_into(folder, git, copy, is_confined=False)
        notes += (f"Nothing matches `{pattern}`, to copy." for pattern in unmatched)
        yield Throwaway(path / folder.relative_to(repository.directory), notes, commands)
    finally:
        commands.end_leftovers()
        folders.delete(scratch)
        registrations.forget(repository, path)
