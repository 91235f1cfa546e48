"""The git objects of one session's snapshots, which are kept outside the user's repository.

There no push can publish them, and no `git gc` can take them. The store has every object in which
a snapshot differs from its base, and borrows the rest from the repository. It is in the session's
directory, so it is copied, moved and deleted with that. Everything here blocks.
"""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.errors import CorruptError
from longwatch.store.worktrees.snapshots import Snapshot

from .git import PRIVATELY, Git, fields, joined, quoted
from .tree_splices import splice
from .trees import changes_between, versions_in

MAX_LOOSE_OBJECTS, MAX_LOOSE_BYTES = 100, 8 * 1024 * 1024
_OWN, _BORROWED = "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_CONFIG = "[core]\nrepositoryFormatVersion = 1\nbare = true\n[extensions]\nobjectFormat = {}\n"
_UNCONVERTED = b"* -text -filter -ident !working-tree-encoding\n"
_PACKING = PRIVATELY | {"pack.packSizeLimit": "0", "pack.threads": "1", "pack.windowMemory": "64m"}
_EMPTY_TREES = {
    len(name): name
    for name in (new(b"tree 0\0").hexdigest() for new in (hashlib.sha1, hashlib.sha256))
}

_making = threading.Lock()  # A diff and a snapshot may both find that there is no store yet.


def directory(layout: Layout, session_id: str) -> Path:
    return layout.session(session_id) / "snapshots.git"


def seeing(git: Git, layout: Layout, session_id: str) -> Git:
    """`git`, which now also reads the session's snapshots, and writes new objects beside them.

    The repository lacks those objects, so this must move no ref and write no real index.
    """
    git = plain(git).guarded_by(git.guard or Git(layout.worktree(session_id)).guard)
    store = directory(layout, session_id)
    object_format, borrowed = git.object_store()
    make(store, object_format)
    places = {_OWN: str(store / "objects"), _BORROWED: quoted(str(borrowed))}
    return git.with_variables(**places)


def plain(git: Git) -> Git:
    """The opposite of `seeing`."""
    variables = {k: v for k, v in git.variables.items() if k not in (_OWN, _BORROWED)}
    return Git(git.directory, variables, git.settings)


def make(store: Path, object_format: str) -> None:
    # A backup may drop the empty ones.
    for name in ("", "refs", "objects", "objects/pack", "info"):
        disk.make_child(store / name)
    if not (store / "HEAD").exists():
        with _making:
            disk.replace_file(store / "config", _CONFIG.format(object_format).encode())
            disk.replace_file(store / "info/attributes", _UNCONVERTED)
            disk.replace_file(store / "HEAD", b"ref: refs/heads/none\n")


def store_of(git: Git) -> Path:
    """`git` comes from `seeing` or from `alone`."""
    return Path(git.variables[_OWN]).parent


def alone(store: Path) -> Git:
    """git in the store itself, where what is borrowed is missing, and no file is converted."""
    return Git(store, {"GIT_DIR": str(store), _OWN: str(store / "objects")}, _PACKING)


def secure(seen: Git, snapshots: Collection[Snapshot]) -> None:
    """Copy into the store what these snapshots have beyond their bases.

    git writes no object that the repository has already. But that may be one of a commit which the
    agent then amends, or of a file that was only staged, and `git gc` deletes those.
    """
    if not snapshots:
        return
    store = store_of(seen)
    pairs = {(s.base, s.tree) for s in snapshots} | {("", s.raw) for s in snapshots if s.raw}
    if missing := _lacked_by(alone(store), _beyond(seen, pairs)):
        pack(seen, missing, store / "objects")


def secure_beside(seen: Git, snapshots: Collection[Snapshot], base: str) -> None:
    """As `secure`, when only the history of `base` can be relied on, as after a rebase."""
    lost = {old for old in {s.base for s in snapshots} if not seen.is_ancestor(old, base)}
    secure(seen, [replace(s, base=base) if s.base in lost else s for s in snapshots])


