"""The snapshots that a fork inherits, and the files that it starts with. Everything here blocks."""

import contextlib

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.fork_copies import Cut, Files
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Landings
from longwatch.store.worktrees.snapshots import (
    Snapshot,
    Workspace,
    read_arrivals,
    read_turn,
    read_workspace,
)

from ..errors import ConflictError
from . import lfs, objects
from .git import Git, GitError
from .snapshots import count


def choose(
    layout: Layout, worktree: Worktree, cut: Cut, present: Snapshot | None, *, is_latest: bool
) -> Files:
    """`present` is a new snapshot. With `is_latest`, what came after the last turn counts too."""
    seen = objects.seeing(Git(worktree.repository), layout, cut.session)
    start = present or _recorded(layout, worktree, cut, is_latest=is_latest)
    start = start and replace(start, raw=objects.raw_of(seen, start))
    if start and start.base and not seen.find(start.base):
        raise ConflictError(
            f"the files of turn {cut.turns} fit the commit {start.base[:12]}, which the repository "
            f"no longer has; `longwatch diff {cut.session} --turn N` still shows each turn's work"
        )
    changes = start and start.base and count(seen, start.base, start.tree)
    workspace = Workspace(
        turns=cut.turns,
        turn_id=cut.turn_id,
        latest=start,
        changes=changes or None,
        checked_id=cut.turn_id,
    )
    turns = [turn for n in range(1, cut.turns + 1) if (turn := read_turn(layout, cut.session, n))]
    arrivals = [one for one in read_arrivals(layout, cut.session) if one.turns <= cut.turns]
    kept = [*filter(None, (start, *(s for turn in turns for s in (turn.before, turn.after))))]
    if start:
        _refill_lfs(seen, start)

    def hand_down(staging: Layout, fork_id: str) -> None:
        _copy(seen, kept, staging, fork_id)
        # What keeps the original's files from landing keeps the fork's too.
        landings.add_copies(staging, fork_id, landings.read_copies(layout, cut.session).files)
        if is_latest and (clashes := landings.read_landings(layout, cut.session).clashes):
            landings.write_landings(staging, fork_id, Landings(clashes=clashes))

    return Files(workspace, turns, arrivals, hand_down)


def _recorded(layout: Layout, worktree: Worktree, cut: Cut, *, is_latest: bool) -> Snapshot | None:
    """It is None if the fork starts from the base commit."""
    workspace, turn = read_workspace(layout, cut.session), read_turn(layout, cut.session, cut.turns)
    is_up_to_date = workspace.turn_id == cut.turn_id and not (turn and turn.error)
    # Until the first turn has ended, the latest files are the starting ones.
    if (is_latest or not cut.turns) and is_up_to_date and workspace.latest:
        return workspace.latest
    if turn and turn.after:
        return turn.after
    if not cut.turns and (first := read_turn(layout, cut.session, 1)) and first.before:
        return first.before
    # A turn with neither files nor an error failed before there was a worktree.
    if worktree.base_commit and (not cut.turns or (turn and not turn.error)):
        return None
    cause = f": {turn.error}" if turn and turn.error else ""
    raise ConflictError(
        f"the files of turn {cut.turns} of session {cut.session} were not recorded{cause}"
    )


def _copy(seen: Git, snapshots: list[Snapshot], staging: Layout, fork_id: str) -> None:
    """The fork has a store of its own before it appears, so the original may be removed at once."""
    store = objects.directory(staging, fork_id)
    objects.make(store, seen.text("rev-parse", "--show-object-format"))
    if not snapshots:
        return
    original = objects.alone(objects.store_of(seen))
    found = original.resolve(*(snapshot.tree for snapshot in snapshots))
    # Those of an earlier release may not have been moved out of the repository yet.
    objects.secure(seen, [s for s, is_held in zip(snapshots, found, strict=True) if not is_held])
    objects.pack(original, objects.held(original, objects.trees_of(snapshots)), store / "objects")


def _refill_lfs(seen: Git, start: Snapshot) -> None:
    """The fork checks out a commit that may have been amended since, and its LFS files pruned."""
    true = objects.true_files(seen, start)
    for path in objects.filtered(seen, true) if start.head else ():
        with contextlib.suppress(GitError):  # The commit may be gone, or lack the file.
            if lfs.is_pointer(seen, f"{start.head}:{path}"):
                objects.plain(seen).bytes(
                    "lfs", "clean", input=seen.bytes("cat-file", "blob", true[path])
                )
