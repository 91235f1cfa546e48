"""Removes the sessions that were unused for longer than `retention`, unless they are archived."""

import math
from functools import partial

import structlog
from trio import to_thread

from longwatch.store import Layout, Repair, catalog
from longwatch.store.errors import StoreError

from ...errors import ConflictError, LongwatchError
from ...sessions.registry import Registry
from ...workspaces import removal
from .tidier import Tidier, is_untouched
from .trash import TrashFullError

LONGEST_PAUSE_SECONDS = 3600.0

log = structlog.get_logger()


class Retention:
    def __init__(self, registry: Registry, tidier: Tidier) -> None:
        self._registry, self._tidier = registry, tidier
        self._was_full = False

    async def expire(self) -> float | None:
        registry = self._registry
        layout, retention = registry.layout, registry.config.retention
        if retention == math.inf:
            return None
        expired = await to_thread.run_sync(
            lambda: [s for s in layout.session_ids() if _has_expired(layout, s, retention)]
        )
        is_full = False
        for session_id in expired:
            try:
                files = await to_thread.run_sync(removal.files_of, layout, session_id)
                if is_full and files:
                    continue  # Each refusal would measure the whole trash again.
                if registry.is_active(session_id):
                    raise ConflictError(f"session {session_id} is in use")
                refuse = partial(_refuse_if_used, layout, session_id, retention)
                await self._tidier.delete(session_id, refuse=refuse)
                log.info("session expired", session=session_id)
            except TrashFullError as error:
                if not self._was_full:
                    registry.news.repaired(Repair("", str(error), "kept the sessions that expired"))
                is_full = True
            except (LongwatchError, OSError) as error:
                log.info("expired session kept", session=session_id, reason=str(error))
        self._was_full = is_full
        return min(LONGEST_PAUSE_SECONDS, max(1.0, retention / 10))


def _refuse_if_used(layout: Layout, session_id: str, retention: float) -> None:
    has_work = layout.unfinished_mark(session_id).exists()
    if has_work or not _has_expired(layout, session_id, retention):
        raise ConflictError(f"session {session_id} is in use")


def _has_expired(layout: Layout, session_id: str, retention: float) -> bool:
    if not is_untouched(layout, session_id, retention):
        return False
    try:  # Whoever archives a session means to keep it.
        return not catalog.read_meta(layout, session_id).archived
    except (StoreError, OSError):
        return True
