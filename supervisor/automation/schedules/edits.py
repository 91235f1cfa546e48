"""Changes some fields of a schedule, and leaves the rest as they are."""

from typing import Any

import msgspec
from msgspec.structs import replace

from ...errors import BadRequestError, ConflictError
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
    if changes.get("worktree") is False:
        fields["base"] = None  # The daemon may have filled it in.
    for name, value in changes.items():
        is_merged = name in ("settings", "until") and isinstance(value, dict)
        fields[name] = _given((fields.get(name) or {}) | value) if is_merged else value
    try:
        return msgspec.convert(_given(fields), NewSchedule)
    except msgspec.ValidationError as error:
        raise BadRequestError(f"body: {error}") from None


def carried_over(edited: Record, present: Record, new: Record) -> Record:
    """An edit keeps the pause, its author's bounds, and which session of that name is meant."""
    if (present.job, present.timing) != (edited.job, edited.timing):
        raise ConflictError(f"the schedule {present.name} was replaced meanwhile; look at it again")
    if new.job.session == present.job.session:
        new = replace(new, session_created_at=present.session_created_at)
    return replace(new, is_paused=present.is_paused, author=present.author)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
