"""The events of all sessions, for whatever follows them along a cursor."""

from collections.abc import AsyncGenerator, Callable

import trio
from trio import to_thread

from longwatch.store.journal import ExpiredError, Journal, Position, SessionEvent

from ..errors import BadRequestError, GoneError

EVENTS_AT_ONCE = 200
OLDEST = "0"  # This cursor is before the oldest event that is kept.

Events = list[tuple[Position, SessionEvent]]


def parse_position(cursor: str) -> Position:
    try:
        return Position.parse(cursor)
    except ValueError as error:
        raise BadRequestError(str(error)) from None


class JournalFeed:
    """Owns the waking of the journal's readers.

    Automation stores a cursor in its record, passes its task's `request` to `on_growth`, and in
    that task deals with the `events_after` its cursor.
    """

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._told, self._grew = journal.end, trio.lowlevel.ParkingLot()
        self._listeners: list[Callable[[], None]] = []

    @property
    def end(self) -> str:
        return str(self.journal.end)

    def on_growth(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def look(self) -> None:
        """Threads write the journal, so whoever had one do so calls this afterwards."""
        if self._told != self.journal.end:
            self._told = self.journal.end
            self._grew.unpark_all()
            for listener in self._listeners:
                listener()

    async def passes(self, position: Position) -> None:
        while self.journal.end == position:
            await self._grew.park()

    async def read(self, after: Position) -> tuple[Events, Position]:
        """One batch, and where it ends. It raises `GoneError` if `after` is too old."""
        try:
            return await to_thread.run_sync(self.journal.read, after, EVENTS_AT_ONCE)
        except ExpiredError as error:
            raise GoneError(str(error)) from None

    async def events_after(self, cursor: str) -> AsyncGenerator[tuple[str, SessionEvent | None]]:
        """Each event with its id. The last id has none, and keeps a quiet cursor from expiring."""
        while True:
            end = self.end
            if not (batch := (await self.read(parse_position(cursor)))[0]):
                yield cursor if end == OLDEST else end, None
                return
            for position, event in batch:
                yield (cursor := str(position)), event
