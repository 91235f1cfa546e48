"""Brings the index up to date, for the daemon and for commands that run without one."""

import sqlite3
import time
from collections.abc import Callable, Set
from typing import NamedTuple, TypeVar

from ..errors import StoreError
from ..layout import Layout
from ..repairs import Repair, RepairReporter
from .index import BATCH_SECONDS, Index, is_damage

PATIENCE_SECONDS = 1.0  # A question waits this long for the index to catch up.

T = TypeVar("T")


class UnusableIndexError(StoreError):
    """Building the index again would not help, or did not."""


class Backlog(NamedTuple):
    """How far a stretch of catching up has come, in sessions."""

    done: int
    total: int


class Indexer:
    """Owns the index, catches it up and builds it again if it is damaged.

    It is for one thread at a time. `changed` names sessions that are known to have new turns.
    """

    def __init__(self, layout: Layout, on_repair: RepairReporter) -> None:
        self._index, self._report = Index(layout), on_repair
        self.backlog: Backlog | None = None  # This is as of the last batch.

    def close(self) -> None:
        self._index.close()

    def advance(self, changed: Set[str], seconds: float) -> Backlog | None:
        """Index one batch. It returns None once nothing is behind."""
        # A session that is made or removed is among the changed, so only the first look is a scan.
        return self._mending(lambda: self._batch(changed, seconds, scan=not self._index.is_open))

    def ask(
        self, question: Callable[[Index], T], deadline: float, changed: Set[str] = frozenset()
    ) -> tuple[T, Backlog | None]:
        """Catch up until `time.monotonic()` passes the deadline, and answer from what there is."""

        def attempt() -> tuple[T, Backlog | None]:
            backlog = self._batch(changed, BATCH_SECONDS, scan=True)
            while backlog and time.monotonic() < deadline:
                backlog = self._batch(frozenset(), BATCH_SECONDS, scan=False)
            return question(self._index), backlog

        return self._mending(attempt)

    def _batch(self, changed: Set[str], seconds: float, *, scan: bool) -> Backlog | None:
        index = self._index
        index.behind.update(dict.fromkeys(changed))
        if scan:
            index.scan()
        total = max(self.backlog.total if self.backlog else 0, len(index.behind))
        if index.behind:
            index.update(seconds)
        if not index.behind:
            index.erase_forgotten()
        self.backlog = Backlog(total - len(index.behind), total) if index.behind else None
        return self.backlog

    def _mending(self, action: Callable[[], T]) -> T:
        try:
            try:
                return action()
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                self._index.discard()
                fault = f"the search index is damaged: {error}"
                self._report(Repair("", fault, "building it again"))
                return action()
        except (sqlite3.Error, OSError) as error:
            self._index.close()
            raise UnusableIndexError(f"cannot use the search index: {error}") from None
