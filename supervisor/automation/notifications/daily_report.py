"""When a target's daily report is due, and what it says."""

from datetime import datetime, time, timedelta

from msgspec import to_builtins

from longwatch.store.journal import key_of
from longwatch.store.records import utc_now

from ...config.notify_settings import NotifySettings
from ...service.service import Service
from ...wording import report_facts
from .notices import Notice

MAX_LISTED = 5  # Each stage lists so many tasks.


def due_after(settings: NotifySettings, last: datetime) -> datetime:
    hour, minute = map(int, settings.report_at.split(":"))
    days = (last.astimezone().date() + timedelta(days) for days in range(3))
    times = (datetime.combine(day, time(hour, minute)).astimezone() for day in days)
    return next(due for due in times if due > last)


async def compose(service: Service, settings: NotifySettings, last: datetime) -> Notice:
    """One that is late covers all the days since the last."""
    now, report = utc_now(), await service.reports.make(last, settings.projects)
    lines = [report.cost, *(f"Nothing is known of {host}." for host in report.silent or ())]
    if settings.gets_text:
        lines += report_facts.lines(to_builtins(report), MAX_LISTED)
    is_private = settings.gets_text or not settings.is_public
    base = service.config.http.public_url.rstrip("/") * is_private
    return Notice(
        type="report",
        key=key_of("report", last.isoformat()),
        at=now,
        title=f"longwatch: {report.headline}",
        detail="\n".join(lines) * is_private,
        link=base and f"{base}/#/report",
    )
