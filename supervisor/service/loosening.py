"""Who may give an agent more freedom. The owner may, and neither an agent nor a chat may.

This keeps an agent from using longwatch to get round its own settings. It is no sandbox: an agent
that may run any command can also edit the config.
"""

from collections.abc import Callable
from typing import NamedTuple

from trio import to_thread

from longwatch.parsers import Choice
from longwatch.parsers.offers import Freedom
from longwatch.store import catalog
from longwatch.store.catalog import AgentRecord, Meta

from ..errors import ForbiddenError
from ..sessions import settings
from ..sessions.registry import Registry

_APPROVALS = ("deny", "ask", "allow")  # from the strictest to the loosest
ASKING = Freedom.ASKS, "one that asks"


class Asker(NamedTuple):
    """Who makes a request. With the defaults, it is the owner."""

    find_pid: Callable[[], int | None] = lambda: None  # It blocks, so it is called only if needed.
    chat: str = ""  # This names the chat service that the request came through.
    restraint: "Restraint | None" = None  # It was found earlier, for work that starts later.


OWNER = Asker()


class Standing(NamedTuple):
    """How much an agent may do unasked, with the word for each setting."""

    approvals: str
    mode: tuple[Freedom, str]
    sandbox: tuple[Freedom, str] | None  # It is None if the CLI has no sandbox.

    def beyond(self, limit: "Standing") -> str:
        """The setting in which this is looser than `limit`, or nothing."""
        if _APPROVALS.index(self.approvals) > _APPROVALS.index(limit.approvals):
            return f"approvals {self.approvals} is looser than {limit.approvals}"
        if self.mode[0] > limit.mode[0]:
            return f"permission mode {self.mode[1]} is looser than {limit.mode[1]}"
        # With no sandbox, what a person is asked about is all that holds an agent back.
        is_unasked = self.approvals == "allow" or self.mode[0] > Freedom.ASKS
        sandbox = self.sandbox or (Freedom.ANYTHING if is_unasked else Freedom.READS, "none")
        if limit.sandbox and sandbox[0] > limit.sandbox[0]:
            return f"sandbox {sandbox[1]} is looser than {limit.sandbox[1]}"
        return ""


UNBOUNDED = Standing("allow", ASKING, None)


def standing(registry: Registry, meta: Meta, agent: AgentRecord | None) -> Standing:
    """It blocks. An agent whose settings cannot be known counts as a cautious one."""
    provider = agent and settings.resolve(registry.config, meta, agent.name, agent.provider)
    if not agent or not provider:
        return Standing("ask", ASKING, None)
    offer = registry.offers.known(agent.provider_name, provider).offer
    mode = _rank(
        provider.permission_mode or offer.defaults.permission_mode, offer.modes, Freedom.ASKS
    )
    sandbox = _rank(provider.sandbox, offer.sandboxes, Freedom.EDITS) if offer.sandboxes else None
    return Standing(provider.approvals, mode, sandbox)


def _rank(value: str | None, choices: tuple[Choice, ...], usual: Freedom) -> tuple[Freedom, str]:
    if not value:
        return usual, "the default"
    known = next((choice.freedom for choice in choices if choice.id == value), None)
    return Freedom.ANYTHING if known is None else known, value


class Restraint(NamedTuple):
    """What holds for one request."""

    who: str = ""  # It is empty for the owner, whom nothing restrains.
    own: tuple[Standing, ...] = ()  # These are the standings of the agents that may be asking.
    session: str = ""  # This is the asking agent's session, if it is known which one asks.

    def forbid(self, what: str) -> None:
        if self.who:
            raise ForbiddenError(f"{self.who} cannot {what}")

    def check_change(self, before: Standing, after: Standing) -> None:
        if self.who and (how := after.beyond(before)):
            self.forbid(f"loosen a session's settings: {how}")

    def check_command(self) -> None:
        """A check runs outside any sandbox, and nobody is asked."""
        if self.who and (not self.own or any(UNBOUNDED.beyond(own) for own in self.own)):
            self.forbid("have a command run as a check, unless it is allowed everything itself")

    def check_start(self, new: Standing, *, has_env: bool) -> None:
        for own in self.own:
            if how := new.beyond(own):
                self.forbid(f"start a session that is looser than its own: {how}")
            # A variable can make a CLI run any code as it starts.
            if has_env and UNBOUNDED.beyond(own):
                self.forbid("give a session variables, unless it is allowed everything itself")


async def restraint_on(registry: Registry, asker: Asker) -> Restraint:
    if asker.restraint:
        return asker.restraint
    if asker.chat:
        return Restraint(f"a message from {asker.chat}")
    if not (runs := await registry.agents.runs_behind(asker.find_pid)):
        return Restraint()

    def read() -> tuple[Standing, ...]:
        found = []
        for session_id, run in runs:
            meta, record = catalog.read_meta(registry.layout, session_id), run.read()
            agents = catalog.read_agents(registry.layout, session_id)
            name = record.agent if record else meta.active_agent
            agent = next((agent for agent in agents if agent.name == name), None)
            found.append(standing(registry, meta, agent))
        return tuple(found)

    sessions = {session_id for session_id, _ in runs}
    own = await to_thread.run_sync(read)
    return Restraint("an agent's own process", own, sessions.pop() if len(sessions) == 1 else "")
