"""The flags that give a new session a worktree."""

from pathlib import Path

import click

from ...client.placement import Placement
from ...client.transport import Json
from ..group import Take, as_text, gathered


def _placement(take: Take) -> Placement:
    placement = Placement(take("worktree"), take("base"), take("branch"))
    if placement.base == "":  # An unset shell variable must not put work in the checkout.
        raise click.UsageError("--base is empty; give a branch, a tag or a commit")
    if placement.base and placement.worktree is False:
        raise click.UsageError("--base is where a worktree starts, so --no-worktree has none")
    if placement.branch == "":
        raise click.UsageError("--branch is empty; give a name")
    if placement.branch and placement.worktree is False:
        raise click.UsageError("--branch is what a worktree is on, so --no-worktree has none")
    return placement


worktree_options = gathered(
    "placement",
    _placement,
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
    click.option(
        "--branch",
        metavar="NAME",
        callback=as_text,
        help="The worktree's branch: a new one, or one to continue. It implies --worktree.",
    ),
)


def is_elsewhere(summary: Json) -> bool:
    """Whether the current directory is in neither the session's repository nor its worktree."""
    here = Path.cwd()
    places = (Path(summary[key]).resolve() for key in ("repository", "cwd") if summary.get(key))
    return not any(map(here.is_relative_to, places))
