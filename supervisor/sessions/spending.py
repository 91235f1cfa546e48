"""Counts what all sessions have used today, against the daily limits."""

from datetime import date, datetime, time, timedelta

from longwatch.store.journal import Journal, Position
from longwatch.store.layout import is_id

from ..config.keys import Limits
from .pause_records import Wait

EVENTS_AT_ONCE = 1000


class Spending:
    """Owns the sums of each day, by this machine's clock. The journal is what stores them."""

    def __init__(self, limits: Limits) -> None:
        self.is_limited = bool(limits.daily_tokens or limits.daily_cost_usd)
        self._limits = limits
        self._days: dict[date, tuple[int, float]] = {}

    def load(self, journal: Journal) -> None:
        """It blocks, and must come before any session is opened."""
        position = Position()
        while self.is_limited:
            events, position = journal.read(position, EVENTS_AT_ONCE)
            for _, event in events:
                if is_id(event.session):  # Another host's turns count against its own limits.
                    self.add(event.at, event.tokens, event.cost_usd)
            if not events:
                break

    def add(self, at: datetime, tokens: int, cost_usd: float) -> None:
        tokens_before, cost_before = self.on_the_day_of(at)
        self._days[at.astimezone().date()] = tokens_before + tokens, cost_before + cost_usd

    def on_the_day_of(self, moment: datetime) -> tuple[int, float]:
        return self._days.get(moment.astimezone().date(), (0, 0.0))

    def wait(self, now: datetime) -> Wait | None:
        if not self.is_limited:
            return None
        tokens, cost = self.on_the_day_of(now)
        most_tokens, most_cost = self._limits.daily_tokens, self._limits.daily_cost_usd
        if not ((most_tokens and tokens >= most_tokens) or (most_cost and cost >= most_cost)):
            return None
        midnight = datetime.combine(now.astimezone().date(), time())
        start, end = midnight.astimezone(), (midnight + timedelta(days=1)).astimezone()
        return Wait(cause="daily_limit", provider="", at=start, until=end, is_reset=True)

    def describe(self, now: datetime) -> str:
        (tokens, cost), limits = self.on_the_day_of(now), self._limits
        parts = [f"${cost:,.2f} of ${limits.daily_cost_usd:,.2f}"] if limits.daily_cost_usd else []
        parts += [f"{tokens:,} of {limits.daily_tokens:,} tokens"] if limits.daily_tokens else []
        return f"{' and '.join(parts)} used today" if parts else ""
