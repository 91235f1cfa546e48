"""Where sessions tell the rest of the daemon what has happened."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

import structlog

from longwatch.parsers import Usage
from longwatch.store import ConversationTurn, Layout, Repair
from longwatch.store.journal import Journal
from longwatch.store.repairs import log_repair

from ..background.journal_feed import JournalFeed
from .metrics import Metrics
from .watchers import Watchers

MAX_REPAIRS_SHOWN = 1000

Listener = Callable[[str], None]

log = structlog.get_logger()


class Listeners(list[Listener]):
    @contextlib.contextmanager
    def including(self, listener: Listener) -> Iterator[None]:
        self.append(listener)
        try:
            yield
        finally:
            self.remove(listener)

    def tell(self, session_id: str) -> None:
        for listener in self:
            try:
                listener(session_id)
            except Exception:  # A transport's fault must reach neither a session nor the fleet.
                log.error("a listener failed", exc_info=True)


class News:
    """Owns the metrics, the repairs and usage of this boot, the journal, and who listens."""

    def __init__(self, layout: Layout) -> None:
        self.journal = Journal(layout, self.repaired)
        self.feed = JournalFeed(self.journal)
        self.metrics = Metrics()
        self.repairs: deque[Repair] = deque(maxlen=MAX_REPAIRS_SHOWN)
        # These have yet to be put among the unseen ones, and `on_repair` asks for that.
        self.untold_repairs: deque[Repair] = deque(maxlen=MAX_REPAIRS_SHOWN)
        self.on_repair: Callable[[], None] = lambda: None
        self.usage = Usage()
        # These sessions' last turns, in this boot, were not answered.
        self.failed: set[str] = set()
        # Each is told when anything but the open turn's text has changed.
        self.listeners = Listeners()
        self.watchers = Watchers()
        self.feed.on_growth(self.watchers.wake)

    def changed(self, session_id: str, *, is_step: bool = False) -> None:
        """A step within a turn is too frequent for those who only watch summaries."""
        if not is_step:
            self.watchers.note("sessions", session_id)
        self.listeners.tell(session_id)

    def removed(self, session_id: str) -> None:
        self.failed.discard(session_id)
        self.changed(session_id)

    def repaired(self, repair: Repair) -> None:
        """Any thread may call this."""
        self.repairs.append(repair)
        self.metrics.count_repair()
        log_repair(repair)
        if not repair.routine:
            self.untold_repairs.append(repair)
            self.on_repair()

    def turn_stored(self, session_id: str, turn: ConversationTurn) -> None:
        log.info("turn stored", session=session_id, turn=turn.id, status=turn.status)
        self.metrics.turns[str(turn.status)] += 1
        has_failed = turn.status != "answered" and not turn.next_try
        (self.failed.add if has_failed else self.failed.discard)(session_id)
        if turn.usage:
            self.usage += turn.usage
