"""The snapshots that a fork inherits, and the files that it starts with. Everything here blocks."""

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.forking import Cut, Files
from longwatch.store.snapshots import Snapshot, Workspace, read_turn, read_workspace

from ..errors import ConflictError
from .git import Git
from .snapshots import PRIVATELY, REFS, count


def choose(
    layout: Layout, worktree: Worktree, cut: Cut, present: Snapshot | None, *, is_latest: bool
) -> Files:
    """`present` is a new snapshot. With `is_latest`, what came after the last turn counts too."""
    start = present or _recorded(layout, worktree, cut, is_latest=is_latest)
    changes = start and start.base and count(Git(worktree.repository), start.base, start.tree)
    workspace = Workspace(
        turns=cut.turns, turn_id=cut.turn_id, latest=start, changes=changes or None
    )
    turns = (read_turn(layout, cut.session, number) for number in range(1, cut.turns + 1))
    return Files(workspace, [turn for turn in turns if turn])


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


def pin(fork_id: str, worktree: Worktree, files: Files) -> None:
    """The fork has refs of its own before it appears, so the original may be removed at once."""
    updates = "".join(f"update {ref} {tree}\n" for ref, tree in _refs(fork_id, files).items())
    git = Git(worktree.repository).with_settings(PRIVATELY)
    git.bytes("update-ref", "--stdin", input=updates.encode())


def unpin_unless_made(layout: Layout, fork_id: str, worktree: Worktree, files: Files) -> None:
    if not layout.session(fork_id).exists():
        deletions = "".join(f"delete {ref}\n" for ref in _refs(fork_id, files))
        git = Git(worktree.repository).with_settings(PRIVATELY)
        git.attempt("update-ref", "--stdin", input=deletions.encode())


def _refs(fork_id: str, files: Files) -> dict[str, str]:
    kept = [files.workspace.latest, *(s for turn in files.turns for s in (turn.before, turn.after))]
    return {f"{REFS}/{fork_id}/{snapshot.tree}": snapshot.tree for snapshot in kept if snapshot}
