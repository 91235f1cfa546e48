"""One client's position in a session's events."""

from collections.abc import Callable
from typing import Generic, TypeVar

import trio
from trio import to_thread

from longwatch.store import Layout

from ...sessions.session import Session
from ...sessions.text_path import Tap
from . import feed

KEEPALIVE_SECONDS = 15.0

T = TypeVar("T")
# It turns events into what is sent. It runs where they are read, so large ones are soon let go.
Pack = Callable[[list[feed.Item]], T]


class Follower(Generic[T]):
    """Owns a cursor. Nothing is queued for it: it pulls whatever lies after that cursor."""

    def __init__(
        self,
        layout: Layout,
        session: Session,
        cursor: feed.Cursor,
        pack: Pack[T],
        stream: trio.SocketStream | None,
    ) -> None:
        self._layout, self._session, self._cursor, self._pack = layout, session, cursor, pack
        self._tap = Tap(stream, self._next_text)

    async def take(self) -> T | None:
        """What lies after the cursor. If that is nothing, this has not waited."""
        session = self._session
        while session.view and self._cursor.offset < (end := session.view.end):
            if batch := await to_thread.run_sync(self._from_history, end, limiter=session.reading):
                return batch
        return self._from_open_turn()

    async def wait(self) -> T | None:
        """The next batch, which is empty after a quiet spell. None when the stream must end."""
        session, due = self._session, trio.current_time() + KEEPALIVE_SECONDS
        while not (batch := await self.take()):
            # The cursor is past the end if another program has cut the conversation.
            if session.closed or (session.view and session.view.end < self._cursor.offset):
                return None
            if trio.current_time() >= due:
                return self._pack([])
            with trio.move_on_at(due), session.text_path.tapped(self._tap):
                await session.changed()
            await self._tap.drain()
        return batch

    def _from_open_turn(self) -> T | None:
        turn = self._session.view.turn if self._session.view else None
        return self._advance(feed.from_open_turn(turn, self._cursor)) if turn else None

    def _next_text(self) -> bytes:
        batch = self._from_open_turn() or b""
        assert isinstance(batch, bytes), "a batch of text alone is small enough to be packed so"
        return batch

    def _from_history(self, end: int) -> T | None:
        items = feed.from_history(self._layout, self._session.id, self._cursor, end)
        if not items:
            self._cursor = self._cursor._replace(offset=end)
        return self._advance(items)

    def _advance(self, items: list[feed.Item]) -> T | None:
        if not items:
            return None
        self._cursor = items[-1][0]
        return self._pack(items)
