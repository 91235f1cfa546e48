"""Makes a tree from a commit and a few changes, at a cost that grows only with the changes.

`git write-tree` would need an index of all the files, and would write all of that again.
"""

import os
from collections.abc import Mapping

from .git import Git, quoted

Entry = tuple[str, str]  # These are a file's mode and its object.

_BRANCH = "refs/longwatch-splicing"  # It is reset before the import ends, so it is never written.
_SETTINGS = {"core.ignoreCase": "false"}


def splice(git: Git, commit: str, changes: Mapping[str, Entry | None]) -> str:
    """A path whose entry is None is removed. With no `commit`, it starts from nothing."""
    if not changes:
        return git.text("rev-parse", f"{commit}^{{tree}}") if commit else git.text("mktree")
    return _import(git, [f"from {commit}"] if commit else [], changes)


def splice_tree(git: Git, tree: str, changes: Mapping[str, Entry | None]) -> str:
    return _import(git, [f'M 040000 {tree} ""'], changes)


def _import(git: Git, start: list[str], changes: Mapping[str, Entry | None]) -> str:
    lines = [f"commit {_BRANCH}", "committer longwatch <> 0 +0000", "data 0", *start]
    lines += [f"D {quoted(path)}" for path, entry in changes.items() if not entry]
    lines += [f"M {' '.join(entry)} {quoted(path)}" for path, entry in changes.items() if entry]
    lines += ['ls ""', "", f"reset {_BRANCH}", "", "done", ""]
    # With --done, a daemon that is killed while it writes this leaves no branch behind.
    listing = git.with_settings(_SETTINGS).text(
        "fast-import", "--quiet", "--done", input=os.fsencode("\n".join(lines))
    )
    return listing.split()[2]
