"""Claude Code, as one long-lived `claude -p` process that speaks stream-json."""

from .parser import ClaudeParser

__all__ = ["ClaudeParser"]
