"""When a schedule is due. Due times are whole seconds in UTC, and nothing here reads a clock."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import count

from msgspec import Struct

from longwatch.store.records import Moment

from ...config.zones import find_zone, local_zone_name
from ...errors import BadRequestError
from .schemas import Interval, NewSchedule

LAST_YEAR = 2999
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It has `cron`, or `at` alone for one run, or `every` with `at` as the time to count from."""

    tz: str
    cron: str | None = None
    every: Interval | None = None
    at: Moment | None = None

    def times_after(self, after: datetime) -> Iterator[datetime]:
        if self.cron:
            return _cron_times(self.cron, find_zone(self.tz), after)
        if not (start := self.at):
            raise BadRequestError("it has no time")
        if not self.every:
            return iter([start] if start > after else [])
        step = timedelta(seconds=self.every)
        return (start + number * step for number in count(max(0, (after - start) // step) + 1))

    def last_in(self, after: datetime, until: datetime) -> datetime | None:
        """It looks back from `until` in growing steps, so a long absence costs little."""
        width, start, found = timedelta(seconds=1), until, None
        while not found and start > after:
            start, width = until - min(width, until - after), 4 * width
            for due in self.times_after(start):
                if due > until:
                    break
                found = due
        return found


def timing_of(request: NewSchedule, now: datetime, before: Timing | None) -> Timing:
    """An interval that is given again keeps its rhythm."""
    if [request.cron, request.every, request.at].count(None) != 2:
        raise BadRequestError("give exactly one of cron, every and at")
    zone = find_zone(request.tz or local_zone_name())
    if request.every:
        start = before.at if before and before.every == request.every else None
        if not start or start > now:
            start = now.replace(microsecond=0)
        return Timing(tz=zone.key, every=request.every, at=start)
    if request.at:
        return Timing(tz=zone.key, at=_future_time(request.at.strip(), zone, now))
    timing = Timing(tz=zone.key, cron=" ".join((request.cron or "").split()) or " ")
    if not next(timing.times_after(now), None):
        raise BadRequestError(f"the cron expression {timing.cron!r} is never due")
    return timing


def _cron_times(expression: str, zone: tzinfo, after: datetime) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    fields = _SHORTHANDS.get(expression.lower(), expression)
    try:
        if fields.startswith("@"):
            raise CronSimError(f"the names that are known are {', '.join(_SHORTHANDS)}")
        if len(fields.split()) != 5:
            raise CronSimError("it needs five fields: minute, hour, day, month and weekday")
        try:
            times = CronSim(fields, after.astimezone(zone))
        except CronSimError:
            # The library calls a day bad if its months lack it. If each is sound, it is never due.
            minute, hour, day, month, weekday = fields.split()
            CronSim(f"{minute} {hour} {day} * {weekday}", after)
            CronSim(f"* * * {month} *", after)
            return
    except (CronSimError, TypeError, AssertionError) as error:
        reason = str(error).lower() if isinstance(error, CronSimError) else "a bad step"
        raise BadRequestError(f"bad cron expression {expression!r}: {reason}") from None
    for local in times:
        # In the second pass of a repeated hour, the library gives a time from the first.
        if (due := local.astimezone(UTC)) > after:
            yield (after := due)


def _future_time(text: str, zone: tzinfo, now: datetime) -> datetime:
    try:
        if re.fullmatch(r"\d?\d(:\d\d){1,2}", text):
            hour, _, rest = text.partition(":")
            clock, today = time.fromisoformat(f"{hour:0>2}:{rest}"), now.astimezone(zone).date()
            given = datetime.combine(today, clock, zone)
            if given.astimezone(UTC) <= now:
                given = datetime.combine(today + timedelta(days=1), clock, zone)
        else:
            given = datetime.fromisoformat(text)
            given = given if given.tzinfo else given.replace(tzinfo=zone)
        moment = given.astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadRequestError(
            f"{text!r} is not a time such as 21:30, '2031-05-17 21:30' or 2031-05-17T21:30+02:00"
        ) from None
    if moment.year > LAST_YEAR:
        raise BadRequestError(f"{text} is after the year {LAST_YEAR}")
    if moment <= now:
        raise BadRequestError(f"{text} is in the past; it is {now.astimezone(zone):%F %T %Z} now")
    if moment.astimezone(given.tzinfo) != given:
        raise BadRequestError(f"there is no {text} in {zone}, because the clocks go forward then")
    return moment + timedelta(microseconds=-moment.microsecond % 1_000_000)
