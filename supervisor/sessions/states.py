"""How a session behaves: one table, and one pure function that reads it.

A session is in one `Phase`, which is that of its agent. An `Input` is something that can be true
of the session, such as "the turn is to stop", or that becomes true with time, such as "the agent
has been silent for too long". `TABLE` gives each phase's answer to each input.

Inputs are conditions and not events. What is wanted is on disk, and what the agent knows is in its
parser, so an input stays true until it is answered and none can be missed. That is why a daemon
treats an agent that it found just as it treats one that it spawned.

`decide` takes the first input, in the table's order, that is true and has an answer. The caller
carries out that answer, takes a new snapshot, and asks again. When nothing is left to do, the
deadline is the earliest time at which an input with an answer will become true.
"""

import math
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import Enum, auto
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

STOP_GRACE_SECONDS = 2.0  # Then the process is ended, so that a stop takes under 5 s in all.
PROBE_SECONDS = 2.0  # A probe holds up messages for this long, unless one depends on its answer.
CONCLUDE_SECONDS = 2.0  # A turn that has no end of its own is over after this much silence.
CHANGE_SECONDS = 3.0  # An agent that has not taken up a model or a mode by then is replaced.
START_BACKOFF_SECONDS = (0.25, 1.0)  # After these, the next failure to start is the message's.
SHORTAGE_POLL_SECONDS = 1.0
LOG_POLL_SECONDS = 1.0
HANDOFF_POLL_SECONDS = 0.25
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 2.0
LONGEST_RETRY_WHEN_DAMAGED_SECONDS = 60.0

NOW, NEVER = -math.inf, math.inf

Cause = Literal["death", "stall"]  # These are the ends of a turn that only we can see.


class Phase(Enum):
    ABSENT = auto()  # There is no agent.
    REPLAYING = auto()  # An agent was found, and what it wrote before we came is being read.
    STARTING = auto()  # It was spawned, and cannot take a message yet.
    PROBING = auto()  # It was asked which messages it holds, and has not answered.
    IDLE = auto()  # It has nothing to do.
    BACKGROUND = auto()  # It is between turns, and has background tasks.
    DELIVERING = auto()  # It was given a message, and has not begun it.
    WORKING = auto()  # It is in a turn.
    STOPPING = auto()  # It was told to end its turn.
    EXITED = auto()  # Its process is gone, and the rest of its output is being read.


# What a decision is made from. All times are on the monotonic clock.


class Timeouts(Struct, frozen=True, kw_only=True):
    start: float = NEVER
    stall: float = NEVER
    approval: float = NEVER
    turn: float = NEVER
    idle: float = NEVER


class AgentFacts(Struct, frozen=True, kw_only=True):
    origin: Literal["", "spawned", "found"] = ""  # It is empty if there is no agent.
    is_ahead: bool = False  # It was started for a message that a person had yet to send.
    has_exited: bool = False
    is_behind: bool = False  # Some of what it wrote before we came, or before it ended, is unread.
    is_ready: bool = True  # Its handshake is done.
    is_in_turn: bool = False  # It says so itself.
    needs_conclusion: bool = False  # It began its turn, and will not say when that is over.
    has_background_tasks: bool = False
    has_sub_agents: bool = False
    has_new_settings: bool = False  # The session's files may have changed since it last looked.
    is_outdated: bool = False  # A setting has changed that only a new process can take up.
    is_outdated_by_session: bool = False  # It was the session's own, and not only the config's.
    is_out_of_bounds: bool = False  # It is outdated in its mode, sandbox or approvals.
    needs_change: bool = False  # It has another model or mode than is wanted, and can be told so.
    change_sent_at: float | None = None
    has_lost_its_spool: bool = False  # We can still read it, but the next daemon could not.
    has_printed: bool = False  # It has written something since it was last given a message.
    is_due_a_checkpoint: bool = False
    silent_since: float = NEVER
    was_pinged: bool = False  # It was asked for a sign of life, and has given none.
    probed_at: float | None = None
    has_answered_probe: bool = False
    log_read_at: float = NEVER  # It is NEVER unless the CLI tells of failures only in its log.
    gives_up_at: float = NEVER  # Its log says that the model is out of reach.
    # Each of these is a reason to end it, and is empty if there is none.
    fatal_error: str = ""
    damage: str = ""
    flood: str = ""
    excess_memory: str = ""


