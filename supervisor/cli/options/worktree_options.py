"""The flags that give a new session a worktree, and what a person is told when it is made."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ...client.placement import Placement, origin_of
from ...client.transport import ApiError, Json
from ...wording.text import plural
from ..connection import Client
from ..group import as_text

COMMIT_CHARS = 12

_OPTIONS = (
    click.option(
        "--worktree/--no-worktree",
        default=None,
        help="Give a new session its own git worktree and branch. Default: as its project says.",
    ),
    click.option(
        "--base",
        metavar="REF",
        callback=as_text,
        help="The branch, tag or commit that the worktree starts from. It implies --worktree.",
    ),
)


def worktree_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags. The command gets them as `placement`."""

    @functools.wraps(command)
    def gathered(*arguments: Any, **flags: Any) -> None:
        placement = Placement(flags.pop("worktree"), flags.pop("base"))
        if placement.base == "":  # An unset shell variable must not put work in the checkout.
            raise click.UsageError("--base is empty; give a branch, a tag or a commit")
        if placement.base and placement.worktree is False:
            raise click.UsageError("--base is where a worktree starts, so --no-worktree has none")
        command(*arguments, placement=placement, **flags)

    decorated: Callable[..., None] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def is_elsewhere(summary: Json) -> bool:
    """Whether the current directory is in neither the session's repository nor its worktree."""
    here = Path.cwd()
    places = (Path(summary[key]).resolve() for key in ("repository", "cwd") if summary.get(key))
    return not any(map(here.is_relative_to, places))


def introduction(client: Client, summary: Json) -> list[str]:
    """The lines that say what a new session's worktree holds. There are none if it has none."""
    lines: list[str] = []
    if not summary["branch"]:
        return lines
    with contextlib.suppress(ApiError):  # The work is under way, and matters more.
        origin = origin_of(client, summary["id"])
        commit = origin["base_commit"][:COMMIT_CHARS]
        start = (
            f"commit {commit}" if summary["base"] == commit else f"{summary['base']} at {commit}"
        )
        lines.append(f"made the branch {summary['branch']} from {start}")
        if count := origin["uncommitted"]:
            lines.append(
                f"warning: {summary['repository']} has uncommitted changes in "
                f"{plural(count, 'path')}, which the worktree does not have"
            )
    return lines
