"""Tells a stalled agent from one that has good reason to be silent."""

import trio

from ..config import Provider
from .context import Alarm


class Watchdog:
    def __init__(self, provider: Provider, alarm: Alarm) -> None:
        self._provider = provider
        self._alarm = alarm
        self.heard()

    def heard(self) -> None:
        """The agent wrote something, or we did, which starts its time anew."""
        self._silent_since = trio.current_time()
        self._probed = False

    def start_is_overdue(self) -> bool:
        return self._alarm.passed(self._silent_since + self._provider.start_timeout)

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
