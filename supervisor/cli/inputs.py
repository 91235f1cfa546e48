"""What a command is given: its words, its stdin and its directory. None is dropped in silence."""

import fcntl
import os
import select
import stat
import sys
import termios
from collections.abc import Sequence

from ..errors import BadRequestError, TooLargeError
from .output.terminal import note

STDIN = 0
MAX_STDIN_BYTES = 64 * 1024 * 1024  # the daemon's own limit is far lower, unless it was raised
REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


def decoded(data: bytes, what: str) -> str:
    text = data.decode("utf-8-sig", errors="replace")
    if text.count(REPLACEMENT) > data.count(REPLACEMENT.encode()):
        note(f"warning: {what} has bytes that are not UTF-8; they were replaced with {REPLACEMENT}")
    return text


def typed_text(text: str, what: str = "an argument") -> str:
    """Python keeps the bytes that it could not decode as surrogates, which JSON cannot carry."""
    return decoded(text.encode(errors="surrogateescape"), what)


def read_prompt(words: Sequence[str], attached: Sequence[str]) -> str:
    """The words of a message, followed by stdin if one of them is `-`."""
    typed = typed_text(" ".join(word for word in words if word != "-"))
    if "-" in words:
        return "\n\n".join(filter(None, (typed, read_stdin("the message"))))
    if (typed or attached) and has_unread_stdin() and not any(map(_is_stdin, attached)):
        note(
            "warning: stdin was not read, and is not in the message; "
            "add - as an argument to send it, or </dev/null if that is intended"
        )
    return typed


def has_unread_stdin() -> bool:
    """Whether stdin is a pipe or a file that has more to give. Nothing is taken from it."""
    if sys.stdin is None:
        return False
    mode = os.fstat(STDIN).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISREG(mode)):
        return False
    if not select.select([STDIN], [], [], 0)[0]:
        return True  # Its writer is still there, and may only be slow.
    return any(fcntl.ioctl(STDIN, termios.FIONREAD, bytes(4)))


def working_directory(cwd: str | None) -> str:
    directory = os.path.abspath(os.path.expanduser(cwd or "."))
    try:
        directory.encode()
    except UnicodeEncodeError:
        raise BadRequestError(
            f"the directory {directory!r} has a name that is not UTF-8; "
            "rename it, or choose another with --cwd"
        ) from None
    return directory


def directory_on(host: str, cwd: str | None) -> str:
    """With no host, it is this one. The current directory means nothing on another."""
    if not host:
        return working_directory(cwd)
    if not (cwd and cwd.startswith(("/", "~"))):
        raise BadRequestError(
            f"say where on {host} the session works: give --project, or --cwd with a whole path"
        )
    return typed_text(cwd, "--cwd")


def read_stdin(what: str) -> str:
    if sys.stdin is None:
        raise BadRequestError("- stands for stdin, which is closed")
    if sys.stdin.isatty():
        note(f"reading {what} from the terminal; Ctrl-D ends it")
    if len(data := sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)) > MAX_STDIN_BYTES:
        raise TooLargeError("stdin is far over the limit for a message; use --attach")
    if not data:
        note("warning: - stands for stdin, which was empty")
    return decoded(data, "stdin").replace("\r\n", "\n").removesuffix("\n")


def _is_stdin(name: str) -> bool:
    return os.path.samestat(os.stat(name), os.fstat(STDIN))
