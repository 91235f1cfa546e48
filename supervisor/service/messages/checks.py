"""What a message's answer must pass: its own check or its project's, a review, and a schema."""

from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import Until

from ...config.keys import Project
from ...errors import ForbiddenError
from ...policy.callers import Asker
from ...sessions import settings
from ...sessions.registry import Registry
from ...sessions.session import Session
from ..restraints import restraint_on
from ..review import prompts
from ..schemas import NewMessage, NewUntil


async def check_of(
    registry: Registry, session: Session, request: NewMessage, message: Message, asker: Asker
) -> Until | None:
    config, wanted = registry.config, request.until or NewUntil()
    meta, agent = await session.active_agent()
    project = config.projects.get(meta.project, Project()) if meta.worktree else Project()
    command, is_work = wanted.command or "", not (request.mode == "steer" or message.is_aside)
    if not command and project.check and is_work and not request.no_check:
        command = project.check if await _may_run_commands(registry, asker) else ""
    # The merge queue runs the project's check by itself, but a review's rounds are the session's.
    is_reviewed = not request.no_check or request.land or request.source == prompts.SOURCE
    until = Until(
        command=command,
        rounds=wanted.rounds,
        timeout=wanted.timeout or float(project.check_timeout),
        first_message_id=message.id,
        since=message.at,
        attended=message.attended,
        review=settings.reviewer(config, meta, agent) if is_work and is_reviewed else "",
        schema=request.schema,
        of_project=bool(command and not wanted.command),
    )
    return until if until.steps else None


async def _may_run_commands(registry: Registry, asker: Asker) -> bool:
    """An agent that could not name the command has not the right to have it run either."""
    if (restraint := await restraint_on(registry, asker)).own:
        try:
            restraint.check_command()
        except ForbiddenError:
            return False
    return True
