"""Codex, as one `codex app-server` process that speaks JSON-RPC and holds one thread."""

from .parser import CodexParser

__all__ = ["CodexParser"]
