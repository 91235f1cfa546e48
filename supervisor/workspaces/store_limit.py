"""Keeps the store of a session's snapshots within its limit. Everything here blocks.

The caller holds the session's files.
"""

import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.worktrees.snapshots import (
    TurnFiles,
    all_snapshots,
    read_turn,
    read_workspace,
    write_turn,
)

from ..config.quantities import Size
from . import objects

MAX_SIZE = Size(256 * 1024 * 1024)
MAX_FILES = 2000  # git is slow with many more loose objects or packs.
DROPPED = f"they were dropped, to keep the session's snapshots within {MAX_SIZE}"


def is_due(layout: Layout, session_id: str) -> bool:
    """What is always kept may be over the limit by itself, and is not packed after every turn."""
    sizes = _sizes(objects.directory(layout, session_id))
    is_large = sum(sizes) > max(MAX_SIZE, 2 * _packed_size(layout, session_id))
    return (is_large or len(sizes) > MAX_FILES) and not layout.landing_intent(session_id).exists()


def shrink(layout: Layout, session_id: str) -> None:
    """Pack the store. While that takes over half of the limit, drop the older half of the turns."""
    store = objects.directory(layout, session_id)
    was_over = sum(_sizes(store)) > MAX_SIZE
    while (size := _repack(layout, session_id)) > MAX_SIZE // 2 and was_over:
        numbers = range(1, read_workspace(layout, session_id).turns)  # The last turn is kept.
        turns = [turn for n in numbers if (turn := read_turn(layout, session_id, n))]
        if not (kept := [turn for turn in turns if turn != _dropped(turn)]):
            break
        for turn in kept[: (len(kept) + 1) // 2]:
            write_turn(layout, session_id, _dropped(turn))
    disk.write_json(store / "packed-size", size)


def _dropped(turn: TurnFiles) -> TurnFiles:
    """It keeps its counts. The files from before the first turn cost next to nothing, and stay."""
    before = turn.before if turn.number == 1 else None
    is_empty = not turn.after and turn.before == before
    return turn if is_empty else replace(turn, before=before, after=None, error=DROPPED)


def _repack(layout: Layout, session_id: str) -> int:
    """The old files go only once the new pack is on disk. It returns the store's size."""
    store = objects.directory(layout, session_id)
    git, inside = objects.alone(store), store / "objects"
    old = [path for path in (*inside.iterdir(), *inside.glob("pack/*")) if path.name != "pack"]
    inherited = objects.read_inherited(git)
    trees = [*objects.trees_of(all_snapshots(layout, session_id)), *inherited, *inherited.values()]
    name = objects.pack(git, objects.held(git, trees), inside)
    for path in old:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.stem != name:
            path.unlink()
    return sum(_sizes(store))


def _sizes(store: Path) -> list[int]:
    walk = os.walk(store / "objects")
    return [os.lstat(f"{parent}/{name}").st_size for parent, _, names in walk for name in names]


def _packed_size(layout: Layout, session_id: str) -> int:
    try:
        return int((objects.directory(layout, session_id) / "packed-size").read_bytes())
    except (OSError, ValueError):
        return 0
