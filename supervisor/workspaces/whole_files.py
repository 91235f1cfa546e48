"""Changes a checkout's files so that each is always whole, in its old version or its new one.

So after a kill or a full disk, no half-written file can be taken for an edit. It all blocks.
"""

import contextlib
from collections.abc import Collection
from pathlib import Path, PurePath

from . import restore, stage
from .git import Git, shown
from .trees import changes_between

_RULES = (".gitignore", ".gitattributes")


def switch(git: Git, current: str, wanted: str, kept: Collection[str]) -> None:
    """Go from one tree to the other, with no change to the index. It is safe to repeat."""
    stage.sweep(git)
    spared = set(kept)
    changes = [c for c in changes_between(git, current, wanted) if shown(c.path) not in spared]
    written = [change.path for change in changes if change.new.exists]
    # These come first, since they decide which files are deleted and how the others are written.
    rules = [
        p for p in written if PurePath(p).name in _RULES and has_real_parents(git.directory, p)
    ]
    _write(git, wanted, rules)
    if len(written) < len(changes):
        restore.restore(git, current, wanted, [*spared, *map(shown, written)])
    _write(git, wanted, [path for path in written if path not in rules])


def has_real_parents(top: Path, path: str) -> bool:
    return all(_is_directory(top / parent) for parent in PurePath(path).parents[:-1])


def delete(top: Path, file: Path) -> None:
    """As git would, it removes the directories that become empty."""
    file.unlink()
    with contextlib.suppress(OSError):
        for parent in file.relative_to(top).parents[:-1]:
            (top / parent).rmdir()


def _write(git: Git, tree: str, paths: list[str]) -> None:
    if not paths:
        return
    with restore.with_index_of(git, tree) as private:
        stage.write(private, paths)


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
