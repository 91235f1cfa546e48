"""Sessions that work in another's worktree, as the children of its agent do by default."""

import contextlib
from pathlib import Path

from trio import to_thread

from longwatch.store import catalog
from longwatch.store.errors import StoreError

from ..errors import ConflictError
from ..sessions.registry import Registry


async def refuse_if_any_works(registry: Registry, host_id: str) -> None:
    """The host's own state does not show that their files are half written."""
    layout, live = registry.layout, registry.snapshots()
    busy = [key for key, seen in live.items() if seen.state != "idle" and key != host_id]

    def check() -> None:
        top = layout.worktree(host_id).resolve()
        for session_id in busy:
            with contextlib.suppress(StoreError):
                cwd = catalog.read_meta(layout, session_id).cwd
                if cwd and Path(cwd).resolve().is_relative_to(top):
                    raise ConflictError(
                        f"session {session_id} is at work in the worktree of session {host_id}; "
                        "wait for it, or stop it first"
                    )

    await to_thread.run_sync(check)
