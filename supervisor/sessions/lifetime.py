"""Making and removing sessions."""

import contextlib
import os

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Layout, catalog, disk, history
from longwatch.store.errors import StoreError
from longwatch.store.inbox import Inbox
from longwatch.store.layout import check_id
from longwatch.store.records import new_id, utc_now
from longwatch.store.repairs import log_repair

from ..config import Project, explain_unknown
from ..errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ..service import schemas
from ..workspaces import worktrees
from . import controls
from .agent import Ending
from .registry import Registry
from .session import end_processes


async def create(registry: Registry, request: schemas.NewSession) -> str:
    context, layout = registry.context, registry.context.layout
    session_id = _new_session_id() if request.id is None else check_id(request.id)
    project = _project(registry, request)
    provider = request.provider or project.provider or context.config.default_provider
    agent = controls.new_agent(context, provider, provider, request.cli_session_id or "")
    cwd = _directory(request.cwd or project.cwd)
    worktree = None
    if project.worktree:
        worktree, cwd = await to_thread.run_sync(worktrees.plan, layout, session_id, cwd)
    meta = catalog.new_meta(utc_now(), os.path.normpath(cwd), agent.name)
    meta = replace(meta, project=request.project or "", worktree=worktree)
    if owner := await to_thread.run_sync(catalog.owner_of, layout, agent):
        raise ConflictError(f"that conversation already belongs to session {owner}")

    await to_thread.run_sync(catalog.create_session, layout, session_id, meta, [agent])
    try:
        with registry.use(session_id) as session:
            if worktree:
                async with session.lock:  # no message may start before its directory is there
                    await to_thread.run_sync(
                        worktrees.ensure, layout.worktree(session_id), worktree
                    )
            if agent.cli_session_id:
                await controls.check_conversation(session)
    except LongwatchError:
        await remove(registry, session_id, force=False)
        raise
    return session_id


async def remove(
    registry: Registry,
    session_id: str,
    *,
    force: bool,
    if_idle: bool = False,
    if_unused: bool = False,
) -> None:
    """This works on a damaged session too."""
    layout = registry.context.layout
    worktree, path = None, layout.worktree(session_id)
    with contextlib.suppress(StoreError):
        worktree = (await to_thread.run_sync(catalog.read_meta, layout, session_id)).worktree

    async def check_worktree() -> None:
        if worktree and not force:
            await to_thread.run_sync(worktrees.check_disposable, path, worktree)

    await check_worktree()  # first, so that a refusal disturbs nothing
    is_in_use = session_id in registry.sessions or layout.unfinished_mark(session_id).exists()
    if if_idle and is_in_use:
        raise ConflictError(f"session {session_id} is in use")
    with registry.use(session_id) as session, session.held(), trio.CancelScope(shield=True):
        if not if_idle and not if_unused:
            with contextlib.suppress(LongwatchError):
                async with session.operation() as worker:
                    await worker.end_agent(Ending("the session was removed", is_fault=False))
        async with session.lock:
            if session.closed:
                raise session.closed.with_traceback(None)
            if if_unused and await to_thread.run_sync(_has_messages, layout, session_id):
                raise ConflictError(f"session {session_id} has been used")
            await session.drop_worker()
            await to_thread.run_sync(end_processes, layout, session_id)
            await check_worktree()  # and again, now that the agent can add no more
            if worktree:
                await to_thread.run_sync(worktrees.remove, path, worktree)
            await to_thread.run_sync(disk.remove_tree, layout.session(session_id))
            session.close(MissingError(f"session {session_id} was removed"))


def _new_session_id() -> str:
    """It is never all digits, which commands would take for a chosen name such as a date."""
    while (candidate := new_id()[:12]).isdigit():
        pass
    return candidate


def _has_messages(layout: Layout, session_id: str) -> bool:
    inbox = Inbox(layout, session_id, log_repair).read()
    return bool(inbox.progress or history.last_answer(layout, session_id))


def _directory(given: str) -> str:
    if "\0" in given:
        raise BadRequestError(f"the directory {given[:1000]!r} does not exist: no name has a NUL")
    try:
        path = os.path.expanduser(given or os.getcwd())
    except FileNotFoundError:
        raise BadRequestError(
            "no cwd was given, and the directory in which the daemon started has been deleted; "
            "give a cwd or a project"
        ) from None
    if not os.path.isabs(path):
        raise BadRequestError(f"the directory {path[:1000]!r} is not an absolute path")
    try:
        os.stat(
            f"{path}/."
        )  # This also fails for a file, and for a directory that is closed to us.
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        problem = "does not exist" if is_missing else f"cannot be used: {error.strerror}"
        raise BadRequestError(f"the directory {path[:1000]!r} {problem}") from None
    return path


def _project(registry: Registry, request: schemas.NewSession) -> Project:
    projects = registry.context.config.projects
    if request.project is None:
        return Project()
    if request.project not in projects:
        raise BadRequestError(explain_unknown(registry.context.config, "project", request.project))
    if request.cwd:
        raise BadRequestError("a project has its own directory; give a project or a cwd, not both")
    return projects[request.project]
