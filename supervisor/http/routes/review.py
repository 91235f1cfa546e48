"""The routes that show what a session changed, take it back, and land it."""

import json
from typing import Annotated

from msgspec import Meta
from starlette.responses import Response

from longwatch.store.records import Review
from longwatch.store.setbacks import stopped_by

from ...policy.callers import Asker
from ...service import schemas
from ...service.review.change_schemas import ChangeSet, TurnChangesPage
from ...service.review.lander import Landed, LandRequest
from ...service.review.origins import WorktreeOrigin
from ...service.review.reviews import ReviewList, ReviewRequest
from ...service.review.scorecards import Scorecard
from ..api import Api, route
from ..operations import SANDBOXED, SESSION, Limit
from ..parcels import LargeResponse

Turn = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=60)]
PATCH_TYPE = "text/x-diff"
STOPPING_SECONDS = 10


@route("GET", SESSION + "/changes")
async def get_changes(
    api: Api,
    id: str,
    turn: Turn | None = None,
    stat: bool = False,
    path: tuple[str, ...] = (),
    against: str | None = None,
) -> ChangeSet:
    """The files that differ from the base or from another session's, or that one turn changed."""
    return await api.service.changes.describe(id, turn=turn, paths=path, stat=stat, against=against)


@route("GET", SESSION + "/changes/turns")
async def list_turn_changes(
    api: Api, id: str, limit: Limit = 100, after: str | None = None
) -> TurnChangesPage:
    """A page of turns, with how much each changed."""
    return await api.service.changes.turns(id, limit, after)


@route("GET", SESSION + "/diff", produces=PATCH_TYPE)
async def get_diff(
    api: Api,
    id: str,
    turn: Turn | None = None,
    full: bool = False,
    path: tuple[str, ...] = (),
    against: str | None = None,
) -> Response:
    """The same changes as a patch that `git apply` takes. With `full`, no file is cut."""
    changes = api.service.changes
    if full:
        file, notes = await changes.full_patch(id, turn=turn, paths=path, against=against)
        response, cut = LargeResponse(file, 200, PATCH_TYPE), 0
    else:
        patch = await changes.patch(id, turn=turn, paths=path, against=against)
        response = LargeResponse(patch.data, 200, PATCH_TYPE)
        notes, cut = patch.notes, len(patch.cut)
    response.headers.update(SANDBOXED)
    response.headers["Longwatch-Cut-Files"] = str(cut)
    response.headers["Longwatch-Notes"] = json.dumps(notes)
    return response


@route("GET", SESSION + "/scorecard")
async def get_scorecard(api: Api, id: str) -> Scorecard:
    """Its last check and review, its lines, its time and its cost."""
    return await api.service.scorecard(id)


@route("POST", SESSION + "/reviews", 202)
async def start_review(api: Api, asker: Asker, id: str, body: ReviewRequest) -> Review:
    """Have a fresh agent review the session's changes. A repeated id starts nothing."""
    return await api.service.reviews.start(id, body, asker)


@route("GET", SESSION + "/reviews")
async def list_reviews(api: Api, id: str) -> ReviewList:
    """The session's reviews, newest first."""
    return await api.service.reviews.of_session(id)


@route("GET", SESSION + "/reviews/{review:path}")
async def get_review(api: Api, id: str, review: str, timeout: Seconds = 0) -> Review:
    """One review. It waits so long for one that is under way."""
    return await api.service.reviews.get(id, review, timeout)


@route("DELETE", SESSION + "/reviews/{review:path}")
async def cancel_review(api: Api, id: str, review: str, by: schemas.Label = "api") -> Review:
    """End a review that is under way, with no verdict."""
    await api.service.reviews.call_off(id, stopped_by(by), review)
    return await api.service.reviews.get(id, review, STOPPING_SECONDS)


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


@route("POST", SESSION + "/issue", 202)
async def take_issue(api: Api, id: str, body: schemas.IssueRequest) -> schemas.Receipt:
    """Send the session an issue of its forge. Its work is pushed, and gets a pull request."""
    return await api.service.forge.pulls.take_issue(id, body)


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
