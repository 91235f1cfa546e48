"""What clients send and see under `/v1/schedules`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from longwatch.store.records import Moment, Outcome

from ...config.setting_structs import AsGiven
from ...service.messages.jobs import Job
from ...service.schemas import Label, NewUntil, Request

LONGEST_INTERVAL_SECONDS = 366 * 86400

Interval = Annotated[int, Meta(ge=1, le=LONGEST_INTERVAL_SECONDS)]  # in seconds
RunStatus = Literal["starting", "running", "waiting", "held", "skipped", "missed"] | Outcome


class NewSchedule(Job, frozen=True, kw_only=True):
    cron: Label | None = None
    every: Interval | None = None
    at: Label | None = None
    tz: Label | None = None  # Left out, it is the daemon's zone.
    catch_up: bool = True


class RunRequest(Request, frozen=True, kw_only=True):
    id: Label | None = None  # Sent again, it starts nothing, and gives the run that it started.


class Run(Struct, frozen=True, kw_only=True):
    """One run, or `count` due times in a row that were skipped or missed."""

    due: Moment
    status: RunStatus
    trigger: Literal["due", "catch_up", "manual"] = "due"
    count: int = 1
    session: str = ""
    message_id: str = ""
    started_at: Moment | None = None
    cause: str = ""  # why it was not answered
    replayed: bool | UnsetType = UNSET  # The id was known already. It is given only on request.

    @property
    def is_open(self) -> bool:
        return self.status in ("starting", "running", "waiting", "held")


class Totals(Struct, frozen=True, kw_only=True):
    runs: int = 0  # These include the runs that could not start.
    skipped: int = 0
    missed: int = 0


class JobSettings(AsGiven, Struct, frozen=True, kw_only=True):
    env: tuple[str, ...] = ()  # the names of the variables, and never their values


class ScheduleView(Struct, kw_only=True):
    name: str
    state: Literal["active", "paused", "done", "damaged"]
    error: str | None = None  # why it cannot work at present
    cron: str | None = None
    every: int | None = None
    at: datetime | None = None
    tz: str | None = None
    catch_up: bool = True
    text: str = ""  # A list has only its start.
    session: str | None = None
    host: str | None = None
    provider: str | None = None
    cwd: str | None = None
    project: str | None = None
    worktree: bool | None = None
    base: str | None = None
    settings: JobSettings = JobSettings()
    until: NewUntil | None = None
    schema: dict[str, Any] | None = None
    no_check: bool = False
    land: bool = False
    timeout: float | None = None
    added_by: str | None = None  # the session whose agent added it
    next: tuple[datetime, ...] = ()  # up to three times, in its zone
    last: Run | None = None  # the run that is open, or else the latest that was not skipped
    totals: Totals = Totals()
    runs: tuple[Run, ...] = ()  # The oldest is first. A list leaves them out.


class ScheduleList(Struct):
    schedules: list[ScheduleView]
