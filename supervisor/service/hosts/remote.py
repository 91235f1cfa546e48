"""A session of another host, with the operations of `local.py`.

A job for it is a letter, and so waits for a host that is off.
"""

import base64
import contextlib
from collections.abc import AsyncIterable, Iterable
from datetime import datetime
from typing import TypeVar

import trio
from msgspec import Struct, to_builtins
from msgspec.structs import replace

from longwatch.store import Attachment, ConversationTurn
from longwatch.store.records import new_id
from longwatch.store.worktrees.snapshots import Changes

from ...config.host_names import ANY_HOST, split
from ...errors import (
    BadRequestError,
    ConflictError,
    FleetDownError,
    HostDownError,
    LongwatchError,
    MissingError,
)
from ...policy.callers import OWNER, Asker
from ...policy.standing import Restraint, Standing
from .. import schemas
from ..history.turn_pages import TurnOrder
from ..messages import jobs
from ..messages.jobs import Job
from ..review.change_schemas import ChangeSet, Patch
from ..review.lander import Landed, LandRequest
from .host_schemas import LetterView, NextTurn
from .local import NamedSession, ThisHost
from .other_hosts import NeverArrivedError, OtherHosts, require
from .session_names import qualify

PLACING_SECONDS = 3.0
PATIENCE_SECONDS = 5.0  # A host that is off must not hold up a run, which can wait for it.

T = TypeVar("T")


class _Base(Struct):
    base: str | None = None


