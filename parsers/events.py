"""What an agent's output means, in the same words for every CLI.

A turn is the events up to and including a `Done` or an `AgentError`.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from .descriptions import ComparedWithoutDescription, Description


class _Event(Struct, frozen=True, tag_field="type"):
    pass


class SessionStart(_Event, frozen=True, tag="session_start"):
    """The CLI named its conversation. Resuming needs the latest such id."""

    cli_session_id: str


class MessageTaken(_Event, frozen=True, tag="message_taken"):
    """The current turn answers the message that was sent under this id."""

    message_id: str


class MessageRefused(_Event, frozen=True, tag="message_refused"):
    """The CLI dropped a message without working on it."""

    message_id: str
    reason: str


class TextDelta(_Event, frozen=True, gc=False, tag="text_delta"):
    """More of the answer."""

    text: str


class TextWithdrawn(_Event, frozen=True, tag="text_withdrawn"):
    """The answer's last `chars` code points are void: their stream broke and starts again."""

    chars: int


class Thinking(_Event, frozen=True, tag="thinking"):
    """One whole block of reasoning."""

    text: str


class ToolUse(ComparedWithoutDescription, _Event, frozen=True, tag="tool_use"):
    tool_use_id: str
    tool_name: str
    tool_input: str  # JSON
    description: Description | None = None  # A parser always gives one.


class ToolResult(_Event, frozen=True, tag="tool_result"):
    tool_use_id: str
    text: str
    is_error: bool = False


class Question(Struct, frozen=True):
    text: str
    options: tuple[str, ...] = ()
    multiple: bool = False
    descriptions: tuple[str, ...] = ()  # one for each option, or none at all


class ApprovalRequest(ComparedWithoutDescription, _Event, frozen=True, tag="approval_request"):
    """The agent waits for permission, or for answers if there are `questions`."""

    approval_id: str
    tool_name: str
    detail: str  # the exact command, diff or input
    scope: str = ""  # requests with the same scope are covered by one "allow for the session"
    tool_use_id: str = ""
    questions: tuple[Question, ...] = ()
    description: Description | None = None  # A parser always gives one.


class ApprovalClosed(_Event, frozen=True, tag="approval_closed"):
    """The agent no longer waits for this approval: it has an answer, or gave up."""

    approval_id: str


class Usage(_Event, frozen=True, tag="usage"):
    """What the turn has used so far. Each one replaces the last."""

    input_tokens: int = 0  # not counting those read from or written to the cache
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None  # None where the CLI reports none

    @property
    def total_tokens(self) -> int:
        """The figure that is shown wherever there is room for only one."""
        return self.budget_tokens + self.cache_read_tokens

    @property
    def budget_tokens(self) -> int:
        """What counts against a limit. Cache reads do not, as every response repeats them."""
        return self.input_tokens + self.output_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            round(sum(costs), 10) if costs else None,
        )


class ConversationCleared(_Event, frozen=True, tag="conversation_cleared"):
    """The user told the CLI itself to forget the conversation, as with `/clear`."""


class ChoiceChanged(_Event, frozen=True, tag="choice_changed"):
    """A setting was changed inside the CLI, as when an approved plan ends plan mode."""

    setting: str  # "model" or "permission_mode"
    value: str


class AgentWarning(_Event, frozen=True, tag="warning"):
    message: str


class Done(ComparedWithoutDescription, _Event, frozen=True, tag="done"):
    interrupted: bool = False
    fork_point: str = ""  # This names the turn's end for `Options.fork_at`, if the CLI can fork.
    goes_on: bool = False  # A sub-agent is still at work, so the work has not ended.

    def _compared(self) -> tuple[object, ...]:
        """Programs compare with `Done()`, so the fork point is left out as a description is."""
        return (self.interrupted,)


ErrorKind = Literal["provider", "login", "start", "conversation_lost", "line_too_long"]
# No parser gives "death" or "stall", which only the owner of the process can see.
Cause = Literal["usage_limit", "outage", "login", "context_full", "death", "stall", "other"]


class AgentError(ComparedWithoutDescription, _Event, frozen=True, tag="error"):
    """The turn failed. With `start` and `conversation_lost`, no turn could begin."""

    message: str
    kind: ErrorKind = "provider"
    cause: Cause = "other"
    resets_at: float | None = None  # A limit ends at these epoch seconds, if the CLI says exactly.

    def __post_init__(self) -> None:
        if self.kind == "login":
            force_setattr(self, "cause", "login")

    def _compared(self) -> tuple[object, ...]:
        """Programs compare with an error that has only these, so the others are left out."""
        return (self.message, self.kind)


class Unknown(_Event, frozen=True, tag="unknown"):
    """A line that means nothing to us: a new type of message, a banner, bad UTF-8."""

    line: str


AgentEvent = (
    SessionStart
    | MessageTaken
    | MessageRefused
    | TextDelta
    | TextWithdrawn
    | Thinking
    | ToolUse
    | ToolResult
    | ApprovalRequest
    | ApprovalClosed
    | Usage
    | ConversationCleared
    | ChoiceChanged
    | AgentWarning
    | Done
    | AgentError
    | Unknown
)
