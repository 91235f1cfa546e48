"""A session's operations, for a session on this host or, named `HOST:SESSION`, on another."""

import base64
import contextlib
from collections.abc import AsyncIterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

import msgspec
import structlog
from msgspec import Struct

from longwatch.store import Attachment, ConversationTurn
from longwatch.store.worktrees.snapshots import Changes

from ...config.host_names import qualified, split
from ...errors import ConflictError, ForbiddenError, MissingError
from ...policy.permissions import Reach, row_of
from ...sessions.news import Listener
from .. import schemas
from ..restraints import OWNER, Asker, Standing
from ..review.change_schemas import ChangeSet, Patch
from ..sessions.summaries import TurnOrder
from .other_hosts import OtherHosts

if TYPE_CHECKING:
    from ..service import Service

NO_CONTROL = "this host is no control host of a fleet; see `longwatch fleet --help`"

T = TypeVar("T")
log = structlog.get_logger()


class NextTurn(Struct):
    turn: ConversationTurn | None
    cursor: str  # The turn ends here.


def is_remote(session: str) -> bool:
    return bool(split(session)[0])


class Anywhere:
    """Owns the way to other hosts, and those who listen for changes in their sessions."""

    def __init__(self, service: "Service") -> None:
        self.others: OtherHosts | None = None  # Only a control host has any.
        self._service = service
        self._listeners: list[Listener] = []

    def require(self) -> OtherHosts:
        if not self.others:
            raise ConflictError(NO_CONTROL)
        return self.others

    @contextlib.contextmanager
    def watching(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            with self._service.watching(listener):
                yield
        finally:
            self._listeners.remove(listener)

    def changed(self, session: str) -> None:
        """The fleet calls this for a session of another host."""
        self._service.watchers.note("sessions", session)
        for listener in self._listeners:
            try:
                listener(session)
            except Exception:  # A transport's fault must not reach the fleet.
                log.error("a listener failed", exc_info=True)

    async def call(
        self,
        session: str,
        method: str,
        route: str,
        kind: type[T],
        body: object = None,
        asker: Asker = OWNER,
        **query: object,
    ) -> T:
        host, own = split(session)
        path = f"/v1/sessions/{own}{route}"
        answer = await self.require().call(host, method, path, kind, body, query, asker.chat)
        if isinstance(answer, schemas.SessionSummary):
            qualify(host, answer)
        return answer

    async def _admit(self, asker: Asker, operation: str, session: str) -> None:
        """A chat does not come through the API, so it meets the table of permissions here."""
        service, row = self._service, row_of(operation)
        await service.guard.admit(asker, operation, [session])
        if row.chat is Reach.CHANNEL and asker.channel:
            found = await self.standing_of(session)
            if how := found.beyond(await service.planned_standing(asker.channel)):
                raise ForbiddenError(
                    f"a message from {asker.chat} cannot {row.action} here, since session "
                    f"{session} is looser than this channel's own sessions: {how}"
                )

    async def standing_of(self, session: str) -> Standing:
        if not is_remote(session):
            return await self._service.guard.standing_of(session)
        return await self.call(session, "GET", "/standing", Standing)

    async def get_session(self, session: str) -> schemas.SessionView:
        if not is_remote(session):
            return await self._service.get_session(session)
        return await self.call(session, "GET", "", schemas.SessionView)

    async def get_message(self, session: str, message_id: str) -> schemas.Receipt:
        if not is_remote(session):
            return await self._service.get_message(session, message_id)
        return await self.call(session, "GET", f"/messages/{message_id}", schemas.Receipt)

    async def send(self, session: str, request: schemas.NewMessage, asker: Asker) -> object:
        """It keeps nothing for a host that is off, so the caller must."""
        await self._admit(asker, "send_message", session)
        if not is_remote(session):
            return await self._service.send(session, request, asker)
        return await self.call(session, "POST", "/messages", schemas.Receipt, request, asker)

    async def resume(self, session: str, by: str, asker: Asker) -> schemas.Resumed:
        await self._admit(asker, "resume", session)
        request = schemas.ResumeRequest(by=by)
        if not is_remote(session):
            return await self._service.resume(session, request)
        return await self.call(session, "POST", "/resume", schemas.Resumed, request, asker)

    async def stop(
        self, session: str, request: schemas.StopRequest, asker: Asker = OWNER
    ) -> schemas.Stopped:
        await self._admit(asker, "interrupt", session)
        if not is_remote(session):
            return await self._service.stop(session, request)
        return await self.call(session, "POST", "/interrupt", schemas.Stopped, request, asker)

    async def reset(self, session: str, asker: Asker) -> schemas.SessionView:
        await self._admit(asker, "reset", session)
        if not is_remote(session):
            return await self._service.reset(session)
        return await self.call(session, "POST", "/reset", schemas.SessionView, None, asker)

    async def choose_agent(
        self, session: str, choice: schemas.AgentChoice, asker: Asker
    ) -> schemas.SessionView:
        await self._admit(asker, "choose_agent", session)
        if not is_remote(session):
            return await self._service.choose_agent(session, choice, asker)
        return await self.call(session, "POST", "/agent", schemas.SessionView, choice, asker)

    async def decide(
        self, session: str, approval_id: str, decision: schemas.NewDecision, asker: Asker
    ) -> None:
        await self._admit(asker, "decide", session)
        if not is_remote(session):
            return await self._service.decide(session, approval_id, decision)
        await self.call(session, "POST", f"/approvals/{approval_id}", object, decision, asker)

    async def see(self, session: str, turn_id: str) -> None:
        if not is_remote(session):
            return await self._service.see(session, turn_id)
        await self.call(session, "POST", "/seen", object, {"turn_id": turn_id})

    async def turns(self, session: str, limit: int, order: TurnOrder) -> schemas.TurnPage:
        if not is_remote(session):
            return await self._service.turns(session, limit, None, order)
        return await self.call(session, "GET", "/turns", schemas.TurnPage, limit=limit, order=order)

    async def turn_after(
        self, session: str, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        if not is_remote(session):
            return await self._service.turn_after(session, cursor, last_ts)
        since = msgspec.to_builtins(last_ts)
        found = await self.call(session, "GET", "/next-turn", NextTurn, after=cursor, since=since)
        return (found.turn, found.cursor) if found.turn else None

    async def end_of_history(self, session: str) -> int:
        if not is_remote(session):
            return self._service.end_of_history(session) or 0
        with contextlib.suppress(MissingError):
            return int((await self.get_session(session)).cursor.partition("-")[0])
        return 0

    async def changes_of_turn(self, session: str, turn_id: str) -> Changes | None:
        if not is_remote(session):
            return await self._service.changes.of_turn(session, turn_id)
        return (await self.call(session, "GET", f"/turns/{turn_id}", schemas.TurnPlace)).changes

    async def patch(self, session: str, turn: int | None, asker: Asker) -> Patch:
        await self._admit(asker, "get_diff", session)
        if not is_remote(session):
            return await self._service.changes.patch(session, turn=turn)
        found = await self.call(session, "GET", "/changes", ChangeSet, turn=turn)
        parts = (
            base64.b64decode(file.patch_base64)
            if file.patch_base64
            else (file.patch or "").encode()
            for file in found.files
        )
        cut = [file.path for file in found.files if file.is_cut]
        return Patch(data=b"".join(parts), totals=found.totals, cut=cut, notes=found.notes)

    async def upload(
        self, session: str, name: str, mime: str, chunks: AsyncIterable[bytes]
    ) -> Attachment:
        if not is_remote(session):
            return await self._service.upload(session, name, mime, chunks)
        return await self.call(session, "POST", "/uploads", Attachment, chunks, name=name)


def qualify(host: str, summary: schemas.SessionSummary) -> None:
    """Give the sessions that it names the names by which this host knows them."""
    for field in schemas.NAMES_OF_SESSIONS:
        setattr(summary, field, qualified(host, getattr(summary, field)))
