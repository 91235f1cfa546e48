"""Checks the directory that a session is to work in."""

import os

from ...errors import BadRequestError


def existing_directory(given: str) -> str:
    if "\0" in given:
        raise BadRequestError(f"the directory {given[:1000]!r} does not exist: no name has a NUL")
    try:
        path = os.path.expanduser(given or os.getcwd())
    except FileNotFoundError:
        raise BadRequestError(
            "no cwd was given, and the directory in which the daemon started has been deleted; "
            "give a cwd or a project"
        ) from None
    if not os.path.isabs(path):
        raise BadRequestError(f"the directory {path[:1000]!r} is not an absolute path")
    try:
        os.stat(f"{path}/.")  # This also fails for a file, or a directory that is closed to us.
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        problem = "does not exist" if is_missing else f"cannot be used: {error.strerror}"
        raise BadRequestError(f"the directory {path[:1000]!r} {problem}") from None
    return os.path.normpath(path)
