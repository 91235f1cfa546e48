"""Lets a parser look at its CLI's own files, for the login and the trusted folders. It blocks."""

import contextlib
import os

from longwatch.parsers.installation import Installation

from ..config.keys import Provider
from .environment import daemon_environment

MAX_FILE_BYTES = 64 * 1024 * 1024
TOO_LARGE = "\0"  # No format takes this, so such a file counts as one that cannot be understood.


def installation(name: str, provider: Provider) -> Installation:
    return Installation(
        name,
        (*provider.command, *provider.extra_args),
        daemon_environment() | provider.env,
        read_small,
    )


def read_small(path: str) -> str:
    """A repository could put a FIFO, or a link to a device, in a file's place."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            if os.path.getsize(path) > MAX_FILE_BYTES:
                return TOO_LARGE
            with open(path, "rb") as file:
                return file.read().decode(errors="replace")
    return ""
