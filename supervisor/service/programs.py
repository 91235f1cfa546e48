"""Runs a short program that the config names, apart from any session."""

import contextlib
import hashlib
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

import trio
from trio import to_thread

from ..processes import tree
from ..processes.environment import daemon_environment

TAIL_BYTES = 2000
DRAIN_SECONDS = 0.2


class Finished(NamedTuple):
    status: int  # It is negative for a signal.
    output: str  # This is the end of what it wrote.


class Program:
    """Owns the processes of one program. They get our variables, less the private ones.

    `identity` is the same after a restart, so that what a killed daemon left running is found.
    """

    def __init__(self, argv: Sequence[str], identity: str, directory: str) -> None:
        self._argv, self._directory = argv, directory
        self._marker = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]

    async def end_leftovers(self) -> None:
        await to_thread.run_sync(tree.end_tree, self._marker, None)

    async def run(self, stdin: bytes) -> Finished:
        """When this returns or is cancelled, all its processes have ended."""
        process = await trio.lowlevel.open_process(
            self._argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._directory,
            env=daemon_environment() | {tree.MARKER: self._marker},
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        leader, output = tree.identify(process.pid), bytearray()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_feed, process.stdin, stdin)
                nursery.start_soon(_keep_tail, process.stdout, output)
                status = await process.wait()
                # Something that it left in the background may hold the pipes open.
                nursery.cancel_scope.deadline = trio.current_time() + DRAIN_SECONDS
        finally:
            # Without the shield a time limit would leak processes. Both waits have bounds.
            with trio.CancelScope(shield=True):
                await to_thread.run_sync(tree.end_tree, self._marker, leader)
                await process.stdin.aclose()
                await process.stdout.aclose()
                with trio.move_on_after(tree.KILL_SECONDS):
                    await process.wait()
        return Finished(status, output.decode(errors="replace").strip())


async def _feed(pipe: trio.abc.SendStream, data: bytes) -> None:
    with contextlib.suppress(trio.BrokenResourceError):  # It need not read its input.
        await pipe.send_all(data)
    await pipe.aclose()


async def _keep_tail(pipe: trio.abc.ReceiveStream, tail: bytearray) -> None:
    async for chunk in pipe:
        tail[:] = (tail + chunk)[-TAIL_BYTES:]
