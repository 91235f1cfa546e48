"""A typed, synchronous client of the daemon. The code is shared with the command line."""

from longwatch.supervisor.client.report_results import Report, Task
from longwatch.supervisor.client.results import (
    Answer,
    Approval,
    Changes,
    Check,
    Event,
    Finding,
    Message,
    PullRequest,
    Question,
    Result,
    Review,
    Session,
    SessionEvent,
    Text,
    TextWithdrawn,
    ToolUse,
    Until,
)
from longwatch.supervisor.client.review_results import (
    ChangedFile,
    Diff,
    Landing,
    QueueEntry,
    Undone,
)
from longwatch.supervisor.client.transport import ApiError, DisconnectedError, TimedOutError
from longwatch.supervisor.client.typed import Client
from longwatch.supervisor.client.work import PersonNeededError
from longwatch.supervisor.errors import LongwatchError

__all__ = [
    "Answer",
    "ApiError",
    "Approval",
    "ChangedFile",
    "Changes",
    "Check",
    "Client",
    "Diff",
    "DisconnectedError",
    "Event",
    "Finding",
    "Landing",
    "LongwatchError",
    "Message",
    "PersonNeededError",
    "PullRequest",
    "Question",
    "QueueEntry",
    "Report",
    "Result",
    "Review",
    "Session",
    "SessionEvent",
    "Task",
    "Text",
    "TextWithdrawn",
    "TimedOutError",
    "ToolUse",
    "Undone",
    "Until",
]
