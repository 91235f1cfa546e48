"""Reactions and the working status. They are nice to have, so nothing waits for them."""

import structlog
import trio

from .errors import OutageError, Reach, RefusedError
from .rate_limits import Priority
from .web import Json, Web

MAX_WAITING = 200
ATTEMPTS = 4
STATUS_OFF_SECONDS = 3600  # after Slack has refused it
SET_STATUS = "agents.sessions.setStatus"

log = structlog.get_logger()


class Indicators:
    """Owns the reactions, statuses and private hints that wait to be sent."""

    def __init__(self, web: Web, nursery: trio.Nursery) -> None:
        self._web, self._nursery = web, nursery
        self._waiting: dict[str, dict[object, Json]] = {}
        # Until when there is no status: everywhere (), in a (channel,), or in a (channel, ts).
        self._status_off: dict[tuple[str, ...], float] = {}

    def has_status(self, channel: str, ts: str) -> bool:
        now = trio.current_time()
        self._status_off = {where: end for where, end in self._status_off.items() if end > now}
        return not self._status_off.keys() & {(), (channel,), (channel, ts)}

    def react(self, channel: str, ts: str, name: str) -> None:
        self._later("reactions.add", (channel, ts, name), channel=channel, timestamp=ts, name=name)

    def set_status(self, channel: str, ts: str, status: str) -> None:
        if self.has_status(channel, ts):
            self._later(SET_STATUS, (channel, ts), channel_id=channel, thread_ts=ts, status=status)

    def whisper(self, channel: str, thread_ts: str | None, user: str, text: str) -> None:
        arguments = {"channel": channel, "thread_ts": thread_ts, "user": user, "text": text}
        self._later("chat.postEphemeral", (channel, thread_ts, user, text), **arguments)

    def _later(self, method: str, key: object, **arguments: object) -> None:
        """A later call with the same key replaces one that still waits."""
        if method not in self._waiting:
            self._waiting[method] = {}
            self._nursery.start_soon(self._work_off, method)
        calls = self._waiting[method]
        calls[key] = arguments
        if len(calls) > MAX_WAITING:
            del calls[next(iter(calls))]

    async def _work_off(self, method: str) -> None:
        calls = self._waiting[method]
        while calls:
            key = next(iter(calls))
            arguments = calls.pop(key)
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    await self._web.call(method, Priority.BACKGROUND, **arguments)
                except RefusedError as error:
                    self._note_refusal(method, arguments, error)
                except OutageError:
                    await trio.sleep(attempt)
                    if key not in calls:
                        continue
                break
        del self._waiting[method]

    def _note_refusal(self, method: str, arguments: Json, error: RefusedError) -> None:
        if method == SET_STATUS:
            thread = arguments["channel_id"], arguments["thread_ts"]
            where = {Reach.FATAL: (), Reach.CHANNEL: thread[:1]}.get(error.reach, thread)
            self._status_off[where] = trio.current_time() + STATUS_OFF_SECONDS
        if error.code != "already_reacted":
            log.info("slack refused an optional call", error=str(error))
