"""Decides whether a session's work may be handed to its fallback. Everything here blocks."""

from longwatch.store.catalog import AgentRecord, Meta

from ..config.keys import Config
from ..config.loader import explain_unknown, find_command
from ..errors import BadRequestError, LongwatchError
from . import confinement, launch, settings
from .offer_cache import OfferCache
from .standings import standing


def agent_for(
    config: Config, offers: OfferCache, meta: Meta, agents: list[AgentRecord]
) -> AgentRecord | None:
    """The agent that stands in for the active one. It raises if the chosen one cannot."""
    own = next((agent for agent in agents if agent.name == meta.active_agent), None)
    provider = own and settings.resolve(config, meta, own.name, own.provider)
    if not (own and provider and (name := provider.fallback)) or name == own.provider_name:
        return None
    if name not in config.providers:
        raise BadRequestError(f"fallback: {explain_unknown(config, 'provider', name)}")
    other = next((agent for agent in agents if agent.provider_name == name), None)
    if not other and any(agent.name == name for agent in agents):
        raise _refusal(name, "another agent of this session has that name")
    other = other or launch.new_agent(config, name, name)
    if not find_command(config.providers[name]):
        raise _refusal(name, "its command is not installed")
    if how := standing(config, offers, meta, other).beyond(standing(config, offers, meta, own)):
        raise _refusal(name, f"its settings are looser than {own.provider_name}'s: {how}")
    try:
        confinement.settled(config, meta, other)
    except LongwatchError as error:
        raise _refusal(name, str(error)) from None
    return other


def _refusal(name: str, why: str) -> BadRequestError:
    return BadRequestError(f"the fallback {name} cannot take over, since {why}")
