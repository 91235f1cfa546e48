"""A repository's `.worktreeinclude`, which lists ignored files that each worktree is to get.

It has the syntax of a `.gitignore`, and is read only in the user's checkout. It all blocks.
"""

import os
from pathlib import Path

from ..errors import ConflictError
from . import ignored_copies
from .git import Git, fields
from .restore import ignored

FILE = ".worktreeinclude"


def top_of(folder: Path) -> Path:
    """The top of the checkout that the folder is in."""
    return next((up for up in (folder, *folder.parents) if os.path.lexists(up / ".git")), folder)


def exists(top: Path) -> bool:
    return (top / FILE).is_file()


def files(top: Path) -> list[str]:
    """Those that match it and that git ignores, by their paths from the top."""
    if not exists(top):
        return []
    git = Git(top).with_settings({"core.fsmonitor": ""})
    listing = git.bytes("ls-files", "-z", "--others", "--ignored", f"--exclude-from={top / FILE}")
    # A name that ends in a slash is a repository of its own.
    matching = {name for name in fields(listing) if not name.endswith("/")}
    names = sorted(ignored(git, matching, even_if_tracked=False))
    try:
        return ignored_copies.within_limits(top, (top / name for name in names))
    except ConflictError as error:
        raise ConflictError(f"{FILE} is read like `copy`, and {error}") from None
