"""The records of worktrees that were put away, in `archives/` or in `trash/`."""

from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec import Struct

from ..catalog import Worktree
from ..errors import StoreError
from ..record_file import RecordFile

FILES = "files"  # In an archive and in an entry of the trash, this folder has the worktree's files.


class Archive(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`archive.json`. The files beside it are whole without it."""

    worktree: Worktree
    head: str = ""  # It is empty if git could not say what the files were made on.
    has_own_git: bool = False  # Its `.git` is another repository's, and comes back as it is.
    unrecorded: str = ""  # This is work that neither the branch nor the last snapshot has.
    ignored_in: str = ""  # This entry of the trash has its ignored files, if it had any.
    merging: str = ""  # These were the files, as a tree, before a merge began to change them.


class Trashed(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`trashed.json`. An entry without it counts as the only copy of all that it holds."""

    size: int = 0
    only_here: tuple[str, ...] = ()  # For all that we know, these files have no other copy.
    caches: tuple[str, ...] = ()  # These ignored folders are made by tools.
    has_lost_caches: bool = False
    was_shown: bool = False  # A person was told of `only_here`, and of when it would be deleted.


Record = TypeVar("Record", Archive, Trashed)
_FILES: dict[type[Struct], RecordFile[Any]] = {
    Archive: RecordFile(
        "archives/*/archive.json",
        Archive,
        "the files are unharmed, and `unarchive` leaves the ignored ones in the trash",
    ),
    Trashed: RecordFile(
        "trash/*/trashed.json", Trashed, "the entry stays until you empty the trash"
    ),
}


def path_of(directory: Path, kind: type[Record]) -> Path:
    return directory / _FILES[kind].pattern.rpartition("/")[2]


def find(directory: Path, kind: type[Record]) -> Record | None:
    """It is None if the record is missing or cannot be used. Callers treat that as doubt."""
    try:
        return cast(Record, _FILES[kind].read(path_of(directory, kind)))
    except (OSError, StoreError):
        return None


def write(directory: Path, record: Record) -> None:
    _FILES[type(record)].write(path_of(directory, type(record)), record)