class TurnFacts(Struct, frozen=True, kw_only=True):
    is_open: bool = False  # The session's files say so.
    is_paused: bool = False  # The agent has ended its own part, and the turn waits for sub-agents.
    started_at: float = NEVER
    stop_reason: str | None = None
    is_excused: bool = False  # A tool call or an approval explains a silence.
    undecided_since: float = NEVER  # This is when the oldest undecided request was made.
    can_be_decided_by_rule: bool = False
    has_unsent_decision: bool = False
    has_untold_request: bool = False  # The journal has not been told that it waits for a person.


class QueueFacts(Struct, frozen=True, kw_only=True):
    has_unbegun: bool = False  # The agent was given a message, and has not begun it.
    has_steering: bool = False
    # The rest are about the first queued message.
    has_next: bool = False
    is_doubted: bool = False
    is_our_command: bool = False  # We answer it ourselves.
    is_for_another_agent: bool = False
    needs_other_schema: bool = False  # The CLI takes one only as it starts.
    # It waits for a usage limit's reset, its next try, the next day's budget or other sessions.
    # Whatever ends that wakes the session, so the table has no deadline.
    is_paused: bool = False
    must_judge_fallback: bool = False  # The wait would be long, and another agent may take over.
    gives_way: bool = False  # It is part of a backlog, and a person is waiting for a slot.
    failed_starts: int = 0
    last_failure: str = ""
    failed_at: float = NOW


class CheckFacts(Struct, frozen=True, kw_only=True):
    is_owed: bool = False  # The last answer is to be checked, and no result is stored.
    has_run: bool = False
    is_over: bool = False
    deadline: float = NEVER


class WorktreeFacts(Struct, frozen=True, kw_only=True):
    is_busy: bool = False  # Upkeep or an operation is at work on it.
    is_behind: bool = False  # The last turn's files are not recorded, or an undo was cut off.
    is_unready: bool = False  # It must be made or set up before the next turn.


class Snapshot(Struct, frozen=True, kw_only=True):
    phase: Phase = Phase.ABSENT
    since: float = 0.0  # This is when the phase began.
    timeouts: Timeouts = Timeouts()
    agent: AgentFacts = AgentFacts()
    turn: TurnFacts = TurnFacts()
    queue: QueueFacts = QueueFacts()
    check: CheckFacts = CheckFacts()
    worktree: WorktreeFacts = WorktreeFacts()
    is_held: bool = False  # An operation is under way, so no message starts and the agent stays.
    pool_is_open: bool = True  # It is closed during a boot and a shutdown.
    slot: Literal["none", "awaited", "held", "wanted back"] = "none"
    overspent: str = ""
    has_untold_cost: bool = False
    shortage_seen_at: float = NOW
    handoff_checked_at: float | None = None  # It is None unless the conversation is handed off.

    @property
    def is_in_turn(self) -> bool:
        return self.turn.is_open or self.agent.is_in_turn

    @property
    def may_start(self) -> bool:
        is_waiting = self.is_held or self.worktree.is_busy or self.worktree.is_behind
        return self.pool_is_open and not is_waiting and self.handoff_checked_at is None

    @property
    def may_send(self) -> bool:
        return self.may_start and not self.check.is_owed

    @property
    def message_waits(self) -> bool:
        return self.queue.has_next and self.may_send and not self.queue.is_paused

    @property
    def may_start_ahead(self) -> bool:
        """Whether an agent may start with no message. A worktree's setup waits for a real one."""
        is_vacant = not (self.agent.origin or self.queue.has_next or self.turn.is_open)
        return is_vacant and self.may_send and not (self.worktree.is_unready or self.overspent)

    @property
    def needs_agent(self) -> bool:
        has_work = self.queue.has_next and not self.queue.is_paused
        return (has_work or self.is_held) and self.handoff_checked_at is None


# What can be decided. In a `reason`, `{s…}` stands for a field of the snapshot.


