"""Keeps what `copy` and `.worktreeinclude` brought out of all that is landed or pushed.

A copied file is known by its name, by its bytes, and by its lines and long words. Digests of those
are stored as it is copied, since both the original and the copy may change later. It all blocks.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import NamedTuple

from longwatch.store import Layout
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Copy

from ..errors import ConflictError
from . import ignored_copies, lfs, worktree_include
from .git import Git, shown
from .restore import ignored
from .trees import versions_in

MAX_PIECEWISE_BYTES = 64 * 1024  # A larger copied file is known only as a whole.
MAX_PIECES = 20_000  # This counts all copied files, the smallest first.
MAX_SEARCHED_BYTES = 16 * 1024 * 1024  # A larger file that lands is compared only as a whole.
BATCH_BYTES = 64 * 1024 * 1024
MIN_WHOLE_BYTES, MIN_LINE_BYTES = 4, 8  # What is shorter is found anywhere, by chance.
_WORD = re.compile(rb"[A-Za-z0-9_+-]{16,}")
_DIGIT = re.compile(rb"[0-9]")


class Copied(NamedTuple):
    """A project's `copy`, whose patterns start at `source`, and at `target` in the worktree."""

    source: Path
    target: Path
    patterns: Sequence[str] | None  # It is None if the project is no longer configured.


class _Chosen(NamedTuple):
    listed: list[str]  # These paths start at the project's folder,
    included: list[str]  # and these at the top of the repository.
    patterns: Sequence[str]
    unmatched: list[str]


class _Object(NamedTuple):
    name: str
    kind: str
    size: int
    path: str


def copy_in(
    layout: Layout,
    session_id: str,
    source: Path,
    target: Path,
    patterns: Sequence[str],
    is_confined: bool = False,
) -> list[str]:
    """Remember the files and then copy them. It returns the patterns that matched nothing."""
    chosen = _choose(source, patterns, is_confined)
    if chosen.listed or chosen.included:
        before = {copy.digest for copy in landings.read_copies(layout, session_id).files}
        names = {*chosen.listed, *_seen_from(source, chosen.included)}
        landings.add_copies(layout, session_id, _describe(source, [*names]))
        top = os.path.normpath(target / os.path.relpath(worktree_include.top_of(source), source))
        _copy(source, Git(top), chosen, before)
    return chosen.unmatched


def copy_into(source: Path, target: Git, patterns: Sequence[str], is_confined: bool) -> list[str]:
    """As `copy_in`, for a checkout that is no session's. It replaces earlier copies.

    `source` is the project's folder in the user's checkout, and `target` is at the other's top.
    """
    chosen = _choose(source, patterns, is_confined)
    _copy(source, target, chosen, None)
    return chosen.unmatched


def _choose(source: Path, patterns: Sequence[str], is_confined: bool) -> _Chosen:
    top = worktree_include.top_of(source)
    listed, included = ignored_copies.matching_files(source, patterns), worktree_include.files(top)
    if is_confined:
        ignored_copies.check_inside(source, listed)
    unmatched = [pattern for pattern in patterns if not ignored_copies.matches(source, pattern)]
    return _Chosen(listed, included, patterns, unmatched)


def _copy(source: Path, target: Git, chosen: _Chosen, before: Collection[str] | None) -> None:
    top = worktree_include.top_of(source)
    if chosen.listed:
        folder = target.directory.resolve() / source.relative_to(top)
        if folder.resolve() != folder:
            raise ConflictError(f"{shown(folder)} is a link, so nothing is copied there")
        ignored_copies.copy_ignored(source, folder, chosen.patterns, before, target.settings)
    if chosen.included:  # A base that is older than the rule that ignores a file does without it.
        allowed = ignored(target, {*chosen.included}, even_if_tracked=False)
        ignored_copies.copy_files(top, target.directory, allowed, before)


def _seen_from(source: Path, included: Sequence[str]) -> list[str]:
    """Every copy is recorded by its path from the project's folder."""
    top = worktree_include.top_of(source)
    return [os.path.relpath(top / name, source) for name in included]


