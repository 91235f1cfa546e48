"""All that is stored of one schedule, and the ids that its runs get."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from longwatch.store.journal import key_of
from longwatch.store.record_file import Fields, RecordFile
from longwatch.store.records import Moment

from ...config.host_names import qualified
from ...config.zones import find_zone
from ...errors import BadRequestError
from ...policy.standing import Restraint
from ...service.messages.jobs import Job
from .schemas import Run, Totals
from .timing import Timing

MAX_RUNS_KEPT = 30
NAME_CHARS_IN_SESSION_ID = 40
FAILED = "-failed"  # This ends the id of the session that tells of a run that could not start.
REMOVED = "its session was removed"

Span = tuple[Moment, Moment]  # It includes both ends.


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    timing: Timing
    job: Job
    session_created_at: datetime | None = None  # A later session of the job's name gets no runs.
    identity: str = ""  # Replacing the schedule keeps this, and one added after `rm` has another.
    project: str = ""  # The job names it, or its folder was in it when it was added.
    has_lasting_base: bool = False  # Otherwise a run first finds the base that it was added with.
    catch_up: bool = True
    is_paused: bool = False
    author: Restraint = Restraint()  # What an agent might do when it added this binds every run.
    since: Moment  # It was added or resumed then, and owes nothing from before.
    through: Moment  # The due times up to here have been dealt with.
    spent: tuple[Span, ...] = ()  # These due times do not come again, if the clock goes back.
    runs: tuple[Run, ...] = ()
    totals: Totals = Totals()
    # These are about the latest run that was attempted.
    starter: Restraint = Restraint()  # An agent asked for it.
    is_overdue: bool = False  # It is to be stopped, because its time is up.
    is_failure_untold: bool = False  # It could not start, and no failed turn says so yet.

    @property
    def attempt(self) -> Run | None:
        """The latest run that was attempted. Only this one can be open."""
        return next((r for r in reversed(self.runs) if r.started_at), None)

    @property
    def open_run(self) -> Run | None:
        return run if (run := self.attempt) and run.is_open else None

    @property
    def restraint(self) -> Restraint:
        """What binds that run. It names no session, since the author's may be gone by then."""
        return Restraint(self.author.who or self.starter.who, self.author.own + self.starter.own)

    @property
    def quoted_sessions(self) -> set[str]:
        """A run's cause may quote its session's error or request, and so must go when that does."""
        ended = (run for run in self.runs if run.status in ("failed", "interrupted"))
        return {r.session for r in ended if r.cause != REMOVED and not r.session.endswith(FAILED)}

    def without_quotes_of(self, sessions: set[str]) -> Self:
        runs = (
            replace(r, cause=REMOVED) if r.cause and r.session in sessions else r for r in self.runs
        )
        return replace(self, runs=tuple(runs))

    def session_for(self, ids: "RunIds") -> str:
        return self.job.session or qualified(self.job.host or "", ids.session)

    def with_run(self, run: Run) -> Self:
        """The history is bounded, and a long run is not pushed out by what it made us skip."""
        total = "runs" if run.started_at else run.status
        totals = replace(self.totals, **{total: getattr(self.totals, total) + run.count})
        runs, last = [*self.runs, run], self.runs[-1] if self.runs else None
        if last and not (run.message_id or last.message_id) and last.status == run.status:
            runs[-2:] = [replace(last, count=last.count + run.count)]
        if len(runs) > MAX_RUNS_KEPT:
            del runs[1 if runs[0] is self.attempt and not run.started_at else 0]
        return replace(self, runs=tuple(runs), totals=totals)

    def with_attempt(self, **changes: object) -> Self:
        attempt = self.attempt
        runs = (replace(run, **changes) if run is attempt else run for run in self.runs)
        return replace(self, runs=tuple(runs))


def _name_the_restraints(fields: Fields) -> None:
    """Version 1 stored them by position."""

    def level(name: str, freedom: int | None) -> Fields:
        return {"name": name, "freedom": freedom}

    def standing(approvals: str, mode: list[Any], sandbox: list[Any] | None) -> Fields:
        ranked = {"approvals": approvals}
        return {"ranked": ranked, "mode": level(*mode), "sandbox": sandbox and level(*sandbox)}

    for key in fields.keys() & {"author", "starter"}:
        named = fields[key] = dict(zip(("who", "own", "session"), fields[key], strict=False))
        named["own"] = [standing(*own) for own in named.get("own", ())]


def _check(record: Record, path: Path) -> None:
    if record.name != path.stem:
        raise ValueError("it holds a schedule of another name")
    try:
        record.through.astimezone(find_zone(record.timing.tz))
        next(record.timing.times_after(record.through), None)
    except BadRequestError as error:
        raise ValueError(error) from None


FILE = RecordFile(
    "schedules/*.json",
    Record,
    "add the schedule again, or remove it",
    version=2,
    upgrade=_name_the_restraints,
    check=_check,
    mended_by="person",
)


class RunIds(NamedTuple):
    """Their forms are kept from agents by `service/sessions/run_ids.py`."""

    message: str
    session: str  # This is for a run that has a session of its own.


def ids_for_due(name: str, due: datetime) -> RunIds:
    return _ids(name, f"{due.astimezone(UTC):%Y%m%dT%H%M%SZ}")


def ids_for_request(name: str, request_id: str, identity: str = "") -> RunIds:
    return _ids(name, f"manual-{key_of(identity, request_id)[:16]}")


def session_of(name: str, message_id: str) -> str:
    """It is fit for a git branch. The hash keeps apart names that are cut or changed to be so."""
    stem = re.sub(r"\W", "-", name[:NAME_CHARS_IN_SESSION_ID])
    return f"{stem}-{message_id.rpartition(':')[2]}-{key_of(name)[:8]}"


def _ids(name: str, occasion: str) -> RunIds:
    message_id = f"schedule:{name}:{occasion}"
    return RunIds(message_id, session_of(name, message_id))
