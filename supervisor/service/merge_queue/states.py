"""How an entry of the merge queue behaves: one table, and one pure function that reads it.

An entry is stored in one of five states, which `store/worktrees/queue_entries.py` describes. As in
a session's table, the inputs are conditions and not events, so a new daemon goes on from the same
row. `decide` takes the first row that is for the entry's state and whose condition holds.

Each entry in the line is tried as if all ahead of it had landed. One that fails there is left out
of the trials behind it, but is judged only once it is first, since one ahead may be at fault.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from longwatch.store.worktrees.queue_entries import FaultKind, Mendable, Passing, State

Work = Literal["absent", "busy", "failed", "passed"]


class Facts(Struct, frozen=True, kw_only=True):
    state: State
    stands: bool = False
    may_change: bool = False  # The consent stands, or the agent was asked to mend the work.
    has_rounds_left: bool = False
    fault: FaultKind | None = None
    has_news: bool = False  # A person has not been told how it stands.
    owes_message: bool = False
    # Its session. The work is absent if the message that gave the consent never ran.
    work: Work = "passed"
    failed_the_gate: bool = False  # It is the project's check that the work has failed.
    has_new_work: bool = False
    is_being_reviewed: bool = False
    others: Literal["landed", "landing", "stuck"] = "landed"  # These must land before it.
    # Its place
    is_offered: bool = False  # Its files have been inspected.
    is_first: bool = False
    # This is the merge with all that is ahead. It is unknown while those ahead are.
    merge: Literal["unknown", "owed", "conflict", "clean"] = "unknown"
    needs_trial: bool = False
    has_room: bool = False
    trial: Literal["none", "unwanted", "cut_off", "running", "passed", "failed"] = "none"
    # After a rejection
    base: Literal["unknown", "being_tried", "green", "red"] = "unknown"
    is_crowded: bool = False  # Another is resolving conflicts in the same files.
    is_retry_due: bool = False


class Do(Enum):
    TELL = auto()
    CANCEL = auto()
    AWAIT_WORK = auto()
    AWAIT_REVIEW = auto()
    REFUSE_AS_CHANGED = auto()
    SUSPECT_BASE = auto()
    HALT_FOR_WORK = auto()
    HALT_FOR_OTHERS = auto()
    ENTER_LINE = auto()
    ATTEMPT = auto()  # Inspect the files, and land them if they are first and have passed.
    MERGE = auto()
    TRY = auto()
    DROP_TRIAL = auto()
    REJECT = auto()
    TRY_BASE = auto()
    JUDGE_BASE = auto()
    BLAME_BASE = auto()
    GIVE_UP = auto()
    BEGIN_ROUND = auto()
    SEND_BACK = auto()
    RETRY = auto()  # Enter the line again if what held it up has gone.


class Row(NamedTuple):
    states: tuple[State, ...]
    holds: Callable[[Facts], object]
    action: Do | None  # With none, the entry waits.


ANY: tuple[State, ...] = get_args(State)
AWAITING: tuple[State, ...] = ("awaiting",)
IN_LINE: tuple[State, ...] = ("in_line",)
REJECTED: tuple[State, ...] = ("rejected",)
PARKED: tuple[State, ...] = ("parked",)
JOINED = (*IN_LINE, *REJECTED, *PARKED)


def _may_be_the_base(f: Facts) -> bool:
    return f.fault in ("setup", "check", "work")


# fmt: off
TABLE: dict[str, Row] = {
    "news":             Row(ANY,      lambda f: f.has_news, Do.TELL),
    "trial unwanted":   Row(ANY,      lambda f: f.trial == "unwanted", Do.DROP_TRIAL),

    # Only work that has stopped changing is in the line.
    "more work":        Row(JOINED,   lambda f: f.has_new_work and f.stands, Do.AWAIT_WORK),
    "other work":       Row(JOINED,   lambda f: f.has_new_work, Do.REFUSE_AS_CHANGED),
    "unasked work":     Row(AWAITING,
                            lambda f: f.has_new_work and not f.may_change, Do.REFUSE_AS_CHANGED),
    "agent at work":    Row(AWAITING, lambda f: f.work == "busy", None),
    "being reviewed":   Row(AWAITING, lambda f: f.is_being_reviewed, None),
    "round owed":       Row(AWAITING, lambda f: f.owes_message, Do.SEND_BACK),
    "no consent":       Row(AWAITING, lambda f: f.work == "absent", Do.CANCEL),
    "gate failed":      Row(AWAITING,
                            lambda f: f.work == "failed" and f.failed_the_gate, Do.SUSPECT_BASE),
    "work failed":      Row(AWAITING, lambda f: f.work == "failed", Do.HALT_FOR_WORK),
    "others stuck":     Row(AWAITING, lambda f: f.others == "stuck", Do.HALT_FOR_OTHERS),
    "work ready":       Row(AWAITING, lambda f: f.others == "landed", Do.ENTER_LINE),

    # It is tried on what is ahead, and lands when it is first.
    "review begun":     Row(IN_LINE,  lambda f: f.is_being_reviewed, Do.AWAIT_REVIEW),
    "uninspected":      Row(IN_LINE,  lambda f: not f.is_offered, Do.ATTEMPT),
    "ahead changed":    Row(IN_LINE,  lambda f: f.merge == "owed", Do.MERGE),
    "first, conflicts": Row(IN_LINE,  lambda f: f.is_first and f.merge == "conflict", Do.ATTEMPT),
    "first, failed":    Row(IN_LINE,  lambda f: f.is_first and f.trial == "failed", Do.REJECT),
    "first, passed":    Row(IN_LINE,  lambda f: f.is_first and f.trial == "passed", Do.ATTEMPT),
    "trial cut off":    Row(IN_LINE,  lambda f: f.trial == "cut_off", Do.TRY),
    "being tried":      Row(IN_LINE,  lambda f: f.trial != "none", None),
    "first, proven":    Row(IN_LINE,  lambda f: f.is_first and not f.needs_trial, Do.ATTEMPT),
    "untried":          Row(IN_LINE,
                            lambda f: f.merge == "clean" and f.needs_trial and f.has_room, Do.TRY),

    # No agent is blamed for a base that is red by itself.
    "base tried":       Row(REJECTED, lambda f: f.trial in ("passed", "failed"), Do.JUDGE_BASE),
    "base being tried": Row(REJECTED,
                            lambda f: _may_be_the_base(f) and f.base == "being_tried", None),
    "base untried":     Row(REJECTED,
                            lambda f: _may_be_the_base(f) and f.base == "unknown", Do.TRY_BASE),
    "base red":         Row(REJECTED,
                            lambda f: _may_be_the_base(f) and f.base == "red", Do.BLAME_BASE),
    "its own fault":    Row(REJECTED, lambda f: f.fault == "work", Do.HALT_FOR_WORK),
    "rounds used up":   Row(REJECTED, lambda f: not f.has_rounds_left, Do.GIVE_UP),
    # Whatever its agent made of the conflict now would conflict again.
    "files taken":      Row(REJECTED, lambda f: f.is_crowded, None),
    "agent's to mend":  Row(REJECTED, lambda f: f.fault in get_args(Mendable), Do.BEGIN_ROUND),

    "may have passed":  Row(PARKED,
                            lambda f: f.fault in get_args(Passing) and f.is_retry_due, Do.RETRY),
}
# fmt: on


def decide(facts: Facts) -> Do | None:
    rows = (row for row in TABLE.values() if facts.state in row.states and row.holds(facts))
    return next((row.action for row in rows), None)


def halted(fault: FaultKind, *, stands: bool, is_patient: bool) -> State:
    """The state of an entry that cannot go on. A parked one may yet land."""
    may_pass = is_patient and fault in get_args(Passing)
    return "parked" if may_pass or (stands and fault != "cancelled") else "ended"
