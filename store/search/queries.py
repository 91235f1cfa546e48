"""What can be asked of the index."""

import contextlib
import json
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import Literal

from msgspec import Struct

from longwatch.parsers import Usage

from .. import families, history
from ..described import searchable
from ..errors import StoreError
from ..records import Role, SessionName
from . import words
from .index import Index, row_id, tag
from .removed import counted_turns
from .words import BadQueryError

Grouping = Literal["day", "project", "provider", "model", "session"]
# In every zone a day begins on a quarter of an hour, so a date is worked out once for each quarter.
_QUARTER_SECONDS = 900


class Filters(Struct, frozen=True, kw_only=True):
    session: str | None = None
    project: str | None = None
    provider: str | None = None  # a name, a type, or "type/name"
    source: str | None = None
    since: str | None = None
    until: str | None = None
    tz: str | None = None  # Dates are in this zone, or else in that of this process.

    def zone(self) -> tzinfo | None:
        from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # An idle daemon does without it.

        if not self.tz:
            return None
        try:
            return ZoneInfo(self.tz)
        except (ZoneInfoNotFoundError, ValueError, OSError, ImportError, TypeError):
            raise BadQueryError(f"{self.tz[:100]!r} is not a zone like Europe/Berlin") from None

    def period(self) -> tuple[int, int]:
        zone = self.zone()
        return (
            row_id(parse_moment(self.since, zone)) if self.since else -(2**63),
            row_id(parse_moment(self.until, zone, end_of_day=True)) if self.until else 2**63 - 1,
        )


class UsageFilters(Filters, frozen=True, kw_only=True):
    family: bool = False  # The session's children, theirs and all their reviewers count too.


class Hit(Struct):
    session: SessionName
    turn_id: str
    cursor: str  # as `after`, it gives the page of turns that starts with this one
    ts: datetime
    role: Role
    project: str
    provider: str
    source: str
    snippet: str
    marks: list[tuple[int, int]]  # the matches, in code points of the snippet


class UsageRow(Struct):
    key: str
    turns: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None  # of the turns that have one; None if none has
    unpriced_turns: int
    total_tokens: int = 0

    def __post_init__(self) -> None:
        cached = self.cache_read_tokens, self.cache_write_tokens
        self.total_tokens = Usage(self.input_tokens, self.output_tokens, *cached).total_tokens


def parse_moment(text: str, zone: tzinfo | None = None, *, end_of_day: bool = False) -> datetime:
    """A date, a time, or so many days ago. With no offset, it is in `zone`, or else local."""
    try:
        if text.endswith("d") and text[:-1].isdecimal():
            text = (datetime.now(zone).date() - timedelta(int(text[:-1]))).isoformat()
        moment = datetime.fromisoformat(text)
        moment += timedelta(days=end_of_day and len(text) <= 10)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone()
    except (ValueError, OverflowError):
        raise BadQueryError(
            f"{text[:40]!r} is not a date like 2030-01-31, or an age like 7d"
        ) from None


def search(
    index: Index, query: str, filters: Filters, limit: int, after: str | None
) -> tuple[list[Hit], str | None]:
    """Newest first, and where the next page starts."""
    wanted, (since, until) = words.terms(query), filters.period()
    if after:
        if not after.removeprefix("-").isdecimal() or len(after) > 18:
            raise BadQueryError(f"after={after[:40]!r} is not the `next` of a page of hits")
        until = min(until, int(after))
    match = f"text : ({words.as_match(wanted)})"
    for kind in ("session", "project", "provider", "source"):
        if (value := getattr(filters, kind)) is not None:
            match += f' AND tags : "{tag(kind, value)}"'
    rows = index.db.execute(
        """SELECT at, session, turns.offset, turn, project, provider, turns.source
        FROM (SELECT rowid FROM words WHERE words MATCH ? AND rowid >= ? AND rowid < ?
              ORDER BY rowid DESC LIMIT ?) AS found
        JOIN turns ON at = found.rowid JOIN sessions ON id = session ORDER BY at DESC""",
        (match, since, until, limit + 1),
    ).fetchall()
    hits: list[Hit] = []
    for _, session, offset, turn_id, *facts in rows[:limit]:
        # From the file, which may have changed since.
        with contextlib.suppress(StoreError, history.BadOffsetError, StopIteration):
            turn = next(history.forwards(index.layout, session, offset)).record
            if turn.id == turn_id:
                text = searchable(history.whole(index.layout, session, turn))
                shown, marks = words.snippet(text, wanted)
                project, provider, source = facts
                where = (session, turn_id, str(offset))
                hits.append(
                    Hit(*where, turn.ts, turn.role, project, provider, source, shown, marks)
                )
    return hits, str(rows[limit - 1][0]) if len(rows) > limit else None


def usage(index: Index, by: Grouping, filters: UsageFilters) -> list[UsageRow]:
    since, until = filters.period()
    given = {name: getattr(filters, name) for name in ("session", "project", "provider", "source")}
    if name := filters.session:
        given["session"] = json.dumps(families.of(index.layout, name) if filters.family else [name])
    elif filters.family:
        raise BadQueryError("`family` needs the session whose family it is")
    index.db.create_function("day_of", 1, partial(_day_of, filters.zone()))
    part, key = (f"at / {_QUARTER_SECONDS}000000", "day_of(part)") if by == "day" else (by, "part")
    parts = f"""SELECT {part} AS part, count(*) AS turns, sum(input) AS input,
            sum(output) AS output, sum(cache_read) AS cache_read, sum(cache_write) AS cache_write,
            sum(cost) AS cost, count(cost) AS priced
        FROM ({counted_turns(index)})
        WHERE at >= :since AND at < :until
          AND (:session IS NULL OR session IN (SELECT value FROM json_each(:session)))
          AND (:project IS NULL OR project = :project)
          AND (:source IS NULL OR source = :source)
          AND (:provider IS NULL OR instr('/' || provider || '/', '/' || :provider || '/'))
        GROUP BY part"""
    rows = index.db.execute(
        f"""SELECT {key} AS key, sum(turns), sum(input), sum(output), sum(cache_read),
            sum(cache_write), round(sum(cost), 6), sum(turns) - sum(priced)
        FROM ({parts}) GROUP BY key ORDER BY key""",
        given | {"since": since, "until": until},
    )
    return [UsageRow(*row) for row in rows]


def _day_of(zone: tzinfo | None, quarter: int) -> str:
    try:
        return datetime.fromtimestamp(quarter * _QUARTER_SECONDS, zone).date().isoformat()
    except (ValueError, OverflowError, OSError):  # The time is beyond all reason.
        return ""
