"""This host as a member of a fleet."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
import structlog
import trio

from longwatch.store.errors import StoreError

from ..errors import (
    FleetDownError,
    ForbiddenError,
    HostDownError,
    LongwatchError,
    UnsupportedError,
)
from ..host_names import check_host_name
from ..service.host_schemas import HostFacts, HostView
from ..service.service import Service
from ..text import plural
from . import streams, subjects
from .delivering import Deliverer
from .frames import UNREADABLE, Packet
from .link import Link
from .members import Members
from .membership import Membership
from .outbox import Outbox
from .relay import Relay
from .taking import Taker
from .tunnel import Exchange, Head, error_of
from .tunnel_server import App, TunnelServer

LOOK_SECONDS = 2.0  # A host that has not answered by then is listed as silent.
HOSTS_ASKED_AT_ONCE = 64
RETRY_SECONDS = 1.0
FAULT_SHOWN_SECONDS = 8.0  # A fault that lasts is met again within this.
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
        self._tunnels = TunnelServer(self.link, membership, app, nursery)
        self._nursery, directory = nursery, Path(service.config.state_dir, "fleet")
        self._taker = Taker(self.link, membership, service)
        self._deliverer = Deliverer(
            self.link, membership, service, directory / "delivered", self._taker
        )
        self._introduced_on: object = None  # This is the state of the link at that time.
        self._served: dict[str, trio.CancelScope] = {}  # The keys are queues of tasks.
        self._faults: dict[str, tuple[str, float]] = {}  # Each job's last, with its time.
        # Only a control host uses these.
        self._relay = Relay(self, directory / "followed", nursery)
        self.members = Members(self.link, self._relay.follow_members)
        self.outbox = Outbox(self, directory / "outbox")

    async def start(self) -> None:
        await self._deliverer.recover()
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "telling the fleet of this host": self._introduce,
            "taking mail": self._taker.take_mail,
            "delivering letters": self._deliverer.deliver_next,
        }
        if self.membership.is_control:
            await self.outbox.load()
            jobs["listing the hosts"] = self.members.keep_up
            jobs["hearing of letters"] = self.outbox.hear_next
            jobs["sending letters"] = self.outbox.audit
        for what, work in jobs.items():
            self._nursery.start_soon(self.keep_doing, what, work)
        for background in (self.link.run, self._tunnels.sweep, self._watch_slots):
            self._nursery.start_soon(background)

    def _take(self, packet: Packet) -> None:
        if packet.subject.startswith(subjects.entry(subjects.HOSTS, "")):
            self.members.note_introduction(packet.subject)
            self._relay.wake(packet.subject.rpartition(".")[2])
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
        last_fault = ""
        while True:
            await self.link.connected()
            try:
                await work()
                last_fault = ""
            except Exception as error:  # No session may feel a fault of the fleet.
                is_bug = not isinstance(error, LongwatchError | StoreError | OSError)
                if str(error) != last_fault and (self.link.state.server or is_bug):
                    log.error("fleet work failed", what=what, error=str(error), exc_info=is_bug)
                last_fault = str(error)
                if self.link.state.server:
                    self._faults[what] = last_fault, trio.current_time()
                await trio.sleep(RETRY_SECONDS)

    async def _introduce(self) -> None:
        """The server keeps this, so that a host that is off is still known."""
        state, told = self.link.state, None
        while self.link.state is state:
            facts = await self.own_facts()
            if (facts := msgspec.structs.replace(facts, free_slots=0, is_connected=False)) != told:
                entry = subjects.entry(subjects.HOSTS, self.name)
                await streams.store(self.link, entry, msgspec.json.encode(told := facts))
                self._introduced_on = state
                self._serve_queues({subjects.queue(*kind) for kind in facts.kinds_of_task})
            with trio.move_on_after(REINTRODUCE_SECONDS):
                if self.link.state is state:
                    await self.link.changed()

    def _serve_queues(self, queues: set[str]) -> None:
        async def serve(queue: str, scope: trio.CancelScope) -> None:
            with scope:
                await self.keep_doing("taking tasks", partial(self._taker.take_task, queue))

        for queue in self._served.keys() - queues:
            self._served.pop(queue).cancel()
        for queue in queues - self._served.keys():
            self._served[queue] = scope = trio.CancelScope()
            self._nursery.start_soon(serve, queue, scope)

    async def own_facts(self) -> HostFacts:
        facts = await self.service.host_facts()
        return msgspec.structs.replace(
            facts,
            name=self.name,
            protocol=subjects.PROTOCOL,
            is_control=self.membership.is_control,
            is_connected=self._introduced_on is self.link.state,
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
        limiter = trio.CapacityLimiter(HOSTS_ASKED_AT_ONCE)

        async def look(known: HostFacts) -> None:
            facts, fault = known, f"it did not answer within {LOOK_SECONDS:g} s"
            async with limiter:
                with trio.move_on_after(LOOK_SECONDS):
                    try:
                        facts, fault = await self.call(known.name, "GET", "/v1/host", HostFacts), ""
                    except LongwatchError as error:
                        fault = str(error) if known.version else NOT_JOINED
            views[known.name] = HostView.of(
                facts, known.name, fault, is_this=known.name == self.name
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
