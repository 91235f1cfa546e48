"""A session's task, and the one place where its faults are caught."""

import contextlib
import errno
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import structlog
import trio
from msgspec import Struct
from trio import to_thread
from trio.lowlevel import ParkingLot

from longwatch.parsers import Work
from longwatch.store import Repair, disk, setbacks
from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.errors import RemovedError, StoreError
from longwatch.store.ledger import AfterFailure, Ledger
from longwatch.store.records import Step, Until
from longwatch.store.turn_log import View

from ..errors import DamagedError, DiskError, LongwatchError, MissingError, UnavailableError
from ..wording.text import plural
from . import settings, states
from .alarm import Alarm
from .faults import explain
from .pause_records import Wait
from .reconciler import Reconciler
from .shared import Hindrance, Shared
from .states import NEVER, NOW, End, Phase, UnrecordedStop
from .text_path import TextPath
from .worktree_keeper import WorktreeKeeper

log = structlog.get_logger()


def stopped_by(name: str) -> End:
    return End(setbacks.stopped_by(name), is_fault=False)


class SessionSnapshot(Struct, frozen=True, kw_only=True):
    """What is true of a session at one moment, beyond what its files say."""

    state: states.State = "idle"
    phase: Phase = Phase.ABSENT
    fault: str | None = None  # This is why it is set aside.
    pid: int | None = None
    memory_bytes: int = 0
    cpu_percent: float = 0.0
    queued: int = 0
    held: int = 0
    waiting_since: datetime | None = None  # This is when its oldest open message was accepted.
    place: int | None = None
    blocked: str | None = None
    paused: Wait | None = None
    awaits: tuple[str, ...] = ()  # It does not begin until these sessions have passed.
    is_stuck: bool = False
    is_attended: bool = False
    handed_off: bool = False
    background: tuple[Work, ...] = ()
    checking: Until | None = None
    step: Step | None = None  # The check is at this step.
    is_review_due: bool = False
    confined: bool | None = None  # It is None while the files are not open.


class Opened(NamedTuple):
    """What a session has only while its files are open."""

    ledger: Ledger
    reconciler: Reconciler


