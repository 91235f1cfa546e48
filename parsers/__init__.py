"""Turns each CLI's output into `AgentEvent`s, and our commands into its input. No I/O."""

from .base import Capabilities, Checkpoint, Parser, Variables
from .claude import ClaudeParser
from .codex import CodexParser
from .commands import Decision, Image, NotSupportedError, Options, Prompt
from .descriptions import Description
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
from .registry import PARSERS as PARSERS

__all__ = [
    "MAX_LINE_BYTES",
    "AgentError",
    "AgentEvent",
    "AgentWarning",
    "ApprovalClosed",
    "ApprovalRequest",
    "Capabilities",
    "Checkpoint",
    "ClaudeParser",
    "CodexParser",
    "ConversationCleared",
    "Decision",
    "Description",
    "Done",
    "Image",
    "MessageRefused",
    "MessageTaken",
    "NotSupportedError",
    "Options",
    "Parser",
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
    "Variables",
]
