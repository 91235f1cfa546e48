"""One scheduler for all threads, since they all share Slack's rate limits."""

import bisect
import itertools
import math
from collections import deque
from enum import IntEnum

import trio

PER_MINUTE = {
    "apps.connections.open": 20,
    "chat.postMessage": 300,
    "chat.postEphemeral": 100,
    "users.info": 100,
}
USUAL_PER_MINUTE = 50
MINUTE = 61.0  # Slack counts when a call arrives, and we when it leaves
SECONDS_BETWEEN_POSTS = 1.1  # in one channel
SPARE_SHARE = 0.6  # what can be left out may use only this much of a limit


class Priority(IntEnum):
    NEEDED = 0  # answers and approvals
    BACKGROUND = 1


class _Gate:
    """At most `limit` calls in any `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self.not_before = -math.inf
        self._limit, self._seconds = limit, seconds
        self._passed: deque[float] = deque(maxlen=limit)
        self._line: list[tuple[Priority, int, trio.Event]] = []
        self._tickets = itertools.count()

    @property
    def has_spare(self) -> bool:
        now = trio.current_time()
        recent = sum(at > now - self._seconds for at in self._passed)
        return not self._line and now >= self.not_before and recent < self._limit * SPARE_SHARE

    async def enter(self, priority: Priority) -> None:
        ticket = (priority, next(self._tickets), trio.Event())
        bisect.insort(self._line, ticket)
        try:
            while self._opens_at() > trio.current_time() or self._line[0] is not ticket:
                if self._line[0] is ticket:
                    await trio.sleep_until(self._opens_at())
                else:
                    await ticket[2].wait()
                    self._line[self._line.index(ticket)] = ticket = (*ticket[:2], trio.Event())
            self._passed.append(trio.current_time())
        finally:
            self._line.remove(ticket)
            if self._line:
                self._line[0][2].set()

    def _opens_at(self) -> float:
        is_full = len(self._passed) == self._limit
        return max(self.not_before, self._passed[0] + self._seconds if is_full else -math.inf)


class Scheduler:
    def __init__(self) -> None:
        self._gates: dict[str, _Gate] = {}

    async def wait(self, method: str, channel: str, priority: Priority) -> None:
        for gate in self._gates_for(method, channel):
            await gate.enter(priority)

    def has_spare(self, method: str, channel: str) -> bool:
        """Whether a call could go now, and delay nothing that matters."""
        return all(gate.has_spare for gate in self._gates_for(method, channel))

    def hold(self, method: str, channel: str, seconds: float) -> None:
        """Slack's `Retry-After` is for the method, in the whole workspace."""
        for gate in self._gates_for(method, channel):
            gate.not_before = max(gate.not_before, trio.current_time() + seconds)

    def _gates_for(self, method: str, channel: str) -> list[_Gate]:
        limits = {method: (PER_MINUTE.get(method, USUAL_PER_MINUTE), MINUTE)}
        if method == "chat.postMessage":
            limits = {channel: (1, SECONDS_BETWEEN_POSTS)} | limits
        for key in limits.keys() - self._gates.keys():
            self._gates[key] = _Gate(*limits[key])
        return [self._gates[key] for key in limits]
