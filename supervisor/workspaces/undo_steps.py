"""Works out what an undo would do, and does it. Everything here blocks."""

import shutil
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout, disk, history
from longwatch.store.records import new_id
from longwatch.store.worktrees.snapshots import (
    Arrival,
    Changes,
    Snapshot,
    Undo,
    Workspace,
    read_arrivals,
    read_turn,
    saved_in,
)

from ..errors import BadRequestError, ChangedError, ConflictError
from ..wording.text import plural
from . import objects, restore, snapshots, tree_merges
from .checkouts import named
from .git import PRIVATELY, Git, shown
from .trees import changed_names, changes_between
from .user_commands import UserCommands

MAX_PATHS_TOLD = 20


class Wish(NamedTuple):
    to: int | None
    redo: bool
    request_id: str
    if_tree: str | None
    if_turns: int | None


def plan(layout: Layout, session_id: str, workspace: Workspace, wish: Wish) -> Undo:
    """`workspace.latest` must be the files as they are now."""
    git, now = _seeing(layout, session_id), workspace.latest
    assert now
    to, redo = wish.to, wish.redo
    if wish.if_turns not in (None, workspace.turns):
        turns = plural(workspace.turns, "turn")
        raise ChangedError(f"the session now has {turns}, not {wish.if_turns}; nothing was undone")
    if wish.if_tree not in (None, now.tree):
        raise ChangedError("the files have changed since they were shown; nothing was undone")
    if not redo:
        wanted, moment = _of_turn(layout, session_id, workspace.turns, to)
    elif workspace.undo:
        wanted, moment = workspace.undo.replaced, "before the last undo"
    else:
        raise ConflictError(f"session {session_id} has had no undo to take back")
    if wanted.tree != now.tree and wanted.base != now.base:
        # The old files on the new base would be a change that reverts all that the base gained.
        turn = workspace.turns - 1 if to is None else to
        raise ConflictError(
            f"the branch has been landed or has taken in more of its base, so the files from "
            f"{moment} no longer fit it"
            + ("" if redo else f"; `longwatch fork {session_id} NEW --at {turn}` has them")
        )
    arrivals = _arrivals(git, layout, session_id, wanted, now)
    for arrival in arrivals:
        wanted = _with_arrival(git, wanted, arrival, moment)
    if wanted.tree == now.tree:
        return Undo(id="", replaced=now, restored=now, moment=moment, changes=Changes())
    undo = Undo(id=new_id(), replaced=now, restored=wanted, moment=moment, changes=Changes())
    undo = replace(undo, landings=tuple({arrival.session: None for arrival in arrivals}))
    changes = snapshots.count(git, now.tree, wanted.tree)
    obstacles = restore.obstacles(git, now, wanted)
    harmless = restore.already_there(git, wanted.tree, obstacles)
    kept = tuple(path for path in obstacles if path not in harmless)
    last = read_turn(layout, session_id, workspace.turns)
    known = (wanted, last and last.after, workspace.undo and workspace.undo.restored)
    differing = (changed_names(git, now.tree, other.tree) for other in known if other)
    edited = set.intersection(*differing)
    edited = edited.difference(kept) if last and last.after else set()
    return replace(undo, changes=changes, kept=kept, edited=tuple(sorted(edited)))


def _arrivals(
    git: Git, layout: Layout, session_id: str, wanted: Snapshot, now: Snapshot
) -> list[Arrival]:
    """The landings of other sessions that reached the branch after the files that are wanted."""

    def came_later(arrival: Arrival) -> bool:
        if git.is_ancestor(arrival.commit, now.head):
            return not git.is_ancestor(arrival.commit, wanted.head)
        # The agent may have rewritten the commit since, but the next turn began with it.
        numbers = range(1, arrival.turns + 2)
        *earlier, following = (read_turn(layout, session_id, number) for number in numbers)
        start = following and following.before
        had_arrived = start and start != wanted and git.is_ancestor(arrival.commit, start.head)
        return bool(had_arrived) and any(t and wanted in (t.before, t.after) for t in earlier)

    return [*filter(came_later, read_arrivals(layout, session_id))]


def _with_arrival(git: Git, wanted: Snapshot, arrival: Arrival, moment: str) -> Snapshot:
    merged = tree_merges.merge(git, arrival.tip, wanted.tree, arrival.commit, arrival.session)
    if merged.conflicts:
        raise ConflictError(
            f"session {arrival.session} has since landed here, and its changes to "
            f"{named(merged.conflicts)} do not fit the files from {moment}; nothing was undone, "
            "so ask the agent to take its work back"
        )
    true = objects.true_files_kept(git, wanted, merged.tree)
    return replace(wanted, tree=merged.tree, raw=objects.raw_tree(git, true))


