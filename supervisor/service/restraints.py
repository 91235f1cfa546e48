"""Finds out how much a session's agent may do, and what holds for whoever is asking."""

from trio import to_thread

from longwatch.store import catalog
from longwatch.store.catalog import AgentRecord, Meta

from ..policy.callers import AGENT, OWNER, TOOL, Asker
from ..policy.standing import Restraint, Standing
from ..sessions import standings
from ..sessions.registry import Registry


def standing(registry: Registry, meta: Meta, agent: AgentRecord | None) -> Standing:
    """It blocks."""
    return standings.standing(registry.config, registry.offers, meta, agent)


async def restraint_on(registry: Registry, asker: Asker) -> Restraint:
    if asker.restraint:
        return asker.restraint
    if asker.chat:
        return Restraint(f"a message from {asker.chat}")
    if asker is OWNER or not (runs := await registry.agents.runs_behind(asker)):
        return Restraint(TOOL * bool(asker.tool))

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
