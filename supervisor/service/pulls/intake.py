"""Starts a session for each issue that a person with write access has given a project's label."""

import re
from collections.abc import Awaitable, Callable
from datetime import datetime

import structlog
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import disk
from longwatch.store.journal import key_of
from longwatch.store.pulls import INTAKE, Intake, Route, Take, read_pull
from longwatch.store.records import new_id

from ...config.keys import Project
from ...config.setting_structs import SettingsChange
from ...errors import ForgeRefusedError, LongwatchError
from ...forges import posting, reading
from ...forges.facts import Issue
from ...forges.forge import Forge
from ...forges.link import SETTLING
from ...policy.callers import OWNER
from ...workspaces import pull_routes
from ...workspaces.pull_remote import Remote
from ...workspaces.user_commands import UserCommands
from .. import schemas
from ..access import in_thread
from ..patience import Patience
from ..sessions import creation
from . import claims
from .follower import ALSO_PASSING
from .parts import Parts

DOUBTED = (
    "longwatch has not started. This issue has changed since it got its label, and its author may "
    "have edited it. Read it again, and then take the label off and add it once more."
)
AT_WORK = (
    "longwatch is at work on this already. To start afresh, take the label off, and add it again "
    "once longwatch has stopped."
)

log = structlog.get_logger()


