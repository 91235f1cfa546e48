"""A clean checkout in which the merge queue tries what a base would become. It all blocks.

It is used again and again, since a large repository takes long to check out. git does not list it
among the worktrees, but its git directory is in the repository, so the user's `includeIf` holds.
"""

import contextlib
import os
from pathlib import Path

from longwatch.store import disk

from ..processes.confinement.walls import Folder, Walls
from . import commits, folders, git_crypt, restore, submodules
from .commits import Approved, HookError
from .confined.hooks import walls_around
from .git import PRIVATELY, Git, GitError, joined, shown
from .trees import changes_between, private_index
from .user_commands import UserCommands

_GIT_DIRECTORIES = "longwatch-trials"
# The last check may have changed any file, so git must take none for granted.
_THOROUGHLY = PRIVATELY | {
    "core.fsmonitor": "",
    "core.untrackedCache": "false",
    "core.sparseCheckout": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "true",
    "core.checkStat": "default",
    "submodule.recurse": "false",
}


class TrialCheckout:
    """Owns one directory under `trials/`, and its git directory."""

    def __init__(self, path: Path, guard: Folder | None = None) -> None:
        """`guard` is that of the confined session whose work is tried."""
        self.files, self._path = path / "files", path
        self._link, self._private = path / "git", path / "private-git"
        self.git = Git.in_worktree(self.files).guarded_by(guard)
        self._quietly = self.git.with_settings(_THOROUGHLY)

    def fill(self, commands: UserCommands, repository: Git, commit: str) -> None:
        """Afterwards it has the files of this commit, and no others."""
        common = Path(os.path.realpath(repository.common_directory()))
        try:
            self._fill(commands, common, commit)
        except (GitError, OSError):  # A check can leave it in any state.
            self.remove()
            self._fill(commands, common, commit)
        submodules.check_out(commands, self._quietly, repository)

    def _fill(self, commands: UserCommands, common: Path, commit: str) -> None:
        own = common / _GIT_DIRECTORIES / self._path.name
        disk.make_directory(self.files)
        if not self._link.is_symlink():  # It comes first, so that `remove` finds what follows.
            self._link.symlink_to(own)
        for name in disk.list_names(own):
            if name != "index":
                folders.delete(own / name)
        (own / "reftable").mkdir(parents=True)  # Some repositories keep HEAD in there.
        (own / "HEAD").write_text(f"{commit}\n")
        (own / "commondir").write_bytes(bytes(common) + b"\n")
        git_crypt.share_keys(own, common)
        folders.delete(self.files / ".git")
        (self.files / ".git").write_bytes(b"gitdir: " + bytes(own) + b"\n")
        self._quietly.bytes("update-ref", "--no-deref", "HEAD", commit)
        if (self.files / ".gitmodules").exists():  # git cleans nothing inside of those.
            for name in submodules.in_index(self._quietly):
                if restore.has_real_parents(self.files, name):
                    folders.delete(self.files / name)
        for words in (("clean", "-ffdxq"), ("read-tree", "--reset", "-u", commit)):
            if (ended := commands.git(self._quietly, *words)).status:
                raise GitError(f"git cannot check out {shown(self.files)}: {ended.output}")

    def pass_hooks(
        self, commands: UserCommands, repository: Git, parent: str, tree: str, message: str
    ) -> tuple[str, Approved]:
        """It returns a commit of what they let through, whose files it then has.

        A hook that mends files often fails as it does so, and therefore gets a second run.
        """
        set_up = self._listed("--modified"), self._listed("--others")
        try:
            approved = commits.pass_hooks(commands, self.git, repository, parent, tree, message)
        except HookError:
            if (mended := self._as_on_disk(parent, tree)) == tree:
                raise
            approved = commits.pass_hooks(commands, self.git, repository, parent, mended, message)
        commit = commits.stand_in(repository, approved.tree, approved.message, parent)
        self._quietly.bytes("update-ref", "--no-deref", "HEAD", commit)
        if approved.tree != tree:
            self._quietly.bytes("read-tree", "--reset", "-i", commit)
        # What a hook wrote and did not stage will not land, so the check must not see it.
        for name in self._listed("--others") - set_up[1]:
            if restore.has_real_parents(self.files, name.rstrip("/")):
                folders.delete(self.files / name)
        edited = self._listed("--modified") - set_up[0]
        paths = joined(sorted(edited.union(self._written(parent, approved.tree))))
        self._quietly.bytes("checkout-index", "--force", "-z", "--stdin", input=paths)
        return commit, approved

    def _listed(self, kind: str) -> set[str]:
        listing = self._quietly.bytes("ls-files", "-z", "--exclude-standard", kind)
        return {*map(os.fsdecode, listing.split(b"\0")[:-1])}

    def _as_on_disk(self, parent: str, tree: str) -> str:
        with private_index(self._quietly, tree) as private:
            private.attempt(
                "update-index", "-z", "--stdin", input=joined(self._written(parent, tree))
            )
            return private.text("write-tree")

    def _written(self, parent: str, tree: str) -> list[str]:
        changes = changes_between(self.git, parent, tree)
        return [change.path for change in changes if change.new.is_regular]

    def walls(self, commit: str) -> Walls | None:
        """For the next command, if the work is confined. Each gets a new git directory."""
        if not self.git.guard:
            return None
        folders.delete(self._private)
        return walls_around(self.git, self._private, commit)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            own = self._link.readlink()
            if own.parts[-2:] == (_GIT_DIRECTORIES, self._path.name):
                folders.delete(own)
                with contextlib.suppress(OSError):  # Others may be in it.
                    own.parent.rmdir()
        folders.delete(self._path)
