"""Gives a new worktree the ignored files that its project lists. Everything here blocks."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from longwatch.store.snapshots import Snapshot

from ..errors import ConflictError
from ..quantities import Size
from .git import Git, shown
from .restoring import ignored
from .trees import changes_between

MAX_FILES = 10_000
MAX_TOTAL_SIZE = Size(1024 * 1024 * 1024)


def copy_ignored(source: Path, target: Path, patterns: Sequence[str]) -> list[str]:
    """It returns the patterns that matched nothing."""
    names, unmatched, total = set[str](), [], 0
    for pattern in patterns:
        if not (matches := _matches(source, pattern)):
            unmatched.append(pattern)
        for file in (file for match in matches for file in _files_in(match)):
            names.add(str(file.relative_to(source)))
            total += file.lstat().st_size
            if len(names) > MAX_FILES or total > MAX_TOTAL_SIZE:
                raise ConflictError(
                    f"`copy` matches more than {MAX_FILES:,} files or {MAX_TOTAL_SIZE}; "
                    "let `setup` build what is large"
                )
    # A file that is not ignored would be landed with the work, and these are often secrets.
    allowed = ignored(Git(target), names, even_if_tracked=False)
    if exposed := sorted(name for name in names - allowed if not os.path.lexists(target / name)):
        raise ConflictError(
            f"`copy` matches {shown(exposed[0])}, which git does not ignore in the worktree; "
            "add it to .git/info/exclude, or commit it to .gitignore and start a new session"
        )
    for name in allowed:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        _copy(source, source / name, target / name)
    return unmatched


def check_none_added(git: Git, files: Snapshot, cwd: Path, patterns: Sequence[str]) -> None:
    """The agent may have changed an ignore rule, or have added a copied file by force."""
    copied = {match for pattern in patterns for match in _matches(cwd.resolve(), pattern)}
    top = git.directory.resolve()
    for change in changes_between(git, files.base, files.tree) if copied else ():
        path = top / change.path
        if not change.old.exists and not copied.isdisjoint((path, *path.parents)):
            raise ConflictError(
                f"{shown(change.path)} would be landed, but the project's `copy` lists it, so it "
                "may be a secret; have git ignore it again, or take it out of `copy`"
            )


def _matches(top: Path, pattern: str) -> list[Path]:
    return [*top.glob(pattern)] or [*filter(os.path.lexists, [top / pattern])]


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files_in(child)


def _copy(source: Path, file: Path, copy: Path) -> None:
    """A relative link that leads out of the project would lead nowhere from the worktree."""
    if file.is_symlink() and not file.resolve().is_relative_to(source.resolve()):
        copy.symlink_to(file.resolve())
    else:
        shutil.copy2(file, copy, follow_symlinks=False)
