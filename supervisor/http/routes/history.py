"""The routes of what was said: turns, events, search and usage."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from longwatch.store.search.queries import Filters, Grouping, UsageFilters

from ...policy.callers import Asker
from ...service import schemas
from ...service.history.todo_lists import TodoList
from ...service.history.turn_pages import TurnOrder
from ...service.report_schemas import Limits, Report
from ..api import Api, route
from ..operations import SESSION, Limit, Offset
from ..sse import EventStream, all_events


@route("GET", "/v1/events", produces="text/event-stream")
async def follow_all(
    api: Api, request: Request, after: str | None = None, changes: bool = False
) -> Response:
    """The turns that end and the requests that wait, in all sessions, from now or an id."""
    after = request.headers.get("last-event-id") or after
    return EventStream(lambda *_: all_events(api.service, after, with_changes=changes))


@route("GET", "/v1/search")
async def search(
    api: Api,
    asker: Asker,
    q: str,
    filters: Filters,
    limit: Limit = 20,
    after: str | None = None,
    all_hosts: bool = False,
) -> schemas.HitPage:
    """The turns that have all the words, newest first."""
    if await api.service.fan_out.reaches_out(asker, all_hosts, filters.session):
        return await api.service.fan_out.search(q, filters, limit, after)
    return await api.service.search.search(q, filters, limit, after)


@route("GET", "/v1/usage")
async def usage(
    api: Api, asker: Asker, filters: UsageFilters, by: Grouping = "day", all_hosts: bool = False
) -> schemas.UsageReport:
    """Tokens and cost."""
    if await api.service.fan_out.reaches_out(asker, all_hosts, filters.session):
        return await api.service.fan_out.usage(by, filters)
    return await api.service.search.usage(by, filters)


@route("GET", "/v1/report")
async def report(
    api: Api, since: str = "", tz: str | None = None, project: tuple[str, ...] = ()
) -> Report:
    """The work since then by stage, with why each task is there, and what it all cost."""
    return await api.service.reports.since(since, tz, project)


@route("GET", "/v1/limits")
async def limits(api: Api) -> Limits:
    """Each provider's windows of usage, and the daily limit."""
    return api.service.reports.limits()


@route("GET", SESSION + "/turns")
async def list_turns(
    api: Api,
    id: str,
    limit: Limit = 100,
    after: str | None = None,
    order: TurnOrder = "oldest",
    count: bool = False,
    before: Offset | None = None,
) -> schemas.TurnPage:
    """A page of finished turns, with their whole texts."""
    return await api.service.history.turns(id, limit, after, order, count, before)


@route("GET", SESSION + "/turns/{turn}")
async def find_turn(api: Api, id: str, turn: str) -> schemas.TurnPlace:
    """Where a finished turn is, with an answer's number and what it changed."""
    return await api.service.history.find_turn(id, turn)


@route("GET", SESSION + "/events", produces="text/event-stream")
async def follow_events(
    api: Api, request: Request, asker: Asker, id: str, after: str | None = None
) -> Response:
    """The events after `Last-Event-ID` or `after`, or else from the start of the open turn."""
    after = request.headers.get("last-event-id") or after
    return EventStream(partial(api.service.history.follow, id, after, asker=asker))


@route("GET", SESSION + "/todos")
async def todos(api: Api, id: str) -> TodoList:
    """The agent's own to-do list, as it stands now."""
    return await api.service.todo_lists.current(id)
