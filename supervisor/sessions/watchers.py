"""Tells open screens which summaries to read again. Nothing here is stored or replayed."""

import contextlib
from collections.abc import Iterator
from typing import Literal

import trio

Topic = Literal["sessions", "schedules", "hosts", "letters"]
GATHERING_SECONDS = 0.1  # Changes that come this close together are told together.


class Watcher:
    """Holds the names that have changed since one client was last told."""

    def __init__(self) -> None:
        self._changed: dict[Topic, set[str]] = {"sessions": set(), "schedules": set()}
        self._woken = trio.Event()

    def note(self, topic: Topic, name: str) -> None:
        self._changed.setdefault(topic, set()).add(name)
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def wait(self) -> None:
        await self._woken.wait()
        await trio.sleep(GATHERING_SECONDS)
        self._woken = trio.Event()

    def take(self) -> dict[str, list[str]]:
        taken = {str(topic): sorted(names) for topic, names in self._changed.items()}
        for names in self._changed.values():
            names.clear()
        return taken


class Watchers:
    def __init__(self) -> None:
        self._all: set[Watcher] = set()

    @contextlib.contextmanager
    def new(self) -> Iterator[Watcher]:
        self._all.add(watcher := Watcher())
        try:
            yield watcher
        finally:
            self._all.remove(watcher)

    def note(self, topic: Topic, name: str) -> None:
        for watcher in self._all:
            watcher.note(topic, name)

    def wake(self) -> None:
        for watcher in self._all:
            watcher.wake()
