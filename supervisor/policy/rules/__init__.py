"""`allow_commands`, `deny_commands` and `allow_edits`: what is decided with no person looking.

A rule allows a request only if it covers all that the request would do. In doubt no rule decides,
and a person is asked.

The command line and the child that parses commands both import this package, so it loads only the
standard library until `judge` is called.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...config.command_patterns import Ruling, check_pattern, suggest

if TYPE_CHECKING:
    from longwatch.parsers.descriptions import Description

__all__ = ["Ruling", "check_pattern", "judge", "suggest"]


def judge(
    description: "Description",
    *,
    cwd: str,
    allow_commands: Sequence[str],
    deny_commands: Sequence[str],
    allow_edits: bool,
    protected: Sequence[str],
    is_bash: bool = True,
) -> Ruling | None:
    """None if no rule decides. It blocks.

    `description` is that of a request as it is stored, with the diff that the daemon made.
    `protected` has the relative names, besides `.git`, that `allow_edits` does not cover.
    """
    from . import requests

    if description.kind == "run":
        return requests.judge_command(description, is_bash, cwd, allow_commands, deny_commands)
    if description.kind == "edit" and allow_edits:
        return requests.judge_edit(description, cwd, protected)
    return None
