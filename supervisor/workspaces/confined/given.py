"""Writes the files from which a private git directory is made and kept up to date. It blocks."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from longwatch.store import disk

from ...processes.confinement.walls import Folder, write_if_changed
from .. import folders
from ..git import Git
from .git_config import GitConfig
from .private_side import BORROWED, GIVEN, places

_COPIED = ("info/exclude", "info/attributes", "info/sparse-checkout", "shallow")
_CONFIG = f"""\
[core]
    repositoryFormatVersion = 1
    bare = false
    logAllRefUpdates = true
    # Root has another number inside, and git would read every file again for that.
    checkStat = minimal
[extensions]
    objectFormat = {{object_format}}
[gc]
    auto = 0
[maintenance]
    auto = false
[include]
    path = {GIVEN}/config
"""


class RefUpdate(NamedTuple):
    """It happens only if the ref is at `old`, so the agent's own moves stay. Empty is absent."""

    ref: str
    old: str
    new: str


def make(directory: Path, real: Git, refs: Mapping[str, str], ref: str, head: str) -> str:
    """It appears whole or not at all. It returns the tree that is staged in it."""
    own, common, _ = places(real)
    new = _emptied(disk.temporary_name(directory))
    try:
        for name in ("refs/heads", "objects/info", "hooks"):
            (new / name).mkdir(parents=True)
        (new / "config").write_text(_CONFIG.format(object_format=real.object_store()[0]))
        (new / "packed-refs").write_bytes(_lines(f"{name} {each}" for each, name in refs.items()))
        (new / "objects/info/alternates").write_text(f"{BORROWED}/objects\n")
        (new / "HEAD").write_bytes(_lines([f"ref: {ref}" if ref else head]))
        _copy_hooks(common, real.directory, new / "hooks")
        _copy_patterns(own, common, new)
        tree = _copy_index(own, new, real)
        folders.sync([new / name for name in folders.files_under(new)])
        folders.move(new, directory)
    finally:
        folders.delete(new)
    return tree


def write_settings(folder: Folder, config: GitConfig) -> None:
    write_if_changed(folder.git_given / "config", config.shared(with_local=True))


def copy_index(folder: Folder, real: Git) -> str:
    """It returns the tree that is staged, which is empty while there are conflicts."""
    return _copy_index(places(real)[0], _emptied(folder.git_given / "index"), real)


def write_updates(
    folder: Folder, real: Git, updates: Collection[RefUpdate], *, with_hooks: bool
) -> None:
    own, common, _ = places(real)
    _copy_patterns(own, common, always := _emptied(folder.git_given / "always"))
    if with_hooks:
        _copy_hooks(common, real.directory, _emptied(always / "hooks"))
    # A deleted `fix` must be out of the way of a new `fix/login`.
    deleted = (f"delete {ref} {old}" for ref, old, new in updates if not new)
    moved = (f"update {ref} {new} {old or '0' * len(new)}" for ref, old, new in updates if new)
    (folder.git_given / "deleted").write_bytes(_lines(deleted))
    (folder.git_given / "moved").write_bytes(_lines(moved))


def _copy_hooks(common: Path, checkout: Path, target: Path) -> None:
    for hook in (common / "hooks").glob("*"):
        if hook.is_symlink():  # One that leads into the user's checkout leads into this one.
            end = Path(os.path.normpath(hook.parent / hook.readlink()))
            with contextlib.suppress(ValueError):
                end = checkout / end.relative_to(common.parent)
            (target / hook.name).symlink_to(end)
        elif hook.is_file() and hook.suffix != ".sample":
            shutil.copy(hook, target)


def _copy_patterns(own: Path, common: Path, target: Path) -> None:
    (target / "info").mkdir()
    for name in _COPIED:
        if source := next((top / name for top in (own, common) if (top / name).is_file()), None):
            shutil.copyfile(source, target / name)


def _copy_index(own: Path, target: Path, real: Git) -> str:
    for source in (own / "index", *own.glob("sharedindex.*")):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(source, target)  # Its time tells git which files it must read again.
    copy = real.with_variables(GIT_INDEX_FILE=str(target / "index"))
    return copy.attempt("write-tree").stdout.decode().strip()


def _emptied(path: Path) -> Path:
    folders.delete(path)
    path.mkdir(parents=True)
    return path


def _lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
