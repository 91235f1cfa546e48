"""The process that judges one command. It reads a case as JSON, and prints the ruling or null.

The grammar is native code that is given a model's text, so it runs where a crash or a hang harms
nothing, and where it takes none of the idle daemon's memory.
"""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...config import command_patterns as patterns
from ...config.command_patterns import Ruling, Word
from . import shell


def judge_script(
    script: str, cwd: str, directory: str, allow: Sequence[str], deny: Sequence[str]
) -> Ruling | None:
    """The script starts in `directory`, and the session's own is `cwd`. Both are real paths."""
    for words in shell.apparent_commands(script) if deny else ():
        if denying := next((one for one in deny if patterns.denies(one, words)), None):
            return Ruling(False, _named("deny_commands", [denying]))
    needed, places = [], {directory}
    try:
        for command in shell.all_commands(script):
            if any(patterns.may_deny(one, command) for one in deny):
                return None
            if command[0].text == "cd":
                # It may fail or be in a subshell, so the earlier places remain possible.
                places |= _destinations(command[1:], places, cwd)
            elif allowing := next((one for one in allow if patterns.allows(one, command)), None):
                needed.append(allowing)
            else:
                return None
    except shell.Doubt:
        return None
    return Ruling(True, _named("allow_commands", needed)) if needed else None


def _destinations(arguments: Sequence[Word], places: set[str], cwd: str) -> set[str]:
    """Where a `cd` can lead. It needs no pattern, as long as that is inside `cwd`."""
    if len(arguments) != 1:
        raise shell.Doubt
    target, is_exact = arguments[0]
    # Some agents keep one shell for all commands, so nobody knows where `..` leads.
    if not is_exact or target.startswith(("-", "+")) or ".." in target.split("/"):
        raise shell.Doubt
    reached = {os.path.realpath(os.path.join(place, target)) for place in places}
    existing = set(filter(os.path.isdir, reached))
    if not existing or not all(Path(place).is_relative_to(cwd) for place in reached):
        raise shell.Doubt
    return existing


def _named(key: str, used: Iterable[str]) -> str:
    return f"{key} " + ", ".join(json.dumps(one, ensure_ascii=False) for one in dict.fromkeys(used))


if __name__ == "__main__":
    print(json.dumps(judge_script(**json.load(sys.stdin))))
