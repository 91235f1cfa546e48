"""The routes that archive sessions, remove several, and empty the trash."""

from ...policy.callers import Asker
from ...service.sessions.tidier import ArchiveRequest, Archiving, RemovalRequest, Removals
from ...service.sessions.trash import EmptyRequest, TrashListing
from ..api import Api, route
from ..operations import SESSION


@route("POST", SESSION + "/archive")
async def archive(api: Api, asker: Asker, id: str, body: ArchiveRequest) -> Archiving:
    """Hide the session, end its idle agent and put its worktree away. All of its work stays."""
    return await api.service.tidier.archive(id, body, asker)


@route("POST", SESSION + "/unarchive")
async def unarchive(api: Api, id: str) -> Archiving:
    """List the session again, and remake its worktree if that is gone."""
    return await api.service.tidier.unarchive(id)


@route("POST", "/v1/remove")
async def remove_sessions(api: Api, asker: Asker, body: RemovalRequest) -> Removals:
    """Remove the sessions that are named, or those unused for so long. Each has a result."""
    return await api.service.tidier.remove(body, asker)


@route("GET", "/v1/trash")
async def trash(api: Api) -> TrashListing:
    """What `archive` and `rm` have moved to the trash, the oldest first."""
    return await api.service.tidier.trash.listing()


@route("POST", "/v1/trash/empty")
async def empty_trash(api: Api, body: EmptyRequest) -> TrashListing:
    """Delete the entries that are named, for good. The answer has those that are left."""
    return await api.service.tidier.trash.empty(body)
