"""What a request will do to a file, as a function of what the file holds.

Each CLI edits in its own way, and only its parser knows how. The daemon reads the files.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

Contents = str | None  # None stands for no file.

BOM = "\ufeff"

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@")


class UnknownEffectError(Exception):
    """The result cannot be known. The message completes a sentence that ends with "since"."""

    def __init__(self, reason: str, *, at_worst: str | None = None, excerpt: str = "") -> None:
        super().__init__(reason)
        self.at_worst = at_worst  # The file may come to hold this.
        self.excerpt = excerpt  # These hunks say more than the change's own.


class FileChange(NamedTuple):
    path: str
    result: Callable[[Contents], Contents]  # It may raise `UnknownEffectError`.
    excerpt: str = ""  # These hunks are shown if the result cannot be known.
    target: str = ""  # The result goes to this path, and the file at `path` is removed.
    # If this is set, `result` holds only for the file as it was at the request, for this reason.
    doubt_if_changed: str = ""


class Hunk(NamedTuple):
    start: int  # This many lines of the file come before it.
    lines: list[tuple[str, str]]  # Each is a mark and a line, with its ending if it has one.

    def side(self, mark: str) -> list[str]:
        return [line for own, line in self.lines if own in (" ", mark)]


def lines_of(text: str) -> list[str]:
    """Only a line feed ends a line, and each line keeps its own."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def read_hunks(diff: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    for line in lines_of(diff):
        if header := _HUNK.match(line):
            hunks.append(Hunk(int(header[1]) - (header[2] != "0"), []))
        elif hunks and line[0] in " +-":
            hunks[-1].lines.append((line[0], line[1:]))
        elif hunks and hunks[-1].lines and line[0] == "\\":
            mark, last = hunks[-1].lines.pop()
            hunks[-1].lines.append((mark, last.removesuffix("\n")))
    return hunks


def patched(text: str, hunks: list[Hunk]) -> str:
    """Each hunk must fit exactly where it says."""
    lines, done, result = lines_of(text), 0, []
    for hunk in hunks:
        old = hunk.side("-")
        if not done <= hunk.start <= len(lines) or lines[hunk.start : hunk.start + len(old)] != old:
            raise UnknownEffectError("the agent's patch does not fit the file as it is now")
        result += lines[done : hunk.start] + hunk.side("+")
        done = hunk.start + len(old)
    return "".join(result + lines[done:])


def keeping_bom(text: str, before: Contents) -> str:
    return BOM + text.removeprefix(BOM) if (before or "").startswith(BOM) else text


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def with_crlf(text: str) -> str:
    return with_lf(text).replace("\n", "\r\n")
