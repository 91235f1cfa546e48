"""What all sessions of one daemon share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import structlog
import trio

from longwatch.parsers import Usage
from longwatch.store import Layout
from longwatch.store.catalog import ProcessId
from longwatch.store.repairs import RepairReporter
from longwatch.store.runs import RunDirectory

from ..config import Config
from ..metrics import Metrics
from ..processes.monitor import AgentMonitor
from .pool import Pool


@dataclass
class Context:
    config: Config
    layout: Layout
    nursery: trio.Nursery
    monitor: AgentMonitor
    pool: Pool
    report: RepairReporter
    metrics: Metrics
    usage: Usage = field(default_factory=Usage)  # of the turns that finished since this boot
    watchers: list[Callable[[str], None]] = field(default_factory=list)
    # The runs whose processes may be alive, kept so that they can be ended if their files go.
    runs: dict[Path, ProcessId | None] = field(default_factory=dict)
    accepting: bool = False  # whether messages may be started: not during boot or shutdown

    def free_space(self) -> None:
        """Drop what agents wrote to stderr, but for its end. It blocks."""
        for path in list(self.runs):
            RunDirectory(path).trim_stderr()

    def announce(self, session_id: str) -> None:
        for watcher in self.watchers:
            try:
                watcher(session_id)
            except Exception:  # a transport's fault must not reach the session
                structlog.get_logger().error("a watcher failed", exc_info=True)


class Alarm:
    """When a session's task next looks at things: on request, or at the earliest deadline."""

    def __init__(self) -> None:
        self._deadline = math.inf
        self._sleep: trio.CancelScope | None = None

    def ring(self) -> None:
        self._deadline = -math.inf
        if self._sleep:
            self._sleep.cancel()

    def passed(self, deadline: float) -> bool:
        """Whether the time has come. If not, the task is woken when it has."""
        if trio.current_time() >= deadline:
            return True
        self._deadline = min(self._deadline, deadline)
        if self._sleep:
            self._sleep.deadline = self._deadline
        return False

    def ring_in(self, seconds: float) -> None:
        self.passed(trio.current_time() + seconds)

    async def wait(self) -> None:
        with trio.CancelScope(deadline=self._deadline) as self._sleep:
            await trio.sleep_forever()
        self._sleep, self._deadline = None, math.inf
