"""The files that differ between two trees, as git's plumbing lists them. It blocks."""

from typing import NamedTuple

from .git import Git, fields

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
