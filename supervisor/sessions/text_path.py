"""The short cut for plain text, which is nearly all of an agent's output.

Text that is added to an open turn changes nothing that the table of states looks at, and needs no
sync. So the task that watches all spools stores it and writes it to the waiting clients' sockets
itself. No other task wakes, and hypercorn does not see those bytes. Any other event, any error and
any full socket go the ordinary way.

It is here because it was measured. With each client's own task sending through hypercorn, one
stream's delay was twice a bare relay's instead of 1.5 times, and that of 200 streams several times
as long. The rate of a flood was the same.
"""

import contextlib
import os
from collections.abc import Callable, Iterator

import trio

from .agent_run import AgentRun


class Tap:
    """One client's way onto the short cut. It owns the part of a chunk that is not yet written."""

    def __init__(self, stream: trio.SocketStream | None, next_text: Callable[[], bytes]) -> None:
        """`stream` must be in the middle of a chunked HTTP body. With None, the client is woken."""
        self._stream, self._next_text = stream, next_text
        self._unsent = b""

    def push(self) -> bool:
        """Write all new text without waiting. False if the client's task must take over."""
        if not self._stream:
            return False
        while not self._unsent and (body := self._next_text()):
            self._unsent = b"%x\r\n%b\r\n" % (len(body), body)
            with contextlib.suppress(OSError):  # `drain` will meet the same error, if it lasts.
                self._unsent = self._unsent[os.write(self._stream.socket.fileno(), self._unsent) :]
        return not self._unsent

    async def drain(self) -> None:
        """Finish the last chunk. This must be done before anything else is sent."""
        unsent, self._unsent = self._unsent, b""
        if self._stream and unsent:
            await self._stream.send_all(unsent)


class TextPath:
    """Owns the taps of the clients that have seen all of one session, and wait for more."""

    def __init__(
        self,
        *,
        is_free: Callable[[], bool],
        on_stored: Callable[[], None],
        on_other: Callable[[Exception | None], None],
    ) -> None:
        """`is_free` says that nothing else is using the session's files."""
        self._is_free, self._on_stored, self._on_other = is_free, on_stored, on_other
        self._taps: dict[Tap, trio.CancelScope] = {}

    def on_output(self, run: AgentRun) -> None:
        try:
            if not (self._is_free() and run.store_without_waiting()):
                return self._on_other(None)
            self._on_stored()
            for tap, waiting in self._taps.items():
                if not tap.push():
                    waiting.cancel()
        except Exception as error:  # The caller serves all sessions, so it must not see this.
            self._on_other(error)

    @contextlib.contextmanager
    def tapped(self, tap: Tap) -> Iterator[None]:
        """Feed the tap while the body waits. The wait is cut short if the tap cannot keep up."""
        try:
            with trio.CancelScope() as self._taps[tap]:
                yield
        finally:
            self._taps.pop(tap, None)

    def close_taps(self) -> None:
        """Call this after a step. What follows a client's cursor may no longer be text alone."""
        self._taps.clear()
