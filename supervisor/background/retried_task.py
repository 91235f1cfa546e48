"""Work that is done when asked for, one run at a time, and tried again if it fails."""

from collections.abc import Awaitable, Callable

import trio

from ..errors import TargetRefusedError
from .backoff import Backoff
from .health import Part

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 30.0
FIRST_REFUSED_RETRY_SECONDS, LONGEST_REFUSED_RETRY_SECONDS = 15.0, 3600.0
LONGEST_REST_SECONDS = 2.0  # After a failure, a request waits at most so long.
STEADY_SECONDS = 8.0  # Lasting work that has run for so long is over its last fault.

# It returns in how many seconds to run again, or None to run only when it is next asked for.
Work = Callable[[], Awaitable[float | None]]


class RetriedTask:
    """Owns the retries of one piece of work. Its last fault is in the health of its part.

    It has a task only while there is something to do. Work that `is_lasting` may never return.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        part: Part,
        subject: str,
        work: Work,
        *,
        remedy: str = "",
        backoff: Backoff | None = None,
        is_lasting: bool = False,
    ) -> None:
        self._nursery, self._part, self._subject, self._work = nursery, part, subject, work
        self._remedy, self._is_lasting = remedy, is_lasting
        self._backoff = backoff or Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        self._refused_backoff = Backoff(FIRST_REFUSED_RETRY_SECONDS, LONGEST_REFUSED_RETRY_SECONDS)
        self._wanted: trio.Event | None = None

    @property
    def fault(self) -> str | None:
        return self._part.fault_of(self)

    def request(self) -> None:
        if self._wanted is None:
            self._wanted = trio.Event()
            self._nursery.start_soon(self.run)
        self._wanted.set()

    def note_fault(self, error: Exception) -> None:
        self._part.note(self, self._subject, error, self._remedy)

    def note_recovery(self) -> None:
        self._part.clear(self)
        self._backoff.reset()
        self._refused_backoff.reset()

    async def run(self) -> None:
        """It returns when nothing is left to do. Only a caller that would cancel it calls this."""
        try:
            while True:
                self._wanted = wanted = trio.Event()
                again = await self._attempt()
                if again is None and not wanted.is_set():
                    return
                with trio.move_on_after(again or 0):
                    await wanted.wait()
        finally:
            self._wanted = None
            self._part.clear(self)

    async def _attempt(self) -> float | None:
        began = trio.current_time()
        if self._is_lasting:
            self._part.clear(self, after=STEADY_SECONDS)
        try:
            again = await self._work()
        except Exception as error:  # No other work may feel this.
            if self._is_lasting and trio.current_time() - began > STEADY_SECONDS:
                self._backoff.reset()
            self.note_fault(error)
            await trio.sleep(min(pause := self._backoff.next(), LONGEST_REST_SECONDS))
            return self._refused_backoff.next() if isinstance(error, TargetRefusedError) else pause
        self.note_recovery()
        return again
