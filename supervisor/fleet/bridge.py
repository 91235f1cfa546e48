"""The child process that holds the connection to the server.

nats-py runs only on asyncio, so it is kept out of the daemon. The bridge decides nothing and
remembers nothing, and may be killed at any time. It ends when its stdin does.
"""

import asyncio
import contextlib
import random
import secrets
import sys

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from ..background.backoff import Backoff
from ..errors import FleetDownError
from . import frames, nats_connection, subjects
from .frames import Listen, Outcome, Packet, Request, State
from .membership import Membership

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 2.0
LOOK_SECONDS = 1.0


class Bridge:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._client: Client | None = None
        self._calls: set[asyncio.Task[None]] = set()

    async def stay_connected(self) -> None:
        servers = self._membership.servers
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while True:
            for server in random.sample(servers, len(servers)):
                try:
                    await self._use(server)
                    backoff.reset()
                    _tell(State(fault=f"the connection to {server} was lost"))
                except nats_connection.KeyRefusedError as error:
                    _tell(State(fault=str(error), code="key_refused"))
                except (FleetDownError, nats.errors.Error, OSError) as error:
                    _tell(State(fault=str(error)))
            await asyncio.sleep(backoff.next() * random.uniform(0.5, 1))

    async def _use(self, server: str) -> None:
        closed = asyncio.Event()

        async def on_close() -> None:
            closed.set()

        client = await nats_connection.connect(self._membership, server, on_close)
        try:
            line = secrets.token_hex(16)
            await client.subscribe(subjects.line(self._membership.name, line), cb=_pass_on)
            if self._membership.is_control:
                await client.subscribe(subjects.entry(subjects.HOSTS, "*"), cb=_pass_on)
            await client.flush(nats_connection.CONNECT_SECONDS)
            self._client = client
            _tell(State(server, nats_connection.version_of(client), line=line))
            while not client.is_closed:  # nats-py does not call back if its last write fails.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), LOOK_SECONDS)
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
        elif isinstance(frame, Request):
            _tell(Outcome(frame.number, failure="the connection was lost"))

    async def _carry_out(self, client: Client, frame: frames.ToBridge) -> None:
        if not isinstance(frame, Request):
            with contextlib.suppress(nats.errors.Error, OSError):
                if isinstance(frame, Listen):
                    await client.subscribe(frame.subject, cb=_pass_on)
                else:
                    await client.publish(frame.subject, frame.data, headers=frame.headers or None)
            return
        try:
            asked = frame.packet
            answer = await client.request(
                asked.subject, asked.data, frame.seconds, headers=asked.headers or None
            )
            outcome = Outcome(frame.number, _packet(answer))
        except nats.errors.NoRespondersError:
            outcome = Outcome(frame.number, failure=frames.NOBODY_LISTENS)
        except TimeoutError:
            outcome = Outcome(frame.number, failure=frames.TIMED_OUT)
        except (nats.errors.Error, OSError) as error:
            outcome = Outcome(frame.number, failure=str(error) or type(error).__name__)
        _tell(outcome)


async def _pass_on(message: Msg) -> None:
    _tell(_packet(message))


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
