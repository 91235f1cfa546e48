"""`files/`: which git objects hold a worktree's files, for each turn and as last seen.

Each record is replaced whole. The files themselves are in the repository.
"""

import contextlib
from pathlib import Path

from msgspec import Struct

from . import disk
from .errors import CorruptError
from .layout import Layout


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    tree: str  # It holds every file that is not ignored, whether committed or not.
    head: str = ""
    base: str = ""  # This is the commit at which the branch had left its base.
    left_out: tuple[str, ...] = ()  # These were too large, unreadable, or nested repositories.
    raw: str = ""  # This tree has the true bytes of the files that git converts, as for LFS.
    byproducts: int = 0  # So many files were written only by a check or a setup, and are not in it.


class Changes(Struct, frozen=True):
    files: int = 0
    added: int = 0
    removed: int = 0

    def __str__(self) -> str:
        files = "1 file" if self.files == 1 else f"{self.files:,} files"
        return f"{files}, +{self.added:,} \N{MINUS SIGN}{self.removed:,}"


class TurnFiles(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Turn N is the Nth answer of the conversation."""

    number: int
    turn_id: str
    before: Snapshot | None = None
    after: Snapshot | None = None
    changes: Changes | None = None
    error: str = ""  # This is why the files were not recorded.


class Undo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is written before any file is touched, so that the next daemon can finish it."""

    id: str
    replaced: Snapshot
    restored: Snapshot
    moment: str  # It finishes the sentence "The files are as they were …".
    changes: Changes
    kept: tuple[str, ...] = ()  # These differ, and are left as they are.
    edited: tuple[str, ...] = ()  # These were changed after the last turn, and are replaced too.
    request_id: str = ""
    is_done: bool = False


class Arrival(Struct, frozen=True, kw_only=True):
    """Another session's landing on this one's branch. It is written before the branch moves."""

    session: str
    turns: int  # This many turns came before it.
    tip: str
    commit: str


class Workspace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    turns: int = 0  # This many answers have been dealt with.
    turn_id: str = ""  # This is the last of them.
    latest: Snapshot | None = None
    changes: Changes | None = None  # These are between the base and `latest`.
    undo: Undo | None = None  # This is the last one.


def read_workspace(layout: Layout, session_id: str) -> Workspace:
    """A damaged record counts as none, since the next snapshot makes it again."""
    with contextlib.suppress(FileNotFoundError, CorruptError):
        return disk.read_json(layout.workspace(session_id), Workspace)
    return Workspace()


def write_workspace(layout: Layout, session_id: str, workspace: Workspace) -> None:
    _write(layout.workspace(session_id), workspace)


def read_turn(layout: Layout, session_id: str, number: int) -> TurnFiles | None:
    with contextlib.suppress(FileNotFoundError, CorruptError):
        return disk.read_json(layout.turn_files(session_id, number), TurnFiles)
    return None


def write_turn(layout: Layout, session_id: str, turn: TurnFiles) -> None:
    _write(layout.turn_files(session_id, turn.number), turn)


def find_turn(layout: Layout, session_id: str, turn_id: str) -> TurnFiles | None:
    """It looks at the newest first."""
    numbers = range(read_workspace(layout, session_id).turns, 0, -1)
    turns = (read_turn(layout, session_id, number) for number in numbers)
    return next((turn for turn in turns if turn and turn.turn_id == turn_id), None)


def write_arrival(layout: Layout, session_id: str, source: str, tip: str, commit: str) -> None:
    turns = read_workspace(layout, session_id).turns
    arrival = Arrival(session=source, turns=turns, tip=tip, commit=commit)
    _write(layout.workspace(session_id).with_name(f"arrival-{commit}.json"), arrival)


def _write(path: Path, record: Struct) -> None:
    # No parent is made, so a session that was removed meanwhile stays removed.
    with contextlib.suppress(FileExistsError):
        path.parent.mkdir(disk.DIRECTORY_MODE)
        disk.sync_directory(path.parent.parent)
    disk.write_json(path, record)
