"""The daemon's way to the server: it keeps a bridge running, and passes calls through it."""

import contextlib
import itertools
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable, Mapping

import msgspec
import structlog
import trio
from trio.lowlevel import ParkingLot

from ..errors import FleetDownError
from . import frames, subjects
from .frames import Listen, Outcome, Packet, Request, State
from .membership import Membership

REQUEST_SECONDS = 5.0
BRIDGE_GRACE_SECONDS = 3.0  # A bridge that is later than this with an outcome is replaced.
FIRST_ATTEMPT_SECONDS = 8.0
SLOWEST_BYTES_PER_SECOND = 16_000  # A request gets the time that it needs at this rate.
RESTART_SECONDS = 0.5

log = structlog.get_logger()


class NobodyListensError(FleetDownError):
    pass


class NoAnswerError(FleetDownError):
    """What was asked may still have been done."""


class Link:
    """Owns the bridge's process, the state of its connection, and the calls that are under way."""

    def __init__(self, membership: Membership, on_packet: Callable[[Packet], None]) -> None:
        # The rest of the daemon sees a connection as its state only once that holds the name.
        self.state = self.connection = State(fault="it is connecting")
        self._heard: set[str] = set()
        self._doubted = trio.Event()
        self._membership, self._on_packet = membership, on_packet
        self._bridge: trio.Process | None = None
        self._writing, self._changed, self._has_tried = trio.Lock(), ParkingLot(), trio.Event()
        self._numbers = itertools.count()
        self._calls: dict[int, trio.MemorySendChannel[Outcome]] = {}

    async def run(self) -> None:
        while True:
            try:
                await self._run_bridge()
                self._enter(State(fault="the bridge to the server ended, and is started again"))
            except OSError as error:
                self._enter(State(fault=f"cannot start the bridge to the server: {error}"))
            await trio.sleep(RESTART_SECONDS)

    async def connected(self) -> None:
        while not self.state.server:
            await self.changed()

    async def changed(self) -> None:
        await self._changed.park()

    async def check(self) -> None:
        """Raise the cause if there is no connection. It waits only for the very first attempt."""
        if not self._has_tried.is_set():
            with trio.move_on_after(FIRST_ATTEMPT_SECONDS):
                await self._has_tried.wait()
        if not self.state.server:
            raise FleetDownError(f"the fleet cannot be reached: {self.state.fault}")

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: Mapping[str, str] | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> Packet:
        await self.check()
        return await self._call(Packet(subject, data, {**(headers or {})}), seconds)

    async def ask_clerk(self, data: bytes, seconds: float) -> Packet:
        if not (server := self.connection.server):
            raise FleetDownError(f"the fleet cannot be reached: {self.connection.fault}")
        number = self._membership.servers.index(server) + 1
        return await self._call(
            Packet(subjects.clerk(number, self._membership.name), data), seconds
        )

    async def listen(self, subject: str) -> None:
        if subject not in self._heard:
            self._heard.add(subject)
            with contextlib.suppress(FleetDownError):
                await self._send(Listen(subject))

    async def open(self, connection: State) -> None:
        """This connection holds the host's name."""
        if self.connection is connection:
            await self.listen(subjects.tunnel(self._membership.name))
        if self.connection is connection and self.state is not connection:
            self._show(connection)

    def bar(self, connection: State, fault: str, code: str = "") -> None:
        """This connection does not hold the name. One that did is ended, with its tunnels."""
        barred = State(fault=fault, code=code)
        if self.connection is connection and self.state != barred:
            if self.state is connection and self._bridge:
                self._bridge.kill()
            self._show(barred)

    def doubt_name(self) -> None:
        self._doubted.set()

    async def await_doubt(self, connection: State) -> None:
        """It returns when the name must be asked for again."""
        if self.connection is connection:
            await self._doubted.wait()
        self._doubted = trio.Event()

    async def publish(self, subject: str, data: bytes = b"") -> None:
        """Nothing says whether it arrived."""
        with contextlib.suppress(FleetDownError):
            await self._send(Packet(subject, data))

    async def _call(self, asked: Packet, seconds: float) -> Packet:
        seconds += len(asked.data) // SLOWEST_BYTES_PER_SECOND
        frame = Request(next(self._numbers), seconds, asked)
        self._calls[frame.number], outcomes = trio.open_memory_channel[Outcome](1)
        bridge, outcome = self._bridge, None
        try:
            await self._send(frame)
            with trio.move_on_after(frame.seconds + BRIDGE_GRACE_SECONDS):
                outcome = await outcomes.receive()
        finally:
            self._calls.pop(frame.number, None)
        if not outcome:
            assert bridge
            bridge.kill()
            raise NoAnswerError("the bridge to the server was stuck, and is started again")
        if outcome.failure == frames.NOBODY_LISTENS:
            raise NobodyListensError("the fleet's server is not ready, or has lost its streams")
        if outcome.failure == frames.TIMED_OUT:
            raise NoAnswerError(f"the fleet's server did not answer within {frame.seconds:g} s")
        if outcome.failure:
            raise FleetDownError(f"the fleet cannot be reached: {outcome.failure}")
        assert outcome.packet
        return outcome.packet

    async def _send(self, frame: object) -> None:
        if bridge := self._bridge:
            assert bridge.stdin
            # Half a frame would garble all that follows, so only the time limit can cut it off.
            with trio.move_on_after(BRIDGE_GRACE_SECONDS, shield=True):
                with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                    async with self._writing:
                        return await bridge.stdin.send_all(frames.framed(frame))
            bridge.kill()
        raise FleetDownError("the bridge to the server ended, and is started again")

    async def _run_bridge(self) -> None:
        bridge = self._bridge = await trio.lowlevel.open_process(
            [sys.executable, "-P", "-m", f"{__package__}.bridge"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the daemon.
        )
        assert bridge.stdin and bridge.stdout
        try:
            with contextlib.suppress(FleetDownError):
                await self._send(self._membership)
            async with contextlib.aclosing(_frames_of(bridge.stdout)) as incoming:
                async for frame in incoming:
                    self._take(frame)
        finally:
            self._bridge = None
            bridge.kill()
            with trio.move_on_after(BRIDGE_GRACE_SECONDS, shield=True):  # It must be reaped.
                await bridge.wait()
                await bridge.stdin.aclose()
                await bridge.stdout.aclose()

    def _take(self, frame: frames.FromBridge) -> None:
        if isinstance(frame, Packet):
            self._on_packet(frame)
        elif isinstance(frame, State):
            self._enter(frame)
        elif call := self._calls.pop(frame.number, None):
            call.send_nowait(frame)

    def _enter(self, connection: State) -> None:
        self.connection, self._heard = connection, set()
        self.doubt_name()
        if connection.server:
            self.state = State(fault=f"it is asking {connection.server} for its name")
            return
        for number in list(self._calls):
            self._take(Outcome(number, failure=connection.fault))
        self._show(connection)

    def _show(self, state: State) -> None:
        if state.server:
            log.info("fleet connected", server=state.server, version=state.version)
        elif self.state.server or not self._has_tried.is_set():
            log.warning("fleet cannot be reached", error=state.fault)
        self.state = state
        self._has_tried.set()
        self._changed.unpark_all()


async def _frames_of(stream: trio.abc.ReceiveStream) -> AsyncGenerator[frames.FromBridge]:
    buffer, decoder = bytearray(), msgspec.msgpack.Decoder(frames.FromBridge)
    async for data in stream:
        buffer += data
        start = frames.LENGTH_BYTES
        while len(buffer) >= (end := start + int.from_bytes(buffer[:start])):
            yield decoder.decode(buffer[start:end])
            del buffer[:end]
