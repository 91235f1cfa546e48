"""Every agent process of this state directory, whether or not its session can be opened."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio
from trio import to_thread

from longwatch.store import Layout, Repair, disk
from longwatch.store.catalog import ProcessId
from longwatch.store.records import utc_now
from longwatch.store.runs import RunDirectory

from ..policy.callers import Asker
from ..processes import listening, resources, strays, tree
from ..processes.monitor import AgentMonitor
from ..processes.process import AgentProcess
from .news import News

FRESH_SECONDS = 0.5  # A measurement that is younger than this is not made again.


@dataclass
class Footprint:
    """What an agent and its descendants used when they were last measured."""

    sample: resources.Sample
    cpu_percent: float = 0.0

    def update(self, sample: resources.Sample) -> None:
        used, before = sample.cpu_seconds - self.sample.cpu_seconds, self.sample
        self.cpu_percent = round(100 * max(0.0, used) / max(sample.at - before.at, 0.1), 1)
        self.sample = sample


class LiveAgents:
    """Owns the list of runs whose processes may be alive, and the monitor that watches them.

    A run stays listed while its session is set aside, so it can be ended even if its files go.
    """

    def __init__(self, layout: Layout, news: News, nursery: trio.Nursery) -> None:
        self._layout, self._news = layout, news
        self.monitor = AgentMonitor(nursery)
        self._processes: dict[Path, ProcessId | None] = {}
        self._footprints: dict[Path, Footprint] = {}
        self._measuring = trio.Lock()
        self.are_listed = trio.Event()  # Even those whose sessions cannot be opened are.

    def watch(
        self, process: AgentProcess, on_output: Callable[[], None], on_exit: Callable[[], None]
    ) -> Callable[[], None]:
        """List a live agent, and watch it until the returned function is called."""
        run, record = process.run, process.record
        assert record.process
        age = (utc_now() - record.started_at).total_seconds()
        self._processes[run.path] = record.process
        self._footprints[run.path] = Footprint(resources.Sample(time.monotonic() - age))
        return self.monitor.watch(run.stdout, record.process, on_output, on_exit)

    def forget(self, run: Path) -> None:
        self._processes.pop(run, None)
        self._footprints.pop(run, None)

    def footprint(self, run: Path) -> Footprint | None:
        return self._footprints.get(run)

    async def ports_of(self, session_id: str) -> list[int]:
        """The ports on which the session's agent and its descendants listen."""
        home = self._layout.session(session_id)
        own = {run.name: agent for run, agent in self._processes.items() if home in run.parents}

        def look() -> list[int]:
            members = tree.members_of(own).values()
            return listening.ports_of(member.pid for run in members for member in run)

        return await to_thread.run_sync(look) if own else []

    async def measure(self) -> None:
        async with self._measuring:
            stale = time.monotonic() - FRESH_SECONDS
            wanted = {
                run: footprint
                for run, footprint in self._footprints.items()
                if not footprint.sample.memory_bytes or footprint.sample.at < stale
            }
            processes = {run.name: self._processes[run] for run in wanted}
            with contextlib.suppress(OSError):
                samples = await to_thread.run_sync(resources.measure, processes) if wanted else {}
                for run, footprint in wanted.items():
                    footprint.update(samples[run.name])

    async def runs_behind(self, asker: Asker) -> Sequence[tuple[str, RunDirectory | None]]:
        """The session and the run of each agent that a process is, or may descend from."""
        if asker.confined_in:
            return [(asker.confined_in, None)]

        def look() -> frozenset[str] | None:
            return frozenset() if (pid := asker.find_pid()) is None else tree.runs_behind(pid)

        if self.are_listed.is_set() and not self._processes:
            return []
        if (markers := await to_thread.run_sync(look)) == frozenset():
            return []  # So a person's request need not wait for the end of a boot.
        await self.are_listed.wait()
        runs = (run for run in self._processes if markers is None or run.name in markers)
        return [(_session_of(run), RunDirectory(run)) for run in runs]

    async def free_space(self) -> None:
        """Drop what agents wrote to stderr, but for its end."""

        def trim(runs: list[Path]) -> None:
            for run in runs:
                RunDirectory(run).trim_stderr()

        if self._processes:
            await to_thread.run_sync(trim, list(self._processes))

    async def find_strays(self) -> list[str]:
        """List the agents that only the process table shows. It returns the sessions to open."""
        found = await to_thread.run_sync(strays.find_runs, self._layout.sessions)
        unknown = [run.path for run in found if run.path not in self._processes]
        self._processes |= dict.fromkeys(unknown)
        return [_session_of(run) for run in unknown if run.exists()]

    async def end_homeless(self) -> None:
        """End each agent whose directory was removed. The same look trims the others' stderr."""
        if runs := list(self._processes):
            async with trio.open_nursery() as nursery:
                for run in await to_thread.run_sync(_trim_and_find_missing, runs):
                    nursery.start_soon(self._end, run)

    async def _end(self, run: Path) -> None:
        was_alive = tree.is_alive(agent := self._processes.get(run))
        if await to_thread.run_sync(tree.end_tree, run.name, agent) or was_alive:
            fault = f"the directory of a running agent, {run}, was removed"
            self._news.repaired(Repair(_session_of(run), fault, "ended the agent"))
        self.forget(run)


def _trim_and_find_missing(runs: list[Path]) -> list[Path]:
    return [run for run in runs if not RunDirectory(run).trim_stderr() and disk.is_gone(run)]


def _session_of(run: Path) -> str:
    return run.parent.parent.name
