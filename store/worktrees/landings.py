"""The landing that is under way, and what a session's earlier ones left to remember."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from msgspec import Struct

from .. import disk
from ..errors import CorruptError
from ..layout import Layout
from ..records import Moment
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
    # git was to write in this checkout, or in none if it is empty. Earlier releases did not say.
    checkout: str | None = None
    host: str = ""  # The base is this session's branch.
    notes: tuple[str, ...] = ()
    # The work goes up to this answer or check, and this undo. Earlier releases did not say.
    last_turn_id: str | None = None
    last_undo_id: str = ""
    began_at: Moment | None = None  # It has what guests in the worktree had done by then.


class StoredClash(Struct, frozen=True):
    """A conflict with no markers. Each version is a mode and a blob, if it has the file."""

    path: str  # It can be any bytes, so it is written as in a URL.
    ours: tuple[str, str] | None
    theirs: tuple[str, str] | None
    left: tuple[str, str] | None


class Landings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    landed: Intent | None = None  # This is the last one.
    handed_over: Intent | None = None  # The agent was asked to resolve this conflict.
    pushed: str = ""  # This commit was the last to be pushed for a pull request.
    request_id: str = ""  # This is the last request that had an id and an effect.
    answer: dict[str, object] = {}
    # A landing last brought the branch and the files to this commit. A backup restores this with
    # the files, while the branch stays where it is.
    reached: str = ""
    clashes: tuple[StoredClash, ...] = ()  # These arose when the worktree was made again.
    # git forgets HEAD's reflog with a worktree. These are its commits and messages, newest first.
    earlier_reflog: tuple[tuple[str, str], ...] = ()


class Copy(Struct, frozen=True):
    """A file that a project's `copy` brought, known only by digests."""

    name: str  # It starts at the session's directory.
    size: int
    digest: str
    pieces: tuple[str, ...] = ()  # These are of its lines and its long words.


class Copies(Struct, frozen=True):
    files: tuple[Copy, ...] = ()


def read_intent(layout: Layout, session_id: str) -> Intent | None:
    with contextlib.suppress(FileNotFoundError):
        return disk.read_json(layout.landing_intent(session_id), Intent)
    return None


def write_intent(layout: Layout, session_id: str, intent: Intent) -> None:
    disk.write_json(layout.landing_intent(session_id), intent)


def clear_intent(layout: Layout, session_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        layout.landing_intent(session_id).unlink()
        disk.sync_directory(layout.session(session_id))


def sessions_to_recover(layout: Layout) -> list[str]:
    """Those whose landing was cut off, or that have a damaged record of one."""
    cut = layout.session_ids_with(layout.landing_intent("any").name)
    others = layout.session_ids_with(layout.landings("any").name)
    return [*cut, *(one for one in others if one not in cut and damage(layout, one))]


def read_landings(layout: Layout, session_id: str) -> Landings:
    with contextlib.suppress(FileNotFoundError):
        return disk.read_json(layout.landings(session_id), Landings)
    return Landings()


def write_landings(layout: Layout, session_id: str, landings: Landings) -> None:
    disk.write_json(layout.landings(session_id), landings)


def copies_path(layout: Layout, session_id: str) -> Path:
    return layout.session(session_id) / "copied.json"


def read_copies(layout: Layout, session_id: str) -> Copies:
    with contextlib.suppress(FileNotFoundError):
        return disk.read_json(copies_path(layout, session_id), Copies)
    return Copies()


def write_copies(layout: Layout, session_id: str, copies: Copies) -> None:
    disk.write_json(copies_path(layout, session_id), copies)


def add_copies(layout: Layout, session_id: str, files: Collection[Copy]) -> None:
    if files:
        known = read_copies(layout, session_id).files
        write_copies(layout, session_id, Copies(tuple(dict.fromkeys((*known, *files)))))


def damage(layout: Layout, session_id: str) -> list[CorruptError]:
    found = []
    for read in (read_intent, read_landings, read_copies):
        try:
            read(layout, session_id)
        except CorruptError as error:
            found.append(error)
    return found


def set_aside(damaged: Path) -> Path:
    kept = damaged.replace(damaged.with_name(f"{damaged.name}.damaged"))
    disk.sync_directory(kept.parent)
    return kept
