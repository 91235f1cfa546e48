"""One client's place in a session's events."""

from collections.abc import Callable
from typing import Generic, TypeVar

import trio
from trio import to_thread

from longwatch.store.open_turn import OpenTurn

from ..sessions.context import Context
from ..sessions.session import Session
from . import feed

KEEPALIVE_SECONDS = 15.0

# Takes events without waiting. After a False it has them still, but can take no more for now.
Push = Callable[[list[feed.Item]], bool]
T = TypeVar("T")
# Turns events into what is sent. It runs where they are read, so that large ones are soon let go.
Pack = Callable[[list[feed.Item]], T]


class Follower(Generic[T]):
    def __init__(
        self,
        context: Context,
        session: Session,
        cursor: feed.Cursor,
        pack: Pack[T],
        push: Push | None,
    ) -> None:
        self._context, self._session, self._cursor = context, session, cursor
        self._pack, self._push = pack, push

    async def take(self) -> T | None:
        """What lies after the cursor. If that is nothing, this has not waited."""
        session = self._session
        while session.view and self._cursor.offset < (end := session.view.end):
            limiter = session.reading
            if batch := await to_thread.run_sync(self._from_history, end, limiter=limiter):
                return batch
        if session.view and session.view.turn:
            return self._advance(feed.from_open_turn(session.view.turn, self._cursor))
        return None

    async def wait(self) -> T | None:
        """The next batch, which is empty after a quiet spell. None when the stream must end."""
        session, due = self._session, trio.current_time() + KEEPALIVE_SECONDS
        while not (batch := await self.take()):
            # The cursor is past the end if another program has cut the conversation.
            if session.closed or (session.view and session.view.end < self._cursor.offset):
                return None
            if not await self._doze(session.view and session.view.turn, due):
                return self._pack([])
        return batch

    def _from_history(self, end: int) -> T | None:
        items = feed.from_history(self._context.layout, self._session.id, self._cursor, end)
        if not items:
            self._cursor = self._cursor._replace(offset=end)
        return self._advance(items)

    def _advance(self, items: list[feed.Item]) -> T | None:
        if not items:
            return None
        self._cursor = items[-1][0]
        return self._pack(items)

    async def _doze(self, turn: OpenTurn | None, due: float) -> bool:
        """Until the session changes, pushing its text meanwhile. False if a send is due."""
        session, scope, has_text = self._session, trio.move_on_at(due), False

        def on_text() -> None:
            nonlocal has_text
            if not turn or not self._push:
                has_text = True
                scope.cancel()
            elif not scope.cancel_called and (items := feed.from_open_turn(turn, self._cursor)):
                self._cursor = items[-1][0]
                if not self._push(items):
                    scope.cancel()
                elif (self._cursor.events, self._cursor.chars) != (turn.steps, turn.length):
                    has_text = True  # One batch did not hold it all.
                    scope.cancel()

        session.followers.append(on_text)
        try:
            with scope:
                await session.changed.wait()
        finally:
            session.followers.remove(on_text)
        return (has_text or not scope.cancel_called) and trio.current_time() < due
