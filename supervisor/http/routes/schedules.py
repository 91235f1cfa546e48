"""The routes under `/v1/schedules`."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from ...automation.schedules.schemas import NewSchedule, Run, RunRequest, ScheduleList, ScheduleView
from ...policy.callers import Asker
from ..api import Api, route

SCHEDULE = "/v1/schedules/{name}"


@route("GET", "/v1/schedules")
async def list_schedules(api: Api, asker: Asker) -> ScheduleList:
    """Every schedule, with its next times and its last run."""
    return await api.scheduler.list_all(asker)


@route("GET", SCHEDULE)
async def get_schedule(api: Api, asker: Asker, name: str) -> ScheduleView:
    """A schedule, with its whole text and its recent runs."""
    return await api.scheduler.get(name, asker)


@route("PUT", SCHEDULE)
async def put_schedule(
    api: Api,
    asker: Asker,
    name: str,
    body: NewSchedule,
    dry_run: bool = False,
    if_new: bool = False,
) -> ScheduleView:
    """Add a schedule, or replace the one of that name. It is on disk by the answer."""
    return await api.scheduler.put(name, body, asker, dry_run=dry_run, if_new=if_new)


@route("PATCH", SCHEDULE)
async def change_schedule(api: Api, asker: Asker, name: str, body: dict[str, Any]) -> ScheduleView:
    """Change the fields that are given, which are those of a PUT. A pause goes on."""
    return await api.scheduler.edit(name, body, asker)


@route("DELETE", SCHEDULE, 204)
async def remove_schedule(api: Api, asker: Asker, name: str) -> None:
    """Remove a schedule. Its sessions stay, and a run that has begun goes on."""
    await api.scheduler.remove(name, asker)


@route("POST", SCHEDULE + "/run", 202)
async def run_schedule(
    api: Api, asker: Asker, name: str, body: RunRequest, compare: bool = False
) -> Run:
    """Start a run now, unless the last is still open. A repeated id starts nothing."""
    run = await api.scheduler.run_now(name, body, asker)
    return run if compare else replace(run, replayed=UNSET)


@route("POST", SCHEDULE + "/pause")
async def pause_schedule(api: Api, asker: Asker, name: str) -> ScheduleView:
    """Start no more runs until it is resumed."""
    return await api.scheduler.pause(name, asker)


@route("POST", SCHEDULE + "/resume")
async def resume_schedule(api: Api, asker: Asker, name: str) -> ScheduleView:
    """Go on from now. No run is made for the time that it was paused."""
    return await api.scheduler.resume(name, asker)
