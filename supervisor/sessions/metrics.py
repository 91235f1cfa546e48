"""Prometheus metrics. None has a label for the session, so their number is fixed.

Their library takes 1.5 MB, and most daemons are never scraped. So it is loaded only to render.
"""

import math
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from prometheus_client import Metric

SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, math.inf)


class Gauges(NamedTuple):
    queue_depth: int
    agents: int
    agent_memory_bytes: int
    sessions_waiting: int
    sessions_faulty: int


_MEANINGS = (
    "Queued messages.",
    "Agent processes.",
    "Of all agents and their descendants.",
    "Sessions that wait for a person.",
    "Sessions that are set aside.",
)


class Metrics:
    """Owns the counts of this boot."""

    def __init__(self) -> None:
        self.turns = Counter[str](answered=0, failed=0, interrupted=0)
        self.adoptions = self._repairs = 0
        self._first_texts, self._first_text_seconds = [0] * len(SECONDS), 0.0
        self._gauges, self._since = Gauges(0, 0, 0, 0, 0), time.time()
        self._mutex = threading.Lock()

    def count_repair(self) -> None:
        """Any thread may call this."""
        with self._mutex:
            self._repairs += 1

    def time_first_text(self, seconds: float) -> None:
        self._first_texts[bisect_left(SECONDS, seconds)] += 1
        self._first_text_seconds += seconds

    def render(self, gauges: Gauges) -> bytes:
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        self._gauges, registry = gauges, CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core
        from prometheus_client.utils import floatToGoString

        turns = core.CounterMetricFamily("longwatch_turns", "Finished turns.", labels=["outcome"])
        for outcome, count in self.turns.items():
            turns.add_metric([outcome], count, self._since)
        yield turns
        for name, meaning, count in (
            ("repairs", "Repairs, adoptions included.", self._repairs),
            ("adoptions", "Live agents that were taken over.", self.adoptions),
        ):
            yield core.CounterMetricFamily(f"longwatch_{name}", meaning, count, created=self._since)
        first_text = core.HistogramMetricFamily(
            "longwatch_first_text_seconds",
            "From accepting a message to the first text of its answer.",
            list(zip(map(floatToGoString, SECONDS), accumulate(self._first_texts), strict=True)),
            self._first_text_seconds,
        )
        first_text.add_sample(f"{first_text.name}_created", {}, self._since)
        yield first_text
        for name, meaning, value in zip(Gauges._fields, _MEANINGS, self._gauges, strict=True):
            yield core.GaugeMetricFamily(f"longwatch_{name}", meaning, value)
