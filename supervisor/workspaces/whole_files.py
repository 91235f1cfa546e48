"""Changes a checkout's files so that each is always whole, in its old version or its new one.

So after a kill or a full disk, no half-written file can be taken for an edit. It all blocks.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePath

from longwatch.store import disk

from . import restoring
from .git import PRIVATELY, Git, joined, shown
from .trees import changes_between

MAX_SYNCED_ONE_BY_ONE = 500
_STAGE = ".longwatch-landing"  # It is in the checkout, since a rename cannot leave a file system.
_RULES = (".gitignore", ".gitattributes")


def switch(git: Git, current: str, wanted: str, kept: Collection[str]) -> None:
    """Go from one tree to the other, with no change to the index. It is safe to repeat."""
    sweep(git)
    spared = set(kept)
    changes = [c for c in changes_between(git, current, wanted) if shown(c.path) not in spared]
    written = [change.path for change in changes if change.new.exists]
    # These come first, since they decide which files are deleted and how the others are written.
    rules = [
        p for p in written if PurePath(p).name in _RULES and has_real_parents(git.directory, p)
    ]
    _write(git, wanted, rules)
    if len(written) < len(changes):
        restoring.restore(git, current, wanted, [*spared, *map(shown, written)])
    _write(git, wanted, [path for path in written if path not in rules])


def sweep(git: Git) -> None:
    """Remove what a `switch` that was killed has left."""
    shutil.rmtree(git.directory / _STAGE / "files", ignore_errors=True)
    shutil.rmtree(git.directory / _STAGE, ignore_errors=True)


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
    stage = git.directory / _STAGE
    try:
        stage.mkdir()
        (stage / ".gitignore").write_text("*\n")
        with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
            private = git.with_settings(PRIVATELY).with_variables(GIT_INDEX_FILE=f"{scratch}/index")
            private.bytes("read-tree", tree)
            options = (f"--prefix={_STAGE}/files/", "--force", "-z", "--stdin")
            private.bytes("checkout-index", *options, input=joined(paths))
        _sync([stage / "files" / path for path in paths])
        for path in paths:
            _make_room(git.directory, path)
            shutil.move(stage / "files" / path, git.directory / path)
    finally:
        sweep(git)


def _sync(files: list[Path]) -> None:
    if len(files) > MAX_SYNCED_ONE_BY_ONE:
        return os.sync()
    for file in files:
        if not file.is_symlink():
            disk.sync_file(file)


def _make_room(top: Path, path: str) -> None:
    """Only empty directories and links give way. No link is followed."""
    for parent in (top / name for name in reversed(PurePath(path).parents[:-1])):
        if not _is_directory(parent):
            parent.mkdir()
    if _is_directory(top / path):
        for directory, _, _ in os.walk(top / path, topdown=False):
            os.rmdir(directory)
    elif (top / path).is_symlink():
        (top / path).unlink()


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
