"""The landing that is under way, and what a session's earlier ones left to remember."""

import contextlib
from typing import Literal

from msgspec import Struct

from . import disk
from .errors import CorruptError
from .layout import Layout
from .snapshots import Changes

# commit: the hooks run and the commit is made, which changes no branch
# move:   the base, and its checkout, move to the commit
# follow: the session's branch and files move to the commit
# tell:   the session's records, and its agent, learn of it
Step = Literal["commit", "move", "follow", "tell"]


class Intent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is written before each step, so that the next daemon can finish or take back that step."""

    id: str  # It marks the landing's processes, and is the id of a message about a conflict.
    kind: Literal["land", "resolve", "pull_request"]
    step: Step
    branch: str  # This is the base's name, without `refs/heads/`.
    tip: str = ""  # The base was at this commit.
    commit: str = ""
    old_files: str = ""  # The worktree goes from this tree to the next.
    new_files: str = ""
    changes: Changes | None = None
    conflicts: tuple[str, ...] = ()
    explanation: str = ""  # This is what git said of the conflicts.


class Landings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    landed: Intent | None = None  # This is the last one.
    handed_over: Intent | None = None  # The agent was asked to resolve this conflict.
    pushed: str = ""  # This commit was the last to be pushed for a pull request.
    request_id: str = ""  # This is the last request that had an id and an effect.
    answer: dict[str, object] = {}


def read_intent(layout: Layout, session_id: str) -> Intent | None:
    """A damaged one counts as none. Work that is in the base already is not landed again."""
    with contextlib.suppress(FileNotFoundError, CorruptError):
        return disk.read_json(layout.landing_intent(session_id), Intent)
    return None


def write_intent(layout: Layout, session_id: str, intent: Intent) -> None:
    disk.write_json(layout.landing_intent(session_id), intent)


def clear_intent(layout: Layout, session_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        layout.landing_intent(session_id).unlink()
        disk.sync_directory(layout.session(session_id))


def sessions_with_intent(layout: Layout) -> list[str]:
    return layout.session_ids_with(layout.landing_intent("any").name)


def read_landings(layout: Layout, session_id: str) -> Landings:
    with contextlib.suppress(FileNotFoundError, CorruptError):
        return disk.read_json(layout.landings(session_id), Landings)
    return Landings()


def write_landings(layout: Layout, session_id: str, landings: Landings) -> None:
    disk.write_json(layout.landings(session_id), landings)
