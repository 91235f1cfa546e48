"""One client's place in a session's events."""

from collections.abc import Callable

import trio
from trio import to_thread

from longwatch.store import Layout
from longwatch.store.open_turn import OpenTurn

from . import feed
from .session import Session

KEEPALIVE_SECONDS = 15.0

# Takes events without waiting. After a False it has them still, but can take no more for now.
Push = Callable[[list[feed.Item]], bool]


class Follower:
    def __init__(
        self, layout: Layout, session: Session, cursor: feed.Cursor, push: Push | None
    ) -> None:
        self._layout, self._session, self._cursor, self._push = layout, session, cursor, push

    async def take(self) -> list[feed.Item]:
        """What lies after the cursor. If that is nothing, this has not waited."""
        session = self._session
        items: list[feed.Item] = []
        while not items and session.view and self._cursor.offset < (end := session.view.end):
            items = await to_thread.run_sync(
                feed.from_history, self._layout, session.id, self._cursor, end
            )
            self._cursor = self._cursor if items else self._cursor._replace(offset=end)
        if not items and session.view and session.view.turn:
            items = feed.from_open_turn(session.view.turn, self._cursor)
        self._cursor = items[-1][0] if items else self._cursor
        return items

    async def wait(self) -> list[feed.Item] | None:
        """The next batch, which is empty after a quiet spell. None when the session has closed."""
        session, due = self._session, trio.current_time() + KEEPALIVE_SECONDS
        while not (items := await self.take()):
            if session.closed:
                return None
            if not await self._doze(session.view and session.view.turn, due):
                break
        return items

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

        session.followers.append(on_text)
        try:
            with scope:
                await session.changed.wait()
        finally:
            session.followers.remove(on_text)
        return (has_text or not scope.cancel_called) and trio.current_time() < due
