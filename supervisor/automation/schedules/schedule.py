"""One schedule: it writes down what is due, and then makes the sessions agree with that."""

import contextlib
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
import trio
from msgspec.structs import asdict, replace
from trio import to_thread

from longwatch.store import Repair

from ...background.health import Part
from ...background.retried_task import RetriedTask
from ...config.quantities import Duration
from ...errors import (
    DamagedError,
    DiskError,
    FleetDownError,
    HostDownError,
    LongwatchError,
    MissingError,
    UnavailableError,
)
from ...policy.standing import Restraint
from ...service.hosts.other_hosts import NeverArrivedError
from ...service.messages.outcomes import MAX_CAUSE_CHARS
from ...service.schemas import Progress
from ...service.service import Service
from ...wording.text import one_line
from . import planner
from .files import Files
from .records import FAILED, Record, RunIds, ids_for_request, session_of
from .schemas import Run

STOPPER = "the schedule's timeout"
PROMPT_START = timedelta(seconds=1)  # A start that was put off for longer has its time noted anew.
# After any other fault, a run is over. After these it is tried again, under the same ids.
PASSING_FAULTS = (DiskError, UnavailableError, FleetDownError, HostDownError)

log = structlog.get_logger()


class Shared(NamedTuple):
    files: Files
    service: Service
    nursery: trio.Nursery
    part: Part
    now: Callable[[], datetime]
    starts: trio.CapacityLimiter  # Many schedules that are due at once leave threads for the rest.
    on_change: Callable[["Schedule"], None]


