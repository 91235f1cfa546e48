"""What the service needs of the fleet. It is only a description, so no fleet is imported."""

from collections.abc import AsyncIterable, Mapping
from datetime import datetime
from typing import NamedTuple, Protocol, TypeVar

from ...errors import ConflictError
from ..schemas import NewMessage, NewSession
from .host_schemas import HostFacts, LetterView

T = TypeVar("T")


class Letters(Protocol):
    async def post(
        self,
        host: str,
        session: NewSession,
        message: NewMessage | str,
        *,
        chat: str = "",
        made_at: datetime | None = None,
    ) -> LetterView:
        """In place of a message, an id asks only that the session be made."""

    async def check(self, host: str, session: NewSession) -> None:
        """Refuse what no member could take."""

    def find(self, session: str, message_id: str) -> LetterView | None: ...
    def of_session(self, session: str) -> list[LetterView]: ...
    async def await_arrival(self, letter_id: str, seconds: float) -> LetterView: ...
    async def cancel(self, letter_id: str) -> LetterView: ...


class Peers(Protocol):
    @property
    def name(self) -> str: ...

    async def known_members(self) -> Mapping[str, HostFacts]: ...

    async def call(
        self,
        host: str,
        method: str,
        path: str,
        kind: type[T],
        body: object | AsyncIterable[bytes] = None,
        query: Mapping[str, object] | None = None,
        chat: str = "",
    ) -> T: ...


class OtherHosts(NamedTuple):
    peers: Peers
    outbox: Letters


def require(others: OtherHosts | None) -> OtherHosts:
    if not others:
        raise ConflictError("this host is no control host of a fleet; see `longwatch fleet --help`")
    return others


class NeverArrivedError(ConflictError):
    """The message reached no session, so no turn will tell of it."""
