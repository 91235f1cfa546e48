"""Socket Mode: keeps one WebSocket alive, and acknowledges each envelope once it is safe."""

import random
from collections.abc import Awaitable, Callable

import structlog
import trio
from httpx2.websockets import AsyncWebSocketSession

from longwatch.parsers import wire

from ..background.backoff import Backoff
from .errors import OutageError, Reach, RefusedError
from .web import Json, Web

HELLO_SECONDS = 20
OVERLAP_SECONDS = 12  # Slack warns about 10 s before it closes a link
HEALTHY_SECONDS = 10
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.2, 15

log = structlog.get_logger()


def describe(error: Exception) -> str:
    """Only our own errors are quoted. Another's text may hold the URL, and so the ticket."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, RefusedError | OutageError) else type(error).__name__


async def greet(web: Web, url: str) -> None:
    """Open a socket only until Slack says hello. It acknowledges nothing, so events come again."""
    with trio.fail_after(HELLO_SECONDS):
        async with web.socket(url) as socket:
            while (await _next_frame(socket)).get("type") != "hello":
                pass


class Link:
    def __init__(
        self, web: Web, handle: Callable[[Json], Awaitable[None]], on_connect: Callable[[], None]
    ) -> None:
        self.state = "connecting"  # It may also be connected, reconnecting or refused.
        self.fault = ""
        self._web, self._handle, self._on_connect = web, handle, on_connect
        self._open = 0

    async def run(self) -> None:
        """Returns only if the app token is refused for good."""
        backoff = Backoff(FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS)
        async with trio.open_nursery() as nursery:
            while self.state != "refused":
                began, wants_successor = trio.current_time(), trio.Event()
                nursery.start_soon(self._hold, wants_successor)
                await wants_successor.wait()
                if trio.current_time() - began > HEALTHY_SECONDS:
                    backoff.reset()
                elif self.state != "refused":
                    await trio.sleep(backoff.next() * random.uniform(0.5, 1))

    async def _hold(self, wants_successor: trio.Event) -> None:
        problem = "closed"
        try:
            url = (await self._web.call("apps.connections.open"))["url"]
            async with self._web.socket(url) as socket:
                self._open += 1
                try:
                    await self._listen(socket, wants_successor)
                finally:
                    self._open -= 1
        except Exception as error:  # whatever ended it, the answer is a new link
            problem = describe(error)
            if isinstance(error, RefusedError) and error.reach is Reach.FATAL:
                self.state, self.fault = "refused", str(error)
        if not self._open and self.state != "refused":
            if self.fault != problem:
                log.warning("slack link lost", reason=problem)
            self.state, self.fault = "reconnecting", problem
        wants_successor.set()

    async def _listen(self, socket: AsyncWebSocketSession, wants_successor: trio.Event) -> None:
        async with trio.open_nursery() as handlers:
            scope = handlers.cancel_scope
            scope.deadline = trio.current_time() + HELLO_SECONDS
            while True:
                frame = await _next_frame(socket)
                if frame.get("type") == "hello":
                    scope.deadline, self.state, self.fault = float("inf"), "connected", ""
                    log.info("slack connected")
                    if (links := frame.get("num_connections", 1)) > self._open:
                        log.warning("another daemon may be using this Slack app", links=links)
                    self._on_connect()
                elif frame.get("type") == "disconnect":
                    # Go on listening while the next link opens.
                    scope.deadline = trio.current_time() + OVERLAP_SECONDS
                    wants_successor.set()
                elif "envelope_id" in frame:
                    await handlers.start(self._acknowledge, socket, frame)

    async def _acknowledge(
        self, socket: AsyncWebSocketSession, envelope: Json, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()  # with no wait until `handle` has seen it, so the order is kept
        try:
            await self._handle(envelope)
        except (OSError, OutageError) as error:
            log.error("slack message not stored; Slack will send it again", error=str(error))
            return
        except Exception:
            log.error("slack envelope not understood", exc_info=True)
        await socket.send_json({"envelope_id": envelope["envelope_id"]})


async def _next_frame(socket: AsyncWebSocketSession) -> Json:
    return wire.decode_text(await socket.receive_text()) or {}
