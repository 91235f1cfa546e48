"""Makes a session if need be, and sends it one message under an id that the caller has derived.

The API, schedules, letters and Slack all start work this way. Each step can be redone.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio
from trio import to_thread

from longwatch.store import Layout, uploads

from ...errors import BadRequestError, LongwatchError
from ...policy.callers import Asker
from .. import schemas
from ..access import explained
from ..guard import Guard
from ..sessions import creation
from ..sessions.sessions import Sessions
from ..sessions.tidier import Tidier
from .messages import Messages


class StartRequest(schemas.Request, frozen=True, kw_only=True):
    session: schemas.NewSession
    message: schemas.NewMessage  # Its attachments are staged uploads.


class Starter:
    """Owns the starts that are under way. A repeat waits for the first, and does what is left."""

    def __init__(
        self, layout: Layout, guard: Guard, sessions: Sessions, messages: Messages, tidier: Tidier
    ) -> None:
        self._layout, self._guard, self._tidier = layout, guard, tidier
        self._sessions, self._messages = sessions, messages
        self._under_way: dict[str, trio.Event] = {}

    async def start(self, request: StartRequest, asker: Asker) -> schemas.SessionView:
        """For a client, which gets both a new session and its first message, or neither."""
        if not (session_id := request.session.id) or not request.message.id:
            raise BadRequestError("give both the session and the message an id, for a safe repeat")
        # A client that leaves must not leave half of it. Each step has its own time limit.
        with trio.CancelScope(shield=True), explained():
            await self._guard.admit(asker, "send_message", [session_id])
            await self.send_once(request.session, request.message, asker)
        return await self._sessions.get_session(session_id)

    async def make(
        self, session: schemas.NewSession, asker: Asker, usual: schemas.NewSession | None = None
    ) -> bool:
        """It returns False if the session was there already."""
        if is_new := self._sessions.end_of_history(session.id or "") is None:
            await self._sessions.create_session(session, asker, usual)
        return is_new

    async def send_once(
        self,
        session: schemas.NewSession,
        message: schemas.NewMessage,
        asker: Asker,
        *,
        may_make: bool = True,
        vet: Callable[[], Awaitable[object]] | None = None,
        staged: Sequence[str] | None = None,
    ) -> bool:
        """It returns False if the message was accepted earlier, whatever has changed since.

        `vet` may refuse a session that exists, which otherwise must be unused. `staged` names the
        attachments that are not in the session yet, which by default are all.
        """
        session_id = session.id or ""
        while session_id in self._under_way:
            await self._under_way[session_id].wait()
        self._under_way[session_id] = trio.Event()
        try:
            with explained():
                if await self._messages.is_known(session_id, message.id or ""):
                    return False
                names = self._messages.check_message(message)
                if not (is_new := may_make and await self.make(session, asker)):
                    await (vet or partial(self._refuse_if_used, session_id))()
                await self._send(
                    session_id, message, names if staged is None else staged, asker, is_new
                )
                return True
        finally:
            self._under_way.pop(session_id).set()

    async def _refuse_if_used(self, session_id: str) -> None:
        """An unused one is what a crash between the two steps leaves."""
        await to_thread.run_sync(creation.refuse_if_used, self._layout, session_id)

    async def _send(
        self,
        session_id: str,
        message: schemas.NewMessage,
        staged: Sequence[str],
        asker: Asker,
        is_new: bool,
    ) -> None:
        try:
            for name in staged:
                await to_thread.run_sync(uploads.adopt_staged, self._layout, session_id, name)
            await self._messages.send(session_id, message, asker)
        except Exception:
            if is_new:
                with contextlib.suppress(LongwatchError):
                    await self._tidier.delete(session_id, if_unused=True)
            raise
        for name in staged:
            await to_thread.run_sync(uploads.discard_staged, self._layout, name)
