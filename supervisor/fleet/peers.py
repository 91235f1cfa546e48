"""The other hosts of a fleet: which of them are heard from, and requests to them."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from longwatch.parsers.wire import DECODE_ERRORS

from ..config.host_names import check_host_name
from ..errors import FleetDownError, ForbiddenError, HostDownError, UnsupportedError
from ..service.hosts.host_schemas import HostFacts
from .link import Link
from .members import Members
from .membership import Membership
from .tunnel import Exchange, Head, error_of, in_one_piece

MAX_ANSWER_BYTES = 256 * 1024 * 1024

T = TypeVar("T")


class Peers:
    """Owns the list of members, and why each silent one is silent."""

    def __init__(self, membership: Membership, link: Link) -> None:
        self.membership, self.name, self.link = membership, membership.name, link
        self.members = Members(link)
        self.faults: dict[str, str] = {}  # The relay keeps these, by host.
        self.on_absence: Callable[[str, str], None] = lambda host, fault: None

    async def known_members(self) -> dict[str, HostFacts]:
        return await self.members.current()

    def fault_of(self, host: str) -> str:
        """Why the host is not heard from. It is empty if it is."""
        if host == self.name:
            return ""
        if not self.link.state.server:
            return f"the fleet cannot be reached: {self.link.state.fault}"
        if self.members.known and host not in self.members.known:
            return f"{host} is no longer a member"
        return self.faults.get(host, "")

    def check_control(self) -> None:
        if not self.membership.is_control:
            raise ForbiddenError(
                f"{self.name} is a worker, and only a host that was invited with --control can "
                "see or command others"
            )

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
                    self.on_absence(host, str(error))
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
        if not isinstance(body, AsyncIterable):
            body = in_one_piece(b"" if body is None else msgspec.json.encode(body))
        async with self.exchange(host, head, body) as exchange:
            answer = await exchange.read(MAX_ANSWER_BYTES)
        try:
            if exchange.response.status < 400:
                return msgspec.json.decode(answer or b"null", type=kind)
            problem = msgspec.json.decode(answer, type=_Problem)
        except DECODE_ERRORS as error:
            raise UnsupportedError(
                f"the answer of host {host} is not understood: {error}"
            ) from None
        raise error_of(host, problem.code, problem.detail)


class _Problem(msgspec.Struct):
    code: str
    detail: str
