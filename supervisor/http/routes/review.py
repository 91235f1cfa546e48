"""The routes that show what a session changed, take it back, and land it."""

import json
from typing import Annotated

from msgspec import Meta
from starlette.responses import Response

from ...policy.callers import Asker
from ...service import schemas
from ...service.review.change_schemas import ChangeSet, TurnChangesPage
from ...service.review.lander import Landed, LandRequest
from ...service.review.origins import WorktreeOrigin
from ..api import Api, route
from ..operations import SANDBOXED, SESSION, Limit
from ..parcels import LargeResponse

Turn = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=60)]
PATCH_TYPE = "text/x-diff"


@route("GET", SESSION + "/changes")
async def get_changes(
    api: Api, id: str, turn: Turn | None = None, stat: bool = False, path: tuple[str, ...] = ()
) -> ChangeSet:
    """The files that differ from the base, or that one turn changed. `path` may be repeated."""
    return await api.service.changes.describe(id, turn=turn, paths=path, stat=stat)


@route("GET", SESSION + "/changes/turns")
async def list_turn_changes(
    api: Api, id: str, limit: Limit = 100, after: str | None = None
) -> TurnChangesPage:
    """A page of turns, with how much each changed."""
    return await api.service.changes.turns(id, limit, after)


@route("GET", SESSION + "/diff", produces=PATCH_TYPE)
async def get_diff(
    api: Api, id: str, turn: Turn | None = None, full: bool = False, path: tuple[str, ...] = ()
) -> Response:
    """The same changes as a patch that `git apply` takes. With `full`, no file is cut."""
    changes = api.service.changes
    if full:
        file, notes = await changes.full_patch(id, turn=turn, paths=path)
        response, cut = LargeResponse(file, 200, PATCH_TYPE), 0
    else:
        patch = await changes.patch(id, turn=turn, paths=path)
        response = LargeResponse(patch.data, 200, PATCH_TYPE)
        notes, cut = patch.notes, len(patch.cut)
    response.headers.update(SANDBOXED)
    response.headers["Longwatch-Cut-Files"] = str(cut)
    response.headers["Longwatch-Notes"] = json.dumps(notes)
    return response


@route("GET", SESSION + "/origin")
async def get_origin(api: Api, id: str) -> WorktreeOrigin:
    """Where the session's worktree came from."""
    return await api.service.origins.describe(id)


@route("POST", SESSION + "/undo")
async def undo(
    api: Api, id: str, body: schemas.UndoRequest, dry_run: bool = False
) -> schemas.Undone:
    """Put a worktree's files back as they were. The agent is told with its next message."""
    return await api.service.sessions.undo(id, body, dry_run=dry_run)


@route("POST", SESSION + "/land")
async def land(api: Api, asker: Asker, id: str, body: LandRequest) -> Landed:
    """Join the merge queue of the session's base, or open a pull request. It lands only once."""
    return await api.service.queue.land(id, body, asker)


@route("GET", SESSION + "/landing")
async def get_landing(api: Api, id: str, timeout: Seconds = 0) -> Landed:
    """What came of the session's last landing. It waits so long for one that is under way."""
    return await api.service.queue.outcome(id, timeout)


@route("DELETE", SESSION + "/landing")
async def cancel_landing(api: Api, id: str, by: schemas.Label = "api") -> schemas.SessionView:
    """Take the session out of the merge queue. Its agent is not stopped."""
    await api.service.queue.cancel(id, by)
    return await api.service.sessions.get_session(id)


@route("GET", "/v1/queue")
async def merge_queue(api: Api) -> schemas.QueueView:
    """The entries of every merge queue, each base's in the order of its line."""
    return await api.service.queue.describe()
