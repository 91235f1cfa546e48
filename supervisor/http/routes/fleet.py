"""The routes of the fleet. `forwarding` passes on those that are meant for another host."""

from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta
from msgspec.structs import replace
from starlette.requests import Request

from longwatch.store.journal import SessionEvent

from ...automation.notifications.notices import Notice
from ...fleet.switch import FleetSwitch
from ...service.hosts.anywhere import NextTurn
from ...service.hosts.host_schemas import (
    HostFacts,
    HostList,
    Joining,
    LetterList,
    LetterView,
    NewLetter,
)
from ...service.jobs import Jobs, Progress
from ...service.restraints import Standing
from ...service.service import Service
from ..callers import asker_of
from ..operations import SESSION, Limit, Operations

if TYPE_CHECKING:
    from ...fleet.outbox import Outbox

LETTER = "/v1/outbox/{id}"
Seconds = Annotated[float, Meta(ge=0, le=60)]
Cursor = Annotated[int, Meta(ge=0, lt=10**15)]

operations = Operations()
route = operations.add


class FleetRoutes:
    _service: Service
    _fleet: FleetSwitch
    _jobs: Jobs

    @route("GET", "/v1/host")
    async def this_host(self) -> HostFacts:
        """This host's version, agents, projects and free slots."""
        fleet = self._fleet.current
        return await (fleet.own_facts() if fleet else self._service.host_facts())

    @route("GET", "/v1/hosts")
    async def list_hosts(self, as_known: bool = False) -> HostList:
        """Every host, and whether it answers. With `as_known` none is asked, so no slot is free."""
        fleet = self._fleet.require_control()
        return HostList(await (fleet.hosts_as_known() if as_known else fleet.hosts()))

    @route("PUT", "/v1/fleet")
    async def join_fleet(self, body: Joining) -> HostFacts:
        """Join the fleet that an invitation is from, at once. Only on the unix socket."""
        return await (await self._fleet.join(body.invitation)).own_facts()

    @route("DELETE", "/v1/fleet", 204)
    async def leave_fleet(self, force: bool = False) -> None:
        """Forget this host's membership. Only on the unix socket."""
        await self._fleet.leave(force=force)

    @route("POST", "/v1/outbox", 202)
    async def post_letter(self, request: Request, body: NewLetter) -> LetterView:
        """Keep a message for one host, or for any. A repeat with the same ids changes nothing."""
        outbox = self._outbox()
        return await outbox.post(body.host, body.session, body.message, chat=asker_of(request).chat)

    @route("GET", "/v1/outbox")
    async def list_letters(
        self, session: str | None = None, all: bool = False, limit: Limit = 1000
    ) -> LetterList:
        """The latest letters, oldest first. Without `all`, those that arrived are left out."""
        book = (outbox := self._outbox()).book
        await outbox.await_intake(session or "")
        records = book.of_session(session) if session else [*book.records.values()]
        views = (book.view(record) for record in reversed(records))
        wanted = (view for view in views if all or view.needs_attention)
        return LetterList([*islice(wanted, limit)][::-1])

    @route("GET", LETTER)
    async def get_letter(self, id: str, wait: Seconds = 0, whole: bool = False) -> LetterView:
        """What became of a letter. It waits so many seconds for one that is under way."""
        letter = await (outbox := self._outbox()).await_arrival(id, wait)
        text = await outbox.whole_text(id) if whole else None
        return replace(letter, text=text or letter.text)

    @route("DELETE", LETTER)
    async def cancel_letter(self, id: str) -> LetterView:
        """Cancel a letter that no host has taken. One that failed is taken off the list."""
        return await self._outbox().dismiss(id)

    def _outbox(self) -> "Outbox":
        return self._fleet.require_control().outbox

    # With these a control host serves Slack, schedules and notifications for this one.

    @route("GET", SESSION + "/next-turn")
    async def next_turn(self, id: str, after: Cursor, since: datetime | None = None) -> NextTurn:
        """The turn after a cursor. `since`, the time of the one before, outlasts a repair."""
        found = await self._service.turn_after(id, str(after), since)
        return NextTurn(*found) if found else NextTurn(None, str(after))

    @route("GET", SESSION + "/progress")
    async def get_progress(self, id: str, message: str) -> Progress:
        """How far a message has come, with all the rounds of its check."""
        return Progress(*await self._jobs.look(id, message))

    @route("GET", SESSION + "/standing")
    async def get_standing(self, id: str) -> Standing:
        """How much the session's agent may do unasked."""
        return await self._service.guard.standing_of(id)

    @route("POST", "/v1/notice")
    async def compose_notice(self, body: SessionEvent, quotes: bool = False) -> Notice:
        """What a notification would say of one of this host's events. It sends nothing."""
        from ...automation.notifications.composer import compose

        return await compose(self._service, body, quotes=quotes)
