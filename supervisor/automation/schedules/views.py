"""Describes a schedule to clients. The values of its variables never leave its file."""

from itertools import islice

from ...config.zones import find_zone
from . import planner
from .records import Record
from .schemas import JobSettings, ScheduleView

NEXT_TIMES = 3
LISTED_TEXT_CHARS = 200


def view_of(record: Record, error: str | None = None, *, is_whole: bool = True) -> ScheduleView:
    timing, job, zone = record.timing, record.job, find_zone(record.timing.tz)
    times = tuple(due.astimezone(zone) for due in islice(planner.upcoming(record), NEXT_TIMES))
    env = tuple(name for name, value in (job.settings.env or {}).items() if value is not None)
    noted = (run for run in reversed(record.runs) if run.status != "skipped")
    return ScheduleView(
        name=record.name,
        state="paused" if record.is_paused else "active" if times or record.open_run else "done",
        error=error,
        cron=timing.cron,
        every=timing.every,
        at=timing.at.astimezone(zone) if timing.at and not timing.every else None,
        tz=timing.tz,
        catch_up=record.catch_up,
        text=job.text if is_whole else job.text[:LISTED_TEXT_CHARS],
        session=job.session,
        host=job.host,
        provider=job.provider,
        cwd=job.cwd,
        project=job.project or record.project or None,
        worktree=job.worktree,
        base=job.base,
        settings=JobSettings(**job.settings.given, env=env),
        until=job.until,
        schema=job.schema,
        no_check=job.no_check,
        land=job.land,
        timeout=job.timeout,
        added_by=record.author.session if record.author.who else None,
        next=times,
        last=record.open_run or next(noted, None),
        totals=record.totals,
        runs=record.runs if is_whole else (),
    )


def damaged_view(name: str, error: str) -> ScheduleView:
    return ScheduleView(name=name, state="damaged", error=error)
