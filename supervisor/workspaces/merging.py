"""Merges trees without touching any checkout, index or branch. Everything here blocks.

`git merge-tree --write-tree` would need git 2.38, and 2.40 to be given a base. So this merges in a
private index and an empty directory, into which git writes only the files that differ.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from .git import Git, GitError, fields, shown
from .snapshots import PRIVATELY

OUR_LABEL, THEIR_SUFFIX = "this session", " as it is now"
MAX_EXPLANATION_CHARS = 8000
# Only our own labels count, so a file that is about conflict markers can be landed.
_BASE_LABEL = "constructed merge base"  # git chooses this one.
_MARKER = f"^(<<<<<<<+ {OUR_LABEL}|[|]{{7,}} {_BASE_LABEL}|>>>>>>>+ [^ ]+{THEIR_SUFFIX})"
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


class Merged(NamedTuple):
    tree: str  # Where there are conflicts, its files have markers.
    conflicts: tuple[str, ...] = ()
    unmarked: str = ""  # With conflicts, this tree has our side of each.
    explanation: str = ""


def tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", "--verify", f"{commit}^{{tree}}")


def merge(git: Git, base: str, ours: str, theirs: str, their_name: str) -> Merged:
    """Each of the three is a tree or a commit."""
    base, ours, theirs = git.resolve(*(f"{name}^{{tree}}" for name in (base, ours, theirs)))
    if base == ours or theirs in (base, ours):
        return Merged(theirs if base == ours else ours)
    with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
        (files := Path(scratch, "files")).mkdir()
        variables = {
            "GIT_DIR": git.text("rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(files),
            "GIT_INDEX_FILE": f"{scratch}/index",
            f"GITHEAD_{ours}": OUR_LABEL,
            f"GITHEAD_{theirs}": their_name + THEIR_SUFFIX,
            "LC_ALL": "C",
        }
        private = Git(files, variables, _SETTINGS)
        private.bytes("read-tree", ours)
        result = private.attempt("merge-recursive", base, "--", ours, theirs)
        if result.returncode == 0:
            return Merged(private.text("write-tree"))
        said = (result.stdout + result.stderr).decode(errors="replace")
        if result.returncode != 1:
            raise GitError(f"git cannot merge with {their_name}: {said.strip()[-2000:]}")
        conflicts = _take_our_side(private)
        unmarked = private.text("write-tree")
        private.bytes("add", "--force", "--ignore-removal", ".")
        lines = (line for line in said.splitlines() if line.startswith(("CONFLICT", "warning")))
        explanation = "\n".join(lines)[:MAX_EXPLANATION_CHARS]
        return Merged(private.text("write-tree"), conflicts, unmarked, explanation)


def marked_files(git: Git, base: str, tree: str) -> tuple[str, ...]:
    """The files that still have markers from `merge`."""

    def differing(*options: str) -> list[str]:
        plain = ("-r", "-z", "--name-only", "--no-renames", "--no-textconv", "--diff-filter=d")
        return fields(git.bytes("diff-tree", *plain, *options, base, tree))

    def has_marker(path: str) -> bool:  # A diff also matches where a marker was taken away.
        return git.succeeds("grep", "-qE", _MARKER, tree, "--", f":(literal){path}")

    return tuple(shown(path) for path in differing(f"-G{_MARKER}") if has_marker(path))


def _take_our_side(private: Git) -> tuple[str, ...]:
    """Settle each conflict in the index, and name its path."""
    entries: dict[str, str] = {}
    for line in fields(private.bytes("ls-files", "--unmerged", "-z")):
        entry, path = line.split("\t", 1)
        mode, blob, stage = entry.split()
        entries.setdefault(path, f"0 {blob}\t{path}\0")  # A mode of 0 removes every stage.
        if stage == "2":
            entries[path] += f"{mode} {blob}\t{path}\0"
    settled = os.fsencode("".join(entries.values()))
    private.bytes("update-index", "-z", "--index-info", input=settled)
    return tuple(map(shown, entries))
