"""Codex, as one `codex app-server` process that speaks JSON-RPC and holds one thread."""

from .parser import TOOL_INPUTS, CodexParser

__all__ = ["TOOL_INPUTS", "CodexParser"]
