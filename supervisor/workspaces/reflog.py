"""git's own record of how a ref has moved. Everything here blocks.

A landing names itself there. That outlasts an amend, a reset and a restored state directory.
"""

import re
from datetime import datetime
from typing import NamedTuple

from .git import Git

MAX_ENTRIES = 10_000
_SWITCH = re.compile(r"^HEAD@\{([0-9]+)\} checkout: moving from (\S+) to ", re.MULTILINE)
_LANDING = re.compile(r"longwatch land (\w+)")


class Entry(NamedTuple):
    commit: str
    message: str

    @property
    def landing_id(self) -> str:
        """It is empty if no landing made the entry."""
        return found[1] if (found := _LANDING.match(self.message)) else ""


def message(landing_id: str) -> str:
    return f"longwatch land {landing_id}"


def read(git: Git, ref: str) -> list[Entry]:
    """Newest first. It is empty if there is no such ref."""
    options = (f"-{MAX_ENTRIES}", "--no-show-signature", "--no-color", "--format=%H %gs", "-z")
    output = git.attempt("log", "--walk-reflogs", *options, ref, "--").stdout
    return [
        Entry(*line.partition(" ")[::2])
        for line in output.decode(errors="replace").split("\0")[:-1]
    ]


def checked_out_at(directory: str, moment: datetime) -> str:
    """The branch or commit. It is HEAD if git knows of no switch since, or that branch is gone."""
    git, only = Git(directory), ("--grep-reflog=^checkout: ", f"--max-count={MAX_ENTRIES}")
    log = git.attempt(
        "log", "--walk-reflogs", "--date=unix", "--format=%gd %gs", *only, "HEAD", "--"
    )
    switches = _SWITCH.findall(log.stdout.decode(errors="replace"))
    left = [name for at, name in switches if int(at) >= int(moment.timestamp())]
    return left[-1] if left and git.find(f"{left[-1]}^{{commit}}") else "HEAD"
