"""What clients are told of the files that a session changed."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from longwatch.store.worktrees.snapshots import Changes

NOTHING_DIFFERS = "nothing differs"  # This is the last note of an empty diff.

FileStatus = Literal["added", "deleted", "modified", "renamed", "type_changed"]


class ChangedFile(Struct, kw_only=True):
    path: str  # It starts at the top of the repository.
    old_path: str | None  # Only a renamed file has one.
    status: FileStatus
    old_mode: str | None  # Modes are git's, such as 100644.
    new_mode: str | None
    is_binary: bool
    added: int
    removed: int
    is_cut: bool = False
    patch: str | None = None
    patch_base64: str | UnsetType = UNSET  # The exact bytes, where `patch` is not UTF-8.


class ChangeSet(Struct, kw_only=True):
    branch: str | None
    base: str | None  # The branch, tag or commit from which the work began.
    turn: int | None
    tree: str  # This names all of the files on the new side, whichever paths were asked for.
    totals: Changes
    notes: list[str]
    files: list[ChangedFile]


class TurnChanges(Struct, kw_only=True):
    number: int
    id: str
    prompt: str
    changes: Changes | None  # It is None if the turn's files were not recorded.
    error: str | None


class TurnChangesPage(Struct):
    turns: list[TurnChanges]
    next: str | None


class Patch(Struct, kw_only=True):
    """`data` is what `git apply` takes. `totals` also counts the files that were `cut` from it."""

    data: bytes
    totals: Changes
    cut: list[str]
    notes: list[str]
