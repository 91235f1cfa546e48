"""Sends a round's message to the agent, which is always confined for it."""

from functools import partial

from msgspec import convert

from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.pulls import Pull, Round
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Terms

from ...config.keys import Config
from ...errors import CannotConfineError
from ...sessions import confinement
from .. import schemas
from ..access import in_thread, using
from ..review import land_wishes, prompts
from . import pushes, texts
from .parts import Parts


async def confine(parts: Parts, session_id: str) -> None:
    with using(parts.registry, session_id) as session:
        await session.change(partial(_confined, parts.registry.config))


def _confined(config: Config, meta: Meta, agents: list[AgentRecord]) -> Meta:
    if meta.settings.get("confine") is False:
        raise CannotConfineError(
            "work from a forge is always confined, and the session has --no-confine"
        )
    agent = next((agent for agent in agents if agent.name == meta.active_agent), None)
    try:
        return confinement.settled(config, meta.with_settings(None, confine=True), agent)
    except CannotConfineError as error:  # Its own words offer a way out, which this work has not.
        cause = f"{error.cause}; {error.remedy}" if error.cause else error
        raise CannotConfineError(f"work from a forge is always confined, but {cause}") from None


async def send(parts: Parts, session_id: str, project: str, pull: Pull) -> bool:
    """It returns False if a conflict has turned out to be none. Repeating it sends nothing."""
    round, config = pull.round, parts.registry.config
    assert round
    if await parts.messages.is_known(session_id, round.id):
        return True
    await confine(parts, session_id)
    if not (text := round.text or await _hand_over(parts, session_id, project, pull, round)):
        return False
    until = convert(round.until, schemas.NewUntil) if round.until else None
    if not (until or (project in config.projects and config.projects[project].check)):
        until = await in_thread(land_wishes.last_check, parts.registry.layout, session_id)
        until = until if until and until.command else None  # The project has dropped its own.
    message = schemas.NewMessage(
        id=round.id, text=text, source=texts.SOURCE, context=texts.CONTEXT, until=until
    )
    await parts.messages.send(session_id, message)
    return True


async def _hand_over(parts: Parts, session_id: str, project: str, pull: Pull, round: Round) -> str:
    read = partial(in_thread, landings.read_landings, parts.registry.layout, session_id)
    if not ((merge := (await read()).handed_over) and merge.id == round.id):
        steps = await pushes.steps_of(parts, project, pull)
        step = steps.take_in_base if round.kind == "base" else steps.take_in_others
        await parts.lander.step_for_pull(session_id, step, Terms(), round.id)
        merge = (await read()).handed_over
    if not (merge and merge.id == round.id):
        return ""
    return prompts.of_conflict(merge) if merge.conflicts else prompts.of_merge(merge)
