"""Who makes a request."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from .standing import Restraint, Standing

AGENT = "an agent's own process"
TOOL = "an MCP client"


class Asker(NamedTuple):
    """Who makes a request. With the defaults, it is the owner."""

    find_pid: Callable[[], int | None] = lambda: None  # It blocks, so it is called only if needed.
    confined_in: str = ""  # It came through the gate of this session.
    chat: str = ""  # This names the chat service that the request came through.
    restraint: Restraint | None = None  # It was found earlier, for work that starts later.
    via: Literal["", "socket", "tcp", "fleet"] = ""  # It is empty within the daemon.
    # For a session that a chat did not start, this finds what the channel's own would have.
    channel: Callable[[], Awaitable[Standing]] | None = None
    tool: str = ""  # It came through an MCP server, which says this of itself.


OWNER = Asker()
