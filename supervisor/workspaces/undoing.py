"""Works out what an undo would do, and does it. Everything here blocks."""

from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.records import new_id
from longwatch.store.snapshots import Changes, Snapshot, Undo, Workspace, read_turn

from ..errors import BadRequestError, ChangedError, ConflictError
from ..text import plural
from . import restoring, snapshots
from .checkouts import named
from .git import Git, shown
from .trees import changes_between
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
    git, now = Git.in_worktree(layout.worktree(session_id)), workspace.latest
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
    if wanted.tree == now.tree:
        return Undo(id="", replaced=now, restored=now, moment=moment, changes=Changes())
    if wanted.base != now.base:
        # The old files on the new base would be a change that reverts all that the base gained.
        turn = workspace.turns - 1 if to is None else to
        raise ConflictError(
            f"the branch has been landed or has taken in more of its base, so the files from "
            f"{moment} no longer fit it"
            + ("" if redo else f"; `longwatch fork {session_id} NEW --at {turn}` has them")
        )
    undo = Undo(id=new_id(), replaced=now, restored=wanted, moment=moment, changes=Changes())
    changes = snapshots.count(git, now.tree, wanted.tree)
    obstacles = restoring.obstacles(git, now, wanted)
    harmless = restoring.already_there(git, wanted.tree, obstacles)
    kept = tuple(path for path in obstacles if path not in harmless)
    last = read_turn(layout, session_id, workspace.turns)
    known = (wanted, last and last.after, workspace.undo and workspace.undo.restored)
    edited = set.intersection(*(_differing(git, now, other) for other in known if other))
    edited = edited.difference(kept) if last and last.after else set()
    return replace(undo, changes=changes, kept=kept, edited=tuple(sorted(edited)))


def _differing(git: Git, one: Snapshot, other: Snapshot) -> set[str]:
    return {shown(change.path) for change in changes_between(git, one.tree, other.tree)}


def summary(undo: Undo, *, dry_run: bool) -> str:
    """What the person who asked is told."""
    if not undo.changes.files:
        return f"nothing to undo: the files are already as they were {undo.moment}"
    verb = "would put" if dry_run else "put"
    text = f"{verb} the files back as they were {undo.moment}: {undo.changes}"
    if undo.edited:
        text += f"; that includes edits made since the last turn, to {named(undo.edited)}"
    return text


def carry_out(layout: Layout, session_id: str, undo: Undo) -> None:
    git = UserCommands(undo.id).marked(Git.in_worktree(layout.worktree(session_id)))
    restoring.restore_work(git, undo.replaced.tree, undo.restored.tree, undo.kept)


def end_leftovers(undo: Undo) -> None:
    """An earlier daemon's git would go on writing, over the files of the next turn."""
    UserCommands(undo.id).end_leftovers()


def account(undo: Undo) -> str:
    """What the conversation, and so the agent, is told."""
    text = (
        f"The user put the files back as they were {undo.moment} ({undo.changes}). Commits and "
        "ignored files were not changed. Read a file again before relying on it. "
        f"What was replaced is in git, as the tree {undo.replaced.tree[:12]}."
    )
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
    turn = read_turn(layout, session_id, number)
    if snapshot := turn and (turn.after if to else turn.before):
        return snapshot, f"{side} turn {number}"
    cause = f": {turn.error}" if turn and turn.error else ""
    raise ConflictError(f"the files from {side} turn {number} were not recorded{cause}")
