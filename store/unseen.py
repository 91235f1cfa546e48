"""`unseen.json`: the sessions whose work has ended since a person last looked.

It is worked out from the journal, so the end of a turn costs no further write.
"""

import contextlib
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from .journal import ExpiredError, Journal, Position, SessionEvent
from .layout import Layout, is_id
from .record_file import RecordFile
from .records import Moment
from .repairs import RepairReporter

MAX_UNSEEN = 10_000  # Past this, the oldest count as seen.
EVENTS_AT_ONCE = 1000


class Ending(Struct, frozen=True, array_like=True):
    turn_id: str
    at: Moment


class Record(Struct, kw_only=True):
    cursor: str = "0"  # The journal's events before this are taken in.
    since: Moment  # This stands in for a cursor that the journal no longer has.
    endings: dict[str, Ending] = {}  # They are by session, and the oldest comes first.


_FILE = RecordFile(
    "unseen.json", Record, "every earlier turn counts as seen", oldest=0, is_in_use=True
)


class UnseenTurns:
    """Owns `unseen.json`. Everything here blocks, and it is for one thread at a time.

    Without the file it begins at `since`, so an upgrade makes no old session new.
    """

    def __init__(
        self, layout: Layout, journal: Journal, since: datetime, report: RepairReporter
    ) -> None:
        self._path, self._journal = layout.root / "unseen.json", journal
        stored = _FILE.recover(self._path, report)
        self._record, self._is_saved = stored or Record(since=since), bool(stored)

    def endings(self) -> dict[str, Ending]:
        self._catch_up()
        return dict(self._record.endings)

    def see(self, turns: Mapping[str, str]) -> list[str]:
        """It is given a turn for each session, and returns the sessions that this changed."""
        self._catch_up()
        endings = self._record.endings
        seen = [key for key in turns if key in endings and endings[key].turn_id == turns[key]]
        for session_id in seen:
            del endings[session_id]
            self._is_saved = False
        return seen

    def save(self) -> None:
        self._catch_up()
        if not self._is_saved:
            _FILE.write(self._path, self._record)
            self._is_saved = True

    def _catch_up(self) -> None:
        if self._record.cursor == str(self._journal.end):
            return
        with contextlib.suppress(ExpiredError, ValueError):
            return self._read_from(Position.parse(self._record.cursor))
        self._read_from(Position())

    def _read_from(self, position: Position) -> None:
        record = self._record
        since = None if position.segment else record.since
        while True:
            events, position = self._journal.read(position, EVENTS_AT_ONCE)
            for _, event in events:
                if not since or event.at > since:
                    self._take(event)
            record.cursor, self._is_saved = str(position), False
            if len(events) < EVENTS_AT_ONCE:
                return

    def _take(self, event: SessionEvent) -> None:
        record = self._record
        if not is_id(event.session):  # It is another host's, which keeps its own record.
            return
        record.since = max(record.since, event.at)
        # Our own answer to a command such as /model is no work.
        if event.final and event.source != "longwatch":
            record.endings.pop(event.session, None)
            record.endings[event.session] = Ending(event.turn_id, event.at)
            if len(record.endings) > MAX_UNSEEN:
                del record.endings[next(iter(record.endings))]
