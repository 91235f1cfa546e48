"""Rides through a daemon's restart or crash."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..errors import LongwatchError
from .autostart import ensure_daemon
from .client import ApiError, Client, DisconnectedError, Json
from .terminal import note

PATIENCE_SECONDS = 120.0
MENTION_AFTER_SECONDS = 2
# After a crash, whoever runs the daemon gets this long to bring it back before we do.
REVIVE_AFTER_SECONDS = 15

T = TypeVar("T")


class _Outage:
    def __init__(self, client: Client, patience: float) -> None:
        self._client, self._patience = client, patience
        self._since = time.monotonic()
        self._mentioned = False

    def wait(self, error: LongwatchError) -> None:
        is_passing = isinstance(error, DisconnectedError) or error.status == 503
        waited = time.monotonic() - self._since
        if not is_passing or waited > self._patience:
            raise error
        if waited > MENTION_AFTER_SECONDS and not self._mentioned:
            note("waiting for the daemon to come back; nothing that it accepted is lost")
            self._mentioned = True
        has_crashed = self._client.socket.exists()  # a shutdown removes it
        if waited > REVIVE_AFTER_SECONDS and has_crashed and self._patience < math.inf:
            ensure_daemon(self._client, check_config=False)
        time.sleep(min(0.05 + waited / 10, 1))


def retrying(client: Client, request: Callable[[], T]) -> T:
    """For a request that is safe to repeat."""
    outage = None
    while True:
        try:
            return request()
        except (DisconnectedError, ApiError) as error:
            outage = outage or _Outage(client, PATIENCE_SECONDS)
            outage.wait(error)


def follow(
    client: Client, session: str, cursor: str, patience: float = PATIENCE_SECONDS
) -> Iterator[Json]:
    """Every event after the cursor, once."""
    outage = None
    while True:
        try:
            for position, event in client.events(session, cursor):
                cursor, outage = position, None
                if event:
                    yield event
            error: LongwatchError = DisconnectedError("the daemon ended the stream")
        except (DisconnectedError, ApiError) as raised:
            error = raised
        outage = outage or _Outage(client, patience)
        outage.wait(error)
