"""Sessions that work in another's worktree, as the children of its agent do by default."""

import contextlib
import os
from datetime import datetime
from pathlib import Path

from trio import to_thread

from longwatch.store import Layout, catalog
from longwatch.store.errors import StoreError

from ...errors import ConflictError
from ...sessions.registry import Registry
from ...sessions.session_core import SessionSnapshot
from ...wording.work_facts import describe_work

_TIME_SLACK_SECONDS = 60  # A file's time may be coarser than the clock's, or another machine's.


async def refuse_if_any_works(registry: Registry, host_id: str) -> None:
    """The host's own state does not show that their files are half written."""
    await refuse_if_any_is_busy(registry, host_id)
    if running := _background_of(await _active(registry, host_id)):
        raise ConflictError(f"{running[0]}; wait for it, or end it with `longwatch stop --all`")


async def refuse_if_any_is_busy(registry: Registry, host_id: str) -> None:
    for session_id, seen in (await _active(registry, host_id)).items():
        if seen.state != "idle":
            raise ConflictError(
                f"session {session_id} is at work in the worktree of session {host_id}; "
                "wait for it, or stop it first"
            )


async def background(registry: Registry, host_id: str) -> list[str]:
    """A sentence for the host, and for each guest, that has work going on between turns."""
    own = {key: seen for key, seen in registry.snapshots().items() if key == host_id}
    return _background_of(own | await _active(registry, host_id))


def _background_of(sessions: dict[str, SessionSnapshot]) -> list[str]:
    return [
        f"session {session_id} has background work that may still change files "
        f"({describe_work([(work.kind, work.subject) for work in seen.background])})"
        for session_id, seen in sessions.items()
        if seen.background
    ]


async def _active(registry: Registry, host_id: str) -> dict[str, SessionSnapshot]:
    layout, live = registry.layout, registry.snapshots()
    live = {key: seen for key, seen in live.items() if seen.state != "idle" or seen.background}
    return await to_thread.run_sync(
        lambda: {key: seen for key, seen in live.items() if is_guest(layout, key, host_id)}
    )


def active_since(layout: Layout, host_id: str, moment: datetime) -> list[str]:
    """Those that may have written there. It blocks, and an older session costs only a `stat`."""
    root, name = os.fspath(layout.sessions), layout.conversation(host_id).name
    earliest, found = moment.timestamp() - _TIME_SLACK_SECONDS, []
    for key in layout.session_ids():
        with contextlib.suppress(OSError, StoreError):
            is_recent = os.stat(f"{root}/{key}/{name}").st_mtime > earliest
            if is_recent and is_guest(layout, key, host_id):
                found += [key] * (not catalog.read_meta(layout, key).reviewer_of)
    return found


def is_guest(layout: Layout, session_id: str, host_id: str) -> bool:
    """It blocks."""
    with contextlib.suppress(StoreError, OSError):
        meta = catalog.read_meta(layout, session_id)
        if meta.cwd and not meta.worktree and session_id != host_id:
            return Path(meta.cwd).resolve().is_relative_to(layout.worktree(host_id).resolve())
    return False
