"""What differs between two trees, file by file, in bounded memory. All of it blocks."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, NamedTuple

from longwatch.store.worktrees.snapshots import Changes

from ..config.quantities import Size
from ..errors import TooLargeError
from .git import shown
from .scratch import Scratch
from .trees import SUBMODULE_MODE

MAX_FILE_PATCH = Size(2**20)
MAX_PATCH = Size(16 * 2**20)
MAX_FILES = 100_000
CHUNK_BYTES = 256 * 1024

ABSENT = "000000"  # This is git's mode for a file that is not there.
_DIFF = ("diff-tree", "-r", "--find-renames", "-l1000")
_PATCH = (*_DIFF, "--patch", "--binary")
_NEXT_FILE = b"\ndiff --git "  # Every line of content has a prefix, so none can pass for this.


class Trees(NamedTuple):
    old: str
    new: str


class Side(NamedTuple):
    """A file before or after the change."""

    mode: str
    object: str
    path: bytes


@dataclass(slots=True)
class File:
    status: str  # This is git's letter: A, D, M, R, or T for a change of type.
    old: Side
    new: Side
    is_binary: bool = False
    added: int = 0
    removed: int = 0
    patch: bytes | None = None


def count(scratch: Scratch, trees: Trees) -> Changes:
    """The totals alone, for any number of files."""
    files = added = removed = 0
    with scratch.reading(*_DIFF, "--numstat", *trees) as output:
        for line in output:
            files += 1
            if not line.startswith(b"-"):  # A binary file has dashes for its counts.
                more, fewer, _ = line.split(b"\t", 2)
                added, removed = added + int(more), removed + int(fewer)
    return Changes(files, added, removed)


def totals(files: list[File]) -> Changes:
    return Changes(len(files), sum(f.added for f in files), sum(f.removed for f in files))


def narrow(scratch: Scratch, trees: Trees, paths: Sequence[str]) -> Trees:
    """Trees that differ only in these files or directories. Either name selects a rename."""
    wanted = {path.encode() for path in paths}

    def is_wanted(side: Side) -> bool:
        path = shown(side.path).encode()
        return path in wanted or not wanted.isdisjoint(_parents(path))

    with scratch.reading(*_DIFF, "-z", "--raw", *trees) as output:
        fields = _fields(output)
        files = (_read_file(field, fields) for field in fields)
        chosen = (file for file in files if is_wanted(file.old) or is_wanted(file.new))
        _check_count(found := list(islice(chosen, MAX_FILES + 1)))
    return _trees_of(scratch, found)


def unknown_paths(scratch: Scratch, trees: Trees, paths: Sequence[str]) -> list[str]:
    """Those that are a file or a directory of neither tree."""
    unknown = dict.fromkeys(paths)
    for tree in reversed(trees):
        with scratch.reading("ls-tree", "-r", "-t", "-z", "--name-only", tree) as output:
            for name in _fields(output):
                unknown.pop(shown(name), None)
                if not unknown:
                    return []
    return [*unknown]


def list_files(scratch: Scratch, trees: Trees) -> list[File]:
    """Each file with its counts, and no patch."""
    files: list[File] = []
    with scratch.reading(*_DIFF, "-z", "--raw", "--numstat", *trees) as output:
        fields, uncounted = _fields(output), iter(files)
        for field in fields:  # git names all the files, and then counts them in the same order.
            if field.startswith(b":"):
                files.append(_read_file(field, fields))
                _check_count(files)
                continue
            file, (added, removed, path) = next(uncounted), field.split(b"\t", 2)
            if not path:  # A rename's two names follow.
                list(islice(fields, 2))
            file.is_binary = added == b"-"
            if not file.is_binary:
                file.added, file.removed = int(added), int(removed)
    return files


def list_patches(scratch: Scratch, trees: Trees) -> list[File]:
    """Each file, with its patch unless that is cut. The patches apply together."""
    files = list_files(scratch, trees)
    small, large = _split_by_size(scratch, files)
    if large:  # git would spend seconds on each of them, for nothing.
        trees = _trees_of(scratch, small)
        small = list_files(scratch, trees)
    with scratch.reading(*_PATCH, *trees) as output:
        sections, room = _sections(output), int(MAX_PATCH)
        for file in small:
            # A change of type is written as a deletion and an addition.
            parts = list(islice(sections, 2 if file.status == "T" else 1))
            patch = b"".join(filter(None, parts))
            if None in parts or len(patch) > MAX_FILE_PATCH:
                continue
            if (room := room - len(patch)) < 0:
                break
            file.patch = patch
    files = sorted(small + large, key=lambda file: file.new.path)
    _cut_blocked(files)
    return files


def write_patch(scratch: Scratch, trees: Trees, into: IO[bytes]) -> None:
    """The whole patch, whatever its size."""
    with scratch.reading(*_PATCH, *trees) as output:
        shutil.copyfileobj(output, into, CHUNK_BYTES)


def _fields(output: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := output.read(CHUNK_BYTES):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole


def _read_file(heading: bytes, fields: Iterator[bytes]) -> File:
    old_mode, new_mode, old_object, new_object, status = heading[1:].decode().split()
    old_path = next(fields, b"")
    new_path = next(fields, b"") if status[0] == "R" else old_path
    old, new = Side(old_mode, old_object, old_path), Side(new_mode, new_object, new_path)
    return File(status[0], old, new)


def _check_count(files: list[File]) -> None:
    if len(files) > MAX_FILES:
        raise TooLargeError(
            f"more than {MAX_FILES:,} files differ; name a path, or have git ignore some of them"
        )


def _trees_of(scratch: Scratch, files: list[File]) -> Trees:
    return Trees(
        scratch.tree_of([file.old for file in files if file.old.mode != ABSENT]),
        scratch.tree_of([file.new for file in files if file.new.mode != ABSENT]),
    )


def _split_by_size(scratch: Scratch, files: list[File]) -> tuple[list[File], list[File]]:
    """The second list has the files whose sizes alone show that they are over the limit."""
    sides = (side for file in files for side in (file.old, file.new))
    names = list({side.object for side in sides if side.mode not in (ABSENT, SUBMODULE_MODE)})
    answer = scratch.run("cat-file", "--batch-check=%(objectsize)", input="\n".join(names).encode())
    sizes = dict(zip(names, map(int, answer.split()), strict=True))
    small: list[File] = []
    large: list[File] = []
    for file in files:
        old, new = sizes.get(file.old.object, 0), sizes.get(file.new.object, 0)
        is_rewritten = file.is_binary and file.old.object != file.new.object
        size = max(old, new) if is_rewritten else abs(new - old)
        (large if size > MAX_FILE_PATCH else small).append(file)
    return small, large


def _sections(output: IO[bytes]) -> Iterator[bytes | None]:
    """The patch, split before each file's header. A part that is over the limit is None."""
    buffer, is_over = bytearray(), False
    while chunk := output.read(CHUNK_BYTES):
        searched = max(0, len(buffer) - len(_NEXT_FILE))
        buffer += chunk
        while end := buffer.find(_NEXT_FILE, searched) + 1:
            yield None if is_over else bytes(buffer[:end])
            del buffer[:end]
            searched, is_over = 0, False
        if len(buffer) > MAX_FILE_PATCH + len(_NEXT_FILE):
            del buffer[: -len(_NEXT_FILE)]
            is_over = True
    yield None if is_over else bytes(buffer)


def _cut_blocked(files: list[File]) -> None:
    """A file cannot take the place of a directory whose removal was cut, nor the reverse."""
    staying: set[bytes] = set()
    directories: set[bytes] = set()
    cut = [file for file in files if file.patch is None]
    while cut := [file for file in cut if file.status in "DR"]:
        for file in cut:
            staying.add(file.old.path)
            directories.update(_parents(file.old.path))
        cut = [
            file
            for file in files
            if file.patch is not None
            and file.status in "AR"
            and (file.new.path in directories or not staying.isdisjoint(_parents(file.new.path)))
        ]
        for file in cut:
            file.patch = None


def _parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path
