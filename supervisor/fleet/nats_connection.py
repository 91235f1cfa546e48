"""Opens one connection to a server with nats-py, which needs asyncio."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client

from ..errors import FleetDownError
from . import subjects
from .membership import Membership

CONNECT_SECONDS = 5
PING_SECONDS, PINGS_MISSED = 3, 2  # By these a silent server is given up in about 9 seconds.


class KeyRefusedError(FleetDownError):
    pass


async def connect(
    membership: Membership, server: str, on_close: Callable[[], Awaitable[None]] | None = None
) -> Client:
    """It does not connect again by itself, so nothing is ever sent late from a buffer."""
    client, errors = Client(), list[Exception]()

    async def on_error(error: Exception) -> None:
        errors[:] = [error]

    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await client.connect(
                f"tls://{server}",
                name=membership.name,
                tls=ssl.create_default_context(cadata=membership.authority),
                tls_hostname=subjects.TLS_NAME,
                tls_handshake_first=True,
                nkeys_seed_str=membership.seed,
                inbox_prefix=subjects.inbox(membership.name),
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=CONNECT_SECONDS,
                ping_interval=PING_SECONDS,
                max_outstanding_pings=PINGS_MISSED,
                error_cb=on_error,
                closed_cb=on_close,
            )
    except (nats.errors.Error, OSError) as error:
        if "authorization" in str(cause := errors[0] if errors else error).lower():
            refusal = (
                f"the server at {server} refuses this host's key; its membership may be revoked"
            )
            raise KeyRefusedError(refusal) from None
        raise FleetDownError(_explained(server, cause)) from None
    if ((found := client.connected_server_version).major, found.minor) < subjects.OLDEST_SERVER:
        await client.close()
        raise FleetDownError(f"the server at {server} is {too_old(version_of(client))}")
    return client


def version_of(client: Client) -> str:
    found = client.connected_server_version
    return f"{found.major}.{found.minor}.{found.patch}"


def too_old(version: str) -> str:
    oldest = ".".join(map(str, subjects.OLDEST_SERVER))
    return (
        f"nats-server {version}, which can give one task to two hosts; {oldest} or later is needed"
    )


def _explained(server: str, error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server at {server} is not this fleet's: {error.verify_message}"
    if isinstance(error, ConnectionRefusedError):
        return f"nothing listens at {server}; is `longwatch fleet serve` running there?"
    if isinstance(error, TimeoutError):
        return f"the server at {server} did not answer within {CONNECT_SECONDS} s"
    return f"cannot connect to the server at {server}: {str(error) or type(error).__name__}"
