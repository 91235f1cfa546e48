"""`index.sqlite`: a row for each finished turn. The files are the truth, and this can be deleted.

A row's id is its turn's time, so newest-first and date ranges need no sorting. What can be filtered
by is indexed as words too, so a filter costs no more than another search word.
"""

import contextlib
import functools
import hashlib
import os
import random
import sqlite3
import time
from datetime import UTC, datetime, timedelta
from itertools import islice

import structlog
from msgspec.structs import astuple

from longwatch.parsers import Usage

from .. import catalog, disk, history
from ..described import searchable
from ..errors import NotFoundError, StoreError
from ..jsonl.reader import Reader
from ..layout import Layout
from ..records import ConversationTurn
from .words import TOKENIZER, for_index

VERSION = 3
BATCH_SECONDS = 0.25
READ_AHEAD = 64  # sessions
MAX_UNWRITTEN, LONG_TEXT = 200, 20_000  # These bound the work that is left when time is up.
# The database's `application_id` is this while it holds no word of a session that it has forgotten.
_ERASED = 1
SCHEMA = f"""
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, made TEXT, inode INT, size INT, offset INT, source TEXT, project TEXT
) WITHOUT ROWID;
CREATE TABLE turns (
    at INTEGER PRIMARY KEY, session TEXT, offset INT, turn TEXT, provider TEXT, source TEXT,
    is_work INT, input INT, output INT, cache_read INT, cache_write INT, cost REAL, model TEXT
);
CREATE INDEX turns_of_session ON turns (session);
CREATE VIRTUAL TABLE words USING fts5 (text, tags, columnsize = 0, tokenize = "{TOKENIZER}");
PRAGMA user_version = {VERSION};
PRAGMA application_id = {_ERASED};
"""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

log = structlog.get_logger()


def row_id(moment: datetime) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)