class LabelledIssues:
    """Owns one project's record in `forges/`, and knows which issues need no second look."""

    def __init__(
        self,
        parts: Parts,
        project: str,
        taken_as: Callable[[Route, int], Take | None],
        has_room: Callable[[], bool],
        begin: Callable[[str, Take, int], Awaitable[None]],
    ) -> None:
        """`begin` is given the new session, and the id of the claim."""
        self._parts, self._registry, self._name = parts, parts.registry, project
        self._taken_as, self._has_room, self._begin = taken_as, has_room, begin
        self._path = parts.registry.layout.intake(key_of(project))
        self._record: Intake | None = None
        self._patience: dict[int, Patience] = {}  # The keys are the issues that wait.
        self._seen: dict[int, datetime] = {}
        self._route: tuple[Project, Route] | None = None

    async def poll(self) -> float | None:
        project = self._registry.config.projects.get(self._name)
        if not (project and (settings := project.forge) and settings.label):
            return None
        route = await self._route_of(project)
        forge = self._parts.forge(self._name, route.place)
        settled, issues = forge.link.settled_before(), await forge.labelled(settings.label)
        numbers = {issue.number for issue in issues}
        seen = {number: at for number, at in self._seen.items() if number in numbers}
        waiting = {
            take.issue: take for take in (await self._read()).waiting if take.issue in numbers
        }
        for issue in issues:  # Every text is kept before any slow start.
            if seen.get(issue.number) != issue.updated_at:
                known = waiting.pop(issue.number, None) or self._taken_as(route, issue.number)
                if take := await self._take_of(forge, issue, settings.label, known):
                    waiting[issue.number] = take
                if issue.updated_at < settled and not forge.is_blind:
                    seen[issue.number] = issue.updated_at
        waiting = {n: take for n, take in waiting.items() if not self._has_begun(route, take)}
        await self._keep(waiting)
        self._seen = seen  # One that was seen and not kept would never be taken.
        await self._start_all(forge, route, waiting)
        return max(settings.poll_interval, forge.link.poll_seconds)

    def _has_begun(self, route: Route, take: Take) -> bool:
        return bool((taken := self._taken_as(route, take.issue)) and taken.id == take.id)

    async def _start_all(self, forge: Forge, route: Route, waiting: dict[int, Take]) -> None:
        """An issue that takes no comment, as a locked one may not, holds up no other."""
        part, refusal = self._parts.background.part("forge"), None
        self._patience = {n: self._patience.get(n) or Patience(*ALSO_PASSING) for n in waiting}
        for take in sorted(waiting.values(), key=lambda take: take.issue):
            if take.is_doubted or self._has_room() or self._taken_as(route, take.issue):
                try:
                    await self._start(forge, route, take)
                except ForgeRefusedError as error:
                    refusal = f"{self._name}, issue {take.issue}", error
                    continue
                del waiting[take.issue], self._patience[take.issue]
                await self._keep(waiting)
        if refusal:
            part.note(self, *refusal)
        else:
            part.clear(self)

    async def _route_of(self, project: Project) -> Route:
        if not (self._route and self._route[0] == project):
            settings = self._parts.settings(self._name)
            route = await in_thread(pull_routes.of_checkout, settings, project.cwd, project.base)
            if not project.base:
                found = await self._parts.forge(self._name, route.place).repository()
                route = replace(route, base=found.default_branch)
            self._route = project, route
        return self._route[1]

    async def _take_of(
        self, forge: Forge, issue: Issue, label: str, known: Take | None
    ) -> Take | None:
        """No forge gives an earlier text, so a stranger's is taken only if nothing has changed."""
        if not (labellings := await forge.labellings(issue.number, label)):
            return None
        last = labellings[-1]
        if known and known.id == str(last.id):
            return known
        if not await forge.may_write(last.by):
            log.info("label ignored, since its giver has no write access", issue=issue.number)
            return None
        has_changed = issue.updated_at > last.at + SETTLING
        take = Take(
            id=str(last.id),
            issue=issue.number,
            title=reading.plain(issue.title),
            text=reading.visible(issue.text),
            host=(await self._read()).host,
            label=label,
            count=len(labellings),
            at=last.at,
            is_doubted=has_changed and not await forge.may_write(issue.author),
        )
        first = next(iter(await claims.on(forge, take)), None)
        return None if first and (first.has_begun or first.host != take.host) else take

    async def _start(self, forge: Forge, route: Route, take: Take) -> None:
        """Each step can be redone."""
        if not (claim := await claims.stake(forge, take)) or claim.has_begun:
            return
        is_taken = self._taken_as(route, take.issue)
        words = AT_WORK if is_taken else DOUBTED
        try:
            if not (is_taken or take.is_doubted):
                return await self._make_session(route, take, claim.comment.id)
        except LongwatchError as error:
            if self._patience[take.issue].waits_out(error):
                raise
            log.error("issue not started", issue=take.issue, error=str(error))
            cause = posting.without_private(str(error), (), [forge.link.token])
            words = "longwatch could not start. Add the label again once this is mended:"
            words += f"\n\n{posting.quoted(cause)}"
        await claims.update(forge, take, claim.comment.id, words)

    async def _make_session(self, route: Route, take: Take, claim_id: int) -> None:
        layout, cwd = self._registry.layout, self._registry.config.projects[self._name].cwd
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", self._name).strip("-_")[:80] or "project"
        name = f"{stem}-issue-{take.issue}" + f"-{take.count}" * (take.count > 1)
        if (
            (old := await to_thread.run_sync(read_pull, layout, name))
            and old.take
            and old.take.id == take.id
        ):
            return
        commands = UserCommands.of_directory(self._path).checked_by(self._registry.check_open)
        token = await self._parts.git_token(self._name, route)
        base = await in_thread(lambda: Remote(commands, cwd, route, token).track_base())
        session = schemas.NewSession(
            id=name,
            project=self._name,
            worktree=True,
            base=base.removeprefix("refs/remotes/"),
            settings=SettingsChange(confine=True),
        )
        if not await self._parts.starter.make(session, OWNER):
            await in_thread(creation.refuse_if_used, layout, name)
        await self._begin(name, take, claim_id)

    async def _read(self) -> Intake:
        if not self._record:
            found = await in_thread(INTAKE.recover, self._path, self._registry.news.repaired)
            await self._write(found or Intake(host=new_id()))
        assert self._record
        return self._record

    async def _keep(self, waiting: dict[int, Take]) -> None:
        if (record := replace(await self._read(), waiting=(*waiting.values(),))) != self._record:
            await self._write(record)

    async def _write(self, record: Intake) -> None:
        await in_thread(disk.make_child, self._path.parent)
        await in_thread(INTAKE.write, self._path, record)
        self._record = record
