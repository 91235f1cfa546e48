"""`files/`: which git objects hold a worktree's files, for each turn and as last seen.

Each record is replaced whole. The files themselves are in `snapshots.git` and in the repository.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct

from .. import disk
from ..errors import CorruptError
from ..layout import Layout
from ..record_file import RecordFile
from ..repairs import Repair

T = TypeVar("T")
Stamp = tuple[int, int, int]  # These are a file's time of writing, its size and its mode.


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    tree: str  # It holds every file that is not ignored, whether committed or not.
    head: str = ""
    base: str = ""  # This is the commit at which the branch had left its base.
    left_out: tuple[str, ...] = ()  # These were too large, unreadable, or nested repositories.
    raw: str = ""  # This tree has the true bytes of the files that git converts, as for LFS.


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
    saved_in: str = ""  # This folder has a copy of each replaced file that no turn's snapshot has.
    landings: tuple[str, ...] = ()  # What these sessions landed on the branch meanwhile stays.
    request_id: str = ""
    is_done: bool = False
    has_failed: bool = False  # It was given up, so only some of the files may have changed.


class Arrival(Struct, frozen=True, kw_only=True):
    """Another session's landing on this one's branch. It is written before the branch moves."""

    number: int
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
    is_outdated: bool = False  # A snapshot has failed since `latest`.
    # A check or a setup ran after `latest`, between these times in nanoseconds.
    command_ran: tuple[int, int] | None = None
    checked_id: str = ""  # What this answer's check wrote has been dealt with.
    checked_tree: str = ""  # That check left these files.


_WORKSPACE = RecordFile(
    "sessions/*/files/workspace.json",
    Workspace,
    "the last turn's snapshot stands in until the next is taken",
    oldest=0,
    stand_in=lambda path: read_workspace(Layout(path.parents[3]), path.parents[1].name),
)
_TURN = RecordFile(
    "sessions/*/files/turn-*.json", TurnFiles, "that turn is lost to `diff` and `undo`", oldest=0
)
_BYPRODUCTS = RecordFile(
    "sessions/*/files/byproducts.json",
    dict[str, Stamp],
    "files that a check wrote now count as the agent's, so look at `diff` before you land",
)
_ARRIVAL = RecordFile(
    "sessions/*/files/arrival-*.json",
    Arrival,
    "`undo` is refused, since it cannot tell what another session landed here",
    oldest=0,
    mended_by="person",
)


def read_workspace(layout: Layout, session_id: str) -> Workspace:
    """For a damaged record, the last turn's stands in until the next snapshot."""
    try:
        return _WORKSPACE.find(layout.workspace(session_id)) or Workspace()
    except CorruptError:
        turns = [turn for turn in _turns(layout, session_id) if turn.turn_id]
        last = turns[-1] if turns else TurnFiles(number=0, turn_id="")
        latest = next((turn.after for turn in reversed(turns) if turn.after), None)
        return Workspace(turns=last.number, turn_id=last.turn_id, latest=latest, is_outdated=True)


def write_workspace(layout: Layout, session_id: str, workspace: Workspace) -> None:
    _write(_WORKSPACE, layout.workspace(session_id), workspace)


def read_turn(layout: Layout, session_id: str, number: int) -> TurnFiles | None:
    try:
        return _TURN.find(path := layout.turn_files(session_id, number))
    except CorruptError:
        return TurnFiles(number=number, turn_id="", error=f"the record {path} is damaged")


def write_turn(layout: Layout, session_id: str, turn: TurnFiles) -> None:
    _write(_TURN, layout.turn_files(session_id, turn.number), turn)


def find_turn(layout: Layout, session_id: str, turn_id: str) -> TurnFiles | None:
    """It looks at the newest first."""
    numbers = range(read_workspace(layout, session_id).turns, 0, -1)
    turns = (read_turn(layout, session_id, number) for number in numbers)
    return next((turn for turn in turns if turn and turn.turn_id == turn_id), None)


def all_snapshots(layout: Layout, session_id: str) -> Iterator[Snapshot]:
    """Every one that a record names, with repeats."""
    workspace = read_workspace(layout, session_id)
    if workspace.undo:
        yield from (workspace.undo.replaced, workspace.undo.restored)
    yield from filter(None, [workspace.latest])
    for turn in _turns(layout, session_id):
        yield from filter(None, (turn.before, turn.after))


def read_byproducts(layout: Layout, session_id: str) -> dict[str, Stamp]:
    """Without a sound record, every file counts as work."""
    with contextlib.suppress(FileNotFoundError, CorruptError):
        stamps = _BYPRODUCTS.read(_byproducts(layout, session_id))
        return {os.fsdecode(unquote_to_bytes(name)): stamp for name, stamp in stamps.items()}
    return {}


def write_byproducts(layout: Layout, session_id: str, stamps: Mapping[str, Stamp]) -> None:
    """A file's name can be any bytes, so it is written as in a URL."""
    encoded = {quote(os.fsencode(path)): stamp for path, stamp in stamps.items()}
    _write(_BYPRODUCTS, _byproducts(layout, session_id), encoded)


def read_arrivals(layout: Layout, session_id: str) -> list[Arrival]:
    """The oldest is first. A damaged one raises, since an undo would remove what it brought."""
    paths = layout.workspace(session_id).parent.glob("arrival-*.json")
    return sorted(map(_ARRIVAL.read, paths), key=lambda one: one.number)


def write_arrival(layout: Layout, session_id: str, source: str, tip: str, commit: str) -> None:
    turns = read_workspace(layout, session_id).turns
    number = len([*layout.workspace(session_id).parent.glob("arrival-*.json")])
    arrival = Arrival(number=number, session=source, turns=turns, tip=tip, commit=commit)
    keep_arrival(layout, session_id, arrival)


def keep_arrival(layout: Layout, session_id: str, arrival: Arrival) -> None:
    _write(
        _ARRIVAL, layout.workspace(session_id).with_name(f"arrival-{arrival.commit}.json"), arrival
    )


def saved_in(layout: Layout, session_id: str, name: str = "") -> Path:
    """This has copies of what the undo or landing of that name replaced, and no snapshot holds."""
    return layout.session(session_id) / "undone" / name


def damage(layout: Layout, session_id: str) -> Iterator[Repair]:
    """What the daemon must do without. Each turn's record is looked at only when it is wanted."""
    for kind in (_WORKSPACE, _BYPRODUCTS, _ARRIVAL):
        folder = layout.workspace(session_id).parent
        for path in sorted(folder.glob(kind.pattern.rpartition("/")[2])):
            try:
                kind.read(path)
            except CorruptError:
                yield Repair(session_id, f"{path} is damaged", kind.remedy)


def _turns(layout: Layout, session_id: str) -> list[TurnFiles]:
    names = disk.list_names(layout.workspace(session_id).parent)
    numbers = (int(match[1]) for name in names if (match := re.fullmatch(r"turn-(\d+).json", name)))
    return [turn for number in sorted(numbers) if (turn := read_turn(layout, session_id, number))]


def _byproducts(layout: Layout, session_id: str) -> Path:
    return layout.workspace(session_id).with_name("byproducts.json")


def _write(kind: RecordFile[T], path: Path, record: T) -> None:
    disk.make_child(path.parent)
    kind.write(path, record)