@functools.lru_cache(maxsize=64)
def tag(kind: str, value: str) -> str:
    return hashlib.sha256(f"{kind} {value}".encode(errors="replace")).hexdigest()[:16]


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a full disk, say, which building it again would not help."""
    passing = (
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_CANTOPEN,
    )
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in (*passing, sqlite3.SQLITE_READONLY)


class Index:
    """For one thread at a time. Other processes may use the same file."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.path = layout.root / "index.sqlite"
        self.behind: dict[str, None] = {}  # `update` has yet to look at these, the last one first.
        self._unwritten: list[tuple[int, str, str]] = []  # These rows are for the table of words.
        self._db: sqlite3.Connection | None = None
        self._is_wal_erased = False  # The last process may have died before it could do that.
        self._scanned_at: int | None = None  # the mtime of sessions/

    @property
    def db(self) -> sqlite3.Connection:
        if not self._db:
            self.path.touch(disk.FILE_MODE)
            self._db = db = sqlite3.connect(
                self.path, timeout=30, isolation_level=None, check_same_thread=False
            )
            db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON"
            )
            db.execute("BEGIN IMMEDIATE")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 0:
                for statement in SCHEMA.split(";"):
                    db.execute(statement)
            db.execute("COMMIT")
            if 0 < version < VERSION:  # An upgrade is no damage, so no repair is reported.
                self.discard()
                return self.db
            if version not in (0, VERSION):
                raise sqlite3.DatabaseError(f"it has version {version}")
        return self._db

    @property
    def is_open(self) -> bool:
        return self._db is not None

    def close(self) -> None:
        db, self._db, self._scanned_at = self._db, None, None
        if db:
            db.close()

    def discard(self) -> None:
        self.close()
        for suffix in ("-wal", "-shm", ""):
            self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)

    def scan(self) -> None:
        """Find what changed without our being told: before a boot, or by an import."""
        if not self.path.exists():
            self.discard()
        changed = self.layout.sessions.stat().st_mtime_ns if self.layout.sessions.is_dir() else 0
        if changed == self._scanned_at:
            return
        known = {row[0]: row[1:] for row in self.db.execute("SELECT id, inode, size FROM sessions")}
        stale = []
        for session_id in self.layout.session_ids():
            stamp = self._stamp(session_id)
            if known.pop(session_id, None) != (stamp and stamp[:2]):
                stale.append((stamp[2] if stamp else 0, session_id))
        # Turns that are near in time are near in the index, so this order writes far fewer pages.
        self.behind.update(dict.fromkeys([*(name for _, name in sorted(stale)[::-1]), *known]))
        # A change in the same tick of the file system's clock would leave the same mtime.
        self._scanned_at = changed if time.time_ns() - changed > 50_000_000 else None

    def update(self, seconds: float = BATCH_SECONDS) -> None:
        """Catch up on some of `behind`, in one short transaction."""
        deadline, done, self._unwritten = time.monotonic() + seconds, 0, []
        with self.db as db:
            db.execute("BEGIN IMMEDIATE")
            for session_id in reversed(self.behind):
                if (len(self.behind) - done) % READ_AHEAD == 0:
                    self._read_ahead(done)
                try:
                    if not self._update_session(session_id, deadline):
                        break
                except (OverflowError, ValueError) as error:  # a time or a count beyond all reason
                    log.warning("session not indexed", session=session_id, error=str(error))
                    self._forget(session_id)
                done += 1
                if time.monotonic() > deadline:
                    break
            self._write_words()
        for _ in range(done):
            self.behind.popitem()

    def erase_forgotten(self) -> None:
        """FTS5 keeps a deleted row's words until it merges, and the WAL keeps old pages."""
        if self.db.execute("PRAGMA application_id").fetchone()[0] != _ERASED:
            with self.db as db:
                db.execute("BEGIN IMMEDIATE")
                db.execute("INSERT INTO words (words) VALUES ('optimize')")
                db.execute(f"PRAGMA application_id = {_ERASED}")
            self._is_wal_erased = False
        if not self._is_wal_erased:
            is_busy = self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            self._is_wal_erased = not is_busy

    def _read_ahead(self, start: int) -> None:
        """A disk that is asked for many small files at once gives them four times as fast."""
        for session_id in islice(reversed(self.behind), start, start + READ_AHEAD):
            for name in ("meta.json", "conversation.jsonl"):
                disk.expect_read(f"{self.layout.sessions}/{session_id}/{name}")

    def _write_words(self) -> None:
        """FTS5 writes out a new segment whenever a row's id is lower than the last one's."""
        rows, self._unwritten = sorted(self._unwritten), []
        self.db.executemany("INSERT INTO words (rowid, text, tags) VALUES (?, ?, ?)", rows)

    def _stamp(self, session_id: str) -> tuple[int, int, int] | None:
        """The conversation's inode, size and time."""
        with contextlib.suppress(OSError):
            status = os.stat(f"{self.layout.sessions}/{session_id}/conversation.jsonl")
            return status.st_ino % 2**63, status.st_size, status.st_mtime_ns
        return None

    def _update_session(self, session_id: str, deadline: float) -> bool:
        """False if there was no time to finish."""
        query = "SELECT made, inode, offset, source FROM sessions WHERE id = ?"
        known = self.db.execute(query, [session_id]).fetchone()
        made, inode, offset, source = known or ("", 0, 0, "")
        try:
            if not (stamp := self._stamp(session_id)):
                raise NotFoundError(session_id)
            meta = catalog.read_meta(self.layout, session_id)
            reader = Reader(self.layout.conversation(session_id), ConversationTurn, salvage=True)
        except (StoreError, OSError):
            self._forget(session_id)
            return True
        with reader:
            now_made = str(reader.header and reader.header.created_at)
            if (made, inode) != (now_made, stamp[0]) or not reader.starts_line(offset):
                if known:  # It was repaired, or is another of the same name.
                    self._forget(session_id)
                offset, source = 0, ""
            active = functools.partial(
                catalog.provider_of, self.layout, session_id, meta.active_agent
            )
            size = stamp[1]
            for line, provider in history.with_providers(reader.forwards(offset), active):
                turn = line.record
                source = turn.source if turn.role == "user" else source
                with contextlib.suppress(StoreError):
                    turn = history.whole(self.layout, session_id, turn)
                self._add(
                    session_id, line.start, turn, meta.project, provider, turn.source or source
                )
                offset = line.end
                if time.monotonic() > deadline and offset < reader.end:
                    size = -1
                    break
        row = (session_id, now_made, stamp[0], size, offset, source, meta.project)
        self.db.execute("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return size >= 0

    def _add(
        self,
        session: str,
        offset: int,
        turn: ConversationTurn,
        project: str,
        provider: str,
        source: str,
    ) -> None:
        at, step, used = row_id(turn.ts), 1, turn.usage or Usage()
        while self.db.execute("SELECT 1 FROM turns WHERE at = ?", [at]).fetchone():
            at, step = at + random.randint(1, step), step * 2  # many turns may share one time
        is_work = history.is_work(turn)
        row = (at, session, offset, turn.id, provider, source, is_work, *astuple(used), turn.model)
        self.db.execute(f"INSERT INTO turns VALUES ({', '.join('?' * len(row))})", row)
        tags = [tag("session", session), tag("project", project), tag("source", source)]
        tags += [tag("provider", name) for name in {provider, *provider.split("/")}]
        self._unwritten.append((at, for_index(searchable(turn)), " ".join(tags)))
        if len(self._unwritten) >= MAX_UNWRITTEN or len(self._unwritten[-1][1]) > LONG_TEXT:
            self._write_words()

    def _forget(self, session_id: str) -> None:
        self._write_words()
        if self.db.execute("SELECT 1 FROM turns WHERE session = ?", [session_id]).fetchone():
            self.db.execute("PRAGMA application_id = 0")
        for statement in (
            "DELETE FROM words WHERE rowid IN (SELECT at FROM turns WHERE session = ?)",
            "DELETE FROM turns WHERE session = ?",
            "DELETE FROM sessions WHERE id = ?",
        ):
            self.db.execute(statement, [session_id])
