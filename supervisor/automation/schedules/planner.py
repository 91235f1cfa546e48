"""What a schedule owes at a given time. These are pure functions from a record to the next one."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

from msgspec.structs import replace

from ...policy.standing import Restraint
from .records import Record, RunIds, Span, ids_for_due
from .schemas import Run

ON_TIME = timedelta(seconds=60)  # A run that begins later than this is a catch-up.
MAX_MISSED_COUNTED = 10_000  # in one absence
MAX_SPANS = 20
ABSENCE = "the daemon was not running, the machine slept, or the clock was set forward"


def upcoming(record: Record) -> Iterator[datetime]:
    """The due times that have not been dealt with."""
    after = record.through
    while not record.is_paused:
        for due in record.timing.times_after(after):
            if span := _span_around(record, due):
                after = span[1]
                break
            yield due
        else:
            return


def advance(record: Record, now: datetime) -> Record:
    """Deal with the due times up to `now`. Only the latest can become a run."""
    if now < record.through:
        # The clock went back. If it had been years ahead, waiting for it would end the schedule.
        return replace(record, through=max(record.since, now))
    passed = [*islice(takewhile(lambda due: due <= now, upcoming(record)), MAX_MISSED_COUNTED + 1)]
    if not passed:
        return record
    latest = record.timing.last_in(passed[-1], now) or passed[-1]
    missed = [due for due in passed[:MAX_MISSED_COUNTED] if due != latest]
    is_late, is_spent = bool(missed) or now - latest > ON_TIME, bool(_span_around(record, latest))
    is_wanted = not is_spent and (record.catch_up or not is_late)
    spent = _joined(record.spent, (latest if missed else record.through, latest))
    record = replace(record, through=latest, spent=spent)
    if count := len(missed) + (not is_wanted and not is_spent):
        record = record.with_run(Run(due=passed[0], status="missed", count=count, cause=ABSENCE))
    if not is_wanted:
        return record
    run = Run(due=latest, status="starting", trigger="catch_up" if is_late else "due")
    return begin(record, run, ids_for_due(record.name, latest), now, Restraint())


def begin(record: Record, run: Run, ids: RunIds, now: datetime, starter: Restraint) -> Record:
    """Write down that the run is to start, or else that it would overlap the last."""
    if earlier := record.open_run:
        cause = f"the run in session {earlier.session} had not ended"
        # One that was asked for keeps its id, so that asking again gets the same answer.
        message_id = ids.message if run.trigger == "manual" else ""
        return record.with_run(replace(run, status="skipped", message_id=message_id, cause=cause))
    session = record.session_for(ids)
    run = replace(run, session=session, message_id=ids.message, started_at=now)
    return replace(record.with_run(run), starter=starter, is_overdue=False)


def resumed(record: Record, now: datetime) -> Record:
    """Nothing is owed for the pause. A single run that fell into it is noted, as it is lost."""
    if not record.is_paused:
        return record
    owed = next(upcoming(record := replace(record, is_paused=False)), None)
    record = replace(record, since=now, through=now)
    if owed and not next(upcoming(record), None):
        return record.with_run(Run(due=owed, status="missed", cause="the schedule was paused"))
    return record


def replacing(old: Record, new: Record) -> Record:
    """The history carries over. So does the place in time, if the times are the same."""
    new = replace(
        new,
        identity=old.identity,
        runs=old.runs,
        totals=old.totals,
        starter=old.starter,
        is_overdue=old.is_overdue,
        is_failure_untold=old.is_failure_untold,
    )
    if new.timing != old.timing:
        begun = [run.due for run in old.runs if run.started_at and run.trigger != "manual"]
        return replace(new, spent=tuple(sorted((due, due) for due in begun if due > new.since)))
    if old.is_paused or old.since > new.since:
        return replace(new, spent=old.spent)
    return replace(new, spent=old.spent, since=old.since, through=old.through)


def _span_around(record: Record, due: datetime) -> Span | None:
    return next((span for span in record.spent if span[0] <= due <= span[1]), None)


def _joined(spans: tuple[Span, ...], new: Span) -> tuple[Span, ...]:
    """Past the limit, the oldest are joined across their gaps, so none is ever forgotten."""
    joined: list[Span] = []
    for start, end in sorted((*spans, new)):
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    if len(joined) > MAX_SPANS:
        joined[: 1 - MAX_SPANS] = [(joined[0][0], joined[-MAX_SPANS][1])]
    return tuple(joined)
