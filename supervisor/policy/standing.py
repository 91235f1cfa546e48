"""How much an agent may do unasked, and who may give it more. Only the owner may.

This keeps an agent from using longwatch to get round its own settings. For a confined agent that is
a boundary. Any other that may run any command can also edit the config.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from longwatch.parsers.offers import Freedom

from ..config.session_settings import DEFAULTS, SETTINGS, Value
from ..errors import ForbiddenError


class Level(Struct, frozen=True):
    """A permission mode or a sandbox."""

    name: str
    freedom: Freedom | None

    def exceeds(self, limit: "Level") -> bool:
        """One that is not known may be looser than any other, and may be stricter too."""
        if self.freedom is None or limit.freedom is None:
            return self != limit and self.freedom != Freedom.READS
        return self.freedom > limit.freedom


ASKING = Level("one that asks", Freedom.ASKS)


class Standing(Struct, frozen=True):
    """How much an agent may do unasked."""

    ranked: dict[str, Value]  # These are the table's lists, and what it orders by strictness.
    mode: Level
    sandbox: Level | None  # It is None if the CLI has no sandbox.
    confined: bool = False
    is_reviewed: bool = False

    def beyond(self, limit: "Standing") -> str:
        """The setting in which this is looser than `limit`, or nothing."""
        if limit.confined and not self.confined:
            return "it would not be confined"
        matters = {"confined": limit.confined, "asked": limit.ranked.get("approvals") != "allow"}
        for name, setting in SETTINGS.items():
            if not matters.get(setting.matters, True):
                continue
            own: Any = self.ranked.get(name, DEFAULTS[name])
            most: Any = limit.ranked.get(name, DEFAULTS[name])
            if setting.effect == "allows" and (more := [*{*own} - {*most}]):
                return f"{name} has {min(more)}"
            if setting.effect == "denies" and (fewer := [*{*most} - {*own}]):
                return f"{name} lacks {min(fewer)}"
            if (order := setting.strictest_first) and order.index(own) > order.index(most):
                return f"{setting.words} {own} is looser than {most}"
        if self.mode.exceeds(limit.mode):
            return f"permission mode {self.mode.name} is looser than {limit.mode.name}"
        # With no sandbox, what a person is asked about is all that holds an agent back.
        is_unasked = self.ranked.get("approvals") == "allow" or self.mode.exceeds(ASKING)
        sandbox = self.sandbox or Level("none", Freedom.ANYTHING if is_unasked else Freedom.READS)
        if limit.sandbox and sandbox.exceeds(limit.sandbox):
            return f"sandbox {sandbox.name} is looser than {limit.sandbox.name}"
        return ""


UNBOUNDED = Standing(
    {"approvals": "allow"}, ASKING, None, confined=True
)  # That is, within its walls.


class Restraint(Struct, frozen=True):
    """What holds for one request."""

    who: str = ""  # It is empty for the owner, whom nothing restrains.
    own: tuple[Standing, ...] = ()  # These are the standings of the agents that may be asking.
    session: str = ""  # This is the asking agent's session, if it is known which one asks.

    @property
    def is_confined(self) -> bool:
        return any(own.confined for own in self.own)

    @property
    def is_unbounded(self) -> bool:
        """Whether each agent that may be asking is allowed everything."""
        return not any(UNBOUNDED.beyond(own) for own in self.own)

    def forbid(self, what: str) -> None:
        if self.who:
            raise ForbiddenError(f"{self.who} cannot {what}")

    def check_change(self, before: Standing, after: Standing) -> None:
        is_unreviewed = before.is_reviewed and not after.is_reviewed
        if self.who and (how := after.beyond(before) or "nobody would review it" * is_unreviewed):
            self.forbid(f"loosen a session's settings: {how}")

    def check_command(self) -> None:
        """Nobody is asked about a check, and the CLI's own sandbox does not hold it."""
        if self.who and not (self.own and self.is_unbounded):
            self.forbid("have a command run as a check, unless it is allowed everything itself")

    def check_setup(self) -> None:
        """A project's `setup` runs the files of the worktree, which the agent may have written."""
        if not self.is_unbounded:
            self.forbid("have `setup` run on files of its choice, unless it is allowed everything")

    def check_variables(self) -> None:
        """A variable can make a CLI run any code as it starts, and decides what its walls show."""
        if self.is_confined:
            self.forbid("give a session variables, since it is confined")
        if not self.is_unbounded:
            self.forbid("give a session variables, unless it is allowed everything itself")

    def check_directory(self, cwd: str, own_places: Sequence[str]) -> None:
        """A mode or a sandbox lets an agent edit its directory, so another one is more freedom."""
        is_own = any(Path(cwd).resolve().is_relative_to(Path(own).resolve()) for own in own_places)
        if not is_own and self.is_confined:
            self.forbid("start a session in another directory, since it is confined")
        if not is_own and not self.is_unbounded:
            self.forbid("start a session in another directory, unless it is allowed everything")

    def check_start(self, new: Standing, verb: str = "start") -> None:
        for own in self.own:
            if how := new.beyond(own):
                self.forbid(f"{verb} a session that is looser than its own: {how}")
