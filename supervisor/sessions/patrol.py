"""Looks now and then for what other programs did to the files of running sessions."""

import contextlib
from pathlib import Path

import trio
from trio import to_thread

from longwatch.store import Repair
from longwatch.store.catalog import ProcessId

from ..processes import strays, tree
from .registry import Registry
from .session import Session

PATROL_SECONDS = 2.0


class Patrol:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._context = registry, registry.context

    async def run(self) -> None:
        await self.find_strays()
        while True:
            await self.look()
            await trio.sleep(PATROL_SECONDS)

    async def find_strays(self) -> None:
        """Take up the agents that a boot overlooks, because a file that names them is gone."""
        for run in await to_thread.run_sync(strays.find_runs, self._context.layout.sessions):
            if run.path not in self._context.runs:
                self._context.runs[run.path] = None
                if run.path.exists():
                    await self._registry.recover(_session_of(run.path))

    async def look(self) -> None:
        runs, sessions = dict(self._context.runs), list(self._registry.sessions.values())
        if runs or sessions:
            lost, disturbed = await to_thread.run_sync(self._inspect, runs, sessions)
            for session in disturbed:
                session.alarm.ring()
            async with trio.open_nursery() as nursery:
                for path in lost:
                    nursery.start_soon(self._end, path)

    def _inspect(
        self, runs: dict[Path, ProcessId | None], sessions: list[Session]
    ) -> tuple[list[Path], list[Session]]:
        self._context.free_space()
        lost, disturbed = [], []
        for path in runs:
            with contextlib.suppress(OSError):
                lost += [] if path.exists() else [path]
        for session in sessions:
            with contextlib.suppress(OSError):
                disturbed += [session] if (w := session.worker) and w.is_disturbed else []
        return lost, disturbed

    async def _end(self, run: Path) -> None:
        agent = self._context.runs.get(run)
        was_alive = tree.is_alive(agent)
        if await to_thread.run_sync(tree.end_tree, run.name, agent) or was_alive:
            fault = f"the directory of a running agent, {run}, was removed"
            self._context.report(Repair(_session_of(run), fault, "ended the agent"))
        self._context.runs.pop(run, None)
        if session := self._registry.sessions.get(_session_of(run)):
            session.alarm.ring()


def _session_of(run: Path) -> str:
    return run.parent.parent.name
