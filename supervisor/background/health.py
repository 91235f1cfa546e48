"""How each part of the daemon is, as `longwatch status` and `longwatch doctor` show it."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import structlog
import trio
from msgspec import Struct

from longwatch.store.errors import StoreError

from ..errors import LongwatchError, TargetError, UnavailableError

MAX_FAULTS_SHOWN = 20
USUAL_REMEDY = "it is tried again by itself; if this lasts, look at the daemon's log"

log = structlog.get_logger()


class Fault(Struct, frozen=True):
    subject: str  # It is empty if the fault is of the part as a whole.
    text: str
    remedy: str = ""
    level: Literal["failed", "warning", "note"] = "failed"  # `doctor` passes over a note.
    code: str = ""  # A program may match on this, and never on the text.


class Health(Struct, frozen=True):
    name: str
    state: str
    faults: list[Fault]


Description = tuple[str, Iterable[Fault]]


class Part:
    """Owns the present faults of one part's tasks. A part with nothing to say is not shown."""

    def __init__(self, name: str) -> None:
        self.name = name
        # A part may replace this, to give its state and the faults that are no task's.
        self.describe: Callable[[], Description] = lambda: ("", ())
        self._faults: dict[object, tuple[Fault, float]] = {}  # Each is shown until that time.

    def show(self, state: str, *faults: Fault) -> None:
        self.describe = lambda: (state, faults)

    def note(self, key: object, subject: str, error: Exception, remedy: str = "") -> None:
        """It replaces the last fault under this key. One that lasts is logged once."""
        is_bug = not isinstance(error, TargetError | LongwatchError | StoreError | OSError)
        text = f"a bug in longwatch: {type(error).__name__}" if is_bug else str(error)
        known, _ = self._faults.get(key, (None, 0))
        # Work that meets a daemon on its way out has not failed, since the next one goes on.
        if not (known and known.text == text) and not isinstance(error, UnavailableError):
            log.error(f"{self.name} work failed", what=subject, error=text, exc_info=is_bug)
        self._faults[key] = Fault(subject, text, remedy or USUAL_REMEDY), math.inf

    def clear(self, key: object, after: float = 0) -> None:
        """The fault is over, or is after so many seconds unless it is noted again."""
        if (known := self._faults.pop(key, None)) and after:
            self._faults[key] = known[0], trio.current_time() + after

    def fault_of(self, key: object) -> str | None:
        known = self._faults.get(key)
        return known[0].text if known and known[1] > trio.current_time() else None

    def health(self) -> Health | None:
        now, (state, own) = trio.current_time(), self.describe()
        self._faults = {key: known for key, known in self._faults.items() if known[1] > now}
        faults = [*own, *(fault for fault, _ in self._faults.values())]
        faults.sort(key=lambda fault: (bool(fault.subject), fault.level != "failed"))
        if (more := len(faults) - MAX_FAULTS_SHOWN) > 0:
            faults[MAX_FAULTS_SHOWN:] = [Fault("…", f"and {more:,} more", level="note")]
        return Health(self.name, state or "failing", faults) if state or faults else None
