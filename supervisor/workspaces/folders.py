"""Moves, measures and deletes whole folders, and never follows a link. Everything here blocks."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from longwatch.store import disk

MAX_SYNCED_ONE_BY_ONE = 500


def is_missing(path: Path) -> bool:
    """It is also missing if all that was in it was deleted."""
    try:
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except FileNotFoundError:
        return True


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def move(source: Path, target: Path) -> None:
    """After a crash it is whole in one place, or in both if they are on different disks."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_whole(source, target, disk.temporary_name(target))
        os.sync()
        delete(source)
    disk.sync_directory(target.parent)
    disk.sync_directory(source.parent)


def move_some(top: Path, paths: list[str], target: Path) -> list[str]:
    """Move these paths to the same places under `target`. It returns those that had to stay."""
    stayed, changed = [], set()
    for path in paths:
        source, moved = top / path, target / path
        try:
            moved.parent.mkdir(disk.DIRECTORY_MODE, parents=True, exist_ok=True)
            if os.path.lexists(source):
                os.rename(source, moved)
                changed.add(moved.parent)
        except OSError:
            stayed.append(path)
    for folder in changed:
        disk.sync_directory(folder)
    return stayed


def fill_in(source: Path, target: Path, *, copying_via: Path | None = None) -> None:
    """Give `target` all that it lacks of `source`, by moving or copying. It replaces nothing."""
    for name in disk.list_names(source):
        if is_folder(source / name) and is_folder(target / name):
            fill_in(source / name, target / name, copying_via=copying_via)
        elif os.path.lexists(target / name):
            continue
        elif copying_via:
            copy_whole(source / name, target / name, copying_via)
        else:
            os.rename(source / name, target / name)


def copy_whole(source: Path, target: Path, partial: Path) -> None:
    """The target appears whole or not at all. Until then it is `partial`, on the same disk."""
    delete(partial)
    try:
        copy(source, partial)
        if os.path.lexists(partial):
            inside = files_under(partial) if is_folder(partial) else [""]
            sync([partial / name for name in inside])
            os.rename(partial, target)
    finally:
        delete(partial)


def sync(files: list[Path]) -> None:
    if len(files) > MAX_SYNCED_ONE_BY_ONE:
        return os.sync()
    for file in files:
        if not file.is_symlink():
            disk.sync_file(file)


def copy(source: Path, target: Path) -> None:
    if is_folder(source):
        shutil.copytree(source, target, symlinks=True, copy_function=_copy_file)
    else:
        _copy_file(source, target)


def _copy_file(source: str | Path, target: str | Path) -> None:
    if os.path.isfile(source) or os.path.islink(source):  # A socket or a pipe holds no bytes.
        shutil.copy2(source, target, follow_symlinks=False)


def files_under(folder: Path) -> Iterator[str]:
    """Each file and link, by its path from the folder."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        yield from (os.path.relpath(f"{parent}/{name}", folder) for name in files + links)


def size_of(folder: Path) -> int:
    """The room that it takes on the disk."""
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total


def delete(path: Path) -> None:
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # Some tools, such as Go, make directories that cannot be written.
        path.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(path):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
