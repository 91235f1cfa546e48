"""What a checkout had checked out earlier. It blocks."""

import re
from datetime import datetime

from .git import Git

MAX_SWITCHES = 10_000

_SWITCH = re.compile(r"^HEAD@\{([0-9]+)\} checkout: moving from (\S+) to ", re.MULTILINE)


def checked_out_at(directory: str, moment: datetime) -> str:
    """A branch or a commit. It is HEAD if git knows of no switch since, or that branch is gone."""
    git, only = Git(directory), ("--grep-reflog=^checkout: ", f"--max-count={MAX_SWITCHES}")
    log = git.attempt(
        "log", "--walk-reflogs", "--date=unix", "--format=%gd %gs", *only, "HEAD", "--"
    )
    switches = _SWITCH.findall(log.stdout.decode(errors="replace"))
    left = [name for at, name in switches if int(at) >= int(moment.timestamp())]
    return left[-1] if left and any(git.resolve(f"{left[-1]}^{{commit}}")) else "HEAD"
