"""The index's copy of `spent.jsonl`, through which `usage` counts removed sessions."""

import contextlib

from msgspec.structs import astuple

from longwatch.parsers import Usage

from .. import disk, spent
from .index import Index, row_id

# They are made when they are first needed.
_TABLES = (
    """CREATE TABLE IF NOT EXISTS spent (
        session TEXT, turn TEXT, at INT, project TEXT, provider TEXT, source TEXT,
        input INT, output INT, cache_read INT, cache_write INT, cost REAL, model TEXT,
        PRIMARY KEY (session, turn, at)
    ) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS spent_read (signature TEXT, offset INT, tail BLOB)",
)
_TAIL_BYTES = 256
_COLUMNS = """session, at, project, provider, model, {}source,
    input, output, cache_read, cache_write, cost"""
_STORED = (
    f"SELECT {_COLUMNS.format('turns.')} FROM turns JOIN sessions ON id = session WHERE is_work"
)
_REMOVED = f"""SELECT {_COLUMNS.format("")} FROM spent WHERE session || ' ' || turn NOT IN (
    SELECT session || ' ' || turn FROM turns
    WHERE is_work AND session IN (SELECT session FROM spent))"""


def counted_turns(index: Index) -> str:
    """A query for every turn that `usage` counts, whether its session is stored or removed."""
    if not (signature := disk.signature(index.layout.spent)):
        return _STORED
    with index.db as db:
        db.execute("BEGIN IMMEDIATE")
        for statement in _TABLES:
            db.execute(statement)
        known = db.execute("SELECT * FROM spent_read").fetchone() or ("", 0, b"")
        if known[0] != str(signature):
            end = _catch_up(index, *known[1:])
            db.execute("DELETE FROM spent_read")
            row = (str(signature), end, _tail(index, end))
            db.execute("INSERT INTO spent_read VALUES (?, ?, ?)", row)
    return f"{_STORED} UNION ALL {_REMOVED}"


def _catch_up(index: Index, offset: int, tail: bytes) -> int:
    if _tail(index, offset) != tail:  # The file was edited or replaced.
        index.db.execute("DELETE FROM spent")
        offset = 0
    end = offset
    for line, end in spent.read(index.layout.spent, offset):  # noqa: B007
        if line:
            with contextlib.suppress(OverflowError, ValueError):  # A figure is beyond all reason.
                row = (line.session, line.turn, row_id(line.ts), line.project, line.provider)
                index.db.execute(
                    "INSERT OR IGNORE INTO spent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*row, line.source, *astuple(line.usage or Usage()), line.model),
                )
    return end


def _tail(index: Index, end: int) -> bytes:
    with index.layout.spent.open("rb") as file:
        file.seek(start := max(0, end - _TAIL_BYTES))
        return file.read(end - start)
