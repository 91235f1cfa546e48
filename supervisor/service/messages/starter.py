"""Makes a session and gives it its first message, so that a client gets both or neither."""

import contextlib
from typing import TYPE_CHECKING

import trio
from trio import to_thread

from longwatch.store import Layout, uploads

from ...errors import BadRequestError, LongwatchError, MissingError
from .. import schemas
from ..access import explained
from ..restraints import Asker
from ..sessions import creation

if TYPE_CHECKING:
    from ..service import Service


class StartRequest(schemas.Request, frozen=True, kw_only=True):
    session: schemas.NewSession
    message: schemas.NewMessage  # Its attachments are staged uploads.


class Starter:
    """Owns the starts that are under way. A repeat waits for the first, and does what is left."""

    def __init__(self, layout: Layout, service: "Service") -> None:
        self._layout, self._service = layout, service
        self._under_way: dict[str, trio.Event] = {}

    async def start(self, request: StartRequest, asker: Asker) -> schemas.SessionView:
        session_id, message_id = request.session.id, request.message.id
        if not session_id or not message_id:
            raise BadRequestError("give both the session and the message an id, for a safe repeat")
        while session_id in self._under_way:
            await self._under_way[session_id].wait()
        self._under_way[session_id] = trio.Event()
        try:
            # A client that leaves must not leave half of it. Each step has its own time limit.
            with trio.CancelScope(shield=True), explained():
                await self._service.guard.admit(asker, "send_message", [session_id])
                if not await self._has_message(session_id, message_id):
                    await self._start(session_id, request, asker)
        finally:
            self._under_way.pop(session_id).set()
        return await self._service.get_session(session_id)

    async def _has_message(self, session_id: str, message_id: str) -> bool:
        with contextlib.suppress(MissingError):
            return bool(await self._service.get_message(session_id, message_id))
        return False

    async def _start(self, session_id: str, request: StartRequest, asker: Asker) -> None:
        layout, service = self._layout, self._service
        names = service.check_message(request.message)
        if is_new := service.end_of_history(session_id) is None:
            await service.create_session(request.session, asker)
        else:  # A crash came between the two steps.
            await to_thread.run_sync(creation.refuse_if_used, layout, session_id)
        try:
            for name in names:
                await to_thread.run_sync(uploads.adopt_staged, layout, session_id, name)
            await service.send(session_id, request.message, asker)
        except Exception:
            if is_new:
                with contextlib.suppress(LongwatchError):
                    await service.remove_session(session_id, if_unused=True)
            raise
        for name in names:
            await to_thread.run_sync(uploads.discard_staged, layout, name)
