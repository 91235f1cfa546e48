"""Writes the files from which a private git directory is made and kept up to date. It blocks."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...processes.confinement.walls import Folder
from .. import folders
from .git_config import GitConfig
from .private_side import GIVEN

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


def write_first(
    folder: Folder, checkout: Path, common: Path, object_format: str, refs: Mapping[str, str]
) -> None:
    first = _emptied(folder.git_given / "first")
    (first / "config").write_text(_CONFIG.format(object_format=object_format))
    (first / "packed-refs").write_bytes(_lines(f"{name} {ref}" for ref, name in refs.items()))
    (first / "hooks").mkdir()
    for hook in (common / "hooks").glob("*"):
        if hook.is_symlink():  # One that leads into the user's checkout leads into this one.
            target = Path(os.path.normpath(hook.parent / hook.readlink()))
            with contextlib.suppress(ValueError):
                target = checkout / target.relative_to(common.parent)
            (first / "hooks" / hook.name).symlink_to(target)
        elif hook.is_file() and hook.suffix != ".sample":
            shutil.copy(hook, first / "hooks")


def write_changes(
    folder: Folder, own: Path, common: Path, config: GitConfig, updates: Mapping[str, str]
) -> None:
    """A ref whose update is empty is deleted."""
    given = folder.git_given
    always, index = _emptied(given / "always"), _emptied(given / "index")
    (always / "info").mkdir()
    for name in _COPIED:
        if source := next((top / name for top in (own, common) if (top / name).is_file()), None):
            shutil.copyfile(source, always / name)
    for source in (own / "index", *own.glob("sharedindex.*")):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(source, index)  # Its time tells git which files it must read again.
    (given / "config.new").write_bytes(config.shared(with_local=True))
    os.replace(given / "config.new", given / "config")
    steps = (f"update {ref} {name}" if name else f"delete {ref}" for ref, name in updates.items())
    (given / "updates").write_bytes(_lines(steps))


def _emptied(path: Path) -> Path:
    folders.delete(path)
    path.mkdir(parents=True)
    return path


def _lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
