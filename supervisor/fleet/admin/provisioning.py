"""Makes the server's streams and consumers match the fleet's directory. It is safe to repeat."""

import json

from nats.aio.client import Client

from ...errors import FleetDownError
from .. import connecting, subjects
from . import layout
from .directory import FleetDirectory

REQUEST_SECONDS = 5
_STREAM_EXISTS, _KEY_EXISTS = 10058, 10071


async def provision(directory: FleetDirectory) -> None:
    administrator = directory.administrator()
    client = await connecting.connect(administrator, administrator.servers[0])
    try:
        for stream in layout.streams(len(administrator.servers)):
            if not await _ask(
                client, f"$JS.API.STREAM.CREATE.{stream['name']}", stream, _STREAM_EXISTS
            ):
                await _ask(client, f"$JS.API.STREAM.UPDATE.{stream['name']}", stream)
        for host in directory.read().members:
            for name, consumer in layout.consumers(host).items():
                wanted = {"stream_name": name, "config": consumer}
                await _ask(client, f"$JS.API.CONSUMER.CREATE.{name}.{host}", wanted)
            unless_known = {"Nats-Expected-Last-Subject-Sequence": "0"}
            await _ask(client, subjects.entry(subjects.HOSTS, host), {}, _KEY_EXISTS, unless_known)
    finally:
        await client.close()


async def _ask(
    client: Client,
    subject: str,
    body: object,
    expected: int = 0,
    headers: dict[str, str] | None = None,
) -> bool:
    """It returns False for the `expected` error."""
    answer = await client.request(
        subject, json.dumps(body).encode(), REQUEST_SECONDS, headers=headers
    )
    if (error := json.loads(answer.data).get("error")) and error["err_code"] != expected:
        raise FleetDownError(f"the server refused {subject}: {error['description']}")
    return not error
