"""Whether a session is to work in a worktree, and whether one that exists does."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..errors import BadRequestError
from .reconnect import read
from .transport import ApiError, Json, Transport, session_path

SHORTEST_COMMIT = 4  # This is git's own limit for an abbreviation.


class Placement(NamedTuple):
    """Its fields are the API's. With None, the project decides, and a name asks for a worktree."""

    worktree: bool | None = None
    base: str | None = None
    branch: str | None = None

    @property
    def is_worktree(self) -> bool:
        return bool(self.worktree) or self.base is not None or self.branch is not None


def origin_of(client: Transport, session: str) -> Json:
    return read(client, session_path(session, "origin"))


def refuse_another(client: Transport, summary: Json, wanted: Placement) -> None:
    """A session stays where it was made, so asking for something else must not pass in silence."""
    if wanted == Placement():
        return
    name, advice = summary["id"], "that cannot be changed, so use a new session"
    if not summary["branch"]:
        if wanted.is_worktree:
            raise BadRequestError(
                f"session {name} has no worktree, and works in {summary['cwd']}; {advice}"
            )
    elif wanted.worktree is False:
        raise BadRequestError(f"session {name} has a worktree, on {summary['branch']}; {advice}")
    elif wanted.branch not in (None, summary["branch"]):
        raise BadRequestError(
            f"session {name} is on {summary['branch']}, not on {wanted.branch}; {advice}"
        )
    elif wanted.base is not None and not _is_base(wanted.base, origin_of(client, name)):
        base = summary["base"] or "a base that was not recorded"
        raise BadRequestError(
            f"session {name} started from {base}, not from {wanted.base}; {advice}"
        )


def refuse_other_dependencies(client: Transport, summary: Json, after: Collection[str]) -> None:
    name, earlier = summary["id"], [*after]
    if not after or {*after} == {*summary["after"]}:
        return
    for other in earlier:
        if other == name:
            raise BadRequestError(
                f"that would be a cycle, in which session {name} waits for itself"
            )
        with contextlib.suppress(ApiError):  # It may have been removed.
            earlier += {*read(client, session_path(other))["after"]} - {*earlier}
    raise BadRequestError(f"session {name} exists, and only a new one can come after others")


def refuse_another_repository(summary: Json, here: str, remedy: str) -> None:
    """A name such as `fix` is soon used again in another repository, for other work."""
    home = summary["repository"] or summary["cwd"]
    if any(Path(here).resolve().is_relative_to(Path(p).resolve()) for p in (home, summary["cwd"])):
        return
    if (repository := repository_of(here)) and repository_of(home) not in ("", repository):
        raise BadRequestError(
            f"session {summary['id']} works in {home}, and you are in another repository; "
            f"choose another name, or {remedy} to go on with that session"
        )


def repository_of(directory: str) -> str:
    """It is the same for all worktrees of one repository, and empty outside any."""
    import subprocess

    command = ["git", "-C", directory, "rev-parse", "--git-common-dir"]
    environment = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        found = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
        return os.path.realpath(Path(directory, os.fsdecode(found).removesuffix("\n")))
    return ""


def _is_base(name: str, origin: Json) -> bool:
    is_commit = len(name) >= SHORTEST_COMMIT and origin["base_commit"].startswith(name)
    return is_commit or name in origin["base_names"]