class Do(Enum):
    ASK_FOR_SLOT = auto()
    RELEASE_SLOT = auto()
    SPAWN = auto()  # If the host is short of memory or disk, that is noted instead.
    ADOPT = auto()  # Let a found agent go on, and probe it.
    SETTLE_PROBE = auto()  # Queue again whatever the agent did not get.
    FORGET_PROBE = auto()
    DELIVER = auto()
    OBEY = auto()  # Answer the first queued message, which is a command of ours.
    TAKE_SETTINGS = auto()
    CHANGE = auto()  # Tell the agent which model and mode are wanted.
    TELL_OF_UNKNOWN_COST = auto()
    STEER = auto()
    JUDGE_FALLBACK = auto()
    READ_LOG = auto()
    GIVE_UP = auto()  # End the turn and the agent, for the reason that its log gives.
    DECIDE_BY_RULE = auto()
    TELL_OF_REQUESTS = auto()
    DENY_OLDEST = auto()
    SEND_DECISIONS = auto()
    PING = auto()
    CONCLUDE = auto()
    INTERRUPT = auto()
    END_PAUSE = auto()  # Store the turn that has waited for its sub-agents.
    CLOSE_TURN = auto()  # Store the open turn as cut off.
    CHECKPOINT = auto()
    CHECK_HANDOFF = auto()
    START_CHECK = auto()
    FINISH_CHECK = auto()
    RECORD_FILES = auto()
    PREPARE_WORKTREE = auto()


class End(Struct, frozen=True):
    """End the agent, and settle its messages. An empty reason means that it ended by itself."""

    reason: str = ""
    is_fault: bool = True
    is_failure: bool = False  # Its messages count as failed, and are not sent again.
    cause: Cause | None = None  # This is why its turn was cut off, if the work may go on.


class UnrecordedStop(Struct, frozen=True):
    """Somebody has stopped the session, and that could not be written down."""

    end: End
    asked_at: datetime | None  # With None it was said to have failed, and may be asked for again.


class FailTurn(Struct, frozen=True):
    """Write down that the turn is to stop, and is to count as failed."""

    reason: str
    by: str
    cause: Cause | None = None


class Refuse(Struct, frozen=True):
    """End the first queued message without sending it."""

    reason: str
    status: Literal["failed", "interrupted"] = "failed"
    cannot_start: bool = False  # The fault is the agent's, so a fallback's is not the message's.


class Report(Struct, frozen=True):
    reason: str
    remedy: str


Action = Do | End | FailTurn | Refuse | Report


class Answer(NamedTuple):
    actions: tuple[Action, ...] = ()
    phase: Phase | None = None  # This is the next phase, if it is another.


class Input(NamedTuple):
    due: Callable[[Snapshot], float]  # This gives the time from which the input is true.
    answers: dict[Phase, Answer | None]  # None means that nothing is done.


class Decision(NamedTuple):
    cause: str | None  # This names the input that was answered. With None, nothing is due.
    actions: tuple[Action, ...]
    phase: Phase
    deadline: float


def _when(holds: Callable[[Snapshot], object], *rules: dict[Phase, Answer]) -> Input:
    return _at(lambda s: NOW if holds(s) else NEVER, *rules)


def _at(due: Callable[[Snapshot], float], *rules: dict[Phase, Answer]) -> Input:
    given = {phase: answer for rule in rules for phase, answer in rule.items()}
    return Input(due, {phase: given.get(phase) for phase in Phase})


def _in(
    phases: Phase | Iterable[Phase], *actions: Action, to: Phase | None = None
) -> dict[Phase, Answer]:
    return dict.fromkeys([phases] if isinstance(phases, Phase) else phases, Answer(actions, to))


def _stall_time(s: Snapshot) -> float:
    return s.agent.silent_since + s.timeouts.stall


def _conclusion_time(s: Snapshot) -> float:
    is_due = s.agent.needs_conclusion and not s.agent.was_pinged
    return s.agent.silent_since + CONCLUDE_SECONDS if is_due else NEVER


