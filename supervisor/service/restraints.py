"""Who may give an agent more freedom. The owner may, and neither an agent nor a chat may.

This keeps an agent from using longwatch to get round its own settings. It is no sandbox: an agent
that may run any command can also edit the config.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from trio import to_thread

from longwatch.parsers import PARSERS, Choice
from longwatch.parsers.offers import Freedom
from longwatch.store import catalog
from longwatch.store.catalog import AgentRecord, Meta

from ..errors import ForbiddenError
from ..sessions import settings
from ..sessions.registry import Registry
from .schemas import NewSession

_APPROVALS = ("deny", "ask", "allow")  # from the strictest to the loosest
AGENT = "an agent's own process"


class Asker(NamedTuple):
    """Who makes a request. With the defaults, it is the owner."""

    find_pid: Callable[[], int | None] = lambda: None  # It blocks, so it is called only if needed.
    chat: str = ""  # This names the chat service that the request came through.
    restraint: "Restraint | None" = None  # It was found earlier, for work that starts later.
    via: Literal["", "socket", "tcp", "fleet"] = ""  # It is empty within the daemon.
    # For a session that a chat did not start, this is what the channel's config would start.
    channel: NewSession | None = None


OWNER = Asker()


class Level(NamedTuple):
    """A permission mode or a sandbox."""

    name: str
    freedom: Freedom | None

    def exceeds(self, limit: "Level") -> bool:
        """One that is not known may be looser than any other, and may be stricter too."""
        if self.freedom is None or limit.freedom is None:
            return self != limit and self.freedom != Freedom.READS
        return self.freedom > limit.freedom


ASKING = Level("one that asks", Freedom.ASKS)


class Standing(NamedTuple):
    """How much an agent may do unasked."""

    approvals: str
    mode: Level
    sandbox: Level | None  # It is None if the CLI has no sandbox.

    def beyond(self, limit: "Standing") -> str:
        """The setting in which this is looser than `limit`, or nothing."""
        if _APPROVALS.index(self.approvals) > _APPROVALS.index(limit.approvals):
            return f"approvals {self.approvals} is looser than {limit.approvals}"
        if self.mode.exceeds(limit.mode):
            return f"permission mode {self.mode.name} is looser than {limit.mode.name}"
        # With no sandbox, what a person is asked about is all that holds an agent back.
        is_unasked = self.approvals == "allow" or self.mode.exceeds(ASKING)
        sandbox = self.sandbox or Level("none", Freedom.ANYTHING if is_unasked else Freedom.READS)
        if limit.sandbox and sandbox.exceeds(limit.sandbox):
            return f"sandbox {sandbox.name} is looser than {limit.sandbox.name}"
        return ""


UNBOUNDED = Standing("allow", ASKING, None)


def standing(registry: Registry, meta: Meta, agent: AgentRecord | None) -> Standing:
    """It blocks. An agent whose settings cannot be known counts as a cautious one."""
    provider = agent and settings.resolve(registry.config, meta, agent.name, agent.provider)
    if not agent or not provider:
        return Standing("ask", ASKING, None)
    offer = registry.offers.known(agent.provider_name, provider).offer
    modes = (*offer.modes, *PARSERS[provider.type].usual_modes)
    mode = _level(provider.permission_mode or offer.defaults.permission_mode, modes, Freedom.ASKS)
    sandbox = _level(provider.sandbox, offer.sandboxes, Freedom.EDITS) if offer.sandboxes else None
    return Standing(provider.approvals, mode, sandbox)


def _level(value: str | None, choices: tuple[Choice, ...], usual: Freedom) -> Level:
    if not value:
        return Level("the default", usual)
    return Level(value, next((choice.freedom for choice in choices if choice.id == value), None))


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

    def check_setup(self) -> None:
        """A project's `setup` runs the files of the worktree, which the agent may have written."""
        if any(UNBOUNDED.beyond(own) for own in self.own):
            self.forbid("have `setup` run on files of its choice, unless it is allowed everything")

    def check_variables(self) -> None:
        """A variable can make a CLI run any code as it starts."""
        if any(UNBOUNDED.beyond(own) for own in self.own):
            self.forbid("give a session variables, unless it is allowed everything itself")

    def check_directory(self, cwd: str, own_places: Sequence[str]) -> None:
        """A mode or a sandbox lets an agent edit its directory, so another one is more freedom."""
        is_own = any(Path(cwd).resolve().is_relative_to(Path(own).resolve()) for own in own_places)
        if not is_own and any(UNBOUNDED.beyond(own) for own in self.own):
            self.forbid("start a session in another directory, unless it is allowed everything")

    def check_start(self, new: Standing, verb: str = "start") -> None:
        for own in self.own:
            if how := new.beyond(own):
                self.forbid(f"{verb} a session that is looser than its own: {how}")


async def restraint_on(registry: Registry, asker: Asker) -> Restraint:
    if asker.restraint:
        return asker.restraint
    if asker.chat:
        return Restraint(f"a message from {asker.chat}")
    if asker is OWNER or not (runs := await registry.agents.runs_behind(asker.find_pid)):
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
    return Restraint(AGENT, own, sessions.pop() if len(sessions) == 1 else "")
