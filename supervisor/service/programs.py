"""Runs a short program that the config names, apart from any session."""

import hashlib
from collections.abc import Sequence

from trio import to_thread

from ..processes import short_run
from ..processes.environment import daemon_environment
from ..processes.launch import Launch
from ..processes.short_run import Ended as Ended


class Program:
    """Owns the processes of one program. They get our variables, less the private ones.

    `identity` is the same after a restart, so that what a killed daemon left running is found.
    """

    def __init__(self, argv: Sequence[str], identity: str, directory: str) -> None:
        mark = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]
        self._launch = Launch(argv, daemon_environment(), directory, mark)

    async def end_leftovers(self) -> None:
        await to_thread.run_sync(short_run.end_leftovers, self._launch.mark)

    async def run(self, stdin: bytes) -> Ended:
        return await short_run.run_in_a_thread(self._launch, stdin)