def _pause_end(s: Snapshot) -> float:
    """An agent may take the turn up again when a sub-agent reports, so it gets a moment to."""
    if not s.turn.is_paused or s.agent.has_sub_agents or s.queue.has_unbegun:
        return NEVER
    return NOW if s.turn.stop_reason is not None else s.agent.silent_since + CONCLUDE_SECONDS


def _ping_time(s: Snapshot) -> float:
    """A tool call takes as long as it takes, and all the while the CLI itself can still answer."""
    is_excused = s.turn.is_excused or s.agent.has_background_tasks
    return _stall_time(s) if is_excused and not s.agent.was_pinged else NEVER


def _probe_end(s: Snapshot) -> float:
    if s.agent.probed_at is None or s.queue.has_unbegun or s.agent.origin == "spawned":
        return NEVER
    return s.agent.probed_at + PROBE_SECONDS


def _is_changing(s: Snapshot) -> bool:
    return s.agent.needs_change and s.agent.change_sent_at is not None


def _change_end(s: Snapshot) -> float:
    sent_at = s.agent.change_sent_at
    return sent_at + CHANGE_SECONDS if s.agent.needs_change and sent_at is not None else NEVER


def _spawn_time(s: Snapshot) -> float:
    if not s.message_waits or s.slot != "held":
        return NEVER
    backoff = (0.0, *START_BACKOFF_SECONDS)[min(s.queue.failed_starts, len(START_BACKOFF_SECONDS))]
    return max(s.queue.failed_at + backoff, s.shortage_seen_at + SHORTAGE_POLL_SECONDS)


def _must_prepare(s: Snapshot) -> bool:
    has_slot = bool(s.agent.origin) or s.slot == "held"
    return s.message_waits and s.worktree.is_unready and has_slot


def _handoff_check_time(s: Snapshot) -> float:
    return NEVER if s.handoff_checked_at is None else s.handoff_checked_at + HANDOFF_POLL_SECONDS


ABSENT, REPLAYING, STARTING, PROBING, IDLE, BACKGROUND, DELIVERING, WORKING, STOPPING, EXITED = (
    Phase
)
FREE = (IDLE, BACKGROUND)  # It can be given a message.
AWAITED = (STARTING, PROBING, DELIVERING)  # It owes us a response.
ATTENDED = (*AWAITED, *FREE, WORKING, STOPPING)  # It is alive, and we know what it knows.
ALIVE = (REPLAYING, *ATTENDED)

_DIED = End(cause="death")
_NO_RESPONSE = "the agent did not respond within {s.timeouts.start}"
_LOST_SPOOL = "the agent's output file was removed or replaced"
_DOUBT = (
    "the session's inbox was damaged, so it is not known whether this message had begun; "
    "send it again if it is still wanted"
)

