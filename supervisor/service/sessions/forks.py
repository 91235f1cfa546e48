"""Makes a session from another's history, with a worktree of its own if the original has one."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio
from msgspec import UNSET
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import PARSERS
from longwatch.store import Layout, catalog, fork_copies
from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.fork_copies import Cut
from longwatch.store.layout import check_id
from longwatch.store.records import utc_now
from longwatch.store.worktrees.snapshots import Snapshot

from ...config.keys import Config, Project
from ...errors import BadRequestError, ConflictError, LongwatchError
from ...policy.callers import OWNER, Asker
from ...sessions import confinement, launch, settings
from ...sessions.registry import Registry
from ...sessions.session import MAX_AGENTS_PER_SESSION, Session
from ...wording.text import plural
from ...workspaces import forked_files, worktrees
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import using
from ..restraints import restraint_on, standing
from . import creation, run_ids
from .configuration import check_choice_of_reviewer, check_fallback, check_offered, check_reviewer


class Forks:
    """It owns nothing. The original is only read, and goes on working meanwhile."""

    def __init__(
        self, registry: Registry, view_of: Callable[[str], Awaitable[schemas.SessionView]]
    ) -> None:
        self._registry, self._layout, self._view_of = registry, registry.layout, view_of

    async def fork(
        self, original_id: str, request: schemas.NewFork, asker: Asker = OWNER
    ) -> schemas.SessionView:
        registry, layout = self._registry, self._layout
        with using(registry, original_id) as original:
            await run_ids.check(registry, asker, run_ids.SESSION_ID, request.id)
            fork_id = creation.new_session_id() if request.id is None else check_id(request.id)
            await creation.notice_removal(registry, fork_id)
            if layout.session(fork_id).exists():
                raise ConflictError(f"session {fork_id} already exists")
            async with original.standing_still() as contents:
                before, agents = contents.meta, contents.agents
            if before.reviewer_of:
                raise ConflictError(f"session {original_id} is a reviewer, and cannot be forked")
            if before.awaits:
                raise ConflictError(f"session {original_id} has not begun, so it has no files yet")
            meta, agents = await self._configure(original_id, before, agents, request, asker)
            if before.worktree:
                prefix = registry.config.projects.get(before.project, Project()).branch_prefix
                meta = await in_git_thread(
                    original_id, _with_worktree, layout, fork_id, meta, before, prefix
                )
            cut, present = await self._cut(original, before, request.at)
            agents = [_with_source(agent, cut, before) for agent in agents]
            notice = _notice(layout, fork_id, meta, before, cut)
            store = partial(fork_copies.create_fork, layout, fork_id, meta, agents, cut, notice)
            with trio.CancelScope(shield=True):  # A client that leaves must not leave half a fork.
                if meta.worktree:
                    choose = partial(forked_files.choose, is_latest=request.at is None)
                    files = await in_git_thread(
                        fork_id, choose, layout, meta.worktree, cut, present
                    )
                    await in_git_thread(fork_id, store, files)
                    await self._check_out(fork_id)
                else:
                    await to_thread.run_sync(store)
            registry.news.changed(fork_id)
        return await self._view_of(fork_id)

    async def _configure(
        self,
        original_id: str,
        before: Meta,
        agents: list[AgentRecord],
        request: schemas.NewFork,
        asker: Asker,
    ) -> tuple[Meta, list[AgentRecord]]:
        """The original's choices are kept, but not what was granted or lent to it."""
        registry, change = self._registry, request.settings
        old = next((agent for agent in agents if agent.name == before.active_agent), None)
        agent = _chosen_agent(registry.config, agents, old, request.provider)
        meta = replace(
            catalog.new_meta(utc_now(), before.cwd, agent.name),
            after=before.after,
            title=request.title or before.title,
            project=before.project,
            forked_from=original_id,
            approvals=before.approvals,
            env=before.env,
            settings=before.settings,
            settings_by_agent=before.settings_by_agent,
            confined=before.confined,
        )
        meta = settings.apply(change, meta, agent.name)
        restraint = await restraint_on(registry, asker)
        project = registry.config.projects.get(before.project)
        if before.worktree and project and project.setup:
            restraint.check_setup()
        if change.env is not UNSET:  # The CLI may be started with them to check the rest.
            restraint.check_variables()
        await check_offered(registry, meta, agent, change, before.cwd)
        limit = None if restraint.own else partial(standing, registry, before, old)
        await creation.check_standing(registry, restraint, meta, agent, limit)
        settle = partial(confinement.settled, has_worktree=bool(before.worktree))
        meta = await to_thread.run_sync(settle, registry.config, meta, agent)
        await to_thread.run_sync(check_fallback, registry, meta, [*agents, agent], change)
        check = partial(check_reviewer, has_worktree=bool(before.worktree))
        await to_thread.run_sync(check, registry.config, change)
        await to_thread.run_sync(check_choice_of_reviewer, registry, restraint, before, meta, agent)
        meta = await creation.with_parent(self._layout, meta, restraint)
        return meta, agents if agent in agents else [*agents, agent]

    async def _cut(
        self, original: Session, before: Meta, at: int | None
    ) -> tuple[Cut, Snapshot | None]:
        """With no turn named, it also gives the files as they are now, if those are at rest."""
        present = None
        async with contextlib.AsyncExitStack() as stack:
            is_held = False
            if before.worktree and at is None:
                with contextlib.suppress(ConflictError):
                    is_held = bool(await stack.enter_async_context(original.holding_files()))
            if is_held:
                present = (await original.record_files()).latest
            end = (await original.current_view()).end
        await original.settled()
        cut = await to_thread.run_sync(fork_copies.find_cut, self._layout, original.id, end, at)
        if at is not None and at > cut.turns:
            turns = plural(cut.turns, "finished turn")
            raise BadRequestError(f"session {original.id} has {turns}, and so no turn {at}")
        return cut, present

    async def _check_out(self, fork_id: str) -> None:
        """After a crash, a fork that was stored is checked out with its first message."""
        with self._registry.use(fork_id) as fork:
            try:
                await fork.make_worktree()
            except (LongwatchError, OSError):
                await fork.remove(force=True)  # All of its files are the original's too.
                raise