def publish(git: Git, layout: Layout, session_id: str, snapshot: Snapshot) -> None:
    """Give the repository all that a commit of this snapshot needs. `git` is in the worktree.

    Nothing refers to the objects yet, so no push sends them, and `git gc` may delete them again.
    """
    git, seen = plain(git).with_settings(PRIVATELY), seeing(git, layout, session_id)
    wanted = _beyond(seen, {(snapshot.base, snapshot.tree)})
    # A partial clone would ask its remote for each object that it lacks.
    if missing := _lacked_by(git.with_variables(GIT_NO_LAZY_FETCH="1"), wanted):
        borrowing = git.with_variables(**{_BORROWED: quoted(seen.variables[_OWN])})
        _copy(borrowing, missing, git)
    # A filter such as Git LFS keeps the true bytes in a store of its own, when it cleans a file.
    paths = [path for path in true_files(seen, snapshot) if (git.directory / path).is_file()]
    hash_files(git, filtered(git, paths))


def _copy(source: Git, names: list[str], target: Git) -> None:
    """A few small objects stay loose, as in a fetch. Each pack slows every later run of git."""
    listing = "".join(f"{name}\n" for name in names).encode()
    objects = target.directory / target.text("rev-parse", "--git-path", "objects")
    if len(names) <= MAX_LOOSE_OBJECTS:
        sizes = source.text("cat-file", "--batch-check=%(objectsize)", input=listing).split()
        if sum(int(size) for size in sizes if size.isdecimal()) <= MAX_LOOSE_BYTES:
            packed = source.bytes("pack-objects", "-q", "--stdout", input=listing)
            target.bytes("unpack-objects", "-q", input=packed)
            # git syncs no folder, and before 2.36 no loose object either.
            files = [objects / name[:2] / name[2:] for name in names]
            for path in (*files, *{file.parent for file in files}, objects):
                with contextlib.suppress(FileNotFoundError):  # A pack has it.
                    disk.sync_file(path)
            return
    pack(source, names, objects)


def true_files(seen: Git, snapshot: Snapshot) -> dict[str, str]:
    """For each file that git converts as it stores it, the blob that has the bytes on disk."""
    if not (raw := raw_of(seen, snapshot)):
        return {}
    return {c.path: c.new.blob for c in changes_between(seen, _EMPTY_TREES[len(raw)], raw)}


def true_files_kept(seen: Git, snapshot: Snapshot, tree: str) -> dict[str, str]:
    """As `true_files`, for those that are the same in this tree."""
    true = true_files(seen, snapshot)
    for change in changes_between(seen, snapshot.tree, tree) if true else ():
        true.pop(change.path, None)
    return true


def blobs_on_disk(seen: Git, snapshot: Snapshot) -> dict[str, str]:
    """For each of its files, the blob that has the bytes which were on disk."""
    stored = {path: version.blob for path, version in versions_in(seen, snapshot.tree).items()}
    return stored | true_files(seen, snapshot)


def raw_of(seen: Git, snapshot: Snapshot) -> str:
    return snapshot.raw or (
        read_inherited(seen).get(snapshot.tree, "") if _OWN in seen.variables else ""
    )


def raw_tree(seen: Git, true: Mapping[str, str]) -> str:
    """The opposite of `true_files`."""
    entries = {path: ("100644", blob) for path, blob in true.items()}
    return splice(seen.with_settings(PRIVATELY), "", entries) if entries else ""


def read_inherited(seen: Git) -> dict[str, str]:
    """Trees of an earlier release that are always kept, each with its tree of true bytes or ""."""
    with contextlib.suppress(FileNotFoundError, CorruptError):
        return disk.read_json(store_of(seen) / "inherited.json", dict[str, str])
    return {}


def write_inherited(seen: Git, trees: Mapping[str, str]) -> None:
    disk.write_json(store_of(seen) / "inherited.json", trees)


def trees_of(snapshots: Iterable[Snapshot]) -> set[str]:
    return {tree for snapshot in snapshots for tree in (snapshot.tree, snapshot.raw) if tree}


def held(store: Git, trees: Iterable[str]) -> list[str]:
    """The objects of these trees that the store itself has, each with its path."""
    walking = ("rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
    listing = store.text(*walking, input="".join(f"{tree}\n" for tree in trees if tree).encode())
    return [*filter(None, listing.split("\n"))]


def filtered(git: Git, paths: Collection[str]) -> list[str]:
    """Those that pass through a filter or change their encoding, on their way into git."""
    if not paths:
        return []
    asked = ("check-attr", "-z", "--stdin", "filter", "working-tree-encoding")
    parts = fields(git.bytes(*asked, input=joined(paths)))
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
