"""The child process that holds the connection to the server.

nats-py runs only on asyncio, so it is kept out of the daemon. The bridge decides nothing and
remembers nothing, and may be killed at any time. It ends when its stdin does.
"""

import asyncio
import contextlib
import random
import sys

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.errors import ServiceUnavailableError

from ..errors import FleetDownError
from . import connecting, frames, subjects
from .frames import Fetch, Outcome, Packet, Request, State
from .membership import Membership

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 2.0


class Bridge:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._client: Client | None = None
        self._consumers: dict[tuple[str, str], JetStreamContext.PullSubscription] = {}
        self._calls: set[asyncio.Task[None]] = set()

    async def stay_connected(self) -> None:
        servers, delay = self._membership.servers, FIRST_RETRY_SECONDS
        while True:
            for server in random.sample(servers, len(servers)):
                try:
                    await self._use(server)
                    fault, delay = f"the connection to {server} was lost", FIRST_RETRY_SECONDS
                except (FleetDownError, nats.errors.Error, OSError) as error:
                    fault = str(error)
                _tell(State(fault=fault))
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, LONGEST_RETRY_SECONDS)

    async def _use(self, server: str) -> None:
        closed = asyncio.Event()

        async def on_close() -> None:
            closed.set()

        async def on_message(message: Msg) -> None:
            _tell(_packet(message))

        client = await connecting.connect(self._membership, server, on_close)
        try:
            await client.subscribe(subjects.tunnel(self._membership.name), cb=on_message)
            if self._membership.is_control:
                await client.subscribe(subjects.entry(subjects.HOSTS, "*"), cb=on_message)
            await client.flush(connecting.CONNECT_SECONDS)
            self._client, self._consumers = client, {}
            _tell(State(server, connecting.version_of(client)))
            await closed.wait()
        finally:
            self._client = None
            for call in self._calls:  # The daemon fails them all when it hears of the new state.
                call.cancel()
            with contextlib.suppress(nats.errors.Error, OSError):
                await asyncio.wait_for(client.close(), 1)

    def take(self, frame: frames.ToBridge) -> None:
        if client := self._client:
            self._calls.add(call := asyncio.create_task(self._carry_out(client, frame)))
            call.add_done_callback(self._calls.discard)
        elif not isinstance(frame, Packet):
            _tell(Outcome(frame.number, failure="the connection was lost"))

    async def _carry_out(self, client: Client, frame: frames.ToBridge) -> None:
        if isinstance(frame, Packet):
            with contextlib.suppress(nats.errors.Error, OSError):
                await client.publish(frame.subject, frame.data, headers=frame.headers or None)
            return
        try:
            outcome = Outcome(frame.number, await self._answer(client, frame))
        except (nats.errors.NoRespondersError, ServiceUnavailableError):
            outcome = Outcome(frame.number, failure=frames.NOBODY_LISTENS)
        except TimeoutError:
            outcome = Outcome(frame.number, failure=frames.TIMED_OUT)
        except (nats.errors.Error, OSError) as error:
            outcome = Outcome(frame.number, failure=str(error) or type(error).__name__)
        _tell(outcome)

    async def _answer(self, client: Client, frame: Request | Fetch) -> Packet | None:
        if isinstance(frame, Request):
            asked = frame.packet
            return _packet(
                await client.request(
                    asked.subject, asked.data, frame.seconds, headers=asked.headers or None
                )
            )
        if (key := (frame.stream, frame.consumer)) not in self._consumers:
            inbox = f"{subjects.inbox(self._membership.name)}.".encode()
            self._consumers[key] = await client.jetstream().pull_subscribe_bind(
                frame.consumer, frame.stream, inbox
            )
        try:
            return _packet((await self._consumers[key].fetch(1, frame.seconds))[0])
        except TimeoutError:
            return None


def _packet(message: Msg) -> Packet:
    return Packet(message.subject, bytes(message.data), message.headers or {}, message.reply)


def _tell(frame: frames.FromBridge) -> None:
    """It blocks while the daemon is behind, which is what holds the server back."""
    sys.stdout.buffer.write(frames.framed(frame))
    sys.stdout.buffer.flush()


async def main() -> None:
    stdin = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(stdin)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    async def receive() -> bytes:
        return await stdin.readexactly(int.from_bytes(await stdin.readexactly(frames.LENGTH_BYTES)))

    bridge = Bridge(msgspec.msgpack.decode(await receive(), type=Membership))
    decoder = msgspec.msgpack.Decoder(frames.ToBridge)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(bridge.stay_connected())
        while True:
            bridge.take(decoder.decode(await receive()))


if __name__ == "__main__":
    asyncio.run(main())  # The end of stdin raises, which nobody is left to hear.