def prepare(layout: Layout, session_id: str, workspace: Workspace, undo: Undo) -> Undo:
    """Keep all that the undo replaces, byte for byte. It comes just before the undo is stored.

    `--redo` goes back only one step and old snapshots are dropped, so a file that no turn wrote is
    also copied to a folder. That includes bytes which git does not see, as behind a filter.
    """
    git, now = _seeing(layout, session_id), undo.replaced
    blobs = _doomed(git, undo)
    on_disk = objects.hash_files(git, blobs, "-w", "--no-filters")
    hidden = {path: blob for path, blob in on_disk.items() if blob != blobs[path]}
    replaced = replace(now, raw=objects.raw_tree(git, objects.true_files(git, now) | hidden))
    objects.secure(git, [replaced, undo.restored])
    last = read_turn(layout, session_id, workspace.turns)
    known = (last.after if last else None, workspace.undo.restored if workspace.undo else None)
    unique = _unique(git, on_disk, [snapshot for snapshot in known if snapshot])
    return replace(undo, replaced=replaced, saved_in=_save(layout, session_id, undo.id, unique))


def save_later_edits(layout: Layout, session_id: str, undo: Undo) -> str:
    """Before an undo that was cut off goes on. It returns the folder, if it copied any file."""
    git = _seeing(layout, session_id)
    on_disk = objects.hash_files(git, _doomed(git, undo), "--no-filters")
    unique = _unique(git, on_disk, [undo.replaced, undo.restored])
    return _save(layout, session_id, new_id(), unique)


def _doomed(git: Git, undo: Undo) -> dict[str, str]:
    """The files on disk that it overwrites or deletes, each with its blob as recorded."""
    changes = changes_between(git, undo.replaced.tree, undo.restored.tree)
    return {
        change.path: change.old.blob
        for change in changes
        if shown(change.path) not in undo.kept and restore.is_file(git.directory, change.path)
    }


def _unique(git: Git, on_disk: dict[str, str], known: list[Snapshot]) -> set[str]:
    """Those of the files on disk whose bytes none of the known snapshots has."""
    unique = set(on_disk)
    for snapshot in known:
        blobs = objects.blobs_on_disk(git, snapshot)
        unique = {path for path in unique if blobs.get(path) != on_disk[path]}
    return unique


def _save(layout: Layout, session_id: str, name: str, paths: Collection[str]) -> str:
    folder = saved_in(layout, session_id, name)
    for path in paths:
        disk.make_directory((folder / path).parent)
        disk.sync_file(Path(shutil.copy(layout.worktree(session_id) / path, folder / path)))
    for parent in {(folder / path).parent for path in paths}:
        disk.sync_directory(parent)
    return shown(folder) if paths else ""


def _seeing(layout: Layout, session_id: str) -> Git:
    git = Git.in_worktree(layout.worktree(session_id)).with_settings(PRIVATELY)
    return objects.seeing(git, layout, session_id)


def summary(undo: Undo, *, dry_run: bool) -> str:
    """What the person who asked is told."""
    if not undo.changes.files:
        return f"nothing to undo: the files are already as they were {undo.moment}"
    verb = "would put" if dry_run else "put"
    text = f"{verb} the files back as they were {undo.moment}: {undo.changes}"
    if undo.landings:
        text += f"; what {named(undo.landings)} landed here stays"
    if undo.edited:
        text += f"; that includes edits made since the last turn, to {named(undo.edited)}"
    if undo.saved_in:
        text += f"; files that no turn wrote were first copied to {undo.saved_in}"
    return text


def carry_out(layout: Layout, session_id: str, undo: Undo) -> None:
    git = UserCommands(undo.id).marked(_seeing(layout, session_id))
    trees = undo.replaced.tree, undo.restored.tree
    restore.restore_work(git, *trees, undo.kept, source=undo.restored)


def end_leftovers(undo: Undo) -> None:
    """An earlier daemon's git would go on writing, over the files of the next turn."""
    UserCommands(undo.id).end_leftovers()


def account(undo: Undo) -> str:
    """What the conversation, and so the agent, is told."""
    text = (
        f"The user put the files back as they were {undo.moment} ({undo.changes}). Commits and "
        "ignored files were not changed. Read a file again before relying on it."
    )
    if undo.landings:
        text += f" What {named(undo.landings)} landed on this branch is still there."
    if undo.saved_in:
        text += f" Replaced files that no turn wrote were copied to {undo.saved_in}."
    if undo.kept:
        more = ", and others" if len(undo.kept) > MAX_PATHS_TOLD else ""
        text += f" These were left as they are: {', '.join(undo.kept[:MAX_PATHS_TOLD])}{more}."
    return text


def _of_turn(layout: Layout, session_id: str, turns: int, to: int | None) -> tuple[Snapshot, str]:
    if not turns:
        raise ConflictError(f"session {session_id} has had no turn yet")
    if to is not None and to > turns:
        raise BadRequestError(f"session {session_id} has {plural(turns, 'turn')}, not {to}")
    number, side = (to, "after") if to else (turns if to is None else 1, "before")
    if to is None:  # The tries of one message are undone together, or half of its work would stay.
        answers = (
            x.record for x in history.skim(layout, session_id) if x.record.role == "assistant"
        )
        number = max(1, number - sum(1 for _ in takewhile(lambda turn: turn.recovery, answers)))
    turn = read_turn(layout, session_id, number)
    if snapshot := turn and (turn.after if to else turn.before):
        return snapshot, f"{side} turn {number}"
    cause = f": {turn.error}" if turn and turn.error else ""
    advice = f"`longwatch diff {session_id} --turns` lists those that `undo --to N` can go to"
    raise ConflictError(f"the files from {side} turn {number} were not recorded{cause}; {advice}")
