"""Merges trees without touching any checkout, index or branch. Everything here blocks.

`git merge-tree --write-tree` would need git 2.38, and 2.40 to be given a base. So this merges in a
private index and an empty directory, into which git writes only the files that differ.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from . import lfs
from .git import PRIVATELY, Git, GitError, shown
from .tree_splices import splice_tree
from .trees import Version, changes_between, index_entries, private_index, set_entries, versions_in

OUR_LABEL, THEIR_SUFFIX = "this session", " as it is now"
MAX_EXPLANATION_CHARS = 8000
_OUR_MARKER = re.compile(rb"^<{7,} " + OUR_LABEL.encode(), re.MULTILINE)
_SETTINGS = PRIVATELY | {
    "core.sparseCheckout": "false",
    "core.fsmonitor": "",
    "diff.algorithm": "myers",
    "merge.conflictStyle": "diff3",
    "merge.directoryRenames": "conflict",
    "merge.renameLimit": "7000",
    "merge.renames": "true",
    "merge.renormalize": "false",
    "merge.verbosity": "2",
}


class Clash(NamedTuple):
    """A conflict that markers cannot show, as in a binary or a deleted file."""

    path: str
    ours: Version | None
    theirs: Version | None
    left: Version | None  # The merged tree has this one.


class Merged(NamedTuple):
    tree: str  # Where there are conflicts, its files have markers.
    conflicts: tuple[str, ...] = ()
    unmarked: str = ""  # With conflicts, this tree has our side of each.
    explanation: str = ""
    clashes: tuple[Clash, ...] = ()


def merge(git: Git, base: str, ours: str, theirs: str, their_name: str) -> Merged:
    """Each of the three is a tree or a commit."""
    base, ours, theirs = git.resolve(*(f"{name}^{{tree}}" for name in (base, ours, theirs)))
    if base == ours or theirs in (base, ours):
        return Merged(theirs if base == ours else ours)
    if tree := _side_by_side(git, base, ours, theirs):
        return Merged(tree)
    if place := git.guard.merging if git.guard else None:
        place.mkdir(exist_ok=True)  # A confined merge driver can work only there.
    with tempfile.TemporaryDirectory(prefix="longwatch-", dir=place) as scratch:
        (files := Path(scratch, "files")).mkdir()
        variables = {
            "GIT_DIR": str(git.own_directory()),
            "GIT_WORK_TREE": str(files),
            "GIT_INDEX_FILE": f"{scratch}/index",
            f"GITHEAD_{ours}": OUR_LABEL,
            f"GITHEAD_{theirs}": their_name + THEIR_SUFFIX,
            "LC_ALL": "C",
        }
        private = Git(files, git.variables | variables, _SETTINGS).guarded_by(git.guard)
        private.bytes("read-tree", ours)
        result = private.attempt("merge-recursive", base, "--", ours, theirs)
        if result.returncode == 0:
            return Merged(private.text("write-tree"))
        said = (result.stdout + result.stderr).decode(errors="replace")
        if result.returncode != 1:
            raise GitError(f"git cannot merge with {their_name}: {said.strip()[-2000:]}")
        # Some versions of git do not notice that the disk cut a conflicted file short.
        Path(scratch, "room").write_bytes(bytes(4096))
        sides = _take_our_side(private)
        unmarked = private.text("write-tree")
        private.bytes("add", "--force", "--ignore-removal", ".")
        tree = private.text("write-tree")
        clashes = _clashes(private, sides, unmarked, tree)
        tree = with_versions(git, tree, {clash.path: clash.left for clash in clashes})
        lines = (line for line in said.splitlines() if line.startswith(("CONFLICT", "warning")))
        explanation = "\n".join(lines)[:MAX_EXPLANATION_CHARS]
        return Merged(tree, tuple(map(shown, sides)), unmarked, explanation, clashes)


def _side_by_side(git: Git, base: str, ours: str, theirs: str) -> str:
    """Most merges only add or edit different files, and need no index of all the others.

    A deletion may be part of a rename, which git must look at.
    """
    own, other = (changes_between(git, base, tree) for tree in (ours, theirs))
    if not all(change.new.exists for change in (*own, *other)):
        return ""
    for one, two in ((own, other), (other, own)):
        taken = {change.path for change in one}
        if any(str(p) in taken for c in two for p in (c.path, *PurePosixPath(c.path).parents)):
            return ""
    return splice_tree(git.with_settings(PRIVATELY), theirs, {c.path: c.new for c in own})


def with_versions(git: Git, tree: str, versions: Mapping[str, Version | None]) -> str:
    """A path whose version is None is removed."""
    if not versions:
        return tree
    absent = Version("0", "0" * len(tree))
    with private_index(git.with_settings(_SETTINGS), tree) as private:
        set_entries(private, ((path, version or absent) for path, version in versions.items()))
        return private.text("write-tree")


def _take_our_side(private: Git) -> dict[str, dict[str, Version]]:
    """Settle each conflict in the index. It returns the versions of each, by their stage."""
    sides, settled = defaultdict[str, dict[str, Version]](dict), []
    for path, version, stage in index_entries(private, "--unmerged"):
        if path not in sides:
            settled.append((path, Version("0", version.blob)))
        sides[path][stage] = version
        if stage == "2":
            settled.append((path, version))
    set_entries(private, settled)
    return sides


def _clashes(
    git: Git, sides: dict[str, dict[str, Version]], unmarked: str, tree: str
) -> tuple[Clash, ...]:
    merged, clashes = versions_in(git, tree), []
    added = [change.path for change in changes_between(git, unmarked, tree)]
    for path, stages in sides.items():
        ours, theirs = stages.get("2"), stages.get("3")
        if path not in merged:  # git moves a file aside if the other side has a directory there.
            path = next((name for name in added if name.startswith(f"{path}~")), path)
        left = merged.get(path)
        if ours and theirs and ours.is_regular and theirs.is_regular:
            if lfs.is_pointer(git, ours.blob) or lfs.is_pointer(git, theirs.blob):
                left = ours  # Markers in a pointer would be stored as the large file's content.
            elif left and _OUR_MARKER.search(git.bytes("cat-file", "blob", left.blob)):
                continue
        clashes.append(Clash(path, ours, theirs, left))
    return tuple(clashes)
