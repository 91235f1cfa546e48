"""Checks a request for a new session, and makes it."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Layout, catalog, history
from longwatch.store.catalog import AgentRecord, Confined, Dependency, Meta, Worktree
from longwatch.store.inbox.inbox_log import Inbox
from longwatch.store.layout import check_id
from longwatch.store.records import new_id, utc_now
from longwatch.store.repairs import log_repair

from ...config.keys import Project
from ...config.setting_structs import SettingsChange
from ...errors import BadRequestError, ConflictError, LongwatchError
from ...policy.callers import Asker
from ...policy.standing import Restraint, Standing
from ...sessions import confinement, launch, settings
from ...sessions.registry import Registry
from ...workspaces import present_files, worktrees
from ...workspaces.branch_choice import Wanted
from ...workspaces.confined.private_git import PrivateGit
from ...workspaces.threads import in_git_thread
from .. import schemas, tools
from ..restraints import restraint_on, standing
from . import inheritance, predecessors, projects
from .configuration import check_choice_of_reviewer, check_fallback, check_offered, check_reviewer
from .directories import existing_directory
from .inheritance import Parent

MAX_DEPTH = 5


async def create(
    registry: Registry, request: schemas.NewSession, asker: Asker, usual: schemas.NewSession | None
) -> str:
    """A chat's session may be no looser than the `usual` one, which its config would give."""
    layout = registry.layout
    session_id = new_session_id() if request.id is None else check_id(request.id)
    after: tuple[Dependency, ...] = ()
    if (tool := tools.of(asker)) and not (held := await restraint_on(registry, asker)).session:
        await to_thread.run_sync(tools.check_start, layout, tool, request, held)
    if request.after:
        place = _plan(registry, request)[0].cwd, await restraint_on(registry, asker)
        declare = partial(predecessors.declared, layout, session_id, request, *place)
        after, request = await to_thread.run_sync(declare)
    meta, agent, project, restraint = await check(registry, request, asker, usual)
    meta = replace(await with_parent(layout, meta, restraint), after=after)
    worktree = None
    if planned := await plan_worktree(layout, session_id, request, project, meta.cwd, restraint):
        worktree, cwd = planned
        if after and worktree.found_at:
            raise BadRequestError(f"{worktree.branch} exists, so it cannot begin from other work")
        is_at_head = not (after or request.base or request.branch or project.base)
        if meta.parent and is_at_head and (restraint.is_unbounded or not project.setup):
            worktree = await in_git_thread(
                session_id, present_files.as_start, layout, meta.parent, meta.cwd, worktree
            )
        confined = meta.confined and Confined(has_run=meta.confined.has_run)
        meta = replace(meta, cwd=cwd, worktree=worktree, confined=confined)
    if owner := await to_thread.run_sync(catalog.owner_of, layout, agent):
        raise ConflictError(f"that conversation already belongs to session {owner}")

    await notice_removal(registry, session_id)
    await to_thread.run_sync(catalog.create_session, layout, session_id, meta, [agent])
    with registry.use(session_id) as session:
        try:
            if worktree and not after:
                await session.make_worktree()
            if agent.cli_session_id:
                await session.check_conversation()
        except (LongwatchError, OSError):
            await session.remove(force=False)
            raise
    registry.news.changed(session_id)
    return session_id


async def with_parent(layout: Layout, meta: Meta, restraint: Restraint) -> Meta:
    """A session that an agent starts is a child of the agent's own."""
    if not (parent := restraint.session):
        return meta
    depth = (await to_thread.run_sync(catalog.read_meta, layout, parent)).depth + 1
    if depth > MAX_DEPTH:
        restraint.forbid(f"start a session more than {MAX_DEPTH} levels below a person's")
    return replace(meta, parent=parent, depth=depth)


async def notice_removal(registry: Registry, session_id: str) -> None:
    """If another program removed a session of this name, that is noticed now and not later."""
    if registry.is_active(session_id):
        with contextlib.suppress(LongwatchError), registry.use(session_id) as earlier:
            await earlier.open()


async def check(
    registry: Registry,
    request: schemas.NewSession,
    asker: Asker,
    usual: schemas.NewSession | None = None,
) -> tuple[Meta, AgentRecord, Project, Restraint]:
    """What the session would be. It makes nothing."""
    restraint = await restraint_on(registry, asker)
    parent = await to_thread.run_sync(inheritance.parent_for, registry.layout, restraint)
    meta, agent, project = await to_thread.run_sync(_plan, registry, request, parent)
    cwd, has_worktree = meta.cwd, _wants_worktree(request, project)
    if meta.env:  # This comes first, since the CLI may be started with them to check the rest.
        restraint.check_variables()
    if parent:
        origin = [parent.meta.worktree.repository] if parent.meta.worktree else []
        if has_worktree and (request.base or request.branch) and project.setup:
            restraint.check_setup()
        restraint.check_directory(cwd, [parent.meta.cwd, *(origin if has_worktree else ())])
        if restraint.is_confined and agent.cli_session_id:
            restraint.forbid("adopt a conversation, since it is confined")
        meta = inheritance.with_walls(parent, meta)
    elif tool := tools.of(asker):
        meta, usual = replace(meta, tool_place=tools.place_of(tool)), tool.session
    if (change := request.settings).choices:
        await check_offered(registry, meta, agent, change, cwd)
    limit = partial(_standing_of, registry, usual) if usual else None
    await check_standing(registry, restraint, meta, agent, limit)
    settle = partial(confinement.settled, has_worktree=has_worktree)
    meta = await to_thread.run_sync(settle, registry.config, meta, agent)
    await to_thread.run_sync(check_fallback, registry, meta, [agent], change)
    await to_thread.run_sync(
        partial(check_reviewer, has_worktree=has_worktree), registry.config, change
    )
    if parent and "review" in change.given:
        unasked = replace(request, settings=SettingsChange())
        before, _, _ = await to_thread.run_sync(_plan, registry, unasked, parent)
        await to_thread.run_sync(check_choice_of_reviewer, registry, restraint, before, meta, agent)
    return meta, agent, project, restraint