class Secrets:
    """Knows the files that one session was given."""

    def __init__(self, layout: Layout, session_id: str, copied: Copied | None) -> None:
        self._copies = [*landings.read_copies(layout, session_id).files]
        self._prefix, self._patterns, self._originals = PurePath(), [*()], list[Copy]()
        self._has_list = False
        if not copied:
            return
        source, target, patterns = copied
        top = layout.worktree(session_id).resolve()
        self._prefix = PurePath(os.path.relpath(target.resolve(), top))
        self._patterns, checkout = [*(patterns or ())], worktree_include.top_of(source)
        self._has_list, listed, included = worktree_include.exists(checkout), list[str](), None
        with contextlib.suppress(ConflictError):  # Then nothing could be copied either.
            listed = ignored_copies.matching_files(source, self._patterns)
        with contextlib.suppress(ConflictError):
            included = {*_seen_from(source, worktree_include.files(checkout))}
        self._originals = _describe(source, [*{*listed, *(included or ())}])
        if patterns is None or included is None:
            return
        # A file that was taken out of both lists is no secret any more. Of one that is gone from
        # the checkout, git cannot say whether `.worktreeinclude` has it.
        still = {*map(shown, included)}
        self._copies = [
            copy
            for copy in self._copies
            if self._is_listed(copy.name)
            or copy.name in still
            or (self._has_list and not (source / copy.name).exists())
        ]

    def check(self, git: Git, starts: Sequence[str], base: str) -> list[str]:
        """Raise if a copied file is in these trees or commits, and the commit `base` lacks it.

        It returns a sentence for each file that has only a part of one, which may be harmless.
        """
        if not (self._copies or self._originals or self._patterns):
            return []
        tracked, doubts = versions_in(git, base), dict[str, None]()
        copies = {*self._copies, *(c for c in self._originals if self._path(c) not in tracked)}
        whole = {copy.digest: copy for copy in copies if copy.size >= MIN_WHOLE_BYTES}
        owners = {piece: copy for copy in copies for piece in copy.pieces}
        names, sizes = {self._path(copy) for copy in copies}, {copy.size for copy in copies}
        found = _new_objects(git, starts, base)
        for one in (one for one in found if one.path and one.path not in tracked):
            if shown(one.path) in names or self._is_listed(os.path.relpath(one.path, self._prefix)):
                raise _refusal(git, starts, one, f"but {self._lister(one.path)} lists it")
        searched = [one for one in found if one.size <= MAX_SEARCHED_BYTES or one.size in sizes]
        storage = lfs.storage(git)
        for one, blob in _contents(git, searched):
            digest = lfs.digest_in(blob)
            if copy := whole.get(digest or hashlib.sha256(blob).hexdigest()):
                raise _refusal(git, starts, one, self._has_bytes_of(copy))
            pieces = _pieces(_searchable(blob, digest, storage)) if owners else {}
            news = _not_in(git, base, {k: text for k, text in pieces.items() if k in owners})
            for copy in (copy for copy in copies if news and not news.isdisjoint(copy.pieces)):
                if pieces.keys() >= set(copy.pieces):
                    raise _refusal(git, starts, one, self._has_bytes_of(copy))
                doubts[f"{_name(one)} has a part of {copy.name}, which may be a secret"] = None
        return [*doubts]

    def found_in(self, text: str) -> list[str]:
        """The lines and long words of a text that a copied file has too."""
        known = {piece for copy in (*self._copies, *self._originals) for piece in copy.pieces}
        words = (word for word in text.encode().split() if len(word) >= MIN_LINE_BYTES)
        pieces = _pieces(b"\n".join([text.encode(), *words]))
        return [piece.decode() for key, piece in pieces.items() if key in known]

    def _has_bytes_of(self, copy: Copy) -> str:
        return (
            f"but it has the bytes of {copy.name}, and {self._lister(self._path(copy))} lists that"
        )

    def _lister(self, path: str) -> str:
        is_included = self._has_list and not self._is_listed(os.path.relpath(path, self._prefix))
        return worktree_include.FILE if is_included else "the project's `copy`"

    def _path(self, copy: Copy) -> str:
        return os.path.normpath(self._prefix / copy.name)

    def _is_listed(self, name: str) -> bool:
        parts = PurePath(name).parts
        return any(_matches(PurePath(pattern).parts, parts) for pattern in self._patterns)


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """As `Path.glob`, for a file that may be gone. A directory stands for all that is in it."""
    if not pattern:
        return True
    if not parts or parts[0] == "..":
        return False
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or _matches(pattern, parts[1:])
    is_same = parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])
    return is_same and _matches(pattern[1:], parts[1:])


