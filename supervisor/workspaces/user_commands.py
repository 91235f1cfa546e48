"""Runs what may take any time: a user's hooks, a signing program, a push. It all blocks."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ..config.quantities import Duration
from ..errors import ConflictError
from ..processes import short_run, tree
from ..processes.confinement.bubblewrap import confined
from ..processes.confinement.walls import Walls
from ..processes.launch import Launch
from ..processes.short_run import Ended
from .git import Git

TIME_LIMIT = Duration(600)
GRACE_SECONDS = 5.0
# Housekeeping would leave a process behind, and is for the user's own commands to start.
NO_HOUSEKEEPING = {"gc.auto": "0", "maintenance.auto": "false"}


class UserCommands:
    """Owns the processes of a landing, checkout or undo. A later daemon finds them by their mark.

    `check` is called while one runs, and raises if the daemon is leaving.
    """

    def __init__(self, mark: str, check: Callable[[], None] = lambda: None) -> None:
        self.mark, self._check = mark, check

    @classmethod
    def of_directory(cls, path: Path) -> Self:
        """Their mark comes from the directory, so a later daemon needs no record to find them."""
        return cls(hashlib.sha256(bytes(path)).hexdigest()[:32])

    def checked_by(self, check: Callable[[], None]) -> Self:
        return type(self)(self.mark, check)

    def marked(self, git: Git) -> Git:
        return git.with_variables(**{tree.MARKER: self.mark})

    def git(self, git: Git, *arguments: str, input: bytes = b"", grace: float = 0) -> Ended:
        command = git.with_settings(NO_HOUSEKEEPING).command(*arguments)
        return self.run(f"git {arguments[0]}", command, git, input=input, grace=grace)

    def run(
        self,
        name: str,
        command: list[str],
        place: Git,
        *,
        input: bytes = b"",
        grace: float = 0,
        walls: Walls | None = None,
    ) -> Ended:
        """If the daemon leaves, the command still gets `grace` seconds to finish."""
        launch = Launch(command, place.environment(), place.directory, self.mark)
        with confined(launch, walls) as launch:
            ended = short_run.run(
                launch,
                input,
                time_limit=TIME_LIMIT,
                check=self._check,
                grace=grace,
                spares_strays=True,
            )
        if ended.excess:
            raise ConflictError(
                f"{name} was ended, since it {ended.excess}\n{ended.output}".strip()
            )
        return ended

    def end_leftovers(self, grace: float = 0) -> None:
        short_run.end_leftovers(self.mark, grace)
