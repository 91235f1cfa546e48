"""Lends the directories in which trials run, and removes those that nobody has needed lately."""

import math
from itertools import count

import trio
from trio import to_thread

from longwatch.store import Layout, disk
from longwatch.store.journal import key_of

from ...workspaces.threads import in_git_thread
from ...workspaces.trial_checkouts import TrialCheckout
from ...workspaces.user_commands import UserCommands

KEPT_SECONDS = 600.0


class Directories:
    """Owns `trials/`. One directory is only ever for one repository, and for one kind of walls."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._taken: dict[str, str] = {}  # The values are the ids of trials.
        self._free_since: dict[str, float] = {}  # This daemon has left these in good order.

    def take(self, repository: str, rights: str, trial_id: str) -> str:
        kind = key_of(str(self._layout.root), repository, rights)[:12]
        name = next(n for n in (f"{kind}-{i}" for i in count(1)) if n not in self._taken)
        self.keep(name, trial_id)
        return name

    def keep(self, name: str, trial_id: str) -> None:
        self._taken[name] = trial_id

    def is_kept_for(self, name: str, trial_id: str) -> bool:
        return self._taken.get(name) == trial_id

    def is_sound(self, name: str) -> bool:
        """After a crash, git may still be at work in it, or its files may not have been synced."""
        return self._free_since.pop(name, None) is not None

    def give_back(self, name: str, *, is_sound: bool) -> None:
        del self._taken[name]
        self._free_since.pop(name, None)
        if is_sound:
            self._free_since[name] = trio.current_time()

    def remove(self, name: str) -> None:
        """It blocks."""
        UserCommands.of_directory(path := self._layout.trials / name).end_leftovers()
        TrialCheckout(path).remove()

    async def tidy(self, *, everything: bool = False) -> float | None:
        """It returns when to look again."""
        for name in await to_thread.run_sync(disk.list_names, self._layout.trials):
            age = trio.current_time() - self._free_since.get(name, -math.inf)
            if name not in self._taken and (everything or age >= KEPT_SECONDS):
                self.keep(name, "")
                try:
                    await in_git_thread(name, self.remove, name, abandon_on_cancel=everything)
                finally:
                    self.give_back(name, is_sound=False)
        return KEPT_SECONDS / 2 if self._free_since else None
