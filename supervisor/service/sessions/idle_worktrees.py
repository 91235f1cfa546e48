"""Frees the worktrees that hold no work and were unused for `free_worktrees_after`."""

import contextlib
import math
import time
from functools import partial
from pathlib import Path

import structlog
from trio import to_thread

from longwatch.store import Layout, Repair, catalog, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.errors import StoreError
from longwatch.store.layout import is_id

from ...errors import LongwatchError
from ...sessions import teardown
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...workspaces import freeing, removal, worktrees
from ...workspaces.threads import in_git_thread
from ..access import using
from .tidier import is_untouched

LONGEST_PAUSE_SECONDS = 3600.0
FIRST_PAUSE_SECONDS = 300.0  # A daemon that has just started has more urgent work.

log = structlog.get_logger()


class IdleWorktrees:
    """Owns nothing. Each pass looks at the folders in `worktrees/`, and then at their files."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._layout = registry, registry.layout
        self._age, self._has_begun = registry.config.free_worktrees_after, False

    async def free(self) -> float | None:
        if self._age == math.inf:
            return None
        pause = min(LONGEST_PAUSE_SECONDS, max(1.0, self._age / 10))
        if not self._has_begun:
            self._has_begun = True
            return min(pause, FIRST_PAUSE_SECONDS)
        names = await to_thread.run_sync(disk.list_names, self._layout.worktrees)
        others = _Others(self._layout)
        for session_id in filter(is_id, names):
            try:
                if await to_thread.run_sync(self._is_unused, session_id):
                    with using(self._registry, session_id) as session:
                        await self._free(session, others)
            except (LongwatchError, StoreError, OSError) as error:
                log.info("idle worktree kept", session=session_id, reason=str(error))
        return pause

    async def free_now(self, session_id: str) -> None:
        """It is kept if it holds any work, or is in use."""
        with using(self._registry, session_id) as session:
            await self._free(session, _Others(self._layout))

    def _is_unused(self, session_id: str) -> bool:
        """It blocks."""
        layout = self._layout
        with contextlib.suppress(FileNotFoundError):
            queued_at = layout.queue_entry(session_id).stat().st_mtime
            if time.time() - queued_at <= self._age:
                return False
        if not is_untouched(layout, session_id, self._age):
            return False
        return not worktrees.is_absent(layout, session_id, catalog.read_meta(layout, session_id))

    async def _free(self, session: Session, others: "_Others") -> None:
        """A message that comes meanwhile waits, and then has the worktree made again."""
        layout, config = self._layout, self._registry.config
        run = partial(in_git_thread, session.id)
        async with session.holding_files() as meta:
            live = session.snapshot()
            if live.background or live.held:
                return
            worktree = await run(removal.reachable_worktree, layout, session.id, meta)
            now = (await session.record_files()).latest
            if not now:
                return
            if not await run(freeing.holds_nothing, layout, session.id, worktree, now):
                return
            if await run(others.depend_on, session.id, worktree):
                return
            await session.end_idle_agent("its worktree was freed")
            if await run(freeing.has_a_process, layout.worktree(session.id)):
                return
            if await run(teardown.is_owed, config, session.id, meta):
                await session.change(lambda meta, _: teardown.not_set_up(meta))
                check = self._registry.check_open
                if failure := await run(teardown.run, config, session.id, meta, check):
                    self._registry.news.repaired(Repair(session.id, failure, "freed it anyway"))
            kept = await run(freeing.free, layout, session.id, worktree)
        log.info("worktree freed", session=session.id, only_copies=kept and str(kept))
        self._registry.news.changed(session.id)


class _Others:
    """Knows where the sessions work. One pass reads each at most once, and only if it must."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._known = layout, dict[str, Meta]()

    def depend_on(self, host_id: str, worktree: Worktree) -> bool:
        """Whether any works in this worktree, or has its branch for a base. It blocks."""
        for session_id in self._layout.session_ids():
            if session_id not in self._known:
                with contextlib.suppress(StoreError, OSError):
                    self._known[session_id] = catalog.read_meta(self._layout, session_id)
        top, ref = self._layout.worktree(host_id), f"refs/heads/{worktree.branch}"
        tops = (top, top.resolve())
        return any(
            (meta.worktree.base, meta.worktree.repository) == (ref, worktree.repository)
            if meta.worktree
            else any(map(Path(meta.cwd).is_relative_to, tops))
            for meta in self._known.values()
        )