class SessionCore:
    """Owns one session's lock, files and agent. `Session` adds the operations.

    Any fault closes the files and sets the session aside. It is opened again from disk, as at boot.
    """

    def __init__(self, session_id: str, shared: Shared) -> None:
        self.id = session_id
        self.view: View | None = None  # This is all that clients may be shown.
        self.closed: LongwatchError | None = None  # This is why it can no longer be used.
        # A turn is read whole, so many readers of a large one take it in turns.
        self.reading = trio.CapacityLimiter(1)
        self._shared, self._config, self._layout = shared, shared.config, shared.layout
        self._pool, self._news = shared.pool, shared.news
        self._lock, self._alarm, self._changed = trio.Lock(), Alarm(), ParkingLot()
        self._open: Opened | None = None
        self._while_open = contextlib.ExitStack()
        self._users = self._holds = 0
        self._fault: LongwatchError | None = None
        self._deferred: Exception | None = None  # It was met outside the task, which raises it.
        self._retry_delay, self._retry_at = 0.0, NOW
        self._unrecorded_stop: UnrecordedStop | None = None
        self._announced: object = None  # The last state told to listeners, to suppress repeats.
        self._last_outline: object = None  # The same for watchers.
        self._inflight = self._layout.inflight(session_id)
        self.text_path = TextPath(
            is_free=lambda: not (self._lock.locked() or self._deferred),
            on_stored=self._sync_soon,
            on_other=self._defer,
        )
        self._worktree = WorktreeKeeper(session_id, shared, self._writing, self._defer)

    # Looking

    def snapshot(self) -> SessionSnapshot:
        is_mended = self._open and isinstance(self._fault, DamagedError)
        fault = str(self._fault) if self._fault and not is_mended else None
        if not self._open:
            return SessionSnapshot(fault=fault)
        ledger, reconciler = self._open
        turn, first, footprint = ledger.view.turn, ledger.inbox.first(), reconciler.footprint
        hindrance = self._shared.hindrances.get(self.id)
        if not hindrance and first and (awaits := ledger.meta.awaits):
            hindrance = Hindrance(f"it begins once {', '.join(awaits)} has passed")
        return SessionSnapshot(
            state=states.state_of(
                awaits_person=bool(turn and turn.undecided()),
                is_in_flight=ledger.is_in_flight or bool(ledger.unchecked),
                has_queue=bool(first),
            ),
            phase=reconciler.phase,
            fault=fault,
            pid=reconciler.pid,
            memory_bytes=footprint.sample.memory_bytes if footprint else 0,
            cpu_percent=footprint.cpu_percent if footprint else 0.0,
            queued=ledger.inbox.queue_length,
            held=len(ledger.inbox.held),
            waiting_since=first.asked_at if first else None,
            place=self._pool.place(self.id),
            blocked=reconciler.blocked
            or self._worktree.activity
            or (hindrance and hindrance.reason),
            awaits=ledger.meta.awaits,
            is_stuck=bool(hindrance and hindrance.is_stuck),
            paused=reconciler.dispatcher.wait,
            is_attended=reconciler.dispatcher.is_attended,
            handed_off=ledger.meta.handed_to is not None,
            background=reconciler.work,
            checking=reconciler.checker.owed,
            step=ledger.owed_step,
            is_review_due=reconciler.checker.is_review_due,
            confined=reconciler.is_confined,
        )

    async def current_view(self) -> View:
        if self.view and not self.is_disturbed:
            return self.view
        async with self._operation() as (ledger, _):
            return ledger.view

    async def changed(self) -> None:
        """Wait for the next step. Text that takes the short cut is no step."""
        await self._changed.park()

    @property
    def is_disturbed(self) -> bool:
        """Whether another program may have changed one of its files. Any thread may ask."""
        try:
            return bool((opened := self._open) and opened.reconciler.is_disturbed)
        except OSError:
            return True

    # Its task

    async def run(self, on_done: Callable[[], None]) -> None:
        """Work until there is neither work nor a user, and then call `on_done`."""
        while not self.closed:
            deadline = NEVER
            if self._open or trio.current_time() >= self._retry_at:
                with contextlib.suppress(LongwatchError):
                    deadline = await self._step()
            if self.closed or not (self._users or self._open or self._fault):
                break
            await self._alarm.wait(self._retry_at if self._fault and not self._open else deadline)
        if not self.closed:
            self._pool.release(self.id)
        on_done()

    async def open(self) -> None:
        """Open its files, and recover whatever was in flight."""
        async with self._operation():
            pass

    @property
    def is_idle(self) -> bool:
        """Paused work counts, since it has nothing under way either."""
        reconciler = self._open and self._open.reconciler
        return bool(reconciler and (reconciler.phase is Phase.IDLE or reconciler.dispatcher.wait))

    @property
    def is_recording(self) -> bool:
        """Whether its work has ended, and its files are yet to be counted."""
        ledger = self._open and self._open.ledger
        is_over = ledger and not (ledger.is_in_flight or ledger.unchecked or ledger.inbox.first())
        return bool(ledger and is_over and self._worktree.is_behind(ledger))

    @property
    def has_process(self) -> bool:
        return bool(self._open and self._open.reconciler.pid)

    @property
    def is_damaged(self) -> bool:
        return not self._open and isinstance(self._fault, DamagedError)

    def wake(self) -> None:
        self._alarm.ring()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """A request or a stream keeps it in memory."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self.wake()

    @property
    def _has_work(self) -> bool:
        return self._is_at_work or bool(self._open and self._open.ledger.inbox.open)

    @property
    def _is_at_work(self) -> bool:
        """Messages that are held do not count."""
        if not self._open:
            return False
        ledger, reconciler = self._open
        has_agent = reconciler.phase is not Phase.ABSENT
        has_turn = ledger.inbox.first() or ledger.view.turn or ledger.unchecked
        has_upkeep = self._worktree.is_busy or self._worktree.is_behind(ledger)
        return bool(has_agent or has_turn or has_upkeep or ledger.meta.handed_to)

    async def _step(self) -> float:
        async with self._guarded() as (ledger, reconciler):
            deadline = await reconciler.step(is_held=self._holds > 0)
            self._pool.expect_no_more(self.id)
            if self._fault:
                log.info("session works again", session=self.id)
                self._fault, self._retry_delay, self._retry_at = None, 0.0, NOW
            if not self._has_work and not self._users and deadline == NEVER:
                self._publish()  # What this step stored can be told only while the files are open.
                await to_thread.run_sync(ledger.mark_finished)
                await self._close_files()
            return deadline

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        """No message is started meanwhile."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.wake()

    @contextlib.asynccontextmanager
    async def _operation(self) -> AsyncIterator[Opened]:
        """It is shielded, so that no write is cut short. Every wait within it has a bound."""
        try:
            with trio.CancelScope(shield=True):
                async with self._guarded() as opened:
                    yield opened
        finally:
            self.wake()

    @contextlib.asynccontextmanager
    async def _writing(self) -> AsyncIterator[Ledger]:
        async with self._operation() as (ledger, _):
            yield ledger

    @contextlib.asynccontextmanager
    async def _guarded(self) -> AsyncIterator[Opened]:
        async with self._lock:
            self._check_usable()
            try:
                if deferred := self._deferred:
                    self._deferred = None
                    raise deferred
                if self._open and self.is_disturbed:
                    await to_thread.run_sync(self._open.reconciler.mend)
                yield self._open or await self._open_files()
            except LongwatchError:
                raise
            except Exception as error:
                raise await self._set_aside(error) from None
            finally:
                self._publish()

    def _check_usable(self) -> None:
        if self.closed:
            raise self.closed.with_traceback(None)

    async def _open_files(self) -> Opened:
        config, news = self._config, self._news
        ledger = await to_thread.run_sync(
            lambda: Ledger(
                self._layout,
                self.id,
                record_raw=config.record_raw,
                on_repair=news.repaired,
                journal=news.journal,
                after_failure=self._after_failure,
            )
        )
        reconciler = Reconciler(self._shared, ledger, self.text_path, self._worktree, self.wake)
        opened = self._open = Opened(ledger, reconciler)
        if ledger.meta.parent:
            self._while_open.enter_context(self._pool.lending(ledger.meta.parent, self.id))
        await to_thread.run_sync(ledger.open)
        self._last_outline = self._last_outline or self._outline()  # Being opened is no change.
        mark = self._layout.stop_mark(self.id)
        if not self._unrecorded_stop and (found := disk.signature(mark)):
            marked_at = datetime.fromtimestamp(found[2] / 1e9, UTC)
            self._unrecorded_stop = UnrecordedStop(stopped_by(setbacks.BY_SOMEONE), marked_at)
        await reconciler.recover(self._unrecorded_stop)
        if self._unrecorded_stop:
            await to_thread.run_sync(partial(disk.set_mark, mark, is_set=False))
        self._unrecorded_stop = None
        return opened

    def _after_failure(self, meta: Meta, agent: AgentRecord | None) -> AfterFailure:
        provider = agent and settings.resolve(self._config, meta, agent.name, agent.provider)
        if not provider:
            return AfterFailure()
        return AfterFailure(holds=provider.on_failure == "hold", recover=provider.recover)

    async def _close_files(self, *, pause_agent: bool = False) -> None:
        opened, self._open = self._open, None
        if opened:
            ledger, reconciler = opened
            self._while_open.close()
            reconciler.checker.close()
            reconciler.dispatcher.close()
            with contextlib.suppress(OSError):
                reconciler.close(pause=pause_agent)
            # Whatever was not synced is still in the spool.
            with contextlib.suppress(OSError, StoreError):
                await to_thread.run_sync(ledger.close)

    def _close(self, reason: LongwatchError) -> None:
        self.closed, self._fault = reason, None
        self._pool.release(self.id)
        self.wake()
        self._publish()

    def _close_as_removed(self) -> LongwatchError:
        self._close(reason := MissingError(f"session {self.id} was removed"))
        self._news.removed(self.id)
        return reason

    # Its faults

    def _defer(self, error: Exception | None) -> None:
        self._deferred = self._deferred or error
        self.wake()

    async def _set_aside(self, error: Exception) -> LongwatchError:
        last, exists = self.snapshot(), not disk.is_gone(self._layout.session(self.id))
        if self._open and (isinstance(error, RemovedError) or not exists):
            with contextlib.suppress(OSError):
                await self._open.reconciler.kill_agent()
        # What the agent cannot write now would be lost for good, so a disk's fault pauses it.
        await self._close_files(pause_agent=isinstance(error, OSError))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            await self._shared.agents.free_space()
        if last.pid:
            self._pool.set_idle(self.id, False)
        else:
            self._pool.release(self.id)
        fault = explain(error)
        if not exists:
            if last.state != "idle" or self._fault:
                queue = f", with {plural(last.queued, 'queued message')}" if last.queued else ""
                self._news.repaired(
                    Repair(self.id, "its directory was removed", f"forgot it{queue}")
                )
            return self._close_as_removed()
        if isinstance(error, RemovedError):
            fault = UnavailableError(f"the directory of session {self.id} was replaced")
        elif isinstance(fault, MissingError):
            fault = DamagedError(str(fault))  # Only a part of it is missing.
        if str(fault) != str(self._fault):
            is_bug = not isinstance(error, OSError | StoreError)
            log.error("session failed", session=self.id, error=str(fault), exc_info=is_bug)
            self._news.repaired(Repair(self.id, str(fault), "set the session aside, to retry"))
        is_passing = isinstance(fault, DiskError | UnavailableError)
        self._retry_delay = states.retry_delay(self._retry_delay, is_passing=is_passing)
        self._fault, self._retry_at = fault, trio.current_time() + self._retry_delay
        return fault

    # Telling others

    def _publish(self) -> None:
        if self._open:
            ledger, _ = self._open
            end, turn = self.view = ledger.view
            for finished in ledger.finished:
                self._news.turn_stored(self.id, finished)
            ledger.finished.clear()
            # Merely being opened is no news, or a listener that looks would wake itself for ever.
            is_news = self._announced is not None or self._has_work or ledger.has_appended
            if (now := (end, turn and turn.steps, len(ledger.inbox.open))) != self._announced:
                self._announced = now
                if is_news:
                    self._news.changed(self.id, is_step=True)
        if (outline := self._outline()) and outline != self._last_outline:
            self._last_outline = outline
            self._news.watchers.note("sessions", self.id)
        self._news.feed.look()
        self._sync_soon()
        self.text_path.close_taps()
        self._changed.unpark_all()

    def _outline(self) -> object:
        """A value that changes when the session's summary, settings or queue does."""
        if not self._open:
            return self._fault and str(self._fault)
        ledger, reconciler = self._open
        (end, turn), inbox = ledger.view, ledger.inbox
        progress = end, ledger.is_in_flight, inbox.queue_length, len(inbox.open)
        agent = reconciler.pid, reconciler.work, reconciler.blocked or self._worktree.activity
        return ledger.meta, progress, agent, turn and len(turn.undecided())

    def _sync_soon(self) -> None:
        if self._open and self._open.ledger.has_unsynced:
            self._shared.syncer.note_write(self._inflight, self._defer)
