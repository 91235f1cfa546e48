"""What a checkout's submodules hold that no snapshot does. Everything here blocks."""

import os
from collections.abc import Iterator
from pathlib import Path

from .git import Git, fields
from .trees import SUBMODULE_MODE


def in_index(git: Git, *pathspecs: str) -> list[str]:
    listing = fields(git.bytes("ls-files", "--stage", "-z", "--", *pathspecs))
    return [line.partition("\t")[2] for line in listing if line.startswith(SUBMODULE_MODE)]


def edited(git: Git, *pathspecs: str) -> list[str]:
    """Those that have uncommitted changes."""
    options = ("--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=none", "-unormal")
    status = fields(git.bytes("status", *options, "--", *pathspecs))
    entries = (entry.split(" ", 8) for entry in status if entry.startswith("1 "))
    # A submodule's state is S, and then flags for a new commit, for edits and for new files.
    return [entry[8] for entry in entries if entry[2][2:] != ".."]


def strays(path: Path) -> Iterator[Path]:
    """The files in the directory of one that is not checked out. git never looks into that."""
    return (Path(top, name) for top, _, names in os.walk(path) for name in names)