class RemoteSession(NamedSession):
    LOOK_SECONDS = 5.0  # A change may go untold while a link is cut.

    # Only its host knows these.
    is_removed, may_be_active = False, True
    known_end: int | None = None
    known_creation: datetime | None = None
    known_providers: Iterable[str] = ()

    def __init__(self, here: ThisHost, name: str, others: OtherHosts | None) -> None:
        super().__init__(here, name)
        (self._host, self._id), self._others = split(name), others

    async def ask_its_host(
        self, method: str, path: str, kind: type[T], body: object = None, **query: object
    ) -> T:
        return await require(self._others).peers.call(self._host, method, path, kind, body, query)

    async def _call(
        self,
        method: str,
        route: str,
        kind: type[T],
        body: object = None,
        asker: Asker = OWNER,
        **query: object,
    ) -> T:
        path, others = f"/v1/sessions/{self._id}{route}", require(self._others)
        answer = await others.peers.call(self._host, method, path, kind, body, query, asker.chat)
        return qualify(self._host, answer)

    def _renamed(self, name: str) -> "RemoteSession":
        return RemoteSession(self._here, name, self._others)

    # Reading

    async def standing(self) -> Standing:
        return await self._call("GET", "/standing", Standing)

    async def get_session(self) -> schemas.SessionView:
        return await self._call("GET", "", schemas.SessionView)

    async def created_at(self) -> datetime | None:
        return (await self.get_session()).created_at

    async def outlook(self, asker: Asker) -> tuple[schemas.SessionSummary, bool]:
        """One that a letter is on its way to has not finished."""
        await self._here.guard.admit(asker, "reach_another_host")
        return await self._summary(), False

    async def _summary(self) -> schemas.SessionSummary:
        name, undelivered, failure = self.name, None, None
        if letters := require(self._others).outbox.of_session(name):
            if under_way := [letter for letter in letters if letter.is_under_way]:
                return _summary_of(under_way[0])
            name = letters[-1].session
            undelivered = _summary_of(letters[-1]) if letters[-1].status != "accepted" else None
            failures = (
                x for x in letters if x.status in ("refused", "lost") and not x.is_superseded
            )
            failure = next(failures, None)
        if undelivered and split(name)[0] == ANY_HOST:
            return undelivered
        try:
            summary = await self._renamed(name)._call("GET", "", schemas.SessionSummary)
        except (HostDownError, FleetDownError) as error:  # Its work may well go on.
            return undelivered or schemas.SessionSummary(id=name, state="running", error=str(error))
        except MissingError:
            if not undelivered:
                raise
            return undelivered
        # Another message's answer must not pass for that of one which never arrived.
        return _summary_of(failure) if failure and summary.state == "idle" else summary

    async def get_message(self, message_id: str) -> schemas.Receipt:
        return await self._call("GET", f"/messages/{message_id}", schemas.Receipt)

    async def turns(self, limit: int, order: TurnOrder) -> schemas.TurnPage:
        return await self._call("GET", "/turns", schemas.TurnPage, limit=limit, order=order)

    async def turn_after(
        self, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        found = await self._call(
            "GET", "/next-turn", NextTurn, after=cursor, since=to_builtins(last_ts)
        )
        return (found.turn, found.cursor) if found.turn else None

    async def end_of_history(self) -> int:
        with contextlib.suppress(MissingError):
            return int((await self.get_session()).cursor.partition("-")[0])
        return 0

    async def changes_of_turn(self, turn_id: str) -> Changes | None:
        return (await self._call("GET", f"/turns/{turn_id}", schemas.TurnPlace)).changes

    async def patch(self, turn: int | None, asker: Asker) -> Patch:
        await self._admit(asker, "get_diff")
        found = await self._call("GET", "/changes", ChangeSet, turn=turn)
        parts = (
            base64.b64decode(file.patch_base64)
            if file.patch_base64
            else (file.patch or "").encode()
            for file in found.files
        )
        cut = [file.path for file in found.files if file.is_cut]
        return Patch(data=b"".join(parts), totals=found.totals, cut=cut, notes=found.notes)

    # Working with it

    async def make(
        self, request: schemas.NewSession, asker: Asker, usual: schemas.NewSession, request_id: str
    ) -> str:
        """Until it returns or raises `ConflictError`, a repeat must have the same `request_id`."""
        others, host = require(self._others), self._host
        if host == ANY_HOST:
            letter = await others.outbox.post(host, request, request_id, chat=asker.chat)
            letter = await others.outbox.await_arrival(letter.id, PLACING_SECONDS)
            if letter.is_under_way:
                raise HostDownError(letter.detail)
            if letter.status != "accepted":
                raise ConflictError(letter.detail or f"the request for a host was {letter.status}")
            host = split(letter.session)[0]
        else:
            try:  # An earlier try may have made it.
                await self.get_session()
            except MissingError:
                await others.peers.call(
                    host, "POST", "/v1/sessions", object, request, chat=asker.chat
                )
        return "" if host == others.peers.name else host

    async def send(self, request: schemas.NewMessage, asker: Asker) -> schemas.Receipt:
        """It keeps nothing for a host that is off, so the caller must."""
        await self._admit(asker, "send_message")
        return await self._call("POST", "/messages", schemas.Receipt, request, asker)

    async def upload(self, name: str, mime: str, chunks: AsyncIterable[bytes]) -> Attachment:
        return await self._call("POST", "/uploads", Attachment, chunks, name=name)

    async def resume(self, request: schemas.ResumeRequest, asker: Asker) -> schemas.Resumed:
        await self._admit(asker, "resume")
        return await self._call("POST", "/resume", schemas.Resumed, request, asker)

    async def stop(self, request: schemas.StopRequest, asker: Asker = OWNER) -> schemas.Stopped:
        await self._admit(asker, "interrupt")
        return await self._call("POST", "/interrupt", schemas.Stopped, request, asker)

    async def land(self, request: LandRequest, asker: Asker) -> Landed:
        await self._admit(asker, "land")
        return await self._call("POST", "/land", Landed, request, asker)

    async def reset(self, asker: Asker) -> schemas.SessionView:
        await self._admit(asker, "reset")
        return await self._call("POST", "/reset", schemas.SessionView, None, asker)

    async def choose_agent(self, choice: schemas.AgentChoice, asker: Asker) -> schemas.SessionView:
        await self._admit(asker, "choose_agent")
        return await self._call("POST", "/agent", schemas.SessionView, choice, asker)

    async def decide(self, approval_id: str, decision: schemas.NewDecision, asker: Asker) -> None:
        await self._admit(asker, "decide")
        await self._call("POST", f"/approvals/{approval_id}", object, decision, asker)

    async def see(self, turn_id: str) -> None:
        await self._call("POST", "/seen", object, {"turn_id": turn_id})

    # Jobs

    async def check_job(self, job: Job, restraint: Restraint) -> Job:
        restraint.forbid("have work run on another host")
        self._here.jobs.check_text(job)
        if job.session:
            jobs.refuse_what_needs_a_new_session(job)
            return replace(job, session=(await self.get_session()).id)
        if not (job.project or job.cwd):
            raise BadRequestError("a schedule for another host needs a project or a directory")
        await require(self._others).outbox.check(self._host, jobs.new_session(job))
        return job if self._host == ANY_HOST else await self._checked_by_its_host(job)

    async def _checked_by_its_host(self, job: Job) -> Job:
        """The host names the base. Of one that is off, only the names of its projects are known."""
        trial = {**to_builtins(replace(job, host=None)), "every": 86400}
        try:
            path = f"/v1/schedules/{new_id()}"
            told = await self.ask_its_host("PUT", path, _Base, trial, dry_run="true")
        except HostDownError:
            facts = (await require(self._others).peers.known_members()).get(self._host)
            if job.project and facts and facts.version and job.project not in facts.projects:
                raise BadRequestError(f"host {self._host} has no project {job.project}") from None
            return job
        return replace(job, worktree=True, base=told.base) if told.base else job

    async def with_lasting_base(self, job: Job, added_at: datetime, last_session: str) -> Job:
        """If no host could name the base when the job was added, its first run has shown it."""
        if job.host and not job.has_a_base and job.worktree is not False and split(last_session)[0]:
            with trio.move_on_after(PATIENCE_SECONDS), contextlib.suppress(LongwatchError):
                if base := (await self._renamed(last_session).get_session()).base:
                    return replace(job, worktree=True, base=base)
        return job

    async def start_job(
        self, job: Job, restraint: Restraint, message_id: str, created_at: datetime | None
    ) -> None:
        if not self._letter(message_id):
            session, message = jobs.new_session(job, self._id), jobs.new_message(job, message_id)
            await require(self._others).outbox.post(
                self._host, session, message, made_at=created_at
            )

    async def has_accepted(self, message_id: str) -> bool:
        return bool(self._letter(message_id))

    def name_for(self, message_id: str) -> str:
        """A task's session gains its host's name once one has taken it."""
        return letter.session if (letter := self._letter(message_id)) else self.name

    async def progress(self, message_id: str) -> schemas.Progress:
        letter = self._letter(message_id)
        if letter and letter.is_under_way:
            return schemas.Progress("running", letter.detail)
        if letter and letter.status == "cancelled":
            return schemas.Progress("cancelled")
        if letter and letter.status != "accepted":
            raise NeverArrivedError(letter.detail)
        if not self._others or self._host == ANY_HOST:
            return schemas.Progress("interrupted", "this host no longer follows the run's host")
        try:
            return await self._call("GET", "/progress", schemas.Progress, message=message_id)
        except (HostDownError, FleetDownError) as error:  # The schedule's clock must go on.
            return schemas.Progress("running", str(error))

    async def withdraw(self, message_id: str) -> bool:
        if (letter := self._letter(message_id)) and letter.status == "kept":
            with contextlib.suppress(ConflictError):
                return bool(await require(self._others).outbox.cancel(letter.id))
        return False

    def _letter(self, message_id: str) -> LetterView | None:
        return self._others.outbox.find(self.name, message_id) if self._others else None


def _summary_of(letter: LetterView) -> schemas.SessionSummary:
    summary = schemas.SessionSummary(id=letter.session, title=letter.text, project=letter.project)
    if letter.is_under_way:
        summary.state, summary.blocked = "queued", letter.detail
    else:
        summary.last_status = "cancelled" if letter.status == "cancelled" else "failed"
        summary.last_error = letter.detail
    return summary
