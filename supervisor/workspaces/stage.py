"""A folder in a checkout, in which git writes files before each is renamed into its place.

So after a kill or a full disk, no half-written file can be taken for an edit. It all blocks.
"""

import os
import shutil
from pathlib import Path, PurePath

from . import folders
from .git import Git, joined

_NAME = ".longwatch-landing"  # It is in the checkout, since a rename cannot leave a file system.


def write(git: Git, paths: list[str]) -> None:
    """Give the checkout these files, as the index of `git` has them."""
    if not paths:
        return
    top, files = git.directory, git.directory / _NAME / "files"
    sweep(git)
    try:
        (top / _NAME).mkdir()
        (top / _NAME / ".gitignore").write_text("*\n")
        options = (f"--prefix={_NAME}/files/", "--force", "-z", "--stdin")
        git.bytes("checkout-index", *options, input=joined(paths))
        folders.sync([files / path for path in paths])
        for path in paths:
            if not folders.is_folder(files / path):
                _make_room(top, path)
                shutil.move(files / path, top / path)
            elif not folders.is_folder(top / path):  # A submodule gets only an empty directory.
                _make_room(top, path)
                (top / path).unlink(missing_ok=True)
                (top / path).mkdir()
    finally:
        sweep(git)


def sweep(git: Git) -> None:
    """Remove what a `write` that was killed has left."""
    shutil.rmtree(git.directory / _NAME / "files", ignore_errors=True)
    shutil.rmtree(git.directory / _NAME, ignore_errors=True)


def _make_room(top: Path, path: str) -> None:
    """Only empty directories and links give way. No link is followed."""
    for parent in (top / name for name in reversed(PurePath(path).parents[:-1])):
        if not folders.is_folder(parent):
            parent.mkdir()
    if folders.is_folder(top / path):
        for directory, _, _ in os.walk(top / path, topdown=False):
            os.rmdir(directory)
    elif (top / path).is_symlink():
        (top / path).unlink()
