"""The files of trees and of indexes, as git's plumbing lists and takes them. It blocks."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .git import PRIVATELY, Git, fields, joined, shown

RAW_DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
SUBMODULE_MODE = "160000"


class Version(NamedTuple):
    mode: str  # Both are zeros if there is no such file.
    blob: str

    @property
    def exists(self) -> bool:
        return not self.mode.startswith("0")

    @property
    def is_regular(self) -> bool:
        return self.mode.startswith("100")

    def __str__(self) -> str:
        """As `git update-index --index-info` takes it."""
        return f"{self.mode} {self.blob}"


class Change(NamedTuple):
    path: str
    old: Version
    new: Version

    @property
    def is_submodule(self) -> bool:
        return SUBMODULE_MODE in (self.old.mode, self.new.mode)


def changes_between(git: Git, old: str, new: str) -> list[Change]:
    return read_changes(git.bytes(*RAW_DIFF, old, new))


def read_changes(output: bytes) -> list[Change]:
    changes, parts = [], fields(output)
    for facts, path in zip(parts[::2], parts[1::2], strict=True):
        old_mode, new_mode, old, new, _ = facts.removeprefix(":").split()
        changes.append(Change(path, Version(old_mode, old), Version(new_mode, new)))
    return changes


def changed_names(git: Git, old: str, new: str) -> set[str]:
    """The paths that differ, as they are shown."""
    return {shown(change.path) for change in changes_between(git, old, new)}


def tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", "--verify", f"{commit}^{{tree}}")


def versions_in(git: Git, tree: str) -> dict[str, Version]:
    lines = (line.split("\t", 1) for line in fields(git.bytes("ls-tree", "-rz", tree)))
    return {path: Version(*entry.split()[::2]) for entry, path in lines}


def index_entries(git: Git, *options: str) -> Iterator[tuple[str, Version, str]]:
    """Each path with a version, and that version's stage."""
    for line in fields(git.bytes("ls-files", "--stage", "-z", *options)):
        facts, _, path = line.partition("\t")
        mode, blob, stage = facts.split()
        yield path, Version(mode, blob), stage


def set_entries(git: Git, entries: Iterable[tuple[str, Version]]) -> None:
    """A version whose mode is 0 removes every stage of its path."""
    lines = joined(f"{version}\t{path}" for path, version in entries)
    git.bytes("update-index", "-z", "--index-info", input=lines)


@contextlib.contextmanager
def private_index(git: Git, tree: str = "") -> Iterator[Git]:
    """git with a temporary index, which has this tree or else is empty."""
    with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
        private = git.with_settings(PRIVATELY).with_variables(GIT_INDEX_FILE=f"{scratch}/index")
        if tree:
            private.bytes("read-tree", tree)
        yield private
