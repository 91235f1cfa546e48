"""A job is a message that is checked now and sent later, when whoever asked for it is gone."""

import contextlib
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import ConversationTurn, Layout, catalog, history
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import Outcome, new_id, utc_now

from ..config.host_names import split
from ..config.keys import Project
from ..config.quantities import Size
from ..errors import BadRequestError, ConflictError, LongwatchError, MissingError, TooLargeError
from ..sessions.refusals import store_refusal
from ..sessions.registry import Registry
from ..wording.text import one_line
from ..wording.turn_facts import held_advice
from ..workspaces import reflog
from ..workspaces.threads import in_git_thread
from . import schemas
from .access import explained
from .history import turn_views
from .restraints import Asker, Restraint, restraint_on, standing
from .service import Service
from .sessions import configuration, creation, projects

MAX_TEXT_BYTES = Size(64 * 1024)
MAX_CAUSE_CHARS = 500
SOURCE = "schedule"


class Job(schemas.Request, frozen=True, kw_only=True, omit_defaults=True):
    text: str
    session: schemas.Label | None = None  # Without one, each run has a new session.
    host: schemas.Label | None = None  # New sessions are made there, or with "any" on any.
    provider: schemas.Label | None = None
    cwd: str | None = None
    project: schemas.Label | None = None
    worktree: bool | None = None
    base: schemas.Label | None = None  # Each run starts from where this branch then is.
    settings: schemas.SettingsChange = schemas.SettingsChange()
    until: schemas.NewUntil | None = None
    timeout: Annotated[float, Meta(gt=0, le=30 * 86400)] | None = None  # of a run, in seconds

    @property
    def has_a_base(self) -> bool:
        return self.base not in (None, "HEAD")


class Stage(NamedTuple):
    """How far a message has come, with all the rounds of its check."""

    status: Literal["running", "waiting", "held"] | Outcome
    cause: str = ""


class Progress(Struct):
    """A `Stage`, as the API gives it."""

    status: Literal["running", "waiting", "held"] | Outcome
    cause: str


