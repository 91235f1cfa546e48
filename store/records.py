"""The lines of `conversation.jsonl` and `inflight.jsonl`. See docs/contributors/storage.md."""

import contextlib
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from longwatch.parsers import Cause, Description, Question, Usage
from longwatch.parsers.descriptions import ComparedWithoutDescription

Clock = Callable[[], datetime]
Moment = Annotated[datetime, Meta(tz=True)]  # A time with no zone cannot be compared with others.
NAMES_A_SESSION = {"names": "a session"}
SessionName = Annotated[str, Meta(extra=NAMES_A_SESSION)]  # From another host it is `HOST:NAME`.
Role = Literal["user", "assistant", "system"]
Outcome = Literal["answered", "failed", "cancelled", "interrupted"]
Step = Literal["command", "review", "schema"]  # An answer is checked in this order.
Severity = Literal["critical", "major", "minor"]
Verdict = Literal["running", "approved", "changes_requested", "failed"]

OWN_SOURCE = "longwatch"  # This is the source of a turn that no person or agent wrote.
WITH_SUB_AGENTS = "sub-agents"  # This is the scope of a stop that found some at work.
BY_TIMEOUT = "timeout"  # This decides a request that nobody has answered.


def utc_now() -> datetime:
    return datetime.now(UTC)


def as_moment(time: datetime) -> datetime:
    """A library user's clock may give times with no zone. Stored times are in UTC."""
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def moment_of(epoch_seconds: float | None) -> datetime | None:
    """It is None for a number that is no time, since a CLI may send any."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(epoch_seconds, UTC) if epoch_seconds else None
    return None


def new_id() -> str:
    return os.urandom(8).hex()


class Attachment(Struct, frozen=True, omit_defaults=True):
    name: str  # only a label
    stored_name: str  # under uploads/
    url: str = ""
    abs_path: str = ""
    mime: str = ""
    size: int = 0


class TurnEvent(ComparedWithoutDescription, Struct, kw_only=True, omit_defaults=True):
    """One step in a turn's trace."""

    type: str
    at: datetime | None = None
    end_at: datetime | None = None
    text_offset: int = 0  # how many code points of the answer came before it
    text: str = ""
    tool_name: str = ""
    tool_input: str = ""
    tool_use_id: str = ""
    is_error: bool = False
    approval_id: str = ""
    scope: str = ""
    questions: tuple[Question, ...] = ()
    decision: Literal["allow", "allow_session", "deny"] | None = None
    answers: dict[str, str] = {}
    by: str = ""
    blobs: dict[str, str] = {}  # by field, where the whole of a value that was cut is
    description: Description | None = None  # The module `described` says when there is one.
    cause: Cause | None = None  # A stop has this if it answers a fault. Its `end_at` is a reset.

    @property
    def gist(self) -> str:
        """What a request asks for."""
        if self.questions:
            return self.questions[0].text
        subject = self.description and self.description.subject
        return f"{self.tool_name}: {subject or self.text}"


class InflightEntry(TurnEvent, kw_only=True, omit_defaults=True):
    """A trace event of the open turn, or a `text_delta`, `usage`, `message_taken` or `paused`."""

    position: int | None = None  # in the agent's spool
    message_id: str = ""
    usage: Usage | None = None


class Origin(Struct, frozen=True):
    """How far into which agent process's spool a turn goes."""

    run: str
    position: int


class During(Struct, frozen=True):
    """How much of the next answer had come when a message or a notice entered the conversation."""

    events: int
    chars: int  # These are code points.


class Until(Struct, frozen=True, kw_only=True):
    """What each answer must pass. While a step fails, the agent is told to try again."""

    command: str  # It is empty if there are only other steps.
    rounds: int  # There are at most this many answers, each with its check.
    timeout: float  # of one check, in seconds
    first_message_id: str
    since: Moment
    round: int = 1
    stop_reason: str = ""  # The turn was asked to stop, and was answered before it could.
    attended: bool = False  # A person at a screen asked for the work.
    review: str = ""  # An agent of this provider must approve of the files.
    schema: dict[str, Any] | None = None  # The answer must end with JSON that fits this.
    of_project: bool = False  # The command was its project's `check`, and changes with that.

    @property
    def steps(self) -> tuple[Step, ...]:
        wanted: dict[Step, bool] = {
            "command": bool(self.command),
            "review": bool(self.review),
            "schema": self.schema is not None,
        }
        return tuple(step for step, is_wanted in wanted.items() if is_wanted)

    def name_of(self, step: Step) -> str:
        """As the first sentence of a check's turn has it."""
        if step == "command":
            return f"`{self.command}`"
        return f"a review by {self.review}" if step == "review" else "the schema"


