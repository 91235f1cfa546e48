"""The routes of the fleet. `proxy.py` passes on those that are meant for another host."""

from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta
from msgspec.structs import replace

from longwatch.store.journal import SessionEvent

from ...automation.notifications.notices import Notice
from ...policy.callers import Asker
from ...policy.standing import Standing
from ...service.hosts.host_schemas import (
    HostFacts,
    HostList,
    Joining,
    LetterList,
    LetterView,
    NewLetter,
    NextTurn,
    SilentHosts,
)
from ..api import Api, route
from ..operations import SESSION, Limit

if TYPE_CHECKING:
    from ...fleet.outbox import Outbox

LETTER = "/v1/outbox/{id}"
Seconds = Annotated[float, Meta(ge=0, le=60)]
Cursor = Annotated[int, Meta(ge=0, lt=10**15)]


@route("GET", "/v1/host")
async def this_host(api: Api) -> HostFacts:
    """This host's version, agents, projects and free slots."""
    fleet = api.fleet.current
    return await (fleet.own_facts() if fleet else api.service.host_facts())


@route("GET", "/v1/hosts")
async def list_hosts(api: Api, as_known: bool = False) -> HostList:
    """Every host, and whether it answers. With `as_known` none is asked, so no slot is free."""
    fleet = api.fleet.require_control()
    return HostList(await (fleet.hosts_as_known() if as_known else fleet.hosts()))


@route("GET", "/v1/last-seen")
async def last_seen(api: Api) -> SilentHosts:
    """Each host that is not heard from, with its latest sessions as they last were."""
    return SilentHosts(await api.fleet.require_control().sightings.of_silent_hosts())


@route("PUT", "/v1/fleet")
async def join_fleet(api: Api, body: Joining) -> HostFacts:
    """Join the fleet that an invitation is from, at once. Only on the unix socket."""
    return await (await api.fleet.join(body.invitation)).own_facts()


@route("DELETE", "/v1/fleet", 204)
async def leave_fleet(api: Api, force: bool = False) -> None:
    """Forget this host's membership. Only on the unix socket."""
    await api.fleet.leave(force=force)


@route("POST", "/v1/outbox", 202)
async def post_letter(api: Api, asker: Asker, body: NewLetter) -> LetterView:
    """Keep a message for one host, or for any. A repeat with the same ids changes nothing."""
    outbox = _outbox(api)
    return await outbox.post(body.host, body.session, body.message, chat=asker.chat)


@route("GET", "/v1/outbox")
async def list_letters(
    api: Api, session: str | None = None, all: bool = False, limit: Limit = 1000
) -> LetterList:
    """The latest letters, oldest first. Without `all`, those that arrived are left out."""
    book = (outbox := _outbox(api)).book
    await outbox.await_intake(session or "")
    records = book.of_session(session) if session else [*book.records.values()]
    views = (book.view(record) for record in reversed(records))
    wanted = (view for view in views if all or view.needs_attention)
    return LetterList([*islice(wanted, limit)][::-1])


@route("GET", LETTER)
async def get_letter(api: Api, id: str, wait: Seconds = 0, whole: bool = False) -> LetterView:
    """What became of a letter. It waits so many seconds for one that is under way."""
    letter = await (outbox := _outbox(api)).await_arrival(id, wait)
    text = await outbox.whole_text(id) if whole else None
    return replace(letter, text=text or letter.text)


@route("DELETE", LETTER)
async def cancel_letter(api: Api, id: str) -> LetterView:
    """Cancel a letter that no host has taken. One that failed is taken off the list."""
    return await _outbox(api).dismiss(id)


def _outbox(api: Api) -> "Outbox":
    return api.fleet.require_control().outbox


# With the rest, a control host serves Slack, schedules and notifications for this one.


@route("GET", SESSION + "/next-turn")
async def next_turn(api: Api, id: str, after: Cursor, since: datetime | None = None) -> NextTurn:
    """The turn after a cursor. `since`, the time of the one before, outlasts a repair."""
    found = await api.service.history.turn_after(id, str(after), since)
    return NextTurn(*found) if found else NextTurn(None, str(after))


@route("GET", SESSION + "/standing")
async def get_standing(api: Api, id: str) -> Standing:
    """How much the session's agent may do unasked."""
    return await api.service.guard.standing_of(id)


@route("POST", "/v1/notice")
async def compose_notice(api: Api, body: SessionEvent, quotes: bool = False) -> Notice:
    """What a notification would say of one of this host's events. It sends nothing."""
    from ...automation.notifications.composer import compose

    return await compose(api.service, body, quotes=quotes)