async def check_standing(
    registry: Registry,
    restraint: Restraint,
    meta: Meta,
    agent: AgentRecord,
    limit: Callable[[], Standing] | None,
) -> None:
    """Refuse a new session that its asker may not start, or that is looser than the `limit`."""
    if restraint.who:
        wanted = await to_thread.run_sync(standing, registry, meta, agent)
        restraint.check_start(wanted)
        if limit:
            restraint.check_change(await to_thread.run_sync(limit), wanted)


async def planned_standing(registry: Registry, request: schemas.NewSession) -> Standing:
    return await to_thread.run_sync(_standing_of, registry, request)


def _standing_of(registry: Registry, request: schemas.NewSession) -> Standing:
    return standing(registry, *_plan(registry, request)[:2])


async def plan_worktree(
    layout: Layout,
    session_id: str,
    request: schemas.NewSession,
    project: Project,
    cwd: str,
    restraint: Restraint,
) -> tuple[Worktree, str] | None:
    """Its worktree and its directory there, if it is to have one. A base or branch asks for one."""
    if request.worktree is False and request.base:
        raise BadRequestError("a base is where a worktree starts, so it needs a worktree")
    if request.branch is not None and (request.worktree is False or not request.branch):
        raise BadRequestError("a branch needs a name, and a worktree to be checked out in")
    if not _wants_worktree(request, project):
        return None
    wanted = Wanted(request.branch or "", project.branch_prefix)
    place = layout, session_id, cwd, request.base or project.base, wanted
    if restraint.is_confined and restraint.session:
        planned = await in_git_thread(session_id, _plan_beside, *place, restraint)
    else:
        planned = await in_git_thread(session_id, worktrees.plan, *place)
    if planned[0].found_at and restraint.session:
        restraint.forbid("continue a branch that exists; it can start from one with --base")
    return planned


def _plan_beside(
    layout: Layout, session_id: str, cwd: str, base: str, wanted: Wanted, restraint: Restraint
) -> tuple[Worktree, str]:
    """Of the confined parent's own repository, since one that it has made could run any code."""
    parent = catalog.read_meta(layout, restraint.session)
    place = confinement.place_of(layout, restraint.session, parent)
    tops = (place.checkout, parent.worktree.repository if parent.worktree else "")
    top = next((top for top in tops if top and Path(cwd).resolve().is_relative_to(top)), "")
    if not top:
        raise BadRequestError("a worktree needs a git repository, and the session began in none")
    PrivateGit(layout, place.host or restraint.session).sync()
    worktree, directory = worktrees.plan(layout, session_id, top, base, wanted, may_fetch=False)
    return worktree, os.path.normpath(directory / Path(cwd).resolve().relative_to(top))


def _wants_worktree(request: schemas.NewSession, project: Project) -> bool:
    if request.worktree is not None:
        return request.worktree
    # A conversation that is adopted goes on among the files that it knows.
    is_adopted_here = request.cli_session_id and request.project is None
    needs_one = request.base or request.branch or request.settings.given.get("review")
    return bool(needs_one or (project.worktree and not is_adopted_here))


def _plan(
    registry: Registry, request: schemas.NewSession, parent: Parent | None = None
) -> tuple[Meta, AgentRecord, Project]:
    config = registry.config
    cwd = request.cwd if request.project is not None else existing_directory(request.cwd or "")
    name = projects.choose(config, request.project, cwd)
    project, provider = config.projects.get(name, Project()), request.provider
    if parent and cwd and not name:
        name, project = inheritance.project_of(config, parent, cwd)
    if parent and parent.agent and name in ("", parent.meta.project):
        provider = provider or parent.agent.provider_name
    provider = provider or project.provider or config.default_provider
    agent = launch.new_agent(config, provider, provider, request.cli_session_id or "")
    meta = catalog.new_meta(utc_now(), cwd or existing_directory(project.cwd), agent.name)
    meta = replace(meta, project=name)
    meta = inheritance.with_settings(config, parent, meta, agent) if parent else meta
    return settings.apply(request.settings, meta, agent.name), agent, project


def new_session_id() -> str:
    """It is never all digits, which commands would take for a chosen name such as a date."""
    while (candidate := new_id()[:12]).isdigit():
        pass
    return candidate


def refuse_if_used(layout: Layout, session_id: str) -> None:
    """It blocks."""
    has_messages = Inbox(layout, session_id, log_repair).read().progress
    if has_messages or history.last_answer(layout, session_id):
        raise ConflictError(f"session {session_id} has been used")
