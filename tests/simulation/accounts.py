"""The providers' side of a turn: an account reaches its usage limit, or the service is down."""

import math
from dataclasses import dataclass

from tests.simulation.world import EPOCH


@dataclass(frozen=True)
class Trouble:
    """Until it ends, the provider refuses each request to its model."""

    cause: str
    ends_at: float
    resets_at: int | None = None  # The provider names this time, in seconds since 1970.


class Accounts:
    """Owns each provider's present trouble. It outlives daemons and power cuts."""

    def __init__(self, world):
        self._world, self._troubles = world, {}
        self._awaiting_a_turn = set()

    def trouble(self, provider):
        """Few moments are in the middle of a turn, so half of the troubles wait for one."""
        if self._world.chance(0.5):
            self._awaiting_a_turn.add(provider)
        elif not self._present(provider):
            self._begin(provider)

    def calm_down(self):
        self._awaiting_a_turn.clear()

    def refusal_of(self, work):
        if work.has_output and work.provider in self._awaiting_a_turn:
            self._awaiting_a_turn.remove(work.provider)
            if not self._present(work.provider):
                self._begin(work.provider)
        return self._present(work.provider)

    def _present(self, provider):
        trouble = self._troubles.get(provider)
        return trouble if trouble and self._world.now < trouble.ends_at else None

    def _begin(self, provider):
        world = self._world
        ends_at = world.now + 0.2 + min(world.pause(1.5), 25)
        if world.chance(0.35):
            trouble = Trouble("outage", ends_at)
        elif provider == "acp" or world.chance(0.3):  # ACP has no words for a reset.
            trouble = Trouble("usage_limit", ends_at)
        else:
            # A limit can outlast the time that was named, or be lifted before it.
            named = math.ceil(ends_at) + world.random.choice((0, 0, 0, -1, 4))
            trouble = Trouble("usage_limit", math.ceil(ends_at), int(EPOCH.timestamp()) + named)
        self._troubles[provider] = trouble
        world.note("trouble", f"{provider} {trouble}")