# fmt: off
TABLE: dict[str, Input] = {
    # An agent comes and goes.
    "agent gone": _when(lambda s: not s.agent.origin,
        _in((*ALIVE, EXITED), to=ABSENT)),
    "agent spawned": _when(lambda s: s.agent.origin == "spawned",
        _in(ABSENT, to=STARTING)),
    "agent found": _when(lambda s: s.agent.origin == "found",
        _in(ABSENT, to=REPLAYING)),
    "process exited": _when(lambda s: s.agent.has_exited,
        _in(ALIVE, to=EXITED)),

    # It cannot be allowed to go on.
    "files damaged": _when(lambda s: s.agent.damage,
        _in(ALIVE, Report("{s.agent.damage}", "ended the agent"),
            End("{s.agent.damage}", cause="death")),
        _in(EXITED, _DIED)),
    "output flood": _when(lambda s: s.agent.flood,
        _in((*ALIVE, EXITED), Report("{s.agent.flood}", "ended the agent"),
            End("{s.agent.flood}", is_failure=True))),
    "CLI gave up": _when(lambda s: s.agent.fatal_error,
        _in(ATTENDED, End("{s.agent.fatal_error}"))),
    # An interrupt would leave background tasks running, so the process is ended at once.
    "over memory": _when(lambda s: s.agent.excess_memory,
        _in(ATTENDED, Report("{s.agent.excess_memory}", "ended the agent"),
            End("{s.agent.excess_memory}")),
        _in(WORKING, FailTurn("{s.agent.excess_memory}", by="limits"),
            Report("{s.agent.excess_memory}", "ended the agent"), End("{s.agent.excess_memory}"))),

    # We learn what it knows. How much of a handshake a found agent got cannot be known.
    "not ready": _when(lambda s: not s.agent.is_ready and not s.agent.is_behind,
        _in(REPLAYING, End("the daemon restarted", is_fault=False, cause="death")),
        _in(FREE, to=STARTING)),
    "turn forsaken": _when(
        lambda s: s.turn.is_open
            and not (s.agent.is_behind or s.agent.is_in_turn or s.turn.is_paused),
        _in((ABSENT, REPLAYING), Do.CLOSE_TURN,
            Report("a turn was open that no agent is in", "recovered it as truncated"))),
    "caught up": _when(lambda s: not s.agent.is_behind,
        _in(REPLAYING, Do.ADOPT, to=PROBING),
        _in(EXITED, _DIED)),
    "probe answered": _when(lambda s: s.agent.has_answered_probe,
        _in(ATTENDED, Do.SETTLE_PROBE)),
    "probe overdue": _at(_probe_end,
        _in(ATTENDED, Do.FORGET_PROBE)),

    # It begins and ends turns.
    "in a turn": _when(lambda s: s.is_in_turn,
        _in((*AWAITED, *FREE), to=WORKING)),
    "out of the turn": _when(lambda s: not s.is_in_turn,
        _in(WORKING, to=IDLE)),
    "stop wanted": _when(lambda s: s.turn.stop_reason is not None,
        _in(WORKING, Do.INTERRUPT, to=STOPPING),
        _in((REPLAYING, EXITED), End("{s.turn.stop_reason}", is_fault=False))),
    "stop done": _when(lambda s: s.turn.stop_reason is None,
        _in(STOPPING, to=IDLE)),
    "sub-agents done": _at(_pause_end,
        _in((WORKING, STOPPING), Do.END_PAUSE)),
    "stop overdue": _at(lambda s: s.since + STOP_GRACE_SECONDS,
        _in(STOPPING, End("{s.turn.stop_reason}", is_fault=False))),

    # It asks for approvals.
    "decision unsent": _when(lambda s: s.turn.has_unsent_decision,
        _in((WORKING, STOPPING), Do.SEND_DECISIONS)),
    "a rule decides": _when(lambda s: s.turn.can_be_decided_by_rule,
        _in(WORKING, Do.DECIDE_BY_RULE)),
    "approval overdue": _at(lambda s: s.turn.undecided_since + s.timeouts.approval,
        _in(WORKING, Do.DENY_OLDEST)),
    "person needed": _when(lambda s: s.turn.has_untold_request,
        _in(WORKING, Do.TELL_OF_REQUESTS)),

    # Every way of being stuck has a deadline.
    "over budget": _when(lambda s: s.overspent,
        _in(WORKING, FailTurn("{s.overspent}", by="limits"))),
    "out of time": _at(lambda s: s.turn.started_at + s.timeouts.turn,
        _in(WORKING, FailTurn(
            "out of time: the turn ran for {s.timeouts.turn} (limits.turn_time)", by="limits"))),
    "log unread": _at(lambda s: s.agent.log_read_at + LOG_POLL_SECONDS,
        _in((DELIVERING, WORKING), Do.READ_LOG)),
    "model out of reach": _at(lambda s: s.agent.gives_up_at,
        _in((DELIVERING, WORKING), Do.GIVE_UP)),
    "fallen silent": _at(_conclusion_time,
        _in(WORKING, Do.CONCLUDE)),
    "silent with reason": _at(_ping_time,
        _in(WORKING, Do.PING)),
    "stalled": _at(_stall_time,
        _in(WORKING,
            FailTurn("stalled: the agent was silent for {s.timeouts.stall}", "watchdog", "stall"),
            Report("the agent stalled", "stopping its turn"))),

    # Between turns, it owes us a response or is free.
    "probe pending": _when(lambda s: s.agent.probed_at is not None,
        _in(FREE, to=PROBING)),
    "message unbegun": _when(lambda s: s.queue.has_unbegun,
        _in(FREE, to=DELIVERING)),
    "ready": _when(lambda s: s.agent.is_ready,
        _in(STARTING, to=IDLE)),
    "probe over": _when(lambda s: s.agent.probed_at is None,
        _in(PROBING, to=IDLE)),
    "nothing unbegun": _when(lambda s: not s.queue.has_unbegun,
        _in(DELIVERING, to=IDLE)),
    # Output does not put the deadline off, but it may have been work on the message.
    "only prints": _at(lambda s: s.since + s.timeouts.start if s.agent.has_printed else NEVER,
        _in(DELIVERING, End(_NO_RESPONSE, is_failure=True, cause="stall"))),
    "no response": _at(lambda s: s.since + s.timeouts.start,
        _in(AWAITED, End(_NO_RESPONSE, cause="stall"))),
    "background tasks": _when(lambda s: s.agent.has_background_tasks,
        _in(IDLE, to=BACKGROUND)),
    "no background tasks": _when(lambda s: not s.agent.has_background_tasks,
        _in(BACKGROUND, to=IDLE)),
    "checkpoint due": _when(lambda s: s.agent.is_due_a_checkpoint,
        _in(FREE, Do.CHECKPOINT)),

    # A turn's files are recorded before a check or the next turn can change them.
    "files unrecorded": _when(lambda s: s.worktree.is_behind and not s.worktree.is_busy,
        _in((ABSENT, *ATTENDED), Do.RECORD_FILES)),

    # An answer is checked before the next message starts, whatever its agent does meanwhile.
    "check over": _at(lambda s: NOW if s.check.is_over else s.check.deadline,
        _in(Phase, Do.FINISH_CHECK)),
    "check owed": _when(lambda s: s.check.is_owed and not s.check.has_run and s.may_start,
        _in((ABSENT, *FREE), Do.START_CHECK)),

    # A turn keeps the settings that it began with, so they are taken up only between turns.
    "cost unknown": _when(lambda s: s.has_untold_cost,
        _in(FREE, Do.TELL_OF_UNKNOWN_COST)),
    "change overdue": _at(_change_end,
        _in(FREE, End("the agent did not take up the model or the mode"))),
    "new settings": _when(lambda s: s.agent.has_new_settings and not _is_changing(s),
        _in(FREE, Do.TAKE_SETTINGS)),
    # These two wait for no message, since the agent may begin its next turn by itself.
    "out of bounds": _when(lambda s: s.agent.is_out_of_bounds,
        _in(FREE, End("its settings changed", is_fault=False))),
    "change needed": _when(lambda s: s.agent.needs_change and not _is_changing(s),
        _in(FREE, Do.CHANGE)),

    # Messages are started, one at a time and in order.
    "handoff unchecked": _at(_handoff_check_time,
        _in(Phase, Do.CHECK_HANDOFF)),
    "wait is long": _when(lambda s: s.queue.must_judge_fallback,
        _in((ABSENT, STARTING, *FREE), Do.JUDGE_FALLBACK)),
    "work paused": _when(lambda s: s.queue.is_paused and not s.is_held,
        _in((STARTING, IDLE), End("its work was paused", is_fault=False))),
    "person comes first": _when(lambda s: s.message_waits and s.queue.gives_way,
        _in(IDLE, End("it made room for a person's message", is_fault=False), Do.RELEASE_SLOT)),
    "starts used up": _when(lambda s: s.queue.failed_starts > len(START_BACKOFF_SECONDS),
        _in(ABSENT, Refuse(
            "could not start, in {s.queue.failed_starts} attempts: {s.queue.last_failure}",
            cannot_start=True))),
    "message doubted": _when(lambda s: s.message_waits and s.queue.is_doubted,
        _in((ABSENT, *FREE), Refuse(_DOUBT, "interrupted"))),
    "command waits": _when(lambda s: s.message_waits and s.queue.is_our_command,
        _in((ABSENT, *FREE), Do.OBEY)),
    "message over budget": _when(lambda s: s.message_waits and s.overspent,
        _in((ABSENT, *FREE), Refuse("{s.overspent}"))),
    "agent unsuited": _when(lambda s: s.message_waits and s.queue.is_for_another_agent,
        _in((STARTING, *FREE), End("another agent took over", is_fault=False))),
    "schema unsuited": _when(lambda s: s.message_waits and s.queue.needs_other_schema,
        _in((STARTING, *FREE), End("the next answer has another form", is_fault=False))),
    "spool displaced": _when(lambda s: s.message_waits and s.agent.has_lost_its_spool,
        _in(FREE, Report(_LOST_SPOOL, "starting another agent"), End(_LOST_SPOOL, is_fault=False))),
    "agent outdated": _when(lambda s: s.message_waits and s.agent.is_outdated,
        _in(IDLE, End("its settings changed", is_fault=False))),
    # Background work outlasts a change to the config, but not what was asked of this session.
    "outdated by session": _when(lambda s: s.message_waits and s.agent.is_outdated_by_session,
        _in(BACKGROUND, End("its settings changed", is_fault=False))),
    "slot needed": _when(lambda s: s.message_waits and s.slot == "none",
        _in(ABSENT, Do.ASK_FOR_SLOT)),
    # A setup can be as heavy as an agent, so it too needs a slot.
    "worktree unready": _when(_must_prepare,
        _in(ABSENT, Do.PREPARE_WORKTREE),
        _in((STARTING, *FREE), End("its worktree is made again", is_fault=False))),
    "message waits": _when(lambda s: s.message_waits and not s.agent.needs_change,
        _in(FREE, Do.DELIVER, to=DELIVERING)),
    "time to spawn": _at(_spawn_time,
        _in(ABSENT, Do.SPAWN)),
    "steering waits": _when(lambda s: s.may_send and s.queue.has_steering,
        _in(WORKING, Do.STEER)),

    # What is not needed is given up.
    "slot wanted back": _when(lambda s: s.slot == "wanted back" and not s.needs_agent,
        _in((STARTING, IDLE), End("it was idle", is_fault=False))),
    "start unneeded": _when(lambda s: not (s.needs_agent or s.agent.is_ahead),
        _in(STARTING, End("its message was cancelled", is_fault=False))),
    "idle too long": _at(lambda s: NEVER if s.needs_agent else s.since + s.timeouts.idle,
        _in(IDLE, End("it was idle", is_fault=False))),
    "slot unneeded": _when(lambda s: s.slot != "none" and not s.needs_agent,
        _in(ABSENT, Do.RELEASE_SLOT)),
}
# fmt: on

