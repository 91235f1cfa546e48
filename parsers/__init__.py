"""Turns each CLI's output into `AgentEvent`s, and our commands into its input. No I/O."""

from .base import Checkpoint as Checkpoint
from .base import Parser as Parser
from .claude import ClaudeParser
from .codex import CodexParser
from .commands import Decision, Image, NotSupportedError, Options, Prompt
from .events import (
    AgentError,
    AgentEvent,
    AgentWarning,
    ApprovalClosed,
    ApprovalRequest,
    ConversationCleared,
    Done,
    MessageRefused,
    MessageTaken,
    Question,
    SessionStart,
    TextDelta,
    TextWithdrawn,
    Thinking,
    ToolResult,
    ToolUse,
    Unknown,
    Usage,
)
from .lines import MAX_LINE_BYTES

PARSERS: dict[str, type[Parser]] = {"claude": ClaudeParser, "codex": CodexParser}

__all__ = [
    "MAX_LINE_BYTES",
    "AgentError",
    "AgentEvent",
    "AgentWarning",
    "ApprovalClosed",
    "ApprovalRequest",
    "ClaudeParser",
    "CodexParser",
    "ConversationCleared",
    "Decision",
    "Done",
    "Image",
    "MessageRefused",
    "MessageTaken",
    "NotSupportedError",
    "Options",
    "Prompt",
    "Question",
    "SessionStart",
    "TextDelta",
    "TextWithdrawn",
    "Thinking",
    "ToolResult",
    "ToolUse",
    "Unknown",
    "Usage",
]
