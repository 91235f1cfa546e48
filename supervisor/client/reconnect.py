"""Rides through a daemon's restart or crash."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from ..errors import FleetDownError, HostDownError, LongwatchError, UnavailableError
from .autostart import PATIENCE_SECONDS, WAITING, ensure_daemon, is_unattended, may_start
from .transport import ApiError, DisconnectedError, Json, Transport, session_path

MENTION_AFTER_SECONDS = 2
# After a crash, whoever runs the daemon gets this long to bring it back before we do.
REVIVE_AFTER_SECONDS = 15
REVIVE_UNATTENDED_SECONDS = 0.5

_CUTS = (FleetDownError.code, HostDownError.code)

T = TypeVar("T")


def is_passing(error: LongwatchError) -> bool:
    return isinstance(error, DisconnectedError) or error.status == UnavailableError.status


class _Outage:
    """One absence of the daemon. An onlooker waits for ever, and never starts a daemon."""

    def __init__(self, client: Transport, *, is_onlooker: bool = False) -> None:
        self._client, self._is_onlooker = client, is_onlooker
        self._since = time.monotonic()
        self._mentioned = False

    def wait(self, error: LongwatchError) -> None:
        client, waited = self._client, time.monotonic() - self._since
        has_own_limit = self._is_onlooker or client.deadline < math.inf
        is_cut = client.has_reached_a_host and error.code in _CUTS
        if not (is_cut or is_passing(error)) or (waited > PATIENCE_SECONDS and not has_own_limit):
            raise error
        if waited > MENTION_AFTER_SECONDS and not self._mentioned:
            client.tell(f"{error}; waiting, while its work goes on there" if is_cut else WAITING)
            self._mentioned = True
        patience = REVIVE_UNATTENDED_SECONDS if is_unattended(client) else REVIVE_AFTER_SECONDS
        if waited > patience and not self._is_onlooker:
            revive(client)
        time.sleep(client.time_left(min(0.05 + waited / 10, 1)))


def revive(client: Transport) -> None:
    """Start a daemon in place of one that crashed. One that was shut down stays so."""
    if client.starts_daemon and client.has_crashed and may_start(client):
        ensure_daemon(client, check_config=False)


def retrying(client: Transport, request: Callable[[], T]) -> T:
    """For a request that is safe to repeat."""
    return counting_attempts(client, lambda _: request())


def counting_attempts(client: Transport, request: Callable[[bool], T]) -> T:
    """As `retrying`. The request is told whether an earlier attempt may have had its effect."""
    outage = None
    while True:
        try:
            return request(outage is not None)
        except (DisconnectedError, ApiError) as error:
            outage = outage or _Outage(client)
            outage.wait(error)


def await_daemon(client: Transport) -> None:
    retrying(client, lambda: client.get("/v1/ready"))


def read(client: Transport, path: str) -> Json:
    return retrying(client, lambda: client.get(path))


def follow(
    client: Transport, session: str, cursor: str, *, is_onlooker: bool = False
) -> Iterator[Json]:
    """Every event of a session after the cursor, once."""
    path = session_path(session, "events")
    return (event for _, event in follow_stream(client, path, cursor, is_onlooker=is_onlooker))


def follow_stream(
    client: Transport, path: str, cursor: str | None, *, is_onlooker: bool = False
) -> Generator[tuple[str, Json]]:
    """Every event after the cursor, once, with its id."""
    outage = None
    while True:
        try:
            for position, event in client.events(path, cursor):
                cursor, outage = position, None
                if event and position:
                    yield position, event
            error: LongwatchError = DisconnectedError("the daemon ended the stream")
        except (DisconnectedError, ApiError) as raised:
            error = raised
        outage = outage or _Outage(client, is_onlooker=is_onlooker)
        outage.wait(error)
