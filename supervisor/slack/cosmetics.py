"""Reactions and the working status. They are nice to have, so nothing waits for them."""

import contextlib

import trio

from .scheduler import Priority
from .web import Json, OutageError, RefusedError, Web

MAX_WAITING = 200
SET_STATUS = "agents.sessions.setStatus"


class Cosmetics:
    def __init__(self, web: Web, nursery: trio.Nursery) -> None:
        self.has_status = True  # until the workspace says that it has not
        self._web, self._nursery = web, nursery
        self._waiting: dict[str, dict[object, Json]] = {}

    def react(self, channel: str, ts: str, name: str) -> None:
        self._later("reactions.add", (channel, ts, name), channel=channel, timestamp=ts, name=name)

    def set_status(self, channel: str, ts: str, status: str) -> None:
        if self.has_status:
            self._later(SET_STATUS, (channel, ts), channel_id=channel, thread_ts=ts, status=status)

    def whisper(self, channel: str, thread_ts: str | None, user: str, text: str) -> None:
        arguments = {"channel": channel, "thread_ts": thread_ts, "user": user, "text": text}
        self._later("chat.postEphemeral", (channel, user), **arguments)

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
            try:
                with contextlib.suppress(OutageError):
                    await self._web.call(
                        method, Priority.BACKGROUND, **calls.pop(next(iter(calls)))
                    )
            except RefusedError as error:
                is_about_one_channel = "channel" in error.code or error.code == "is_archived"
                if method == SET_STATUS and not is_about_one_channel:
                    self.has_status = False
        del self._waiting[method]
