"""Reads and writes in a folder that an agent can change meanwhile. No link in it is followed."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import IO

from longwatch.store import disk

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MAX_DEPTH = 12


@contextlib.contextmanager
def folder(top: Path, relative: PurePath, *, makes: bool = False) -> Iterator[int]:
    """With `makes`, anything else that is in the way is replaced."""
    fd = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in relative.parts:
            if makes and not stat.S_ISDIR(_mode(fd, name)):
                _clear(fd, name)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, disk.DIRECTORY_MODE, dir_fd=fd)
            outer, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
            os.close(outer)
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def reading(top: Path, relative: PurePath) -> Iterator[IO[bytes]]:
    with folder(top, relative.parent) as parent:
        fd = os.open(relative.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with open(fd, "rb") as file:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise FileNotFoundError(f"{relative} is not a regular file")
        yield file


def write(top: Path, relative: PurePath, source: IO[bytes]) -> None:
    temporary = disk.temporary_name(top).name
    with folder(top, relative.parent, makes=True) as parent:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, disk.FILE_MODE, dir_fd=parent), "wb") as file:
            shutil.copyfileobj(source, file)
        if stat.S_ISDIR(_mode(parent, relative.name)):
            _clear(parent, relative.name)
        os.replace(temporary, relative.name, src_dir_fd=parent, dst_dir_fd=parent)


def make_file(top: Path, relative: PurePath) -> None:
    with folder(top, relative.parent, makes=True) as parent:
        if not stat.S_ISREG(_mode(parent, relative.name)):
            _clear(parent, relative.name)
            flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            os.close(os.open(relative.name, flags, disk.FILE_MODE, dir_fd=parent))


def make_link(top: Path, relative: PurePath, target: str) -> None:
    with folder(top, relative.parent, makes=True) as parent:
        is_link = stat.S_ISLNK(_mode(parent, relative.name))
        if not (is_link and os.readlink(relative.name, dir_fd=parent) == target):
            _clear(parent, relative.name)
            os.symlink(target, relative.name, dir_fd=parent)


def remove_if_empty(top: Path, relative: PurePath) -> None:
    with contextlib.suppress(OSError), folder(top, relative.parent) as parent:
        found = os.lstat(relative.name, dir_fd=parent)
        if stat.S_ISDIR(found.st_mode):
            os.rmdir(relative.name, dir_fd=parent)
        elif not found.st_size or stat.S_ISLNK(found.st_mode):
            os.unlink(relative.name, dir_fd=parent)


def files(top: Path, pattern: str = "*", below: PurePath | None = None) -> Iterator[PurePath]:
    """The files that match the pattern, and all those in a folder that does."""
    below, (first, _, rest) = below or PurePath(), pattern.partition("/")
    try:
        with folder(top, below) as fd:
            found = {name: _mode(fd, name) for name in os.listdir(fd) if fnmatchcase(name, first)}
    except OSError:
        return
    for name, mode in found.items():
        if stat.S_ISDIR(mode) and len(below.parts) < MAX_DEPTH:
            yield from files(top, rest or "*", below / name)
        elif stat.S_ISREG(mode) and not rest:
            yield below / name


def _mode(parent: int, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return 0


def _clear(parent: int, name: str) -> None:
    """A folder may hold the agent's files, so it is only renamed."""
    if stat.S_ISDIR(mode := _mode(parent, name)):
        os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=parent)
    elif mode:
        os.unlink(name, dir_fd=parent)