class Jobs:
    """Checks, starts and follows jobs. It stores nothing of its own, so each step can be redone."""

    def __init__(self, registry: Registry, service: Service) -> None:
        self._registry, self._layout, self._service = registry, registry.layout, service

    async def restraint_on(self, asker: Asker) -> Restraint:
        with explained():
            return await restraint_on(self._registry, asker)

    def check_text(self, job: Job) -> None:
        limit = min(MAX_TEXT_BYTES, self._registry.config.limits.message_size)
        if (size := len(job.text.encode())) > limit:
            raise TooLargeError(f"the text has {size:,} bytes, over the limit of {limit}")
        if not job.text.strip():
            raise BadRequestError("the message is empty")

    async def check(self, job: Job, restraint: Restraint) -> Job:
        """Refuse what could not start now. It returns the job with its place made definite."""
        self.check_text(job)
        registry, asker = self._registry, Asker(restraint=restraint)
        with explained():
            if job.session:
                refuse_what_needs_a_new_session(job)
                await self._service.guard.admit(asker, "send_message", [job.session])
                meta, agent = await self._check_session(job.session, restraint)
            else:
                request = new_session(job)
                meta, agent, project, _ = await creation.check(registry, request, asker)
                job = await self._with_base(job, project, meta.cwd)
                job = job if job.project else replace(job, cwd=meta.cwd)
            await configuration.check_message_to(registry, meta, agent, new_message(job), asker)
        return job

    async def with_lasting_base(self, job: Job, added_at: datetime, last_session: str) -> Job:
        """For a job that was stored with no base, or with one such as HEAD, which moves."""
        if job.session:
            return job
        with explained():
            place = schemas.NewSession(cwd=job.cwd, project=job.project, provider=job.provider)
            meta, _, project, _ = await creation.check(self._registry, place, Asker())
            if (job.base or project.base or "HEAD") == "HEAD":
                if not await creation.plan_worktree(
                    self._layout, new_id(), new_session(job), project, meta.cwd
                ):
                    return job
                base = await in_git_thread(meta.cwd, reflog.checked_out_at, meta.cwd, added_at)
                job = replace(job, base=base)
            return await self._with_base(job, project, meta.cwd)

    async def _with_base(self, job: Job, project: Project, cwd: str) -> Job:
        """The base gets a name that means the same whatever is checked out later."""
        planned = await creation.plan_worktree(
            self._layout, new_id(), new_session(job), project, cwd
        )
        if not planned:
            return job
        ref, given = planned[0].base, job.base or project.base
        base = (
            given if given and f"/{ref}".endswith(f"/{given}") else ref.removeprefix("refs/heads/")
        )
        return replace(job, worktree=True, base=base or planned[0].base_commit)

    def project_of(self, job: Job) -> str:
        """A job that was given a folder inside a project is of that project."""
        with contextlib.suppress(BadRequestError):
            if not (job.project or job.host):
                return projects.choose(self._registry.config, None, job.cwd)
        return job.project or ""

    async def session_created_at(self, job: Job) -> datetime | None:
        """This tells the job's session from a later one of the same name."""
        if not job.session:
            return None
        with explained():
            return (await self._check_session(job.session, Restraint()))[0].created_at

    async def is_accepted(self, session_id: str, message_id: str) -> bool:
        with contextlib.suppress(MissingError):
            await self._service.get_message(session_id, message_id)
            return True
        return False

    async def start(
        self,
        job: Job,
        restraint: Restraint,
        session_id: str,
        message_id: str,
        session_created_at: datetime | None,
    ) -> None:
        """A message that was accepted once is left alone, whatever has changed since."""
        service, asker = self._service, Asker(restraint=restraint)
        if not await self.is_accepted(session_id, message_id):
            if not job.session and service.end_of_history(session_id) is None:
                await service.create_session(new_session(job, session_id), asker)
            with explained():
                meta, _ = await self._check_session(session_id, restraint)
            if not job.session and meta.parent:
                raise ConflictError(f"session {meta.parent} has taken the run's id, {session_id}")
            if session_created_at not in (None, meta.created_at):
                raise ConflictError(
                    f"session {session_id} was removed and made again, in {meta.cwd}; "
                    "if you made it, add the schedule again"
                )
        if (await service.send(session_id, new_message(job, message_id), asker)).text_differs:
            raise ConflictError(f"another text was sent to {session_id} under this run's id")

    def is_removed(self, session_id: str) -> bool:
        """Of another host's session, that is not known."""
        return not split(session_id)[0] and self._service.end_of_history(session_id) is None

    def session_of(self, session_id: str, message_id: str) -> str:
        """The name by which the message's session is known by now."""
        return session_id

    async def look(self, session_id: str, message_id: str) -> Stage:
        receipt = await self._service.get_message(session_id, message_id)
        if receipt.held is True:
            return Stage("held", f"work ahead of it went wrong; {held_advice(session_id)}")
        with self._registry.use(session_id) as session, explained():
            found = None
            if receipt.status not in ("kept", "queued", "running"):
                async with session.standing_still():
                    found = await to_thread.run_sync(
                        _outcome, self._layout, session_id, message_id, receipt.status
                    )
            is_waiting = session.snapshot().state == "waiting"
            return found or Stage("waiting" if is_waiting else "running")

    async def stop(self, session_id: str, message_id: str, by: str) -> None:
        await self._service.stop(session_id, schemas.StopRequest(by=by, message_id=message_id))

    async def withdraw(self, session_id: str, message_id: str) -> bool:
        """Take back a message that has yet to reach its session. Here, each has at once."""
        return False

    async def remove_if_unused(self, session_id: str) -> None:
        with contextlib.suppress(LongwatchError):
            await self._service.remove_session(session_id, if_unused=True)

    async def tell_of_failure(
        self, job: Job, session_id: str, message_id: str, title: str, cause: str
    ) -> None:
        """Store it as a failed turn in a session of its own. Doing it again adds nothing."""
        now, project = utc_now(), self.project_of(job)
        if job.session:
            with contextlib.suppress(LongwatchError):
                project = (await self._service.get_summary(job.session)).project
        meta = replace(catalog.new_meta(now, job.cwd or ""), title=title, project=project)
        message = Message(id=message_id, at=now, agent="", source=SOURCE, text=job.text)
        with explained():
            await store_refusal(self._registry, session_id, meta, message, cause)

    async def _check_session(
        self, session_id: str, restraint: Restraint
    ) -> tuple[catalog.Meta, catalog.AgentRecord]:
        if self._service.end_of_history(session_id) is None:
            raise MissingError(f"there is no session {session_id}")
        with self._registry.use(session_id) as session:
            meta, agent = await session.active_agent()
        if restraint.who:
            found = await to_thread.run_sync(standing, self._registry, meta, agent)
            restraint.check_start(found)
        return meta, agent


def new_session(job: Job, session_id: str | None = None) -> schemas.NewSession:
    return schemas.NewSession(
        id=session_id,
        provider=job.provider,
        cwd=job.cwd,
        project=job.project,
        worktree=job.worktree,
        base=job.base,
        settings=job.settings,
    )


def new_message(job: Job, message_id: str | None = None) -> schemas.NewMessage:
    return schemas.NewMessage(id=message_id, text=job.text, source=SOURCE, until=job.until)


def refuse_what_needs_a_new_session(job: Job) -> None:
    if job.host or new_session(job) != schemas.NewSession():
        raise BadRequestError(
            "a session has its own provider, directory, worktree and settings; "
            "change them there, and leave them out here"
        )


def _outcome(layout: Layout, session_id: str, message_id: str, status: Outcome) -> Stage | None:
    """It is None while a check or a round is to come. The message's own turn has ended."""
    for line in history.skim(layout, session_id):
        turn = line.record
        is_a_round = turn.until and turn.until.first_message_id == message_id
        if not is_a_round and message_id not in turn.message_ids:
            continue
        if turn.awaits_check or (turn.check and turn.check.next_message_id):
            return None
        if not (outcome := turn.outcome or turn.status):
            return None if is_a_round else Stage(status)
        return Stage(outcome, "" if outcome == "answered" else cause_of(turn, MAX_CAUSE_CHARS))
    return Stage(status)


def cause_of(turn: ConversationTurn, limit: int) -> str:
    """A turn's error or a check's result, in one line. The result follows the check's command."""
    if not (turn.check and turn.until):
        return one_line(turn.error, limit)
    command = turn.until.command
    brief = one_line(command.strip(), limit // 2)
    return one_line(turn_views.check_headline(turn).replace(f"`{command}`", f"`{brief}`", 1), limit)
