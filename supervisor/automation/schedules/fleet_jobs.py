"""Jobs that may run on another host. Such a run is a letter, so it waits for a host that is off."""

import contextlib
from datetime import datetime

import trio
from msgspec import Struct, to_builtins
from msgspec.structs import replace

from longwatch.store.records import new_id

from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, ConflictError, FleetDownError, HostDownError, LongwatchError
from ...service import jobs, schemas
from ...service.hosts.anywhere import is_remote
from ...service.hosts.host_schemas import LetterView
from ...service.jobs import Job, Jobs, Progress, Stage
from ...service.restraints import Restraint

PATIENCE_SECONDS = 5.0  # A host that is off must not hold up the run, which can wait for it.


class _Base(Struct):
    base: str | None = None


class NeverArrivedError(ConflictError):
    """The run reached no session, so no turn will tell of it."""


class FleetJobs(Jobs):
    async def check(self, job: Job, restraint: Restraint) -> Job:
        host = split(job.session or "")[0]
        if not (job.host or host):
            return await super().check(job, restraint)
        restraint.forbid("have work run on another host")
        self.check_text(job)
        anywhere = self._service.anywhere
        if job.session:
            jobs.refuse_what_needs_a_new_session(job)
            return replace(job, session=(await anywhere.get_session(job.session)).id)
        if not (job.project or job.cwd):
            raise BadRequestError("a schedule for another host needs a project or a directory")
        await anywhere.require().outbox.check(job.host or "", jobs.new_session(job))
        return await self._checked_by_its_host(job)

    async def _checked_by_its_host(self, job: Job) -> Job:
        """The host names the base. Of one that is off, only the names of its projects are known."""
        if not (host := job.host) or host == ANY_HOST:
            return job
        others = self._service.anywhere.require()
        trial = {**to_builtins(replace(job, host=None)), "every": 86400}
        try:
            path = f"/v1/schedules/{new_id()}"
            told = await others.call(host, "PUT", path, _Base, trial, {"dry_run": "true"})
        except HostDownError:
            facts = (await others.known_members()).get(host)
            if job.project and facts and facts.version and job.project not in facts.projects:
                raise BadRequestError(f"host {host} has no project {job.project}") from None
            return job
        return replace(job, worktree=True, base=told.base) if told.base else job

    async def with_lasting_base(self, job: Job, added_at: datetime, last_session: str) -> Job:
        """If no host could name the base when the job was added, its first run has shown it."""
        if not job.host:
            return await super().with_lasting_base(job, added_at, last_session)
        if not job.has_a_base and job.worktree is not False and is_remote(last_session):
            with trio.move_on_after(PATIENCE_SECONDS), contextlib.suppress(LongwatchError):
                if base := (await self._service.anywhere.get_session(last_session)).base:
                    return replace(job, worktree=True, base=base)
        return job

    async def session_created_at(self, job: Job) -> datetime | None:
        if job.session and is_remote(job.session):
            return (await self._service.anywhere.get_session(job.session)).created_at
        return await super().session_created_at(job)

    async def is_accepted(self, session_id: str, message_id: str) -> bool:
        if is_remote(session_id):
            return bool(self._letter(session_id, message_id))
        return await super().is_accepted(session_id, message_id)

    async def start(
        self,
        job: Job,
        restraint: Restraint,
        session_id: str,
        message_id: str,
        session_created_at: datetime | None,
    ) -> None:
        host, name = split(session_id)
        if not host:
            return await super().start(job, restraint, session_id, message_id, session_created_at)
        if not self._letter(session_id, message_id):
            outbox = self._service.anywhere.require().outbox
            session, message = jobs.new_session(job, name), jobs.new_message(job, message_id)
            await outbox.post(host, session, message, made_at=session_created_at)

    def session_of(self, session_id: str, message_id: str) -> str:
        """A task's session gains its host's name once one has taken it."""
        letter = self._letter(session_id, message_id) if is_remote(session_id) else None
        return letter.session if letter else session_id

    async def look(self, session_id: str, message_id: str) -> Stage:
        if not is_remote(session_id):
            return await super().look(session_id, message_id)
        letter = self._letter(session_id, message_id)
        if letter and letter.is_under_way:
            return Stage("running", letter.detail)
        if letter and letter.status == "cancelled":
            return Stage("cancelled")
        if letter and letter.status != "accepted":
            raise NeverArrivedError(letter.detail)
        if not self._service.anywhere.others or split(session_id)[0] == ANY_HOST:
            return Stage("interrupted", "this host no longer follows the run's host")
        anywhere = self._service.anywhere
        try:
            found = await anywhere.call(
                session_id, "GET", "/progress", Progress, message=message_id
            )
        except (HostDownError, FleetDownError) as error:  # The schedule's clock must go on.
            return Stage("running", str(error))
        return Stage(found.status, found.cause)

    async def stop(self, session_id: str, message_id: str, by: str) -> None:
        if not is_remote(session_id):
            return await super().stop(session_id, message_id, by)
        if not await self.withdraw(session_id, message_id):
            request = schemas.StopRequest(by=by, message_id=message_id)
            await self._service.anywhere.stop(self.session_of(session_id, message_id), request)

    async def withdraw(self, session_id: str, message_id: str) -> bool:
        if (letter := self._letter(session_id, message_id)) and letter.status == "kept":
            with contextlib.suppress(ConflictError):
                return bool(await self._service.anywhere.require().outbox.cancel(letter.id))
        return False

    def _letter(self, session_id: str, message_id: str) -> LetterView | None:
        others = self._service.anywhere.others
        return others.outbox.find(session_id, message_id) if others else None
