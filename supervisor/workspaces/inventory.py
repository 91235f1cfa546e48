"""What a worktree holds beyond its commit, and which of that has no other copy. It all blocks."""

import contextlib
import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from . import folders
from .git import PRIVATELY, Git, fields, shown

MAX_NAMED_IN_A_FOLDER = 8
MAX_NAMED = 1000
_CACHE_NAMES = ("node_modules", "__pycache__")
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
# `git status` is blind to what a filter strips, such as a notebook's output. LFS strips nothing.
_FILTERED = (":(exclude,attr:!filter)", ":(exclude,attr:-filter)", ":(exclude,attr:filter=lfs)")


class Inventory(NamedTuple):
    changed: dict[str, str]  # For each path, these are the two letters of `git status`.
    ignored: list[str]  # A folder that is ignored as a whole is listed as one.
    unwatched: list[str]  # `git status` may not show a change to these.
    skipped: list[str]  # The index does not expect these on disk, as in a sparse checkout.

    @property
    def uncommitted(self) -> list[str]:
        return [*self.changed, *self.unwatched]


class Contents(NamedTuple):
    only_here: tuple[str, ...] = ()  # These are for a person to read.
    caches: tuple[str, ...] = ()


def take(path: Path) -> Inventory:
    git = Git.in_worktree(path).with_settings(PRIVATELY)
    status = fields(git.bytes(*_STATUS, "--ignored=matching", "--ignore-submodules=none"))
    flagged = [entry for entry in fields(git.bytes("ls-files", "-vz")) if entry[0] != "H"]
    unwatched = [entry[2:] for entry in flagged if entry[0] != "M"]
    changed: dict[str, str] = {}
    for entry in status:  # A file that was taken out of the index is listed twice.
        if not entry.startswith("!!"):
            changed.setdefault(entry[3:].removesuffix("/"), entry[:2])
    return Inventory(
        changed=changed,
        ignored=[entry[3:].removesuffix("/") for entry in status if entry.startswith("!!")],
        unwatched=unwatched + fields(git.bytes("ls-files", "-z", "--", *_FILTERED)),
        skipped=[entry[2:] for entry in flagged if entry[0] in "Ss"],
    )


def contents(top: Path, repository: str, ignored: Iterable[str], others: Iterable[str]) -> Contents:
    """Sort these paths. A file that the user's checkout has too, byte for byte, is left out."""
    files, caches = only_copies(top, repository, ignored, others)
    return Contents(_summary(files), tuple(sorted(caches)))


def only_copies(
    top: Path, repository: str, ignored: Iterable[str], others: Iterable[str]
) -> tuple[set[str], list[str]]:
    """Each file among these paths that has no other copy, and apart from those the caches."""
    files, caches = set[str](), []
    pending = [(path, True) for path in ignored] + [(path, False) for path in others]
    while pending:
        path, is_ignored = pending.pop()
        if not folders.is_folder(top / path):
            if os.path.lexists(top / path) and not _has_twin(top / path, repository, path):
                files.add(path)
        elif is_ignored and _is_cache(top / path) and shown(path) == path:
            caches.append(path)
        else:
            try:
                pending += [(f"{path}/{name}", is_ignored) for name in os.listdir(top / path)]
            except OSError:
                files.add(f"{path}/")
    return files, caches


def all_of(top: Path) -> Contents:
    """Where git cannot tell, every file counts."""
    return Contents(_summary(folders.files_under(top)))


def _is_cache(folder: Path) -> bool:
    """A repository inside one, as pip makes for an editable install, may hold a person's work."""
    is_marked = any(os.path.isfile(folder / mark) for mark in _CACHE_MARKS)
    if not (is_marked or folder.name in _CACHE_NAMES):
        return False
    return not any(".git" in names for _, names, _ in os.walk(folder))


def _has_twin(file: Path, repository: str, path: str) -> bool:
    with contextlib.suppress(OSError):
        twin = Path(repository, path)
        return not (file.is_symlink() or twin.samefile(file)) and filecmp.cmp(file, twin, False)
    return False


def _summary(files: Iterable[str]) -> tuple[str, ...]:
    """A folder with many is named once, with their number. Single files come first."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in sorted(files):
        parts = PurePath(path).parts
        by_folder[parts[0] if len(parts) > 1 else ""].append(shown(path))
    names, crowded = [], []
    for folder, paths in by_folder.items():
        if folder and len(paths) > MAX_NAMED_IN_A_FOLDER:
            crowded.append(f"{shown(folder)}/ ({len(paths):,} files)")
        else:
            names += paths
    names += crowded
    more = len(names) - MAX_NAMED
    return (*names[:MAX_NAMED], *([f"{more:,} others"] if more > 0 else []))
