"""Work that is done when asked for, one run at a time, and tried again if it fails."""

from collections.abc import Awaitable, Callable

import structlog
import trio

from ..errors import LongwatchError, UnavailableError

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0
FIRST_REFUSED_RETRY_SECONDS = 15.0
LONGEST_REFUSED_RETRY_SECONDS = 3600.0

log = structlog.get_logger()


class TargetError(Exception):
    """Whatever we deliver to, such as Slack, cannot be reached or has a passing fault."""


class TargetRefusedError(TargetError):
    """The target said no, and would say so again until someone acts."""


class RetriedTask:
    """Owns the retries of one piece of work, and its last fault.

    It has a task only while there is something to do. `work` may ask to be run again later.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        transport: str,
        name: str,
        work: Callable[[], Awaitable[float | None]],
    ) -> None:
        self.fault: str | None = None
        self._nursery, self._name, self._work = nursery, name, work
        self._transport = transport
        self._wanted: trio.Event | None = None

    def request(self) -> None:
        if self._wanted is None:
            self._wanted = trio.Event()
            self._nursery.start_soon(self._run)
        self._wanted.set()

    async def _run(self) -> None:
        backoff, refused_backoff = FIRST_RETRY_SECONDS, FIRST_REFUSED_RETRY_SECONDS
        while True:
            self._wanted = wanted = trio.Event()
            try:
                again = await self._work()
                self.fault, backoff = None, FIRST_RETRY_SECONDS
                refused_backoff = FIRST_REFUSED_RETRY_SECONDS
            except Exception as error:  # No other work may feel this.
                self._note(error)
                await trio.sleep(min(backoff, 2))
                again, backoff = backoff, min(2 * backoff, LONGEST_RETRY_SECONDS)
                if isinstance(error, TargetRefusedError):
                    again = refused_backoff
                    refused_backoff = min(2 * refused_backoff, LONGEST_REFUSED_RETRY_SECONDS)
            if again is None and not wanted.is_set():
                self._wanted = None
                return
            with trio.move_on_after(again or 0):
                await wanted.wait()

    def _note(self, error: Exception) -> None:
        is_bug = not isinstance(error, TargetError | LongwatchError | OSError)
        fault = f"a bug in longwatch: {type(error).__name__}" if is_bug else str(error)
        # Work that meets a daemon on its way out has not failed, since the next one goes on.
        if fault != self.fault and not isinstance(error, UnavailableError):
            log.error(
                f"{self._transport} work failed", what=self._name, error=fault, exc_info=is_bug
            )
        self.fault = fault
