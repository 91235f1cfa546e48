"""Makes commits as the user would: with their identity, signature and hooks. It all blocks.

No branch moves here.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from longwatch.store import disk

from ..errors import ConflictError
from . import git_crypt
from .confined import hooks as confined_hooks
from .git import PRIVATELY, Git
from .user_commands import UserCommands

STAND_IN_EMAIL = "longwatch@localhost"
_STAND_IN = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "longwatch"), ("EMAIL", STAND_IN_EMAIL))
}
_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


class HookError(ConflictError):
    """One of the user's hooks has refused a commit."""

    def __init__(self, output: str) -> None:
        self.output = output or "a hook failed, and printed nothing"
        super().__init__(f"git refused the commit, so nothing was landed:\n{self.output}")


class Approved(NamedTuple):
    """What the hooks let through. They may have changed both."""

    tree: str
    message: bytes


def cleaned(message: str) -> bytes:
    """As `git commit --cleanup=whitespace` leaves it."""
    lines = "\n".join(line.rstrip(" \t\r") for line in message.split("\n"))
    return (re.sub(r"\n{3,}", "\n\n", lines).strip("\n") + "\n").encode()


def has_hooks(repository: Git) -> bool:
    """Newer versions of git also take hooks from the config."""
    folder = _hooks_of(repository)
    in_folder = any(os.access(folder / name, os.X_OK) for name in _HOOKS)
    return in_folder or repository.succeeds("config", "--get-regexp", r"^hook\..*\.event$")


def _hooks_of(repository: Git) -> Path:
    return repository.directory / repository.text("rev-parse", "--git-path", "hooks")


def pass_hooks(
    commands: UserCommands, git: Git, repository: Git, parent: str, tree: str, message: str
) -> Approved:
    """Run `git commit` in a checkout of the work, with all that differs from `parent` staged.

    There the hooks find the ignored files that they need, such as installed tools. The hooks are
    those of the user's checkout, since a relative `core.hooksPath` is often not in a worktree.
    """
    hooks = _hooks_of(repository)
    words = (
        "commit",
        "--quiet",
        "--allow-empty",
        "--no-gpg-sign",
        "--cleanup=whitespace",
        "--file=-",
    )
    if git.guard:
        ended, made = confined_hooks.commit(
            commands, git, hooks, parent, tree, *words, input=message.encode()
        )
    else:
        with _staged(git, parent, tree) as staged:
            hooked = staged.with_settings({"core.hooksPath": str(hooks)})
            ended = commands.git(hooked, *words, input=message.encode())
            made = staged.find("HEAD")
    if ended.status:
        has_identity = repository.succeeds("var", "GIT_COMMITTER_IDENT")
        if disk.tells_of_no_room(ended.output) or not has_identity:  # Then no hook is to blame.
            raise ConflictError(f"git cannot make the commit:\n{ended.output}")
        raise HookError(ended.output)
    header, _, text = git.bytes("cat-file", "commit", made).partition(b"\n\n")
    return Approved(header.split()[1].decode(), text)


def commit(commands: UserCommands, git: Git, tree: str, message: bytes, *parents: str) -> str:
    signs = git.text("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"
    options = [*["--gpg-sign"] * signs, *(part for parent in parents for part in ("-p", parent))]
    durable = git.with_settings(PRIVATELY)
    ended = commands.git(durable, "commit-tree", *options, tree, input=message)
    if ended.status:
        raise ConflictError(f"git cannot make the commit, so nothing was landed:\n{ended.output}")
    return ended.stdout


def is_stand_in(git: Git, commit: str) -> bool:
    return (
        git.text("rev-list", "-1", "--no-commit-header", "--format=%ce", commit) == STAND_IN_EMAIL
    )


def stand_in(git: Git, tree: str, message: bytes, parent: str) -> str:
    """A commit of our own, for work that has not landed. It never reaches the base."""
    ours = git.with_settings(PRIVATELY).with_variables(**_STAND_IN)
    return ours.text("commit-tree", "--no-gpg-sign", "-p", parent, tree, input=message)


@contextlib.contextmanager
def _staged(git: Git, head: str, tree: str) -> Iterator[Git]:
    """The same files under a HEAD and an index of their own, as gitrepository-layout(5) allows.

    Those are kept inside the repository, so that the user's `includeIf "gitdir:"` still matches.
    """
    own, common = (
        git.directory / path
        for path in git.text("rev-parse", "--absolute-git-dir", "--git-common-dir").split("\n")
    )
    scratch = Path(own, "longwatch-landing")
    shutil.rmtree(scratch, ignore_errors=True)  # A crash may have left it.
    try:
        (scratch / "reftable").mkdir(parents=True)  # Some repositories keep HEAD in there.
        (scratch / "HEAD").write_text(f"{head}\n")
        (scratch / "commondir").write_bytes(bytes(common) + b"\n")
        git_crypt.share_keys(scratch, git.common_directory())
        for name in ("index", "config.worktree", *(p.name for p in own.glob("sharedindex.*"))):
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(own / name, scratch / name)
        staged = git.with_variables(GIT_DIR=str(scratch), GIT_WORK_TREE=str(git.directory))
        quietly = staged.with_settings(PRIVATELY)
        quietly.bytes("update-ref", "--no-deref", "HEAD", head)
        quietly.bytes("read-tree", "--reset", "-i", tree)
        yield staged
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
