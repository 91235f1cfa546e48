"""Prometheus metrics. None has a label for the session, so their number is fixed."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"longwatch_{name}", meaning, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"longwatch_{name}", meaning, labels, registry=registry)

        self.turns = counter("turns", "Finished turns.", "outcome")
        for outcome in ("answered", "failed", "interrupted"):
            self.turns.labels(outcome)
        self.repairs = counter("repairs", "Repairs, adoptions included.")
        self.adoptions = counter("adoptions", "Live agents that were taken over.")
        self.first_text = Histogram(
            "longwatch_first_text_seconds",
            "From accepting a message to the first text of its answer.",
            buckets=SECONDS,
            registry=registry,
        )
        self.queue_depth = gauge("queue_depth", "Queued messages.")
        self.agents = gauge("agents", "Agent processes.")
        self.agent_memory = gauge("agent_memory_bytes", "Of all agents and their descendants.")
        self.waiting = gauge("sessions_waiting", "Sessions that wait for a person.")
        self.faulty = gauge("sessions_faulty", "Sessions that are set aside.")

    def render(self) -> bytes:
        return generate_latest(self._registry)
