"""Wakes one task, on request or at a deadline."""

import trio


class Alarm:
    def __init__(self) -> None:
        self._has_rung = False
        self._sleep: trio.CancelScope | None = None

    def ring(self) -> None:
        """If the task is not waiting, its next wait ends at once."""
        self._has_rung = True
        if self._sleep:
            self._sleep.cancel()

    async def wait(self, deadline: float) -> bool:
        """It returns False if only the deadline has come."""
        with trio.CancelScope(deadline=deadline) as self._sleep:
            await (trio.lowlevel.checkpoint() if self._has_rung else trio.sleep_forever())
        has_rung, self._sleep, self._has_rung = self._has_rung, None, False
        return has_rung
