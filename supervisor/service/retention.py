"""Removes the sessions that were unused for longer than `retention`, unless they are archived."""

import contextlib
import math
import time
from functools import partial

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout, catalog
from longwatch.store.errors import StoreError

from ..errors import ConflictError, LongwatchError
from ..sessions.registry import Registry
from . import guests

LONGEST_PAUSE_SECONDS = 3600.0

log = structlog.get_logger()


async def expire_sessions(registry: Registry) -> None:
    layout, retention = registry.layout, registry.config.retention
    while retention < math.inf:
        expired: list[str] = []
        with contextlib.suppress(OSError):
            expired = await to_thread.run_sync(
                lambda: [s for s in layout.session_ids() if _has_expired(layout, s, retention)]
            )
        for session_id in expired:
            try:
                if registry.is_active(session_id):
                    raise ConflictError(f"session {session_id} is in use")
                await guests.refuse_if_any_works(registry, session_id)
                with registry.use(session_id) as session:
                    refuse = partial(_refuse_if_used, layout, session_id, retention)
                    await session.remove(force=False, refuse=refuse)
                log.info("session expired", session=session_id)
            except (LongwatchError, OSError) as error:
                log.info("expired session kept", session=session_id, reason=str(error))
        await trio.sleep(min(LONGEST_PAUSE_SECONDS, max(1.0, retention / 10)))


def _refuse_if_used(layout: Layout, session_id: str, retention: float) -> None:
    if layout.unfinished_mark(session_id).exists() or not _has_expired(
        layout, session_id, retention
    ):
        raise ConflictError(f"session {session_id} is in use")


def _has_expired(layout: Layout, session_id: str, retention: float) -> bool:
    if not is_untouched(layout, session_id, retention):
        return False
    try:  # Whoever archives a session means to keep it.
        return not catalog.read_meta(layout, session_id).archived
    except (StoreError, OSError):
        return True


def is_untouched(layout: Layout, session_id: str, seconds: float) -> bool:
    # The inbox is left out, since merely opening an imported session makes one.
    paths = (layout.conversation(session_id), layout.meta(session_id))
    changed = max((path.stat().st_mtime for path in paths if path.exists()), default=math.inf)
    return time.time() - changed > seconds
