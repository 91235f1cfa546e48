"""The git objects of one session's snapshots, which are kept outside the user's repository.

There no push can publish them, and no `git gc` can take them. The store has every object in which
a snapshot differs from its base, and borrows the rest from the repository. It is in the session's
directory, so it is copied, moved and deleted with that. Everything here blocks.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from longwatch.store import Layout, disk
from longwatch.store.snapshots import Snapshot

from .git import PRIVATELY, Git, joined, quoted
from .trees import changes_between

_OWN, _BORROWED = "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_CONFIG = "[core]\nrepositoryFormatVersion = 1\nbare = true\n[extensions]\nobjectFormat = {}\n"
_PACKING = PRIVATELY | {"pack.packSizeLimit": "0", "pack.threads": "1", "pack.windowMemory": "64m"}
_EMPTY_TREES = {
    len(name): name
    for name in (new(b"tree 0\0").hexdigest() for new in (hashlib.sha1, hashlib.sha256))
}


def directory(layout: Layout, session_id: str) -> Path:
    return layout.session(session_id) / "snapshots.git"


def seeing(git: Git, layout: Layout, session_id: str) -> Git:
    """`git`, which now also reads the session's snapshots, and writes new objects beside them.

    The repository lacks those objects, so this must move no ref and write no real index.
    """
    git, store = plain(git), directory(layout, session_id)
    facts = git.text("rev-parse", "--show-object-format", "--git-path", "objects")
    object_format, borrowed = facts.split("\n", 1)
    make(store, object_format)
    places = {_OWN: str(store / "objects"), _BORROWED: quoted(str(git.directory / borrowed))}
    return git.with_variables(**places)


def plain(git: Git) -> Git:
    """The opposite of `seeing`."""
    variables = {k: v for k, v in git.variables.items() if k not in (_OWN, _BORROWED)}
    return Git(git.directory, variables, git.settings)


def make(store: Path, object_format: str) -> None:
    """No parent is made, so a session that was removed meanwhile stays removed."""
    for name in ("", "refs", "objects", "objects/pack"):  # A backup may drop the empty ones.
        with contextlib.suppress(FileExistsError):
            (store / name).mkdir(disk.DIRECTORY_MODE)
            disk.sync_directory((store / name).parent)
    if not (store / "HEAD").exists():
        disk.replace_file(store / "config", _CONFIG.format(object_format).encode())
        disk.replace_file(store / "HEAD", b"ref: refs/heads/none\n")


def alone(store: Path) -> Git:
    """git in the store itself, where what is borrowed is missing."""
    return Git(store, {"GIT_DIR": str(store)}, _PACKING)


def secure(seen: Git, snapshots: Collection[Snapshot]) -> None:
    """Copy into the store what these snapshots have beyond their bases.

    git writes no object that the repository has already. But that may be one of a commit which the
    agent then amends, or of a file that was only staged, and `git gc` deletes those.
    """
    store = Path(seen.variables[_OWN]).parent
    pairs = {(s.base, s.tree) for s in snapshots} | {("", s.raw) for s in snapshots if s.raw}
    if missing := _lacked_by(alone(store), _beyond(seen, pairs)):
        pack(seen, missing, store / "objects")


def publish(git: Git, layout: Layout, session_id: str, snapshot: Snapshot) -> None:
    """Give the repository all that a commit of this snapshot needs. `git` is in the worktree.

    Nothing refers to the objects yet, so no push sends them, and `git gc` may delete them again.
    """
    git, seen = plain(git).with_settings(PRIVATELY), seeing(git, layout, session_id)
    if missing := _lacked_by(git, _beyond(seen, {(snapshot.base, snapshot.tree)})):
        listing = "".join(f"{name}\n" for name in missing).encode()
        packed = seen.with_settings(_PACKING).bytes("pack-objects", "-q", "--stdout", input=listing)
        git.bytes("unpack-objects", "-q", input=packed)
    # A filter such as Git LFS keeps the true bytes in a store of its own, when it cleans a file.
    paths = [path for path in true_files(seen, snapshot) if (git.directory / path).is_file()]
    hash_files(git, filtered(git, paths))


def true_files(seen: Git, snapshot: Snapshot) -> dict[str, str]:
    """For each file that git converts as it stores it, the blob that has the bytes on disk."""
    if not snapshot.raw:
        return {}
    return {c.path: c.new.blob for c in changes_between(seen, empty_tree(snapshot), snapshot.raw)}


def filtered(git: Git, paths: Collection[str]) -> list[str]:
    """Those that pass through a filter or change their encoding, on their way into git."""
    if not paths:
        return []
    asked = ("check-attr", "-z", "--stdin", "filter", "working-tree-encoding")
    parts = os.fsdecode(git.bytes(*asked, input=joined(paths))).split("\0")[:-1]
    answers = zip(parts[::3], parts[2::3], strict=True)
    return [*{path: None for path, value in answers if value not in ("unspecified", "unset")}]


def hash_files(git: Git, paths: Collection[str], *options: str) -> dict[str, str]:
    if not paths:
        return {}
    listing = os.fsencode("".join(f"{quoted(path)}\n" for path in paths))
    names = git.text("hash-object", *options, "--stdin-paths", input=listing).split()
    return dict(zip(paths, names, strict=True))


def pack(source: Git, names: Iterable[str], objects: Path) -> str:
    """It returns the new pack's name. A path may follow each name, and helps to find deltas."""
    listing = os.fsencode("".join(f"{name}\n" for name in names))
    command = ("pack-objects", "-q", "--delta-base-offset", str(objects / "pack/pack"))
    name = source.with_settings(_PACKING).text(*command, input=listing)
    disk.sync_directory(objects / "pack")
    return f"pack-{name}"


def empty_tree(snapshot: Snapshot) -> str:
    return _EMPTY_TREES[len(snapshot.tree)]


def _beyond(seen: Git, pairs: Collection[tuple[str, str]]) -> set[str]:
    """The objects of each tree that its base lacks. A base that is gone counts as empty."""
    pairs = list(pairs)
    bases = seen.resolve(*(f"{base or '-'}^{{tree}}" for base, _ in pairs))
    lines = (
        f"{base or _EMPTY_TREES[len(tree)]} {tree}\n"
        for base, (_, tree) in zip(bases, pairs, strict=True)
    )
    comparing = ("diff-tree", "--stdin", "-r", "-t", "--raw", "--no-renames", "--diff-filter=d")
    listing = seen.bytes(*comparing, input="".join(lines).encode())
    found = re.findall(rb"^:\d+ (?!160000)\d+ \w+ (\w+) ", listing, re.MULTILINE)
    return {name.decode() for name in found} | {tree for _, tree in pairs}


def _lacked_by(git: Git, names: Collection[str]) -> list[str]:
    return [name for name, found in zip(names, git.resolve(*names), strict=True) if not found]
