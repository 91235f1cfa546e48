"""Changes some fields of a schedule, and leaves the rest as they are."""

from typing import Any

import msgspec

from ...errors import BadRequestError
from .records import Record
from .schemas import NewSchedule

_TIMES = ("cron", "every", "at")


def applied(record: Record, changes: dict[str, Any]) -> NewSchedule:
    """`settings` and `until` are changed field by field too. Null takes a field away."""
    timing, fields = record.timing, msgspec.to_builtins(record.job)
    fields |= {"tz": timing.tz, "catch_up": record.catch_up}
    if not any(name in changes for name in _TIMES):
        once = timing.at.isoformat() if timing.at and not timing.every else None
        fields |= {"cron": timing.cron, "every": timing.every, "at": once}
    for name, value in changes.items():
        is_merged = name in ("settings", "until") and isinstance(value, dict)
        fields[name] = _given((fields.get(name) or {}) | value) if is_merged else value
    try:
        return msgspec.convert(_given(fields), NewSchedule)
    except msgspec.ValidationError as error:
        raise BadRequestError(f"body: {error}") from None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
