"""Claude Code, as one long-lived `claude -p` process that speaks stream-json."""

from .control import PROBE
from .parser import LOGIN_REMEDY, PROTOCOL_ARGUMENTS, ClaudeParser
from .tools import TOOL_KINDS
from .variables import VARIABLES

__all__ = [
    "LOGIN_REMEDY",
    "PROBE",
    "PROTOCOL_ARGUMENTS",
    "TOOL_KINDS",
    "VARIABLES",
    "ClaudeParser",
]
