"""An agent's deadlines. It tells a stalled agent from one that has good reason to be silent."""

from datetime import datetime

import trio

from longwatch.store import TurnEvent
from longwatch.store.open_turn import OpenTurn
from longwatch.store.records import as_moment, utc_now

from ..config import Provider
from .context import Alarm


class Watchdog:
    def __init__(self, provider: Provider, alarm: Alarm) -> None:
        self._provider = provider
        self._alarm = alarm
        self._turn_id = ""
        self._starts: dict[str, float] = {}  # of that turn and its approvals, on trio's clock
        self._waiting_since: float | None = None
        self.heard()

    def heard(self) -> None:
        """The agent wrote something, or we did, which starts its time anew."""
        self._silent_since = trio.current_time()
        self._probed = False

    def wait_anew(self) -> None:
        """The agent has begun a turn, or has been given something new to respond to."""
        self._waiting_since = None

    def start_is_overdue(self) -> bool:
        """Output does not put this off, or an agent that only prints would never be given up on."""
        self._waiting_since = self._waiting_since or trio.current_time()
        return self._alarm.passed(self._waiting_since + self._provider.start_timeout)

    def wants_probe(self) -> bool:
        """For a turn in a tool call, a background task or an approval.

        Those take as long as they take, and all the while the CLI itself can still answer.
        """
        if self._probed or not self.stalled():
            return False
        self._silent_since, self._probed = trio.current_time(), True
        return True

    def stalled(self) -> bool:
        return self._alarm.passed(self._silent_since + self._provider.stall_timeout)

    def has_run_for(self, turn: OpenTurn, seconds: float) -> bool:
        return self._alarm.passed(self._start_of(turn, "", turn.start.started_at) + seconds)

    def approval_is_overdue(self, turn: OpenTurn, request: TurnEvent) -> bool:
        start = self._start_of(turn, request.approval_id, request.at or utc_now())
        return self._alarm.passed(start + self._provider.approval_timeout)

    def _start_of(self, turn: OpenTurn, key: str, stored: datetime) -> float:
        """A stored time outlasts a restart. It is read once, so setting the clock does no harm."""
        if turn.start.turn_id != self._turn_id:
            self._turn_id, self._starts = turn.start.turn_id, {}
        if key not in self._starts:
            age = (utc_now() - as_moment(stored)).total_seconds()
            self._starts[key] = trio.current_time() - max(0.0, age)
        return self._starts[key]
