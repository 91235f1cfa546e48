"""This host as a member of a fleet."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
import structlog
import trio

from longwatch.store.errors import StoreError

from ..config.host_names import check_host_name
from ..errors import (
    FleetDownError,
    ForbiddenError,
    HostDownError,
    LongwatchError,
    UnsupportedError,
)
from ..service.hosts.host_schemas import HostFacts, HostView
from ..service.service import Service
from ..wording.text import one_line, plural
from . import errands, subjects
from .deliveries import Deliverer
from .frames import UNREADABLE, Packet
from .intake import Taker
from .link import Link
from .members import Members
from .membership import Membership
from .outbox import Outbox
from .relay import Relay
from .seat import MAX_MACHINE_CHARS, Seat
from .tunnel import Exchange, Head, error_of
from .tunnel_server import App, TunnelServer

LOOK_SECONDS = 2.0  # A host that has not answered by then is listed as silent.
HOSTS_ASKED_AT_ONCE = 64
RETRY_SECONDS = 1.0
FAULT_SHOWN_SECONDS = 8.0  # A fault that lasts is met again within this.
FAULT_KEPT_SECONDS = 60.0
REINTRODUCE_SECONDS = 60.0  # An agent may have been installed meanwhile.
MAX_ANSWER_BYTES = 256 * 1024 * 1024
NOT_JOINED = "it has not joined yet"

T = TypeVar("T")
log = structlog.get_logger()


class Fleet:
    """Owns the link to the server, and all that this host does over it."""

    def __init__(
        self, membership: Membership, service: Service, app: App, nursery: trio.Nursery
    ) -> None:
        """`app` is this daemon's own API, which serves other hosts."""
        self.membership, self.name, self.service = membership, membership.name, service
        self.link = Link(membership, self._take)
        self._nursery, directory = nursery, Path(service.config.state_dir, "fleet")
        self.seat = Seat(self.link, self.name, directory, service.report)
        self._deliverer = Deliverer(membership, service, directory / "delivered")
        self._taker = Taker(self.link, service, self._deliverer, nursery, self.note_fault)
        self._tunnels = TunnelServer(self.link, membership, app, nursery, self._taker.whereabouts)
        self._introduced_on: object = None  # This is the state of the link at that time.
        self._introduced = trio.Event()
        self._faults: dict[str, tuple[str, float]] = {}  # Each job's last, with its time.
        # Only a control host uses these.
        self._relay = Relay(self, directory / "followed", nursery)
        self.members = Members(self.link, self._relay.follow_members)
        self.outbox = Outbox(self, directory / "outbox", nursery)

    async def start(self, *, has_joined_anew: bool) -> None:
        await self.seat.load(has_joined_anew=has_joined_anew)
        await self._deliverer.recover()
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "telling the fleet of this host": self._introduce,
            "taking mail": self._taker.take_mail,
            "taking tasks": self._take_task,
        }
        if self.membership.is_control:
            await self.outbox.load()
            jobs["listing the hosts"] = self.members.keep_up
            jobs["hearing of letters"] = self.outbox.hear
            jobs["sending letters"] = self.outbox.keep_sending
            jobs["tracing tasks"] = self.outbox.trace_tasks
        for what, work in jobs.items():
            self._nursery.start_soon(self.keep_doing, what, work)
        for background in (self.link.run, self.seat.keep, self._tunnels.sweep, self._watch_slots):
            self._nursery.start_soon(background)

    def _take(self, packet: Packet) -> None:
        if packet.subject.startswith(subjects.entry(subjects.HOSTS, "")):
            self.members.note_introduction(packet.subject)
            self._relay.wake(packet.subject.rpartition(".")[2])
        elif packet.subject != subjects.tunnel(self.name):
            self._nursery.start_soon(self.seat.answer, packet)
        else:
            self._tunnels.take(packet)

    async def _watch_slots(self) -> None:
        with self.service.watching(self._taker.note_change):
            await trio.sleep_forever()

    def fault_of(self, host: str) -> str:
        """Why the host is not heard from. It is empty if it is."""
        if host == self.name:
            return ""
        if not self.link.state.server:
            return f"the fleet cannot be reached: {self.link.state.fault}"
        if self.members.known and host not in self.members.known:
            return f"{host} is no longer a member"
        return self._relay.faults.get(host, "")

    def describe(self) -> list[str]:
        """Its state and then its faults, for `longwatch status`."""
        state, role = self.link.state, "control" if self.membership.is_control else "worker"
        if not state.server:
            return [f"{self.name} ({role}), not connected", state.fault]
        line = f"{self.name} ({role}), connected to {state.server} (nats-server {state.version})"
        if waiting := len(self.outbox.book.under_way()):
            line += f"; {plural(waiting, 'message')} in `longwatch outbox`"
        since = trio.current_time() - FAULT_SHOWN_SECONDS
        return [line, *(f"{what}: {why}" for what, (why, at) in self._faults.items() if at > since)]

    async def keep_doing(self, what: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` again and again while there is a connection, whatever it raises."""
        while True:
            await self.link.connected()
            try:
                await work()
            except Exception as error:  # No session may feel a fault of the fleet.
                self.note_fault(what, error)
                await trio.sleep(RETRY_SECONDS)

    def note_fault(self, what: str, error: Exception) -> None:
        """`status` shows it for a while. One that lasts is logged once."""
        is_bug = not isinstance(error, LongwatchError | StoreError | OSError)
        if not (self.link.state.server or is_bug):
            return
        now = trio.current_time()
        self._faults = {k: v for k, v in self._faults.items() if v[1] > now - FAULT_KEPT_SECONDS}
        if self._faults.get(what, ("",))[0] != str(error):
            log.error("fleet work failed", what=what, error=str(error), exc_info=is_bug)
        self._faults[what] = str(error), now

    async def _take_task(self) -> None:
        """The clerk goes by what this host has said that it can take."""
        if self._introduced_on is self.link.state:
            return await self._taker.take_task()
        with trio.move_on_after(RETRY_SECONDS):
            await self._introduced.wait()

    async def _introduce(self) -> None:
        """The server keeps this, so that a host that is off is still known."""
        state, told = self.link.state, None
        while self.link.state is state:
            facts = await self.own_facts()
            if (facts := msgspec.structs.replace(facts, free_slots=0, is_connected=False)) != told:
                await errands.run(self.link, errands.Introduce(told := facts), object)
                self._introduced_on = state
                self._introduced.set()
                self._introduced = trio.Event()
            with trio.move_on_after(REINTRODUCE_SECONDS):
                if self.link.state is state:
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

    def check_control(self) -> None:
        if not self.membership.is_control:
            raise ForbiddenError(
                f"{self.name} is a worker, and only a host that was invited with --control can "
                "see or command others"
            )

    async def known_members(self) -> dict[str, HostFacts]:
        return await self.members.current()

    async def hosts_as_known(self) -> list[HostView]:
        def view(facts: HostFacts) -> HostView:
            fault = self.fault_of(facts.name) if facts.version else NOT_JOINED
            return HostView.of(facts, facts.name, fault, is_this=facts.name == self.name)

        with contextlib.suppress(FleetDownError):  # Each host then has that as its fault.
            await self.members.current()
        return sorted(map(view, self.members.known.values()), key=lambda host: host.name)

    async def hosts(self) -> list[HostView]:
        """Each host is asked now, so that whether it is up does not depend on any clock."""
        members, views = await self.members.read(), dict[str, HostView]()
        limiter, rivals = trio.CapacityLimiter(HOSTS_ASKED_AT_ONCE), dict[str, str]()

        async def look_for_rival(host: str) -> None:
            with contextlib.suppress(FleetDownError):
                said = (await self.link.request(subjects.rival(host))).data
                rivals[host] = one_line(said.decode(errors="replace"), MAX_MACHINE_CHARS)

        async def look(known: HostFacts) -> None:
            name, facts, fault = known.name, known, f"it did not answer within {LOOK_SECONDS:g} s"
            async with limiter, trio.open_nursery() as nursery:
                nursery.cancel_scope.deadline = trio.current_time() + LOOK_SECONDS
                nursery.start_soon(look_for_rival, name)
                try:
                    facts, fault = await self.call(name, "GET", "/v1/host", HostFacts), ""
                except LongwatchError as error:
                    has_joined = known.version or isinstance(error, UnsupportedError)
                    fault = str(error) if has_joined else NOT_JOINED
            views[name] = msgspec.structs.replace(
                HostView.of(facts, name, fault, is_this=name == self.name),
                invited_for=known.invited_for,
                rival=rivals.get(name),
            )

        async with trio.open_nursery() as nursery:
            for known in members.values():
                nursery.start_soon(look, known)
        return [views[name] for name in members]

    @contextlib.asynccontextmanager
    async def exchange(
        self, host: str, head: Head, body: AsyncIterable[bytes]
    ) -> AsyncIterator[Exchange]:
        """A request to another host's API, once its response has begun."""
        self.check_control()
        exchange = Exchange(self.link, self.membership, check_host_name(host))
        try:
            try:
                await exchange.begin(head, body)
            except HostDownError as error:
                if head.path != "/v1/events":
                    self._relay.note_absence(host, str(error))
                with contextlib.suppress(FleetDownError):
                    await self.members.get(host)  # A name that was mistyped is no host that is off.
                raise
            yield exchange
        finally:
            await exchange.end()

    async def call(
        self,
        host: str,
        method: str,
        path: str,
        kind: type[T],
        body: object = None,
        query: Mapping[str, object] | None = None,
        chat: str = "",
    ) -> T:
        """It raises the error that the other host did."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        head = Head(method, path, urlencode(given, doseq=True).encode(), chat=chat)
        chunks = body if isinstance(body, AsyncIterable) else _once(body)
        async with self.exchange(host, head, chunks) as exchange:
            answer = await exchange.read(MAX_ANSWER_BYTES)
        try:
            if exchange.response.status < 400:
                return msgspec.json.decode(answer or b"null", type=kind)
            problem = msgspec.json.decode(answer, type=_Problem)
        except UNREADABLE as error:
            raise UnsupportedError(
                f"the answer of host {host} is not understood: {error}"
            ) from None
        raise error_of(host, problem.code, problem.detail)


class _Problem(msgspec.Struct):
    code: str
    detail: str


async def _once(body: object) -> AsyncIterator[bytes]:
    yield b"" if body is None else msgspec.json.encode(body)
