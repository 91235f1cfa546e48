"""Turns each CLI's output into `AgentEvent`s, and our commands into its input. No I/O."""

from .acp import AcpParser
from .base import Checkpoint, Parser, Variables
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
    Cause,
    ChoiceChanged,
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
from .needs import Needs
from .offers import Capabilities, Choice, Chosen, Offer, Window, Work
from .registry import PARSERS as PARSERS

__all__ = [
    "MAX_LINE_BYTES",
    "AcpParser",
    "AgentError",
    "AgentEvent",
    "AgentWarning",
    "ApprovalClosed",
    "ApprovalRequest",
    "Capabilities",
    "Cause",
    "Checkpoint",
    "Choice",
    "ChoiceChanged",
    "Chosen",
    "ClaudeParser",
    "CodexParser",
    "ConversationCleared",
    "Decision",
    "Description",
    "Done",
    "Image",
    "MessageRefused",
    "MessageTaken",
    "Needs",
    "NotSupportedError",
    "Offer",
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
    "Window",
    "Work",
]
