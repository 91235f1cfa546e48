"""The edge of one session: its task, its lock, and the one place where its faults are caught."""

import contextlib
import errno
import os
from collections.abc import AsyncIterator, Callable, Iterator

import structlog
import trio
from trio import to_thread

from longwatch.store import Layout, Repair
from longwatch.store import errors as store_errors
from longwatch.store.ledger import Ledger
from longwatch.store.runs import list_runs
from longwatch.store.store import View

from ..errors import DamagedError, DiskError, LongwatchError, MissingError, UnavailableError
from ..processes.process import end_run
from .agent import Ending
from .context import Alarm, Context
from .worker import Worker

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 2.0
LONGEST_RETRY_WHEN_DAMAGED_SECONDS = 60.0

log = structlog.get_logger()


class Session:
    def __init__(self, context: Context, session_id: str) -> None:
        self.id = session_id
        self.users = 0  # requests and streams, which keep it in memory
        self.alarm = Alarm()
        self.worker: Worker | None = None
        self.view: View | None = None  # what clients may be shown
        self.fault: LongwatchError | None = None
        self.changed = trio.Event()  # set, and replaced, after every step
        self.followers: list[Callable[[], None]] = []  # called when only text was added
        self.lock = trio.Lock()
        # A turn is read whole, so many readers of a large one take it in turns.
        self.reading = trio.CapacityLimiter(1)
        self.closed: LongwatchError | None = None  # why it is no longer there to be used
        self.ending = Ending()  # Why its agent was ended, if that could not be written down.
        self._context = context
        self._holds = 0
        self._mishap: Exception | None = None
        self._outline: object = None  # of what watchers know
        self._retry_seconds = 0.0
        self._retry_at = 0.0

    async def run(self, leave: Callable[[], None]) -> None:
        """Work until there is neither work nor a user, then call `leave`."""
        while not self.closed:
            if self.worker or self.alarm.passed(self._retry_at):
                with contextlib.suppress(LongwatchError):
                    async with self._guarded() as worker:
                        await worker.step(held=self._holds > 0)
                        self._recovered()
                        if not worker.has_work and not self.users:
                            await to_thread.run_sync(worker.ledger.mark_finished)
                            await self.drop_worker()
                            self._retry_at = 0.0
            is_gone = isinstance(self.fault, MissingError)
            if not self.users and not self.worker and (not self.fault or is_gone):
                break
            await self.alarm.wait()
        if not self.closed:
            self._context.pool.release(self.id)
        leave()

    @contextlib.asynccontextmanager
    async def operation(self) -> AsyncIterator[Worker]:
        """Sole use of the worker. It is not cut short, and every wait within it has a bound."""
        try:
            with trio.CancelScope(shield=True):
                async with self._guarded() as worker:
                    yield worker
        finally:
            self.alarm.ring()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No message is started meanwhile."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.alarm.ring()

    async def current_view(self) -> View:
        if self.view and not (self.worker and self.worker.is_disturbed):
            return self.view
        async with self.operation() as worker:
            return worker.ledger.view

    async def drop_worker(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            with contextlib.suppress(OSError):  # whatever was not synced is still in the spool
                await worker.close()

    def close(self, reason: LongwatchError) -> None:
        self.closed = reason
        self._context.pool.release(self.id)
        self.alarm.ring()
        self._publish()
        if isinstance(reason, MissingError):
            self._context.announce(self.id)

    @contextlib.asynccontextmanager
    async def _guarded(self) -> AsyncIterator[Worker]:
        async with self.lock:
            if self.closed:
                raise self.closed.with_traceback(None)
            try:
                if mishap := self._mishap:
                    self._mishap = None
                    raise mishap
                if self.worker and self.worker.is_disturbed:
                    await to_thread.run_sync(self.worker.mend)
                yield self.worker or await self._open()
            except LongwatchError:
                raise
            except Exception as error:
                raise await self._set_aside(error) from None
            finally:
                self._publish()

    def _on_output(self) -> None:
        """Plain text goes from the spool to the clients right here. A task would cost far more."""
        try:
            if (
                self.worker
                and not (self.lock.locked() or self._mishap)
                and self.worker.stream_text()
            ):
                for follower in self.followers:
                    follower()
                return
        except Exception as error:  # the caller serves all sessions, so this waits for our task
            self._mishap = error
        self.alarm.ring()

    async def _open(self) -> Worker:
        context = self._context
        ledger = await to_thread.run_sync(
            lambda: Ledger(
                context.layout,
                self.id,
                record_raw=context.config.record_raw,
                on_repair=context.report,
            )
        )
        self.worker = Worker(context, ledger, self.alarm, self._on_output)
        await self.worker.recover(self.ending)
        self.ending = Ending()
        return self.worker

    async def _set_aside(self, error: Exception) -> LongwatchError:
        agent = self.worker.agent if self.worker else None
        if agent and isinstance(error, OSError):
            with contextlib.suppress(OSError):
                agent.process.pause()  # what it cannot write now would be lost for good
        await self.drop_worker()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            await to_thread.run_sync(self._context.free_space)
        if agent:
            self._context.pool.set_idle(self.id, False)
        else:
            self._context.pool.release(self.id)
        fault = explain(error)
        if isinstance(fault, MissingError) and os.path.isdir(self._context.layout.session(self.id)):
            fault = DamagedError(str(fault))  # only a part of it is missing
        if str(fault) != str(self.fault) and not isinstance(fault, MissingError):
            is_bug = not isinstance(error, OSError | store_errors.StoreError)
            log.error("session failed", session=self.id, error=str(fault), exc_info=is_bug)
            self._context.report(Repair(self.id, str(fault), "set the session aside, to retry"))
        self.fault = fault
        is_passing = isinstance(fault, DiskError | UnavailableError)
        longest = LONGEST_RETRY_SECONDS if is_passing else LONGEST_RETRY_WHEN_DAMAGED_SECONDS
        self._retry_seconds = min(longest, self._retry_seconds * 2 or FIRST_RETRY_SECONDS)
        self._retry_at = trio.current_time() + self._retry_seconds
        self.alarm.passed(self._retry_at)
        return fault

    def _recovered(self) -> None:
        if self.fault:
            log.info("session works again", session=self.id)
            self.fault, self._retry_seconds = None, 0.0

    def _publish(self) -> None:
        if self.worker:
            ledger = self.worker.ledger
            self.view = ledger.view
            # Merely being opened is no news, or a watcher that looks would wake itself for ever.
            is_news = self._outline is not None or self.worker.has_work or ledger.has_appended
            for turn in ledger.finished:
                log.info("turn stored", session=self.id, turn=turn.id, status=turn.status)
                self._context.metrics.turns.labels(turn.status).inc()
                if turn.usage:
                    self._context.usage += turn.usage
            ledger.finished.clear()
            end, open_turn = ledger.view
            self._tell_watchers(
                (end, open_turn and open_turn.steps, len(ledger.inbox.open)), is_news
            )
        changed, self.changed = self.changed, trio.Event()
        changed.set()

    def _tell_watchers(self, outline: object, is_news: bool) -> None:
        if outline != self._outline:
            self._outline = outline
            if is_news:
                self._context.announce(self.id)


def explain(error: Exception) -> LongwatchError:
    """An error of the store or the disk, as a client should hear of it."""
    match error:
        case store_errors.NotFoundError():
            return MissingError(str(error))
        case store_errors.CorruptError():
            return DamagedError(f"{error}; `longwatch fsck --repair` can mend it")
        case store_errors.NewerFormatError():
            return DamagedError(str(error))
        case store_errors.LockedError():
            return UnavailableError(str(error))
        case OSError(errno=errno.EMFILE | errno.ENFILE | errno.ENOMEM | errno.EAGAIN):
            return UnavailableError(f"the host is short of resources: {error}")
        case OSError():
            return DiskError(f"cannot use the state directory: {error}")
    return LongwatchError(f"a bug in longwatch: {type(error).__name__}; the log has the details")


def end_processes(layout: Layout, session_id: str) -> None:
    """End a session's agent from its run's files alone, for when the rest cannot be used."""
    for run in list_runs(layout, session_id):
        try:
            record = run.read()
        except store_errors.StoreError:
            record = None
        end_run(run, record)
