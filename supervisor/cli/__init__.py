"""The `longwatch` command. It is a client of the HTTP API.

To start quickly, its modules import only click and the standard library at the top. A command that
needs more imports it when it runs.
"""

from .group import main

__all__ = ["main"]
