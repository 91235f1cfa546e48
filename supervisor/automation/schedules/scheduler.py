"""All the schedules: the one clock that wakes them, and what clients can do to them."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Any

import trio
from msgspec.structs import asdict, replace
from trio import to_thread

from longwatch.store import Repair
from longwatch.store.errors import InvalidIdError
from longwatch.store.layout import check_id
from longwatch.store.records import new_id, utc_now

from ...background.health import Description, Fault
from ...background.retried_task import RetriedTask
from ...errors import BadRequestError, ConflictError, DamagedError, MissingError
from ...policy.callers import OWNER, Asker
from ...policy.standing import Restraint
from ...service.messages.jobs import Job
from ...service.service import Service
from . import edits, planner
from .files import Files
from .records import Record
from .schedule import Schedule, Shared
from .schemas import NewSchedule, Run, RunRequest, ScheduleList, ScheduleView
from .timing import timing_of
from .views import damaged_view, view_of

MAX_SCHEDULES = 2000
MAX_STARTS_AT_ONCE = 8
# The monotonic clock stands still while the machine sleeps, and knows nothing of a clock being set.
LONGEST_SLEEP_SECONDS = 2.0


class Scheduler:
    """Owns the schedules by name, and the one task that watches the wall clock for all of them."""

    def __init__(
        self, service: Service, nursery: trio.Nursery, now: Callable[[], datetime] = utc_now
    ) -> None:
        self._service, self._hosts, self._now = service, service.hosts, now
        self._part = service.background.part("schedule")
        self._part.describe = self._describe
        self._files = Files(service.config.state_dir)
        starts = trio.CapacityLimiter(MAX_STARTS_AT_ONCE)
        self._shared = Shared(
            self._files, service, nursery, self._part, now, starts, self._note_change
        )
        self._schedules: dict[str, Schedule] = {}
        self._damaged: dict[str, str] = {}  # By name, this says why a file cannot be used.
        self._running: dict[Schedule, str] = {}  # These have an open run, in this session.
        self._quoting: dict[Schedule, set[str]] = {}  # These have runs that quote these sessions.
        self._wake_at, self._alarm = math.inf, trio.Event()
        self._is_loaded, self._names_lock = False, trio.Lock()
        self._editing = trio.Lock()
        self._loading = RetriedTask(nursery, self._part, "loading", self._load)

    async def run(self) -> None:
        self._loading.request()
        before = self._now()
        with self._hosts.watching(self._note_session):
            while True:
                self._alarm, now = trio.Event(), self._now()
                if now < before or now.timestamp() >= self._wake_at:
                    self._wake_those_due(now)
                before = now
                pause = min(LONGEST_SLEEP_SECONDS, max(0.0, self._wake_at - now.timestamp()))
                with trio.move_on_after(pause if self._schedules else math.inf):
                    await self._alarm.wait()

    # What clients can do

    async def list_all(self, asker: Asker = OWNER) -> ScheduleList:
        await self._load()
        restraint = await self._service.guard.restraint_on(asker)
        schedules = (s for s in self._schedules.values() if _is_its_own(s.record, restraint))
        known = [(schedule.record, schedule.fault) for schedule in schedules]
        views = await to_thread.run_sync(lambda: [view_of(*k, is_whole=False) for k in known])
        views += (damaged_view(*damaged) for damaged in self._damaged.items())
        return ScheduleList(sorted(views, key=lambda view: view.name))

    async def get(self, name: str, asker: Asker = OWNER) -> ScheduleView:
        await self._load()
        if name in self._damaged:
            return damaged_view(name, self._damaged[name])
        schedule = self._find(name)
        _check_owner(schedule.record, await self._service.guard.restraint_on(asker), "read")
        return view_of(schedule.record, schedule.fault)

    async def put(
        self,
        name: str,
        request: NewSchedule,
        asker: Asker,
        *,
        dry_run: bool = False,
        if_new: bool = False,
        edited: Record | None = None,
    ) -> ScheduleView:
        await self._load()
        restraint, now = await self._service.guard.restraint_on(asker), self._now()
        self._check_name(name, restraint, if_new)
        old = self._schedules.get(name)
        timing = timing_of(request, now, old.record.timing if old else None)
        job = Job(**{k: v for k, v in asdict(request).items() if k in Job.__struct_fields__})
        hosted = self._hosts.session_of(job)
        record = Record(
            name=name,
            timing=timing,
            job=(checked := await hosted.check_job(job, restraint)),
            project=self._service.jobs.project_of(checked),
            has_lasting_base=checked.has_a_base,
            session_created_at=await hosted.created_at() if job.session else None,
            identity=new_id(),
            catch_up=request.catch_up,
            author=restraint,
            since=now,
            through=now,
        )
        if dry_run:
            return view_of(record)
        while True:
            async with self._names_lock:
                self._check_name(name, restraint, if_new)  # The job's check can take a while.
                if not (old := self._find(name) if edited else self._schedules.get(name)):
                    with trio.CancelScope(shield=True):  # The file and the memory must agree.
                        await to_thread.run_sync(self._files.write, record)
                    self._take(record)
                    return view_of(record)
            async with old.lock:
                if not old.is_removed:
                    _check_owner(old.record, restraint, "replace")
                    if edited:
                        record = edits.carried_over(edited, old.record, record)
                    return await self._change(old, planner.replacing(old.record, record))

    async def edit(self, name: str, changes: dict[str, Any], asker: Asker) -> ScheduleView:
        await self._load()
        async with self._editing:  # Each must begin from what the last has left.
            record = self._find(name).record
            return await self.put(name, edits.applied(record, changes), asker, edited=record)

    async def run_now(self, name: str, request: RunRequest, asker: Asker) -> Run:
        async with self._holding(name, asker) as (schedule, restraint):
            _check_owner(schedule.record, restraint, "run")
            if restraint.who:
                await self._check(schedule.record.job, restraint)
            return await schedule.run_now(request.id or new_id(), restraint)

    async def pause(self, name: str, asker: Asker) -> ScheduleView:
        async with self._holding(name, asker) as (schedule, restraint):
            _check_owner(schedule.record, restraint, "pause")
            if not next(planner.upcoming(replace(schedule.record, is_paused=False)), None):
                raise ConflictError(f"the schedule {name} has no more runs to pause")
            return await self._change(schedule, replace(schedule.record, is_paused=True))

    async def resume(self, name: str, asker: Asker) -> ScheduleView:
        async with self._holding(name, asker) as (schedule, restraint):
            _check_owner(schedule.record, restraint, "resume")
            if restraint.who:
                await self._check(schedule.record.job, restraint)
            return await self._change(schedule, planner.resumed(schedule.record, self._now()))

    async def remove(self, name: str, asker: Asker) -> None:
        """A run that has begun goes on in its session."""
        await self._load()
        async with self._names_lock:
            if name in self._damaged:
                (await self._service.guard.restraint_on(asker)).forbid("remove a damaged schedule")
                return await self._forget(name)
        async with self._holding(name, asker) as (schedule, restraint):
            _check_owner(schedule.record, restraint, "remove")
            if run := schedule.record.open_run:
                await self._hosts.session(run.session).withdraw(run.message_id)
            await self._forget(name)

    @contextlib.asynccontextmanager
    async def _holding(self, name: str, asker: Asker) -> AsyncIterator[tuple[Schedule, Restraint]]:
        await self._load()
        restraint = await self._service.guard.restraint_on(asker)
        async with (schedule := self._find(name)).lock:
            if schedule.is_removed:
                raise MissingError(f"the schedule {name} was removed")
            yield schedule, restraint

    async def _change(self, schedule: Schedule, record: Record) -> ScheduleView:
        await schedule.save(record)
        schedule.wake()
        return view_of(record, schedule.fault)

    async def _check(self, job: Job, restraint: Restraint) -> Job:
        return await self._hosts.session_of(job).check_job(job, restraint)

    def _find(self, name: str) -> Schedule:
        if name in self._damaged:
            raise DamagedError(f"{self._damaged[name]}; add the schedule again, or remove it")
        if name not in self._schedules:
            raise MissingError(f"there is no schedule {name[:140]}")
        return self._schedules[name]

    def _check_name(self, name: str, restraint: Restraint, if_new: bool) -> None:
        try:
            check_id(name, "name for a schedule")
        except InvalidIdError as error:
            raise BadRequestError(str(error)) from None
        if if_new and (name in self._schedules or name in self._damaged):
            raise ConflictError(f"there is already a schedule {name}")
        if name in self._damaged:
            restraint.forbid("replace a damaged schedule")
        elif name not in self._schedules:
            if len(names := [*self._schedules, *self._damaged]) >= MAX_SCHEDULES:
                raise ConflictError(f"there can be at most {MAX_SCHEDULES:,} schedules")
            # Some file systems would give the two one file.
            if twin := next((other for other in names if other.lower() == name.lower()), None):
                raise ConflictError(f"{name} differs from the schedule {twin} only in case")

    # Coming and going

    async def _load(self) -> None:
        if self._is_loaded:
            return
        async with self._names_lock:
            if self._is_loaded:
                return
            found = await to_thread.run_sync(lambda: self._files.read_all(sweep=True))
            for name, record in found.items():
                if isinstance(record, Record):
                    self._take(record)
                else:
                    self._damaged[name] = record
                    self._service.report(Repair("", record, f"left the schedule {name} out"))
            self._is_loaded = True

    def _take(self, record: Record) -> None:
        schedule = self._schedules[record.name] = Schedule(record, self._shared)
        self._damaged.pop(record.name, None)
        self._note_change(schedule)
        self._alarm.set()
        if any(self._hosts.session(name).is_removed for name in record.quoted_sessions):
            schedule.wake()
        if record.open_run or record.is_failure_untold or record.through > self._now():
            schedule.wake()

    async def _forget(self, name: str) -> None:
        with trio.CancelScope(shield=True):  # The file and the memory must agree.
            await to_thread.run_sync(self._files.remove, name)
        self._damaged.pop(name, None)
        self._service.watchers.note("schedules", name)
        if schedule := self._schedules.pop(name, None):
            schedule.is_removed = True
            self._running.pop(schedule, None)
            self._quoting.pop(schedule, None)

    # Waking

    def _wake_those_due(self, now: datetime) -> None:
        moment = now.timestamp()
        for schedule in self._schedules.values():
            if schedule.wake_at <= moment or schedule.record.through > now:
                schedule.wake()
        self._wake_at = min((s.wake_at for s in self._schedules.values()), default=math.inf)

    def _note_change(self, schedule: Schedule) -> None:
        self._service.watchers.note("schedules", schedule.record.name)
        self._running.pop(schedule, None)
        if run := schedule.record.open_run:
            self._running[schedule] = run.session
        self._quoting.pop(schedule, None)
        if quoted := schedule.record.quoted_sessions:
            self._quoting[schedule] = quoted
        if schedule.wake_at < self._wake_at:
            self._wake_at = schedule.wake_at
            self._alarm.set()

    def _note_session(self, session_id: str) -> None:
        for schedule, session in self._running.items():
            if session == session_id:
                schedule.wake()
        for schedule, quoted in self._quoting.items():
            if session_id in quoted and self._hosts.session(session_id).is_removed:
                schedule.wake()

    def _describe(self) -> Description:
        """These are only notes, since `doctor` reads the schedules itself."""
        if not (self._schedules or self._damaged):
            return "", ()
        notes, paused = dict(self._damaged), Counter[bool]()
        for name, schedule in self._schedules.items():
            paused[schedule.record.is_paused] += 1
            run = None if schedule.fault else schedule.record.attempt
            if run and run.status == "waiting":
                notes[name] = f"session {run.session} waits for a person; later runs are skipped"
            elif run and run.status in ("held", "failed", "interrupted"):
                notes[name] = f"its last run: {run.status}: {run.cause}"
        counts = f"{paused.total() + len(self._damaged):,} in all, {paused[True]:,} paused"
        faults = (Fault(name, text, level="note") for name, text in sorted(notes.items()))
        return f"{counts}, {len(self._running):,} running", faults


def _is_its_own(record: Record, restraint: Restraint) -> bool:
    """The owner has them all, and an agent those that its session added."""
    return not restraint.who or bool(
        restraint.session and record.author.session == restraint.session
    )


def _check_owner(record: Record, restraint: Restraint, verb: str) -> None:
    if not _is_its_own(record, restraint):
        restraint.forbid(f"{verb} a schedule that its own session did not add")
