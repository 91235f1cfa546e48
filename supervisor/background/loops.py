"""All that the daemon does in the background, by the names under which `status` shows it."""

import trio

from .health import Health, Part
from .retried_task import RetriedTask, Work


class Background:
    """Owns the parts. A loop that is started here gets its backoff and its health from that."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._parts: dict[str, Part] = {}

    def part(self, name: str) -> Part:
        return self._parts.setdefault(name, Part(name))

    def start(
        self,
        name: str,
        work: Work,
        *,
        subject: str = "",
        remedy: str = "",
        is_lasting: bool = False,
    ) -> RetriedTask:
        """Run `work` now. `doctor` gives the `remedy` for as long as it fails."""
        task = RetriedTask(
            self._nursery, self.part(name), subject, work, remedy=remedy, is_lasting=is_lasting
        )
        task.request()
        return task

    def health(self) -> list[Health]:
        return [found for part in self._parts.values() if (found := part.health())]
