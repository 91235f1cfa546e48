"""What holds for an MCP client that is no agent of ours, such as a person's editor.

Its server says with each request what the person gave it. The client then has only the tasks that
were started for that project or folder.
"""

import contextlib
import os

import msgspec

from longwatch.store import Layout, catalog
from longwatch.store.errors import StoreError

from ..errors import BadRequestError
from ..policy.callers import Asker
from ..policy.standing import Restraint
from .schemas import NewSession, Tool


def of(asker: Asker) -> Tool | None:
    try:
        return msgspec.json.decode(asker.tool, type=Tool) if asker.tool else None
    except msgspec.MsgspecError as error:
        raise BadRequestError(f"the header Longwatch-Tool: {error}") from None


def place_of(tool: Tool) -> str:
    return tool.session.project or os.path.realpath(tool.session.cwd or "/")


def owns(layout: Layout, tool: Tool, session_id: str) -> bool:
    """It blocks."""
    with contextlib.suppress(StoreError):
        return catalog.read_meta(layout, session_id).tool_place == place_of(tool)
    return False


def check_start(layout: Layout, tool: Tool, request: NewSession, restraint: Restraint) -> None:
    """It blocks."""
    places = [(s.cwd, s.project, s.worktree, s.base, s.branch) for s in (request, tool.session)]
    if places[0] != places[1] or request.cli_session_id:
        restraint.forbid("choose where a task works; its server's flags do")
    for name in request.after:
        if not owns(layout, tool, name):
            restraint.forbid(f"start a task after {name}, since it has no task of that name")
