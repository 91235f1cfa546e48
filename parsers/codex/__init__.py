"""Codex, as one `codex app-server` process that speaks JSON-RPC and holds one thread."""

from ..jsonrpc import METHOD_NOT_FOUND
from .approvals import COMMAND_APPROVAL, FILE_APPROVAL, PERMISSIONS_APPROVAL, QUESTIONS
from .fates import IGNORED
from .notices import LOGIN_REMEDY
from .offer import ASK_FIRST, PLAN_MODE
from .parser import CodexParser
from .tools import TOOL_INPUTS

__all__ = [
    "ASK_FIRST",
    "COMMAND_APPROVAL",
    "FILE_APPROVAL",
    "IGNORED",
    "LOGIN_REMEDY",
    "METHOD_NOT_FOUND",
    "PERMISSIONS_APPROVAL",
    "PLAN_MODE",
    "QUESTIONS",
    "TOOL_INPUTS",
    "CodexParser",
]
