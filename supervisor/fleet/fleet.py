"""This host as a member of a fleet."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
import structlog
import trio

from ..errors import (
    FleetDownError,
    ForbiddenError,
    HostDownError,
    LongwatchError,
    MissingError,
    UnsupportedError,
    error_for,
)
from ..host_names import check_host_name
from ..service.host_schemas import HostFacts, HostView
from ..service.service import Service
from . import streams, subjects
from .link import Link
from .membership import Membership
from .tunnel import Exchange, Head
from .tunnel_server import App, TunnelServer

LOOK_SECONDS = 2.0  # A host that has not answered by then is listed as silent.
HOSTS_ASKED_AT_ONCE = 64
RETRY_SECONDS = 1.0
MAX_ANSWER_BYTES = 256 * 1024 * 1024

T = TypeVar("T")
log = structlog.get_logger()


class Fleet:
    """Owns the link to the server, and all that this host does over it."""

    def __init__(
        self, membership: Membership, service: Service, app: App, nursery: trio.Nursery
    ) -> None:
        """`app` is this daemon's own API, which serves other hosts."""
        self.membership, self.name, self.service = membership, membership.name, service
        self.link = Link(membership, lambda packet: self._tunnels.take(packet))
        self._tunnels = TunnelServer(self.link, lambda: self.membership, app, nursery)
        nursery.start_soon(self.link.run)
        nursery.start_soon(self._tunnels.sweep)
        nursery.start_soon(self.keep_doing, "telling the fleet of this host", self._introduce)

    def describe(self) -> list[str]:
        """Its state and then its faults, for `longwatch status`."""
        state, role = (
            self.link.state,
            "a control host" if self.membership.is_control else "a worker",
        )
        if not state.server:
            return [f"{self.name}, {role}, not connected", state.fault]
        return [f"{self.name}, {role}, connected to {state.server} (nats-server {state.version})"]

    async def keep_doing(self, what: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` again and again while there is a connection, whatever it raises."""
        last_fault = ""
        while True:
            await self.link.connected()
            try:
                await work()
                last_fault = ""
            except Exception as error:  # No session may feel a fault of the fleet.
                is_expected = isinstance(error, FleetDownError | OSError)
                if str(error) != last_fault and (self.link.state.server or not is_expected):
                    log.error(
                        "fleet work failed", what=what, error=str(error), exc_info=not is_expected
                    )
                last_fault = str(error)
                await trio.sleep(RETRY_SECONDS)

    async def _introduce(self) -> None:
        """The server keeps this, so that a host that is off is still known."""
        state = self.link.state
        facts = msgspec.json.encode(await self.own_facts())
        await streams.store(self.link, subjects.entry(subjects.HOSTS, self.name), facts)
        while self.link.state is state:
            await self.link.changed()

    async def own_facts(self) -> HostFacts:
        facts = await self.service.host_facts()
        return msgspec.structs.replace(
            facts, name=self.name, protocol=subjects.PROTOCOL, is_control=self.membership.is_control
        )

    # What only a control host can do

    def check_control(self) -> None:
        if not self.membership.is_control:
            raise ForbiddenError(
                f"{self.name} is a worker, and only a host that was invited with --control can "
                "see or command others"
            )

    async def members(self) -> dict[str, HostFacts]:
        """What each host last said of itself. One that has yet to join has only its name."""
        self.check_control()
        everyone = subjects.entry(subjects.HOSTS, "*")
        found = streams.scan(self.link, subjects.stream_of(subjects.HOSTS), everyone)
        listed = [_facts_in(stored) async for stored in found]
        return {facts.name: facts for facts in sorted(listed, key=lambda facts: facts.name)}

    async def member(self, host: str) -> HostFacts:
        self.check_control()
        key = subjects.entry(subjects.HOSTS, host)
        if stored := await streams.last(self.link, subjects.stream_of(subjects.HOSTS), key):
            return _facts_in(stored)
        known = ", ".join(list(await self.members())[:20])
        raise MissingError(f"the fleet has no host {host}; it has {known}")

    async def hosts(self) -> list[HostView]:
        """Each host is asked now, so that whether it is up does not depend on any clock."""
        members, views = await self.members(), dict[str, HostView]()
        limiter = trio.CapacityLimiter(HOSTS_ASKED_AT_ONCE)

        async def look(known: HostFacts) -> None:
            facts, fault = known, f"it did not answer within {LOOK_SECONDS:g} s"
            async with limiter:
                with trio.move_on_after(LOOK_SECONDS):
                    try:
                        facts, fault = await self.call(known.name, "GET", "/v1/host", HostFacts), ""
                    except LongwatchError as error:
                        fault = str(error) if known.version else "it has not joined yet"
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
            except HostDownError:
                with contextlib.suppress(FleetDownError):
                    await self.member(host)  # A name that was mistyped is no host that is off.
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
        async with self.exchange(host, head, _once(body)) as exchange:
            answer = await exchange.read(MAX_ANSWER_BYTES)
        try:
            if exchange.response.status < 400:
                return msgspec.json.decode(answer or b"null", type=kind)
            problem = msgspec.json.decode(answer, type=_Problem)
        except msgspec.DecodeError as error:
            raise UnsupportedError(
                f"the answer of host {host} is not understood: {error}"
            ) from None
        raise error_for(problem.code, problem.detail)


class _Problem(msgspec.Struct):
    code: str
    detail: str


async def _once(body: object) -> AsyncIterator[bytes]:
    yield b"" if body is None else msgspec.json.encode(body)


def _facts_in(stored: streams.Stored) -> HostFacts:
    """A worker writes its own entry, so only the subject says whose it is."""
    name = stored.subject.rpartition(".")[2]
    try:
        return msgspec.structs.replace(msgspec.json.decode(stored.data, type=HostFacts), name=name)
    except msgspec.DecodeError:
        return HostFacts(name=name)
