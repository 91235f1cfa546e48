"""A session of this host. `remote.py` has the same operations for another's."""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable
from datetime import datetime
from typing import NamedTuple

from longwatch.store import Attachment, ConversationTurn
from longwatch.store.worktrees.snapshots import Changes

from ...errors import DiskError, ForbiddenError, MissingError
from ...policy.callers import OWNER, Asker
from ...policy.permissions import Reach, row_of
from ...policy.standing import Restraint, Standing
from .. import schemas
from ..guard import Guard
from ..history.history import History
from ..history.turn_pages import TurnOrder
from ..merge_queue.merge_queue import MergeQueue
from ..messages.jobs import Job, Jobs
from ..messages.messages import Messages
from ..messages.starter import Starter
from ..review.change_schemas import Patch
from ..review.changes import FileChanges
from ..review.lander import Landed, LandRequest
from ..sessions.sessions import Sessions


class ThisHost(NamedTuple):
    guard: Guard
    history: History
    sessions: Sessions
    messages: Messages
    starter: Starter
    jobs: Jobs
    changes: FileChanges
    queue: MergeQueue


class NamedSession(ABC):
    """What holds for a session wherever it is. The session need not exist."""

    def __init__(self, here: ThisHost, name: str) -> None:
        self.name, self._here = name, here

    @abstractmethod
    async def standing(self) -> Standing: ...

    async def _admit(self, asker: Asker, operation: str) -> None:
        """A chat does not come through the API, so it meets the table of permissions here."""
        await self._here.guard.admit(asker, operation, [self.name])
        if (row := row_of(operation)).chat is Reach.CHANNEL and asker.channel:
            found = await self.standing()
            if how := found.beyond(await asker.channel()):
                raise ForbiddenError(
                    f"a message from {asker.chat} cannot {row.action} here, since session "
                    f"{self.name} is looser than this channel's own sessions: {how}"
                )


class LocalSession(NamedSession):
    LOOK_SECONDS = math.inf  # Whoever waits for it is told of every change.

    # What is known without asking another host

    @property
    def is_removed(self) -> bool:
        return self._here.sessions.end_of_history(self.name) is None

    @property
    def may_be_active(self) -> bool:
        return self._here.sessions.is_active(self.name)

    @property
    def known_end(self) -> int | None:
        return self._here.sessions.end_of_history(self.name) or 0

    @property
    def known_creation(self) -> datetime | None:
        return self._here.sessions.created_at(self.name)

    @property
    def known_providers(self) -> Iterable[str]:
        return self._here.sessions.config.providers

    async def ask_its_host(self, *_: object, **__: object) -> None:
        """There is no other host to ask, so the caller works the answer out itself."""

    # Reading

    async def standing(self) -> Standing:
        return await self._here.guard.standing_of(self.name)

    async def get_session(self) -> schemas.SessionView:
        return await self._here.sessions.get_session(self.name)

    async def created_at(self) -> datetime | None:
        if not (created_at := self.known_creation):
            raise MissingError(f"there is no session {self.name}")
        return created_at

    async def outlook(self, asker: Asker) -> tuple[schemas.SessionSummary, bool]:
        """Its summary for one who waits for it, and whether to look again without a change."""
        try:
            return await self._here.sessions.get_summary(self.name), False
        except DiskError as error:  # Its work goes on once the disk does.
            return schemas.SessionSummary(id=self.name, state="running", error=str(error)), True

    async def get_message(self, message_id: str) -> schemas.Receipt:
        return await self._here.messages.get_message(self.name, message_id)

    async def turns(self, limit: int, order: TurnOrder) -> schemas.TurnPage:
        return await self._here.history.turns(self.name, limit, None, order)

    async def turn_after(
        self, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        return await self._here.history.turn_after(self.name, cursor, last_ts)

    async def end_of_history(self) -> int:
        return self.known_end or 0

    async def changes_of_turn(self, turn_id: str) -> Changes | None:
        return await self._here.changes.of_turn(self.name, turn_id)

    async def patch(self, turn: int | None, asker: Asker) -> Patch:
        await self._admit(asker, "get_diff")
        return await self._here.changes.patch(self.name, turn=turn)

    # Working with it

    async def make(
        self, request: schemas.NewSession, asker: Asker, usual: schemas.NewSession, request_id: str
    ) -> str:
        """It returns the session's host, which is empty for this one."""
        await self._here.starter.make(request, asker, usual)
        return ""

    async def send(self, request: schemas.NewMessage, asker: Asker) -> schemas.Receipt:
        await self._admit(asker, "send_message")
        return await self._here.messages.send(self.name, request, asker)

    async def upload(self, name: str, mime: str, chunks: AsyncIterable[bytes]) -> Attachment:
        return await self._here.messages.upload(self.name, name, mime, chunks)

    async def resume(self, request: schemas.ResumeRequest, asker: Asker) -> schemas.Resumed:
        await self._admit(asker, "resume")
        return await self._here.messages.resume(self.name, request)

    async def stop(self, request: schemas.StopRequest, asker: Asker = OWNER) -> schemas.Stopped:
        await self._admit(asker, "interrupt")
        return await self._here.messages.stop(self.name, request)

    async def land(self, request: LandRequest, asker: Asker) -> Landed:
        await self._admit(asker, "land")
        return await self._here.queue.land(self.name, request, asker)

    async def reset(self, asker: Asker) -> schemas.SessionView:
        await self._admit(asker, "reset")
        return await self._here.sessions.reset(self.name)

    async def choose_agent(self, choice: schemas.AgentChoice, asker: Asker) -> schemas.SessionView:
        await self._admit(asker, "choose_agent")
        return await self._here.sessions.choose_agent(self.name, choice, asker)

    async def decide(self, approval_id: str, decision: schemas.NewDecision, asker: Asker) -> None:
        await self._admit(asker, "decide")
        await self._here.messages.decide(self.name, approval_id, decision)

    async def see(self, turn_id: str) -> None:
        await self._here.sessions.see(self.name, turn_id)

    # Jobs

    async def check_job(self, job: Job, restraint: Restraint) -> Job:
        return await self._here.jobs.check(job, restraint)

    async def with_lasting_base(self, job: Job, added_at: datetime, last_session: str) -> Job:
        return await self._here.jobs.with_lasting_base(job, added_at)

    async def start_job(
        self, job: Job, restraint: Restraint, message_id: str, created_at: datetime | None
    ) -> None:
        await self._here.jobs.start(job, restraint, self.name, message_id, created_at)

    async def has_accepted(self, message_id: str) -> bool:
        return await self._here.messages.is_known(self.name, message_id)

    def name_for(self, message_id: str) -> str:
        """The name by which the message's session is known by now."""
        return self.name

    async def progress(self, message_id: str) -> schemas.Progress:
        return await self._here.messages.progress(self.name, message_id)

    async def withdraw(self, message_id: str) -> bool:
        """Take back a message that has yet to reach its session. Here, each has at once."""
        return False
