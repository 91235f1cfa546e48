"""Renders Markdown in a child process, started on first use.

A regular expression that backtracks holds the GIL, so in a thread it would stop every session.
"""

import subprocess
import sys
from functools import partial

import msgspec
import trio

from ..errors import UnavailableError

PATIENCE_SECONDS = 60  # the child has a far shorter limit of its own


class Renderer:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._lock = trio.Lock()
        self._child: trio.Process | None = None

    async def to_html(self, markdown: str) -> str:
        async with self._lock:
            child, self._child = self._child, None
            try:
                if not child or child.poll() is not None:
                    child = await self._start()
                with trio.fail_after(PATIENCE_SECONDS):
                    html = await _ask(child, markdown)
                self._child = child
            except (OSError, EOFError, trio.BrokenResourceError, trio.TooSlowError) as error:
                raise UnavailableError(f"the renderer failed: {error!r}") from None
            finally:
                if child and not self._child:
                    child.kill()  # or its answer would be taken for the next one's
            return html

    async def _start(self) -> trio.Process:
        run = partial(
            trio.run_process,
            [sys.executable, "-P", "-m", f"{__package__}.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the daemon
            check=False,
        )
        child = await self._nursery.start(run)
        assert isinstance(child, trio.Process)
        return child


async def _ask(child: trio.Process, markdown: str) -> str:
    assert child.stdin and child.stdout
    await child.stdin.send_all(msgspec.json.encode(markdown) + b"\n")
    answer = bytearray()
    async for data in child.stdout:
        answer += data
        if answer.endswith(b"\n"):
            return msgspec.json.decode(answer, type=str)
    raise EOFError