_COLUMNS = {
    phase: [
        (name, row.due, answer) for name, row in TABLE.items() if (answer := row.answers[phase])
    ]
    for phase in Phase
}


def decide(snapshot: Snapshot, now: float) -> Decision:
    deadline = NEVER
    for name, due, answer in _COLUMNS[snapshot.phase]:
        if (time := due(snapshot)) <= now:
            actions = tuple(_worded(action, snapshot) for action in answer.actions)
            return Decision(name, actions, answer.phase or snapshot.phase, NOW)
        deadline = min(deadline, time)
    return Decision(None, (), snapshot.phase, deadline)


def _worded(action: Action, snapshot: Snapshot) -> Action:
    if isinstance(action, Do):
        return action
    return replace(action, reason=action.reason.format(s=snapshot))


def retry_delay(last_delay: float, *, is_passing: bool) -> float:
    """How long a session that was set aside waits before it opens its files again."""
    longest = LONGEST_RETRY_SECONDS if is_passing else LONGEST_RETRY_WHEN_DAMAGED_SECONDS
    return min(longest, 2 * last_delay or FIRST_RETRY_SECONDS)


# What clients are told. It comes from the files alone, so it does not change with a restart.
#
# idle:    There is no turn, and no message waits.
# queued:  A message waits for a free slot, for its agent to start, or for a pause or a handoff to
#          end.
# running: The agent has a message or is in a turn of its own, or its answer is being checked.
# waiting: The turn waits for a person's approval or answer.
State = Literal["idle", "queued", "running", "waiting"]


def state_of(*, awaits_person: bool, is_in_flight: bool, has_queue: bool) -> State:
    if awaits_person:
        return "waiting"
    return "running" if is_in_flight else "queued" if has_queue else "idle"
