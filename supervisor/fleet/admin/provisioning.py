"""Makes the server's streams and consumers match the fleet's directory. It is safe to repeat."""

import json
from typing import Any

from nats.aio.client import Client

from longwatch.store.records import new_id

from ...errors import FleetDownError
from .. import connecting, subjects
from ..streams import NO_SUCH_MESSAGE, WRONG_LAST_SEQUENCE
from . import layout
from .directory import FleetDirectory, Roll

REQUEST_SECONDS = 5
_STREAM_EXISTS = 10058
_UNLESS_KNOWN = {"Nats-Expected-Last-Subject-Sequence": "0"}


async def provision(directory: FleetDirectory, roll: Roll, server: str) -> None:
    client = await connecting.connect(directory.administrator(), server)
    try:
        for stream in layout.streams(len(roll.servers)):
            name = stream["name"]
            if not await _ask(client, f"$JS.API.STREAM.CREATE.{name}", stream, _STREAM_EXISTS):
                await _ask(client, f"$JS.API.STREAM.UPDATE.{name}", stream)
        for host, member in roll.members.items():
            for name, consumer in layout.consumers(host, is_control=member.is_control):
                subject = f"$JS.API.CONSUMER.CREATE.{name}.{consumer['durable_name']}"
                await _ask(client, subject, {"stream_name": name, "config": consumer})
            await _store_once(client, subjects.entry(subjects.HOSTS, host), {})
        # A revoked host's mail stays, for whoever is next invited under its name.
        bucket = subjects.stream_of(subjects.HOSTS)
        for host in roll.revoked:
            entry = {"filter": subjects.entry(subjects.HOSTS, host)}
            await _ask(client, f"$JS.API.STREAM.PURGE.{bucket}", entry, NO_SUCH_MESSAGE)
        await _store_once(client, subjects.EPOCH, new_id())  # Control hosts wait for this.
    finally:
        await client.close()


async def _store_once(client: Client, subject: str, value: object) -> None:
    await _ask(client, subject, value, WRONG_LAST_SEQUENCE, _UNLESS_KNOWN)


async def _ask(
    client: Client,
    subject: str,
    body: object,
    expected: int = 0,
    headers: dict[str, Any] | None = None,
) -> bool:
    """It returns False for the `expected` error."""
    answer = await client.request(
        subject, json.dumps(body).encode(), REQUEST_SECONDS, headers=headers
    )
    if (error := json.loads(answer.data).get("error")) and error["err_code"] != expected:
        raise FleetDownError(f"the server refused {subject}: {error['description']}")
    return not error