class Schedule:
    """Owns one record and its file. Whoever changes the record holds `lock`."""

    def __init__(self, record: Record, shared: Shared) -> None:
        self.record, self.lock = record, trio.Lock()
        self.wake_at = _wake_time(record)  # This is a time of the wall clock.
        self.is_removed = False
        self._shared, self._hosts = shared, shared.service.hosts
        self._task = RetriedTask(shared.nursery, shared.part, record.name, self._reconcile)

    @property
    def fault(self) -> str | None:
        return self._task.fault

    def wake(self) -> None:
        self.wake_at = math.inf
        self._task.request()

    async def save(self, record: Record) -> None:
        if record != self.record:
            # A client that hangs up must not leave the file and the memory apart.
            with trio.CancelScope(shield=True):
                await to_thread.run_sync(self._shared.files.write, record)
            self.record = record
            self._shared.on_change(self)

    async def run_now(self, request_id: str, starter: Restraint) -> Run:
        ids = ids_for_request(self.record.name, request_id, self.record.identity)

        def find() -> Run | None:
            return next((run for run in self.record.runs if run.message_id == ids.message), None)

        try:
            await self._settle()
            run = Run(due=(now := self._shared.now()), status="starting", trigger="manual")
            if earlier := find() or await self._recall(run, ids):
                return replace(earlier, replayed=True)
            await self._withdraw_if_held()
            await self.save(planner.begin(self.record, run, ids, now, starter))
            try:
                await self._settle()
            except FleetDownError as error:  # The run is on disk, and so is no failure.
                cause = f"it is sent once that mends: {error}"
                return replace(find() or run, cause=cause, replayed=False)
        finally:
            self.wake()
        found = find()
        assert found
        return replace(found, replayed=False)

    async def _recall(self, run: Run, ids: RunIds) -> Run | None:
        """A run that has left the history is still known to its session."""
        run = replace(run, session=self.record.session_for(ids), message_id=ids.message)
        # Starting the run records that as a failure.
        with contextlib.suppress(DamagedError, NeverArrivedError):
            if await self._hosts.session(run.session).has_accepted(run.message_id):
                return replace(run, **asdict(await self._look(run)))
        return None

    async def _reconcile(self) -> None:
        async with self.lock:
            if self.is_removed:
                return
            await self._settle()
            gone = {s for s in self.record.quoted_sessions if self._hosts.session(s).is_removed}
            await self.save(self.record.without_quotes_of(gone))
            now = self._shared.now()
            if (due := next(planner.upcoming(self.record), None)) and due <= now:
                await self._withdraw_if_held()
            before = self.record
            await self.save(await to_thread.run_sync(planner.advance, before, now))
            if self.record.totals != before.totals:
                run = self.record.runs[-1]
                log.info("schedule due", schedule=before.name, status=run.status, run=run.session)
                await self._settle()
            self.wake_at = _wake_time(self.record)
            self._shared.on_change(self)

    async def _withdraw_if_held(self) -> None:
        """The next run takes its place. Otherwise that one's answer would release it to run too."""
        if (run := self.record.open_run) and run.status == "held":
            await self._hosts.call_off(run.session, run.message_id, "the schedule's next run")
            await self._settle()
            if (run := self.record.attempt) and run.status == "cancelled":
                await self.save(self.record.with_attempt(cause="it was held until the next run"))

    async def _settle(self) -> None:
        """Take the latest run as far as it can go now."""
        if (run := self.record.open_run) and run.status == "starting":
            await self._start(run)
        if run := self.record.open_run:
            session = self._hosts.session(run.session).name_for(run.message_id)
            await self.save(self.record.with_attempt(session=session))
            try:
                await self._follow(replace(run, session=session))
            except NeverArrivedError as error:
                await self._fail(run, str(error))
        if self.record.is_failure_untold and (run := self.record.attempt):
            await self._tell_of_failure(run)

    async def _start(self, run: Run) -> None:
        record, session, now = self.record, self._hosts.session(run.session), self._shared.now
        try:
            async with self._shared.starts:
                is_new = not await session.has_accepted(run.message_id)
                if is_new and not record.has_lasting_base:
                    record = await self._keep_base()
                if is_new and run.started_at and now() - run.started_at > PROMPT_START:
                    # A kill just after the message is accepted must not leave the old time.
                    await self.save(record.with_attempt(started_at=now()))
                await session.start_job(
                    record.job, record.restraint, run.message_id, record.session_created_at
                )
        except PASSING_FAULTS:
            raise
        except LongwatchError as error:
            await self._fail(run, str(error))
        else:
            started_at = now() if is_new else run.started_at  # The timeout counts from this.
            await self.save(record.with_attempt(status="running", started_at=started_at))

    async def _keep_base(self) -> Record:
        """It is stored before the run begins, so that all later runs have the same."""
        record, session = self.record, self._hosts.session_of(self.record.job)
        earlier = [run.session for run in record.runs if run.session and not run.is_open]
        job = await session.with_lasting_base(record.job, record.since, "".join(earlier[-1:]))
        await self.save(replace(record, job=job, has_lasting_base=job.has_a_base))
        if job.base != record.job.base:
            fault = f"the schedule {record.name} had no base of its own"
            action = f"gave it {job.base}; for another, add it again with --base"
            self._shared.service.report(Repair("", fault, action))
        return self.record

    async def _fail(self, run: Run, reason: str) -> None:
        """No turn has ended for this run, so nothing would tell a person unless we store one."""
        name, cause = self.record.name, one_line(f"could not start: {reason}", MAX_CAUSE_CHARS)
        log.error("scheduled run failed", schedule=name, error=cause)
        session = f"{session_of(name, run.message_id)}{FAILED}"
        failed = self.record.with_attempt(status="failed", cause=cause, session=session)
        await self.save(replace(failed, is_failure_untold=True))

    async def _follow(self, run: Run) -> None:
        stage = await self._look(run)
        deadline = _deadline(self.record)
        was_held, is_open = stage.status == "held", stage.status in ("running", "waiting", "held")
        if is_open and deadline and self._shared.now() >= deadline:
            await self.save(replace(self.record, is_overdue=True))
            try:
                await self._hosts.call_off(run.session, run.message_id, STOPPER)
            except (HostDownError, MissingError) as error:  # Later runs must not wait for it.
                cause = f"timed out, and could not be stopped: {error}"
                return await self.save(self.record.with_attempt(status="interrupted", cause=cause))
            stage = await self._look(run)
        if self.record.is_overdue and stage.status in ("interrupted", "cancelled"):
            limit = self.record.job.timeout
            cause = "timed out" + (f" after {Duration(limit)}" if limit else "")
            if stage.status == "cancelled":
                why = "held it behind work that went wrong" if was_held else "waited for an agent"
                return await self._fail(run, f"{cause}, while {run.session} {why}")
            stage = replace(stage, cause=cause)
        await self.save(self.record.with_attempt(status=stage.status, cause=stage.cause))

    async def _look(self, run: Run) -> Progress:
        try:
            return await self._hosts.session(run.session).progress(run.message_id)
        except (MissingError, DamagedError) as error:
            return Progress("interrupted", one_line(str(error), MAX_CAUSE_CHARS))

    async def _tell_of_failure(self, run: Run) -> None:
        service, record = self._shared.service, self.record
        with contextlib.suppress(LongwatchError):
            await service.tidier.delete(session_of(record.name, run.message_id), if_unused=True)
        title = f"The schedule {record.name} could not start"
        try:
            await service.jobs.tell_of_failure(
                record.job, run.session, run.message_id, title, run.cause
            )
        except DamagedError as error:  # That must not hold up the runs to come.
            log.error("a failed run was not stored", schedule=record.name, error=str(error))
        await self.save(replace(record, is_failure_untold=False))


def _deadline(record: Record) -> datetime | None:
    run, limit = record.open_run, record.job.timeout
    if run and run.started_at and limit:
        return run.started_at + timedelta(seconds=limit)
    return None


def _wake_time(record: Record) -> float:
    times = (next(planner.upcoming(record), None), _deadline(record))
    return min((time.timestamp() for time in times if time), default=math.inf)
