"""The way to `pulls/`, which is imported only once a forge is used."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from trio import to_thread

from longwatch.store import Layout
from longwatch.store.pulls import read_pull

from ..sessions.registry import Registry
from .live_projects import LiveProjects

if TYPE_CHECKING:
    from .pulls.pulls import Pulls


class PullSwitch:
    """Owns the `Pulls`, if there is one yet."""

    def __init__(
        self, registry: Registry, projects: LiveProjects, make: Callable[[], "Pulls"]
    ) -> None:
        self._registry, self._projects, self._make = registry, projects, make
        self._pulls: Pulls | None = None
        self._watching = contextlib.ExitStack()

    @property
    def pulls(self) -> "Pulls":
        self._pulls = self._pulls or self._make()
        return self._pulls

    @property
    def under_way(self) -> list[str]:
        return self._pulls.under_way if self._pulls else []

    async def load(self) -> None:
        """Labels are looked at last, so that no issue is taken which a session has already."""
        if names := await to_thread.run_sync(_unfinished, self._registry.layout):
            await self.pulls.load(names)
        self._watching.enter_context(self._projects.watching(self._note_projects))
        self._note_projects()

    def _note_projects(self) -> None:
        projects = self._registry.config.projects.values()
        if self._pulls or any(each.forge and each.forge.label for each in projects):
            self.pulls.note_projects()


def _unfinished(layout: Layout) -> list[str]:
    """It blocks. One that is damaged is among them, and is then reported."""
    names = layout.session_ids_with(layout.pull("any").name)
    return [name for name in names if not ((pull := read_pull(layout, name)) and pull.is_tidied)]
