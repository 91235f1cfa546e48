"""What is done now and then for all sessions: measuring agents, and bounding what they leave."""

import contextlib
import math
import time

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout

from ..errors import LongwatchError
from ..processes import resources
from . import lifetime
from .agent import Agent
from .registry import Registry

BUSY_SECONDS = 1.0
IDLE_SECONDS = 30.0
FRESH_SECONDS = 0.5
RETENTION_SECONDS = 3600.0

log = structlog.get_logger()


class Upkeep:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._config = registry.context.config
        self._measuring = trio.Lock()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            if self._config.limits.memory:
                nursery.start_soon(self._measure_now_and_then)
            if self._config.retention < math.inf:
                nursery.start_soon(self._expire_now_and_then)

    async def measure(self) -> None:
        """With no memory limit this happens only when someone looks, so idling costs nothing."""
        async with self._measuring:
            stale = time.monotonic() - FRESH_SECONDS
            agents = [a for a in self._agents() if not a.sample.memory_bytes or a.sample.at < stale]
            processes = {a.process.run.id: a.process.record.process for a in agents}
            with contextlib.suppress(OSError):
                samples = await to_thread.run_sync(resources.measure, processes) if agents else {}
                for agent in agents:
                    agent.take_sample(samples[agent.process.run.id])

    def _agents(self) -> list[Agent]:
        workers = (session.worker for session in self._registry.sessions.values())
        return [worker.agent for worker in workers if worker and worker.agent]

    async def _measure_now_and_then(self) -> None:
        due = 0.0
        while True:
            await trio.sleep(BUSY_SECONDS)
            if trio.current_time() > due or any(a.idle_since is None for a in self._agents()):
                await self.measure()
                due = trio.current_time() + IDLE_SECONDS

    async def _expire_now_and_then(self) -> None:
        layout, retention = self._registry.context.layout, self._config.retention
        while True:
            expired: list[str] = []
            with contextlib.suppress(OSError):
                expired = await to_thread.run_sync(
                    lambda: [s for s in layout.session_ids() if _has_expired(layout, s, retention)]
                )
            for session_id in expired:
                try:
                    if _has_expired(layout, session_id, retention):  # still
                        await lifetime.remove(self._registry, session_id, force=False, if_idle=True)
                        log.info("session expired", session=session_id)
                except (LongwatchError, OSError) as error:
                    log.info("expired session kept", session=session_id, reason=str(error))
            await trio.sleep(min(RETENTION_SECONDS, max(1.0, retention / 10)))


def _has_expired(layout: Layout, session_id: str, retention: float) -> bool:
    paths = (layout.conversation(session_id), layout.inbox(session_id), layout.meta(session_id))
    changed = max((path.stat().st_mtime for path in paths if path.exists()), default=math.inf)
    return time.time() - changed > retention
