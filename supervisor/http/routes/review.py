"""The routes that show what a session changed."""

import json
from typing import Annotated

from msgspec import Meta
from starlette.responses import Response

from ...service.review.change_schemas import ChangeSet, TurnChangesPage
from ...service.service import Service
from ..operations import SANDBOXED, SESSION, Limit, Operations
from ..parcels import LargeResponse

Turn = Annotated[int, Meta(ge=1, le=10**9)]
PATCH_TYPE = "text/x-diff"

operations = Operations()
route = operations.add


class ChangeRoutes:
    _service: Service

    @route("GET", SESSION + "/changes")
    async def get_changes(
        self, id: str, turn: Turn | None = None, stat: bool = False, path: tuple[str, ...] = ()
    ) -> ChangeSet:
        """The files that differ from the base, or that one turn changed. `path` may be repeated."""
        return await self._service.changes.describe(id, turn=turn, paths=path, stat=stat)

    @route("GET", SESSION + "/changes/turns")
    async def list_turn_changes(
        self, id: str, limit: Limit = 100, after: str | None = None
    ) -> TurnChangesPage:
        """A page of turns, with how much each changed."""
        return await self._service.changes.turns(id, limit, after)

    @route("GET", SESSION + "/diff", produces=PATCH_TYPE)
    async def get_diff(
        self, id: str, turn: Turn | None = None, full: bool = False, path: tuple[str, ...] = ()
    ) -> Response:
        """The same changes as a patch that `git apply` takes. With `full`, no file is cut."""
        changes = self._service.changes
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