def _chosen_agent(
    config: Config, agents: list[AgentRecord], active: AgentRecord | None, provider: str | None
) -> AgentRecord:
    if active and provider in (None, active.provider_name):
        return active
    provider = provider or config.default_provider
    if known := next((agent for agent in agents if agent.provider_name == provider), None):
        return known
    if taken := next((agent for agent in agents if agent.name == provider), None):
        raise ConflictError(f"agent {provider} already has the provider {taken.provider}")
    if len(agents) >= MAX_AGENTS_PER_SESSION:
        raise BadRequestError(f"a session can have at most {MAX_AGENTS_PER_SESSION} agents")
    return launch.new_agent(config, provider, provider)


def _with_source(agent: AgentRecord, cut: Cut, before: Meta) -> AgentRecord:
    """An agent with no source starts a new conversation, which is seeded from the transcript."""
    parser = PARSERS.get(agent.provider.partition("/")[0])
    can_move = parser and parser.capabilities.resumes_elsewhere
    is_elsewhere = before.worktree or agent.name in before.moved_agents
    source = cut.sources.get(agent.name) if can_move or not is_elsewhere else None
    return replace(agent, cli_session_id="", fork=source)


def _with_worktree(layout: Layout, fork_id: str, meta: Meta, before: Meta, prefix: str) -> Meta:
    """It blocks, and makes nothing."""
    assert before.worktree
    worktree = worktrees.plan_fork(layout, fork_id, before.worktree, prefix)
    top, cwd = layout.worktree(meta.forked_from), Path(before.cwd)
    inside = cwd.relative_to(top) if cwd.is_relative_to(top) else ""
    return replace(meta, worktree=worktree, cwd=str(layout.worktree(fork_id) / inside))


def _notice(layout: Layout, fork_id: str, meta: Meta, before: Meta, cut: Cut) -> str:
    """The history names the original's files by their whole paths, so the agent is told its own."""
    notice = f"This session was forked from session {cut.session} after turn {cut.turns}."
    if cut.has_attachments:
        notice += f" The files that were attached are now in {layout.uploads(fork_id)}."
    if meta.worktree:
        notice += (
            f" It has its own copy of the files in {meta.cwd}, on the branch "
            f"{meta.worktree.branch}. Work only there, and leave {before.cwd} alone: that belongs "
            "to the other session."
        )
    return notice
