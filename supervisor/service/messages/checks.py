"""The check that follows a message's answer: its own, or else its project's."""

from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import Until

from ...config.keys import Project
from ...errors import ForbiddenError
from ...policy.callers import Asker
from ...sessions.registry import Registry
from ...sessions.session import Session
from ..restraints import restraint_on
from ..schemas import NewMessage, NewUntil


async def check_of(
    registry: Registry, session: Session, request: NewMessage, message: Message, asker: Asker
) -> Until | None:
    wanted, project = request.until or NewUntil(), Project()
    if any(each.check for each in registry.config.projects.values()):
        meta, _ = await session.active_agent()
        project = registry.config.projects.get(meta.project, project) if meta.worktree else project
    command = wanted.command
    if not command and project.check and await _is_work(registry, request, message, asker):
        command = project.check
    if not command:
        return None
    return Until(
        command=command,
        rounds=wanted.rounds,
        timeout=wanted.timeout or float(project.check_timeout),
        first_message_id=message.id,
        since=message.at,
        attended=message.attended,
    )


async def _is_work(registry: Registry, request: NewMessage, message: Message, asker: Asker) -> bool:
    """An agent that could not name the command has not the right to have it run either."""
    if request.no_check or request.mode == "steer" or message.is_aside:
        return False
    if (restraint := await restraint_on(registry, asker)).own:
        try:
            restraint.check_command()
        except ForbiddenError:
            return False
    return True