def _describe(source: Path, names: list[str]) -> list[Copy]:
    readable = (n for n in names if (source / n).is_file() and os.access(source / n, os.R_OK))
    copies, room = [], MAX_PIECES
    for size, name in sorted(((source / name).stat().st_size, name) for name in readable):
        is_small = size <= MAX_PIECEWISE_BYTES and room > 0
        pieces = sorted(_pieces((source / name).read_bytes())) if is_small else []
        copies.append(
            Copy(shown(name), size, ignored_copies.digest_of(source / name), tuple(pieces))
        )
        room -= len(pieces)
    return copies


def _pieces(content: bytes) -> dict[str, bytes]:
    """Its lines, and the words that look like keys, each by its digest."""
    lines = (line.strip() for line in content.replace(b"\0", b"\n").splitlines())
    texts = {line for line in lines if len(line) >= MIN_LINE_BYTES}
    texts.update(word for word in _WORD.findall(content) if _DIGIT.search(word))
    return {hashlib.sha256(text).hexdigest()[:16]: text for text in texts}


def _not_in(git: Git, base: str, pieces: dict[str, bytes]) -> set[str]:
    """What the base has already, as in an `.env.example`, is no secret."""
    if not pieces:
        return set()
    options = ("--no-color", "--text", "-hF", "-f", "-")
    lines = git.attempt("grep", *options, base, "--", input=b"\n".join(pieces.values())).stdout
    return {key for key, text in pieces.items() if text not in lines}


def _new_objects(git: Git, starts: Sequence[str], base: str) -> list[_Object]:
    listing = git.bytes("rev-list", "--objects", *starts, f"^{base}", f"^{base}^{{tree}}", "--")
    form = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(rest)"
    lines = (line.split(" ", 3) for line in git.text("cat-file", form, input=listing).split("\n"))
    kept = (parts for parts in lines if parts[1:2] in (["blob"], ["commit"]))
    return [_Object(name, kind, int(size), path) for name, kind, size, path in kept]


def _contents(git: Git, objects: list[_Object]) -> Iterator[tuple[_Object, bytes]]:
    batches, total = [list[_Object]()], 0
    for one in objects:
        if (total := total + one.size) > BATCH_BYTES:
            batches.append([])
            total = one.size
        batches[-1].append(one)
    for batch in batches:
        asked = "".join(f"{one.name}\n" for one in batch).encode()
        output, end = git.bytes("cat-file", "--batch", input=asked), -1
        for one in batch:
            start = output.index(b"\n", end + 1) + 1
            yield one, output[start : (end := start + one.size)]


def _searchable(blob: bytes, lfs_digest: str, storage: Path) -> bytes:
    """With a pointer, a push sends the file that Git LFS has for it."""
    if lfs_digest and (file := lfs.file_in(storage, lfs_digest)):
        return file.read_bytes() if file.stat().st_size <= MAX_SEARCHED_BYTES else b""
    return blob if len(blob) <= MAX_SEARCHED_BYTES else b""


def _name(one: _Object) -> str:
    return shown(one.path) or "a commit message"


def _refusal(git: Git, starts: Sequence[str], one: _Object, cause: str) -> ConflictError:
    blobs = {version.blob for version in versions_in(git, starts[0]).values()}
    if one.kind == "blob" and one.name not in blobs:
        where, advice = " in the session's commits", "land without --merge or --pr, or squash those"
    else:
        where, advice = (
            "",
            "remove it or have git ignore it again, or take it out of `copy` or `.worktreeinclude`",
        )
    return ConflictError(
        f"{_name(one)} would be landed{where}, {cause}, so it may be a secret; {advice}"
    )
