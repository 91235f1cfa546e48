"""What is done next about one pull request, as a pure table. The first row that holds counts.

All that reaches the agent is a round: one message, the push of its changes once they have passed,
and the posting of its answer. A round is stored before its message is sent, together with what it
has dealt with, so nothing is heard twice. There is only one at a time.

A `Hold` is no action. It says why a person is needed, and ends when its row no longer holds.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Literal

from msgspec import Struct

Work = Literal["busy", "passed", "failed", "stopped"]  # A person has stopped it.
Ending = Literal["merged", "closed", "withdrawn", "archived"]


class Facts(Struct, frozen=True, kw_only=True):
    state: Literal["working", "open", "ended"]
    has_news: bool = False
    is_status_stale: bool = False
    is_tidied: bool = False
    # The session
    work: Work = "passed"
    round: Literal["none", "owed", "sent", "pushed"] = "none"
    stands: bool = False  # It is for an issue, so all work that passes is pushed.
    has_unpushed: bool = False
    is_joined: bool = False  # A person has sent a message of their own since the round began.
    is_refused: bool = False  # This very work could not be sent or pushed.
    has_rounds_left: bool = True
    # The forge
    is_look_due: bool = False
    ending: Ending | None = None
    has_others_commits: bool = False
    base: Literal["fits", "unknown", "conflicts"] = "fits"
    has_feedback: bool = False  # There are comments or a red CI that the agent has not had.
    is_red: bool = False
    may_merge: bool = False

    @property
    def owes_push(self) -> bool:
        return self.round == "sent" or (self.stands and self.has_unpushed)

    @property
    def has_trouble(self) -> bool:
        return self.has_feedback or (self.base == "conflicts" and not self.owes_push)

    @property
    def has_a_persons_work(self) -> bool:
        """A round would publish it with the agent's changes."""
        return self.has_unpushed and not self.owes_push


class Do(Enum):
    TELL = auto()
    LOOK = auto()
    END = auto()
    SEND = auto()
    POST_STATUS = auto()
    ANSWER = auto()
    TIDY = auto()
    PUSH = auto()
    TAKE_IN = auto()
    TRY_BASE = auto()
    BEGIN_ROUND = auto()
    MERGE = auto()


class Hold(Enum):
    REFUSED = auto()
    WORK_FAILED = auto()
    UNPUSHED = auto()
    JOINED = auto()
    NO_ROUNDS = auto()
    NO_CHANGES = auto()
    STOPPED = auto()
    STILL_RED = auto()


ANY, FOLLOWED, OPEN, ENDED = (
    ("working", "open", "ended"),
    ("working", "open"),
    ("open",),
    ("ended",),
)

# fmt: off
TABLE: dict[str, tuple[tuple[str, ...], Callable[[Facts], bool], Do | Hold | None]] = {
    "news":           (ANY,      lambda f: f.has_news, Do.TELL),
    "over":           (FOLLOWED, lambda f: f.ending is not None, Do.END),
    "polled":         (FOLLOWED, lambda f: f.is_look_due, Do.LOOK),
    "round owed":     (FOLLOWED, lambda f: f.round == "owed" and not f.is_refused, Do.SEND),
    "status stale":   (ANY,      lambda f: f.is_status_stale, Do.POST_STATUS),
    "answer owed":    (FOLLOWED, lambda f: f.round == "pushed", Do.ANSWER),
    "agent at work":  (ANY,      lambda f: f.work == "busy", None),
    "untidy":         (ENDED,    lambda f: not f.is_tidied, Do.TIDY),
    "cannot send":    (FOLLOWED, lambda f: f.round == "owed", Hold.REFUSED),
    "person joined":  (FOLLOWED,
                       lambda f: f.round == "sent" and f.is_joined and not f.stands, Hold.JOINED),
    "stopped":        (FOLLOWED, lambda f: f.owes_push and f.work == "stopped", Hold.STOPPED),
    "work passed":    (FOLLOWED,
                       lambda f: f.owes_push and f.work == "passed" and not f.is_refused, Do.PUSH),
    "others pushed":  (OPEN,     lambda f: f.has_others_commits and not f.has_unpushed, Do.TAKE_IN),
    "base moved":     (OPEN,     lambda f: f.base == "unknown", Do.TRY_BASE),
    "person's work":  (FOLLOWED, lambda f: f.has_trouble and f.has_a_persons_work, Hold.UNPUSHED),
    "trouble":        (FOLLOWED, lambda f: f.has_trouble and f.has_rounds_left, Do.BEGIN_ROUND),
    "no rounds left": (FOLLOWED, lambda f: f.has_trouble, Hold.NO_ROUNDS),
    "work failed":    (FOLLOWED, lambda f: f.owes_push and f.work == "failed", Hold.WORK_FAILED),
    "cannot push":    (FOLLOWED, lambda f: f.owes_push, Hold.REFUSED),
    "no changes":     (FOLLOWED, lambda f: f.state == "working", Hold.NO_CHANGES),
    "still red":      (OPEN,     lambda f: f.is_red and not f.has_unpushed, Hold.STILL_RED),
    "approved":       (OPEN,     lambda f: f.may_merge and not f.has_unpushed, Do.MERGE),
}
# fmt: on


def decide(facts: Facts) -> Do | Hold | None:
    rows = (row for row in TABLE.values() if facts.state in row[0] and row[1](facts))
    return next((answer for _, _, answer in rows), None)
