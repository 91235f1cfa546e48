"""Checks a request for a new session, and makes it."""

import contextlib
import os

from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Layout, catalog, history
from longwatch.store.inbox import Inbox
from longwatch.store.layout import check_id
from longwatch.store.records import new_id, utc_now
from longwatch.store.repairs import log_repair

from ..config import Project, explain_unknown
from ..errors import BadRequestError, ConflictError, LongwatchError
from ..sessions import launch
from ..sessions.registry import Registry
from ..workspaces import worktrees
from . import schemas


async def create(registry: Registry, request: schemas.NewSession) -> str:
    config, layout = registry.config, registry.layout
    session_id = _new_session_id() if request.id is None else check_id(request.id)
    project = _project(registry, request)
    provider = request.provider or project.provider or config.default_provider
    agent = launch.new_agent(config, provider, provider, request.cli_session_id or "")
    cwd = _directory(request.cwd or project.cwd)
    worktree = None
    if project.worktree:
        worktree, cwd = await to_thread.run_sync(worktrees.plan, layout, session_id, cwd)
    meta = catalog.new_meta(utc_now(), os.path.normpath(cwd), agent.name)
    meta = replace(meta, project=request.project or "", worktree=worktree)
    if owner := await to_thread.run_sync(catalog.owner_of, layout, agent):
        raise ConflictError(f"that conversation already belongs to session {owner}")

    if registry.is_active(session_id):
        # If another program removed a session of this name, that is noticed now and not later.
        with contextlib.suppress(LongwatchError), registry.use(session_id) as earlier:
            await earlier.open()
    await to_thread.run_sync(catalog.create_session, layout, session_id, meta, [agent])
    with registry.use(session_id) as session:
        try:
            if worktree:
                await session.make_worktree(worktree)
            if agent.cli_session_id:
                await session.check_conversation()
        except LongwatchError:
            await session.remove(force=False)
            raise
    return session_id


def _new_session_id() -> str:
    """It is never all digits, which commands would take for a chosen name such as a date."""
    while (candidate := new_id()[:12]).isdigit():
        pass
    return candidate


def refuse_if_used(layout: Layout, session_id: str) -> None:
    """It blocks."""
    if Inbox(layout, session_id, log_repair).read().progress or history.last_answer(
        layout, session_id
    ):
        raise ConflictError(f"session {session_id} has been used")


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
    projects = registry.config.projects
    if request.project is None:
        return Project()
    if request.project not in projects:
        raise BadRequestError(explain_unknown(registry.config, "project", request.project))
    if request.cwd:
        raise BadRequestError("a project has its own directory; give a project or a cwd, not both")
    return projects[request.project]
