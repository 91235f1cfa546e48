"""A job is a message that is checked now and sent later, when whoever asked for it is gone."""

import contextlib
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import catalog
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import new_id, utc_now

from ...config.keys import Project
from ...config.quantities import Size
from ...errors import BadRequestError, ConflictError, LongwatchError, MissingError, TooLargeError
from ...policy.callers import Asker
from ...policy.standing import Restraint
from ...sessions.refusals import store_refusal
from ...sessions.registry import Registry
from ...workspaces import reflog
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import explained
from ..guard import Guard
from ..restraints import standing
from ..sessions import configuration, creation, projects
from ..sessions.sessions import Sessions
from .messages import Messages
from .starter import Starter

MAX_TEXT_BYTES = Size(64 * 1024)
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
    schema: dict[str, Any] | None = None
    no_check: bool = False
    land: bool = False  # Each run joins the merge queue once it has passed.
    timeout: Annotated[float, Meta(gt=0, le=30 * 86400)] | None = None  # of a run, in seconds

    @property
    def has_a_base(self) -> bool:
        return self.base not in (None, "HEAD")


class Jobs:
    """Checks and starts this host's jobs. It stores nothing, so each step can be redone."""

    def __init__(
        self,
        registry: Registry,
        guard: Guard,
        sessions: Sessions,
        messages: Messages,
        starter: Starter,
    ) -> None:
        self._registry, self._layout, self._guard = registry, registry.layout, guard
        self._sessions, self._messages, self._starter = sessions, messages, starter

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
                await self._guard.admit(asker, "send_message", [job.session])
                meta, agent = await self._check_session(job.session, restraint)
            else:
                job = replace(job, worktree=True) if job.land and job.worktree is None else job
                request = new_session(job)
                meta, agent, project, _ = await creation.check(registry, request, asker)
                if restraint.session:  # A run is nobody's child, so it inherits no settings.
                    as_run = Asker(restraint=replace(restraint, session=""))
                    await creation.check(registry, request, as_run)
                job = await self._with_base(job, project, meta.cwd, restraint)
                if job.worktree:  # It stands for the one that each run will have.
                    meta = replace(meta, worktree=catalog.Worktree(meta.cwd, ""))
                job = job if job.project else replace(job, cwd=meta.cwd)
            if job.land:
                restraint.forbid("add a schedule that lands its work")
                if not meta.worktree:
                    raise BadRequestError("only work in a worktree can land")
            await configuration.check_message_to(registry, meta, agent, new_message(job), asker)
        return job

    async def with_lasting_base(self, job: Job, added_at: datetime) -> Job:
        """For a job that was stored with no base, or with one such as HEAD, which moves."""
        if job.session:
            return job
        with explained():
            place = schemas.NewSession(cwd=job.cwd, project=job.project, provider=job.provider)
            meta, _, project, _ = await creation.check(self._registry, place, Asker())
            if (job.base or project.base or "HEAD") == "HEAD":
                if not await creation.plan_worktree(
                    self._layout, new_id(), new_session(job), project, meta.cwd, Restraint()
                ):
                    return job
                base = await in_git_thread(meta.cwd, reflog.checked_out_at, meta.cwd, added_at)
                job = replace(job, base=base)
            return await self._with_base(job, project, meta.cwd, Restraint())

    async def _with_base(self, job: Job, project: Project, cwd: str, restraint: Restraint) -> Job:
        """The base gets a name that means the same whatever is checked out later."""
        planned = await creation.plan_worktree(
            self._layout, new_id(), new_session(job), project, cwd, restraint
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

    async def start(
        self,
        job: Job,
        restraint: Restraint,
        session_id: str,
        message_id: str,
        session_created_at: datetime | None,
    ) -> None:
        async def vet() -> None:
            meta, _ = await self._check_session(session_id, restraint)
            if not job.session and meta.parent:
                raise ConflictError(f"session {meta.parent} has taken the run's id, {session_id}")
            if session_created_at not in (None, meta.created_at):
                raise ConflictError(
                    f"session {session_id} was removed and made again, in {meta.cwd}; "
                    "if you made it, add the schedule again"
                )

        session, message = new_session(job, session_id), new_message(job, message_id)
        asker = Asker(restraint=restraint)
        is_sent = await self._starter.send_once(
            session, message, asker, may_make=not job.session, vet=vet
        )
        # Sending a known message again changes nothing, and compares the texts.
        if not is_sent and (await self._messages.send(session_id, message, asker)).text_differs:
            raise ConflictError(f"another text was sent to {session_id} under this run's id")

    async def tell_of_failure(
        self, job: Job, session_id: str, message_id: str, title: str, cause: str
    ) -> None:
        """Store it as a failed turn in a session of its own. Doing it again adds nothing."""
        now, project = utc_now(), self.project_of(job)
        if job.session:
            with contextlib.suppress(LongwatchError):
                project = (await self._sessions.get_summary(job.session)).project
        meta = replace(catalog.new_meta(now, job.cwd or ""), title=title, project=project)
        message = Message(id=message_id, at=now, agent="", source=SOURCE, text=job.text)
        with explained():
            await store_refusal(self._registry, session_id, meta, message, cause)

    async def _check_session(
        self, session_id: str, restraint: Restraint
    ) -> tuple[catalog.Meta, catalog.AgentRecord]:
        if self._sessions.end_of_history(session_id) is None:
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
    return schemas.NewMessage(
        id=message_id,
        text=job.text,
        source=SOURCE,
        until=job.until,
        schema=job.schema,
        no_check=job.no_check,
        land=job.land,
    )


def refuse_what_needs_a_new_session(job: Job) -> None:
    if job.host or new_session(job) != schemas.NewSession():
        raise BadRequestError(
            "a session has its own provider, directory, worktree and settings; "
            "change them there, and leave them out here"
        )
