"""Moves the snapshots of earlier releases out of the users' repositories, after a boot."""

from trio import to_thread

from longwatch.store import Layout, Repair, catalog
from longwatch.store.errors import StoreError

from ...errors import LongwatchError
from ...sessions.registry import Registry
from ...workspaces import old_refs, removal
from ...workspaces.threads import in_git_thread


async def move_old_snapshots(registry: Registry) -> None:
    """A session whose repository cannot be reached is tried again at the next boot."""
    layout = registry.layout
    for session_id in await to_thread.run_sync(_unmoved, layout):
        try:
            await in_git_thread(session_id, _move, layout, session_id, abandon_on_cancel=True)
        except (LongwatchError, StoreError, OSError) as error:
            if layout.session(session_id).exists():
                fault = f"its snapshots could not be moved out of its repository: {error}"
                registry.news.repaired(Repair(session_id, fault, "the next boot tries again"))


def _unmoved(layout: Layout) -> list[str]:
    return [key for key in layout.session_ids_with("files") if not old_refs.are_moved(layout, key)]


def _move(layout: Layout, session_id: str) -> None:
    meta = catalog.read_meta(layout, session_id)
    if worktree := removal.owned_worktree(layout, session_id, meta):
        old_refs.move_out(layout, session_id, worktree)
