"""This host as a member of a fleet."""

import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
import trio

from ..background.at_once import at_once
from ..background.health import Description, Fault
from ..errors import FleetDownError, LongwatchError, UnsupportedError
from ..service.hosts.host_schemas import HostFacts, HostView
from ..service.service import Service
from ..wording.text import one_line, plural
from . import errands, subjects
from .deliveries import Deliverer
from .frames import Packet
from .intake import Taker
from .link import Link
from .link_tasks import LinkTasks
from .membership import Membership
from .outbox import Outbox
from .peers import Peers
from .relay import Relay
from .seat import MAX_MACHINE_CHARS, Seat
from .sightings import Sightings
from .tunnel_server import App, TunnelServer

LOOK_SECONDS = 2.0  # A host that has not answered by then is listed as silent.
HOSTS_ASKED_AT_ONCE = 64
RETRY_SECONDS = 1.0
REINTRODUCE_SECONDS = 60.0  # An agent may have been installed meanwhile.
NOT_JOINED = "it has not joined yet"
NEEDS_SERVER = "see that `longwatch fleet serve` runs, and that this host can reach its port"
NEEDS_INVITATION = "join again with a new invitation, or run `longwatch fleet leave`"


class Fleet:
    """Owns the link to the server, and all that this host does over it."""

    def __init__(
        self, membership: Membership, service: Service, app: App, nursery: trio.Nursery
    ) -> None:
        """`app` is this daemon's own API, which serves other hosts."""
        self.membership, self.name, self.service = membership, membership.name, service
        self.link = Link(membership, self._take)
        self._nursery, directory = nursery, Path(service.config.state_dir, "fleet")
        self._tasks = LinkTasks(self.link, service.background.part("fleet"), nursery)
        self.seat = Seat(self.link, self.name, directory, service.report)
        self._deliverer = Deliverer(membership, service, directory / "delivered")
        self._taker = Taker(self.link, service, self._deliverer, nursery, self._tasks.note_fault)
        self._tunnels = TunnelServer(self.link, membership, app, nursery, self._taker.whereabouts)
        self._introduced_on: object = None  # This is the state of the link at that time.
        self._introduced = trio.lowlevel.ParkingLot()
        self._rest = trio.CancelScope()  # Cancelling it has this host tell its facts again.
        # Only a control host uses these.
        self.peers = peers = Peers(membership, self.link)
        self.members = peers.members
        self.outbox = Outbox(peers, service, self._tasks, directory / "outbox", nursery)
        self.sightings = seen = Sightings(peers, directory / "seen", service.report, nursery)
        self._relay = Relay(
            peers, service, self._tasks, self.outbox.book, seen, directory / "followed", nursery
        )

    async def start(self, *, has_joined_anew: bool) -> None:
        await self.seat.load(has_joined_anew=has_joined_anew)
        await self._deliverer.recover()
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "telling the fleet of this host": self._introduce,
            "taking mail": self._taker.take_mail,
            "taking tasks": self._take_task,
        }
        if self.membership.is_control:
            await self.outbox.book.load()
            jobs["listing the hosts"] = self.members.keep_up
            jobs["hearing of letters"] = self.outbox.hear
            jobs["sending letters"] = self.outbox.keep_sending
            jobs["tracing tasks"] = self.outbox.trace_tasks
        for what, work in jobs.items():
            self._nursery.start_soon(self._tasks.keep_doing, what, work)
        for background in (self.link.run, self.seat.keep, self._tunnels.sweep, self._watch_slots):
            self._nursery.start_soon(background)

    def _take(self, packet: Packet) -> None:
        if packet.subject.startswith(subjects.entry(subjects.HOSTS, "")):
            self.members.note_introduction(packet.subject, packet.data)
            self._relay.wake(packet.subject.rpartition(".")[2])
        elif packet.subject != subjects.tunnel(self.name):
            self._nursery.start_soon(self.seat.answer, packet)
        else:
            self._tunnels.take(packet)

    def describe(self) -> Description:
        state, role = self.link.state, "control" if self.membership.is_control else "worker"
        if not state.server:
            remedy = NEEDS_INVITATION if state.code else NEEDS_SERVER
            fault = Fault("", state.fault, remedy, code=state.code)
            return f"{self.name} ({role}), not connected", [fault]
        line = f"{self.name} ({role}), connected to {state.server} (nats-server {state.version})"
        if waiting := len(self.outbox.book.under_way()):
            line += f"; {plural(waiting, 'message')} in `longwatch outbox`"
        return line, ()

    async def _watch_slots(self) -> None:
        def note_change(_session: str) -> None:
            self._taker.note_change()
            if self.service.paused_providers != self._taker.told_paused:
                self._rest.cancel()

        def introduce_again() -> None:
            self._rest.cancel()

        with (
            self.service.hosts.watching(note_change),
            self.service.projects.watching(introduce_again),
        ):
            await trio.sleep_forever()

    async def _take_task(self) -> None:
        """The clerk goes by what this host has said that it can take."""
        if self._introduced_on is self.link.state:
            return await self._taker.take_task()
        with trio.move_on_after(RETRY_SECONDS):
            await self._introduced.park()

    async def _introduce(self) -> None:
        """The server keeps this, so that a host that is off is still known."""
        state, told = self.link.state, None
        while self.link.state is state:
            facts = await self.own_facts()
            if (facts := msgspec.structs.replace(facts, free_slots=0, is_connected=False)) != told:
                await errands.run(self.link, errands.Introduce(told := facts), object)
                self._introduced_on, self._taker.told_paused = state, facts.paused
                self._taker.note_change()
                self._introduced.unpark_all()
            # A pause that nobody waits on ends with no sign.
            with trio.move_on_after(
                LOOK_SECONDS if facts.paused else REINTRODUCE_SECONDS
            ) as self._rest:
                if self.link.state is state and facts.paused == self.service.paused_providers:
                    await self.link.changed()

    async def own_facts(self) -> HostFacts:
        facts = await self.service.host_facts()
        return msgspec.structs.replace(
            facts,
            name=self.name,
            protocol=subjects.PROTOCOL,
            is_control=self.membership.is_control,
            is_connected=self._introduced_on is self.link.state,
            invited_for=self.seat.invited_for,
        )

    # What only a control host can do

    async def hosts_as_known(self) -> list[HostView]:
        def view(facts: HostFacts) -> HostView:
            fault = self.peers.fault_of(facts.name) if facts.version else NOT_JOINED
            return HostView.of(facts, facts.name, fault, is_this=facts.name == self.name)

        with contextlib.suppress(FleetDownError):  # Each host then has that as its fault.
            await self.members.current()
        return sorted(map(view, self.members.known.values()), key=lambda host: host.name)

    async def hosts(self) -> list[HostView]:
        """Each host is asked now, so that whether it is up does not depend on any clock."""
        members = await self.members.read()
        limiter, rivals = trio.CapacityLimiter(HOSTS_ASKED_AT_ONCE), dict[str, str]()

        async def look_for_rival(host: str) -> None:
            with contextlib.suppress(FleetDownError):
                said = (await self.link.request(subjects.rival(host))).data
                rivals[host] = one_line(said.decode(errors="replace"), MAX_MACHINE_CHARS)

        async def look(known: HostFacts) -> HostView:
            name, facts, fault = known.name, known, f"it did not answer within {LOOK_SECONDS:g} s"
            async with limiter, trio.open_nursery() as nursery:
                nursery.cancel_scope.deadline = trio.current_time() + LOOK_SECONDS
                nursery.start_soon(look_for_rival, name)
                try:
                    facts, fault = await self.peers.call(name, "GET", "/v1/host", HostFacts), ""
                except LongwatchError as error:
                    has_joined = known.version or isinstance(error, UnsupportedError)
                    fault = str(error) if has_joined else NOT_JOINED
            return msgspec.structs.replace(
                HostView.of(facts, name, fault, is_this=name == self.name),
                invited_for=known.invited_for,
                rival=rivals.get(name),
            )

        return await at_once(look, members.values())
