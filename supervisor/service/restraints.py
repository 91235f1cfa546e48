"""Finds out how much a session's agent may do, and what holds for whoever is asking."""

from trio import to_thread

from longwatch.parsers import PARSERS, Choice
from longwatch.parsers.offers import Freedom
from longwatch.store import catalog
from longwatch.store.catalog import AgentRecord, Meta

from ..config.session_settings import SETTINGS, chosen_in
from ..policy.callers import AGENT, OWNER, Asker
from ..policy.standing import ASKING, Level, Restraint, Standing
from ..sessions import confinement, settings
from ..sessions.registry import Registry


def standing(registry: Registry, meta: Meta, agent: AgentRecord | None) -> Standing:
    """It blocks. An agent whose settings cannot be known counts as a cautious one."""
    provider = agent and settings.resolve(registry.config, meta, agent.name, agent.provider)
    if not agent or not provider:
        return Standing({}, ASKING, None, bool(meta.confined))
    offer = registry.offers.known(agent.provider_name, provider).offer
    modes = (*offer.modes, *PARSERS[provider.type].usual_modes)
    mode = _level(provider.permission_mode or offer.defaults.permission_mode, modes, Freedom.ASKS)
    confined = confinement.is_wanted(agent.provider_name, provider, meta)
    has_sandbox = offer.sandboxes and (provider.sandbox or not confined)  # Ours replaces the usual.
    sandbox = _level(provider.sandbox, offer.sandboxes, Freedom.EDITS) if has_sandbox else None
    chosen = chosen_in(provider).items()
    ranked = {k: v for k, v in chosen if SETTINGS[k].strictest_first or SETTINGS[k].effect}
    return Standing(ranked, mode, sandbox, confined)


def _level(value: str | None, choices: tuple[Choice, ...], usual: Freedom) -> Level:
    if not value:
        return Level("the default", usual)
    return Level(value, next((choice.freedom for choice in choices if choice.id == value), None))


async def restraint_on(registry: Registry, asker: Asker) -> Restraint:
    if asker.restraint:
        return asker.restraint
    if asker.chat:
        return Restraint(f"a message from {asker.chat}")
    if asker is OWNER or not (runs := await registry.agents.runs_behind(asker)):
        return Restraint()

    def read() -> tuple[Standing, ...]:
        found = []
        for session_id, run in runs:
            meta, record = catalog.read_meta(registry.layout, session_id), run and run.read()
            agents = catalog.read_agents(registry.layout, session_id)
            name = record.agent if record else meta.active_agent
            agent = next((agent for agent in agents if agent.name == name), None)
            found.append(standing(registry, meta, agent))
        return tuple(found)

    sessions = {session_id for session_id, _ in runs}
    own = await to_thread.run_sync(read)
    return Restraint(AGENT, own, sessions.pop() if len(sessions) == 1 else "")
