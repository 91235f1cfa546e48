"""The sessions that are in memory: those with work, a fault, or a client."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from functools import partial

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout, disk
from longwatch.store.errors import StoreError

from ..config.keys import Config
from ..errors import LongwatchError, UnavailableError
from ..workspaces import removal
from .live_agents import LiveAgents
from .news import News
from .offer_cache import OfferCache
from .pauses import Pauses
from .pool import Pool
from .session import Session
from .session_core import SessionSnapshot
from .shared import Hindrance, Shared
from .states import Phase
from .syncer import Syncer

BOOT_PATIENCE_SECONDS = 2.0
QUICK_RECOVERY_SECONDS = 0.02
RECOVERIES_AT_ONCE = 16  # This leaves threads for the requests that come meanwhile.
RECORDING_SECONDS = 1.0
PATROL_SECONDS, IDLE_PATROL_EVERY = 2.0, 15
MEASURE_BUSY_SECONDS, MEASURE_IDLE_SECONDS = 1.0, 30.0

log = structlog.get_logger()


class Registry:
    """Owns the active sessions and their tasks, and the pool, agents and news that they share."""

    def __init__(self, config: Config, nursery: trio.Nursery) -> None:
        self.config, self.layout = config, Layout(config.state_dir)
        self.news = News(self.layout)
        self.agents = LiveAgents(self.layout, self.news, nursery)
        self.offers = OfferCache(self.layout.root, config)
        self._nursery = nursery
        self._pool = Pool(config.pool.max_agents, self._wake)
        self.pauses = Pauses(self.layout, config.limits, self._pool, self.news, self._wake)
        self.hindrances: dict[str, Hindrance] = {}
        self._shared = Shared(
            config,
            self.layout,
            self._pool,
            self.agents,
            self.news,
            self.offers,
            self.pauses,
            self.hindrances,
            Syncer(nursery),
            nursery,
        )
        self._sessions: dict[str, Session] = {}
        self.closing: UnavailableError | None = None
        self._booted = trio.Event()
        self._unfinished: list[str] | None = None  # The boot recovers these sessions.

    def is_active(self, session_id: str) -> bool:
        return session_id in self._sessions

    def snapshots(self) -> dict[str, SessionSnapshot]:
        return {key: session.snapshot() for key, session in self._sessions.items()}

    def snapshot(self, session_id: str) -> SessionSnapshot | None:
        return session.snapshot() if (session := self._sessions.get(session_id)) else None

    async def await_records(self, *session_ids: str) -> None:
        """Give those whose work has just ended a moment to record their files.

        With none named, that goes for all.
        """
        with trio.move_on_after(RECORDING_SECONDS):
            for session in [*filter(None, map(self._sessions.get, session_ids or self._sessions))]:
                while session.is_recording:
                    await session.changed()

    def lending(self, lender: str, borrower: str) -> contextlib.AbstractContextManager[None]:
        return self._pool.lending(lender, borrower)

    def check_open(self) -> None:
        if self.closing:
            raise self.closing.with_traceback(None)

    @contextlib.contextmanager
    def use(self, session_id: str) -> Iterator[Session]:
        self.check_open()
        session = self._sessions.get(session_id)
        if not session or session.closed:
            session = self._sessions[session_id] = Session(session_id, self._shared)
            self._nursery.start_soon(session.run, lambda: self._forget(session))
        with session.in_use():
            yield session

    async def prepare(self) -> None:
        """This comes before any session is used."""
        try:
            for directory in (self.layout.sessions, self.layout.uploading):
                await to_thread.run_sync(disk.sweep, directory)
            await to_thread.run_sync(removal.sweep, self.layout)
        except OSError as error:
            log.warning("cannot clear away leftovers", error=str(error))
        try:
            await to_thread.run_sync(self.news.journal.open)
        except (OSError, StoreError) as error:  # It is tried again with the first event.
            log.warning("cannot open the journal of events", error=str(error))
        try:
            await to_thread.run_sync(self.pauses.load)
        except (OSError, StoreError) as error:  # A provider says again that it is at its limit.
            log.warning("cannot read the pauses and today's spending", error=str(error))

    async def boot(self) -> None:
        """Recover every session first, so that adopted agents are counted before any new one."""
        await self._recover(await self._list_unfinished())
        self._pool.is_open = True
        unpaused = ((key, s) for key, s in self.snapshots().items() if not (s.paused or s.awaits))
        line = [(s.waiting_since, key, s.is_attended) for key, s in unpaused if s.waiting_since]
        for _, session_id, is_attended in sorted(line):  # The line forms again as it was.
            self._pool.acquire(session_id, is_attended=is_attended)
        for session in self._sessions.values():
            session.wake()
        self._booted.set()

    async def await_true_line(self) -> None:
        """During a boot the line is not known, so wait for its end if that could matter."""
        if not self._booted.is_set():
            longest = len(await self._list_unfinished()) + self._pool.waiting
            if longest >= self.config.pool.max_waiting:
                await self._booted.wait()

    async def _list_unfinished(self) -> list[str]:
        if self._unfinished is None:
            self._unfinished = await to_thread.run_sync(self.layout.unfinished_session_ids)
        return self._unfinished

    async def close(self, *, end_agents: bool) -> None:
        """With `end_agents`, open turns are stored as truncated. Queues are kept either way."""
        self._pool.is_open = False
        if end_agents:
            await self._recover(await self.agents.find_strays())
        what = "shutting down" if end_agents else "restarting"
        closing = self.closing = UnavailableError(f"the daemon is {what}")
        # Ending an agent is mostly waiting, so all of them can be ended at once.
        to_thread.current_default_thread_limiter().total_tokens += len(self._sessions)
        async with trio.open_nursery() as nursery:
            for session in list(self._sessions.values()):
                nursery.start_soon(partial(session.leave, closing, end_agent=end_agents))
        await self.agents.end_homeless()

    async def patrol(self) -> None:
        """Look now and then for what other programs did to the files of running sessions."""
        try:
            strays = await self.agents.find_strays()
        finally:
            self.agents.are_listed.set()
        await self._recover(strays)
        for number in itertools.count():
            # An idle session looks for itself before its next step, so it needs few visits.
            visits_all = number % IDLE_PATROL_EVERY == 0
            if sessions := [s for s in self._sessions.values() if visits_all or not s.is_idle]:
                for session in await to_thread.run_sync(_disturbed, sessions):
                    session.wake()
            await self.agents.end_homeless()
            await trio.sleep(PATROL_SECONDS)

    async def retry_damaged(self) -> None:
        """They may have been repaired since their last try, which can be a minute ago."""
        await self._recover([key for key, session in self._sessions.items() if session.is_damaged])

    async def enforce_memory_limit(self) -> None:
        """With no limit, agents are measured only when someone looks, so idling costs nothing."""
        due, limit = 0.0, self.config.limits.memory
        while limit:
            await trio.sleep(MEASURE_BUSY_SECONDS)
            alive = [session for session in self._sessions.values() if session.has_process]
            phases = {session.snapshot().phase for session in alive}
            if trio.current_time() > due or phases - {Phase.ABSENT, Phase.IDLE}:
                await self.agents.measure()
                due = trio.current_time() + MEASURE_IDLE_SECONDS
            for session in alive:
                if session.snapshot().memory_bytes > limit:
                    session.wake()

    async def _recover(self, session_ids: list[str]) -> None:
        """One session that is slow to open goes on by itself, and keeps nobody waiting.

        Threads that work side by side fight for the GIL, which doubles the cost. So the next
        session begins beside the last only if that is slow, as on a disk with slow syncs.
        """
        room, unbegun = trio.Semaphore(RECOVERIES_AT_ONCE), deque(session_ids)

        async def recover(session_id: str, done: trio.Event) -> None:
            with contextlib.suppress(LongwatchError), self.use(session_id) as session:
                await session.open()
            done.set()

        async def hold_room(done: trio.Event, patience: trio.CancelScope) -> None:
            with trio.move_on_after(BOOT_PATIENCE_SECONDS):
                await done.wait()
            if not done.is_set():
                patience.cancel()
            room.release()

        async with trio.open_nursery() as nursery:
            while unbegun:
                await room.acquire()
                self._nursery.start_soon(recover, unbegun.popleft(), done := trio.Event())
                nursery.start_soon(hold_room, done, nursery.cancel_scope)
                with trio.move_on_after(QUICK_RECOVERY_SECONDS):
                    await done.wait()
        for session_id in unbegun:
            self._nursery.start_soon(recover, session_id, trio.Event())

    def _forget(self, session: Session) -> None:
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]

    def _wake(self, session_id: str) -> None:
        if session := self._sessions.get(session_id):
            session.wake()


def _disturbed(sessions: list[Session]) -> list[Session]:
    return [session for session in sessions if session.is_disturbed]
