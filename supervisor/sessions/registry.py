"""The sessions that are in memory: those with work, a fault, or a client."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout, Repair, disk
from longwatch.store.repairs import log_repair

from ..config import Config
from ..errors import LongwatchError, UnavailableError
from ..metrics import Metrics
from ..processes.monitor import AgentMonitor
from .agent import Ending
from .context import Context
from .pool import Pool
from .session import Session, end_processes

MAX_REPAIRS_SHOWN = 1000
BOOT_PATIENCE_SECONDS = 2.0

log = structlog.get_logger()


class Registry:
    def __init__(self, config: Config, nursery: trio.Nursery) -> None:
        self.sessions: dict[str, Session] = {}
        self.repairs: deque[Repair] = deque(maxlen=MAX_REPAIRS_SHOWN)
        self.context = Context(
            config,
            Layout(Path(config.state_dir)),
            nursery,
            AgentMonitor(nursery),
            Pool(config.pool.max_agents, self._wake),
            self._report,
            Metrics(),
        )
        self._closing: UnavailableError | None = None

    async def boot(self) -> None:
        """Recover every session first, so that adopted agents are counted before any new one."""
        layout = self.context.layout
        try:
            for directory in (layout.sessions, layout.uploading):
                await to_thread.run_sync(disk.sweep, directory)
        except OSError as error:
            log.warning("cannot clear away leftovers", error=str(error))
        recoveries = []
        for session_id in await to_thread.run_sync(layout.unfinished_session_ids):
            recoveries.append(trio.Event())
            self.context.nursery.start_soon(self.recover, session_id, recoveries[-1].set)
        for recovery in recoveries:
            # One agent with much output to go through must not keep the others waiting.
            with trio.move_on_after(BOOT_PATIENCE_SECONDS) as waiting:
                await recovery.wait()
            if waiting.cancelled_caught:
                break
        self.context.accepting = True
        firsts = {
            session.id: first.at
            for session in self.sessions.values()
            if session.worker and (first := session.worker.ledger.inbox.first())
        }
        for session_id in sorted(firsts, key=firsts.__getitem__):
            self.context.pool.acquire(session_id)  # the line forms again as it was
        for session in self.sessions.values():
            session.alarm.ring()

    async def recover(self, session_id: str, done: Callable[[], None] = lambda: None) -> None:
        with contextlib.suppress(LongwatchError), self.use(session_id) as session:
            async with session.operation():
                pass
        done()

    def check_open(self) -> None:
        if self._closing:
            raise self._closing.with_traceback(None)

    @contextlib.contextmanager
    def use(self, session_id: str) -> Iterator[Session]:
        self.check_open()
        session = self.sessions.get(session_id)
        if not session or session.closed:
            session = self.sessions[session_id] = Session(self.context, session_id)
            self.context.nursery.start_soon(session.run, lambda: self._forget(session))
        session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            session.alarm.ring()

    async def close(self, *, end_agents: bool) -> None:
        """With `end_agents`, open turns are stored as truncated. Queues are kept either way."""
        what = "shutting down" if end_agents else "restarting"
        closing = self._closing = UnavailableError(f"the daemon is {what}")
        self.context.accepting = False

        async def close_one(session: Session) -> None:
            if end_agents:
                await self._end_agent(session)
            async with session.lock:
                await session.drop_worker()
                session.close(closing)

        # Ending an agent is mostly waiting, so all of them can be ended at once.
        to_thread.current_default_thread_limiter().total_tokens += len(self.sessions)
        async with trio.open_nursery() as nursery:
            for session in list(self.sessions.values()):
                nursery.start_soon(close_one, session)

    async def _end_agent(self, session: Session) -> None:
        try:
            async with session.operation() as worker:
                await worker.end_agent(Ending("the daemon was shut down", is_fault=False))
                if not worker.has_work:
                    await to_thread.run_sync(worker.ledger.mark_finished)
        except LongwatchError:
            with contextlib.suppress(OSError):
                await to_thread.run_sync(end_processes, self.context.layout, session.id)

    def _forget(self, session: Session) -> None:
        if self.sessions.get(session.id) is session:
            del self.sessions[session.id]

    def _wake(self, session_id: str) -> None:
        if session := self.sessions.get(session_id):
            session.alarm.ring()

    def _report(self, repair: Repair) -> None:
        self.repairs.append(repair)  # from any thread
        self.context.metrics.repairs.inc()
        log_repair(repair)
