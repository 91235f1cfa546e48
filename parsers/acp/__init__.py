"""Any agent that speaks version 1 of the Agent Client Protocol, as one process with one session."""

from .parser import AcpParser

__all__ = ["AcpParser"]