class Recovery(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One try at going on with work that was cut off. `recoveries` has the rules."""

    message_id: str  # This is the try's own message.
    of: tuple[str, ...]  # The first of these messages began the work, and the others steered it.
    since: Moment  # This is when the work was asked for.
    cause: Cause
    number: int
    fruitless: int  # So many tries in a row have got nothing from the model.
    crashes: int  # So many tries have followed a death or a stall.
    not_before: Moment | None = None  # The wait for a usage limit is its provider's, and not here.
    repeats: bool = False  # Nothing of the last message ran, so this is that message again.
    is_aside: bool = False
    attended: bool = False


class CheckResult(Struct, frozen=True, kw_only=True):
    outcome: Literal["passed", "failed", "timed_out", "stopped"]
    exit_code: int | None = None
    seconds: float = 0.0
    next_message_id: str = ""  # It is empty if this is the last round.
    step: Step = "command"


class Finding(Struct, frozen=True, kw_only=True):
    file: str  # It starts at the top of the repository, and is empty for the work as a whole.
    line: int | None
    severity: Severity
    message: str


class Review(Struct, frozen=True, kw_only=True):
    """What a fresh agent made of a session's files."""

    id: str
    provider: str
    reviewer: SessionName
    at: Moment
    tree: str = ""  # It is about these files. It is empty until the reviewer has been given them.
    focus: str = ""  # It was asked to look at this, so its approval opens no gate.
    verdict: Verdict = "running"
    summary: str = ""
    findings: tuple[Finding, ...] = ()
    error: str = ""  # This is why there is no verdict.
    fix_message_id: str = ""  # This message took the findings to the author.


class Setback(Struct, frozen=True, kw_only=True):
    """Work went wrong, and no later work has made up for it. `setbacks` has the rules."""

    at: Moment
    status: Literal["failed", "interrupted"]
    cause: str
    is_a_persons_stop: bool = False
    held: tuple[str, ...] = ()  # These messages were waiting, and do not run until it is mended.


class WorkState(Struct, frozen=True):
    """How a message's work stands after one of its turns."""

    outcome: Outcome
    cause: str  # This is why it was not answered.
    goes_on: bool  # A check, a round or a try follows, so this is not yet how it ended.


class ConversationTurn(Struct, kw_only=True, omit_defaults=True):
    id: str
    ts: datetime
    role: Role
    agent: str = ""
    provider: str = ""
    source: str = ""
    author: str = ""
    context: str = ""  # what the agent was given as background to this message
    text: str
    truncated: bool = False  # `text` is not a whole answer: see `cut_off` and `text_blob`
    status: Outcome | None = None
    error: str = ""
    error_kind: str = ""
    error_cause: Cause | None = None
    resets_at: Moment | None = None  # The CLI said that its usage limit ends then.
    message_ids: list[str] = []
    events: list[TurnEvent] = []
    attachments: list[Attachment] = []
    usage: Usage | None = None
    session_usage: Usage | None = None  # of this turn and all before it
    started_at: datetime | None = None
    cut_off: bool = False  # the agent did not get to finish
    met_full_disk: bool = False  # A tool failed for that, and may have left a file cut short.
    text_blob: str = ""
    notice: str = ""  # on a system turn of longwatch's own, what it announces
    cli_session_id: str = ""
    model: str = ""  # as the CLI named it
    cli_version: str = ""
    origin: Origin | None = None
    until: Until | None = None  # It is on a message, on its answer, and on that answer's check.
    check: CheckResult | None = None
    review: Review | None = None  # The step of a check that is a review has this.
    value: Any = UNSET  # The check of a schema has the JSON that fitted it.
    unchecked_turn: str = ""  # This earlier answer was still owed its check.
    fork_point: str = ""  # With this name, the CLI can copy its conversation up to here.
    copied_from: str = ""  # A fork inherited the turn, which ran and is counted in this session.
    retry_of: str = ""  # This message was sent again in place of that one.
    during: During | None = None
    setback: Setback | None = None
    stands_in_for: str = ""  # A fallback answered for this agent, whose work it stays.
    recovery: Recovery | None = None  # It is on a try's message, and on its answer.
    next_try: Recovery | None = None  # This answer was cut short, and the work goes on.

    @property
    def outcome(self) -> Outcome | None:
        """How the work went, if this is an answer, a check, or a cancelled round or try."""
        if self.status == "cancelled":
            return "interrupted" if self.continues else None
        if not self.check:
            return self.status if self.role == "assistant" else None
        if self.check.outcome == "stopped":
            return "interrupted"
        return "answered" if self.check.outcome == "passed" else "failed"

    @property
    def continues(self) -> bool:
        """Whether it belongs to a message that longwatch sent, to go on with earlier work."""
        return bool(self.recovery or (self.until and self.until.round > 1))

    @property
    def meant_for(self) -> str:
        return self.stands_in_for or self.agent

    @property
    def work_ids(self) -> tuple[str, ...]:
        """Its own messages, after those whose work they go on with."""
        return (*(self.recovery.of if self.recovery else ()), *self.message_ids)

    @property
    def work(self) -> WorkState | None:
        """Everything that says how work ended takes it from here. A mere message has none."""
        if not (outcome := self.outcome or self.status):
            return None
        cause = "" if outcome == "answered" else self.headline or self.error
        return WorkState(outcome, cause, not self.is_final)

    @property
    def headline(self) -> str:
        """A check's text without its command's output. Other turns have none."""
        if not (self.check and self.until):
            return ""
        # It quotes the command, which may have blank lines of its own.
        name = self.until.name_of(self.check.step)
        end = self.text.find("\n\n", self.text.find(name) + len(name))
        return self.text if end < 0 else self.text[:end]

    @property
    def is_final(self) -> bool:
        """For a turn with an outcome, whether no check, round or try follows."""
        has_next_round = self.check and self.check.next_message_id
        return not (self.owed_step or has_next_round or self.next_try)

    @property
    def owed_step(self) -> Step | None:
        """The step of the check that follows this answer, or this step that has passed."""
        if not self.until or self.outcome != "answered" or self.copied_from:
            return None
        steps = self.until.steps
        done = steps.index(self.check.step) + 1 if self.check and self.check.step in steps else 0
        return next(iter(steps[done:]), None)

    @property
    def checked_command(self) -> str:
        """The command, if this is its result or the answer that it checks."""
        is_of_another_step = self.check and self.check.step != "command"
        return self.until.command if self.until and not is_of_another_step else ""


def own_notice(notice: str, text: str) -> ConversationTurn:
    """A system turn in which longwatch itself announces something."""
    return ConversationTurn(
        id=new_id(), ts=utc_now(), role="system", source=OWN_SOURCE, text=text, notice=notice
    )
