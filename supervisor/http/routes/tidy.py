"""The routes that archive sessions, remove several, and empty the trash."""

from ...errors import ChangedError, MissingError
from ...policy.callers import Asker
from ...service.schemas import SessionFilter
from ...service.sessions.tidier import ArchiveRequest, Archiving, RemovalRequest, Removals
from ...service.sessions.tidying_effects import Effects, Tidying
from ...service.sessions.tidying_effects import of as effects_of
from ...service.sessions.trash import EmptyRequest, TrashListing
from ..api import Api, route
from ..operations import SESSION


@route("GET", SESSION + "/effects")
async def tidying_effects(api: Api, asker: Asker, id: str, action: Tidying) -> Effects:
    """What archiving or removing the session would do. It works for a damaged one too."""
    wanted = SessionFilter(ids=id, include_archived=True)
    if not (found := (await api.service.sessions.list_sessions(wanted, 1, None, "id")).sessions):
        raise MissingError(f"there is no session {id[:140]}")
    schedules = (await api.scheduler.list_all(asker)).schedules
    names = [each.name for each in schedules if each.session == id and each.state != "done"]
    return effects_of(action, found[0], names, api.service.sessions.count_awaiting(id))


async def _refuse_other_effects(
    api: Api, asker: Asker, id: str, action: Tidying, key: str | None
) -> None:
    if key and key != (await tidying_effects(api, asker, id, action)).key:
        raise ChangedError("the session has changed since you looked, so nothing was done")


@route("DELETE", SESSION, 204)
async def remove_session(
    api: Api,
    asker: Asker,
    id: str,
    force: bool = False,
    if_unused: bool = False,
    if_effects: str | None = None,
) -> None:
    """End the agent and remove the session. Work in its worktree goes only with `force`."""
    await _refuse_other_effects(api, asker, id, "remove", if_effects)
    await api.service.tidier.delete(id, force=force, if_unused=if_unused)


@route("POST", SESSION + "/archive")
async def archive(
    api: Api, asker: Asker, id: str, body: ArchiveRequest, if_effects: str | None = None
) -> Archiving:
    """Hide the session, end its idle agent and put its worktree away. All of its work stays."""
    await _refuse_other_effects(api, asker, id, "archive", if_effects)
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
