"""Takes letters from the server: all of this host's mail, and tasks while it has room.

Each session's letters form a lane, in which they keep their order. Lanes do not wait for each
other, so neither a large letter nor a full queue holds up another session.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import trio
from trio.lowlevel import ParkingLot

from ..errors import BusyError, DiskError, FleetDownError
from ..service.service import Service
from . import errands
from .deliveries import Deliverer
from .errands import Listing, Look, Piece, Waiting
from .link import Link
from .pace import Pace

EMPTY_SESSION_SECONDS = 3.0  # A session that was made with no message gets its first by then.
HOLD_SECONDS = 1.0  # After a passing fault, a lane waits so long.
LOOK_SECONDS = 1.0
PIECES_AT_ONCE, DELIVERIES_AT_ONCE = 4, 8

Whereabouts = Literal["delivered", "in hand", "unknown"]


class Taker:
    """Owns the lanes, what has arrived of their letters, and the slots promised to tasks."""

    def __init__(
        self,
        link: Link,
        service: Service,
        deliverer: Deliverer,
        nursery: trio.Nursery,
        note_fault: Callable[[str, Exception], None],
    ) -> None:
        self._link, self._service, self._deliverer = link, service, deliverer
        self._nursery, self._note_fault = nursery, note_fault
        self._lanes: dict[str, dict[str, Waiting]] = {}  # The keys are sessions, and then letters.
        self._listed_on: object = None  # The lanes are of this state of the link.
        self._look = Look()
        self._arrived = defaultdict[str, bytearray](bytearray)  # The keys are digests.
        self._promised: list[float] = []  # Each is when an empty session's slot is free again.
        self._without_disk: set[str] = set()
        self._reading = trio.CapacityLimiter(PIECES_AT_ONCE)
        self._delivering = trio.CapacityLimiter(DELIVERIES_AT_ONCE)
        self._changed = ParkingLot()
        self.told_paused: tuple[str, ...] = ()  # The clerk offers no task for these agents.

    def note_change(self, _session: str = "") -> None:
        self._changed.unpark_all()

    async def whereabouts(self, letter_id: str) -> Whereabouts:
        """A control host asks this when the server has lost its record of who took what."""
        if any(letter_id in lane for lane in self._lanes.values()):
            return "in hand"
        return "delivered" if await self._deliverer.has_delivered(letter_id) else "unknown"

    async def take_mail(self) -> None:
        if self._listed_on is not self._link.state:
            while self._lanes:  # The server may have lost its data, so all is listed afresh.
                await self._changed.park()
            self._listed_on = self._link.state
        listing = await errands.run(self._link, self._look if self._lanes else Look(), Listing)
        if not (listing.letters or self._lanes) and listing.next == self._look:
            self._arrived.clear()
            await self._deliverer.sweep()
        self._look = listing.next
        for waiting in listing.letters:
            self._add(waiting)

    async def take_task(self) -> None:
        while not self._has_room():
            with trio.move_on_after(LOOK_SECONDS):
                await self._changed.park()
        if not (await errands.run(self._link, errands.AwaitTask(), bool) and self._has_room()):
            return
        if waiting := await errands.find(self._link, errands.TakeTask(), Waiting):
            self._add(waiting)

    def _has_room(self) -> bool:
        if self._without_disk or self._service.is_leaving:
            return False
        if self._listed_on is not self._link.state:
            return False
        if not set(self._service.paused_providers).issubset(self.told_paused):
            return False
        self._promised = [until for until in self._promised if until > trio.current_time()]
        in_hand = sum(each.is_task for lane in self._lanes.values() for each in lane.values())
        return self._service.free_slots > in_hand + len(self._promised)

    def _add(self, waiting: Waiting) -> None:
        if waiting.session not in self._lanes:
            self._lanes[waiting.session] = {}
            self._nursery.start_soon(self._work_off, waiting.session, self._listed_on)
        self._lanes[waiting.session].setdefault(waiting.id, waiting)

    async def _work_off(self, session: str, state: object) -> None:
        lane = self._lanes[session]
        while lane and self._link.state is state:
            try:
                await self._take(first := next(iter(lane.values())), state)
                del lane[first.id]
                self._arrived.pop(first.digest, None)
                self._without_disk.discard(session)
                self.note_change()
            except Exception as error:  # No session may feel a fault of the fleet.
                if isinstance(error, DiskError):
                    self._without_disk.add(session)
                what = f" to {session}" if isinstance(error, BusyError) else ""
                self._note_fault(f"delivering letters{what}", error)
                if self._link.state is state:
                    await trio.sleep(HOLD_SECONDS)
        del self._lanes[session]
        self._without_disk.discard(session)
        self.note_change()

    async def _take(self, waiting: Waiting, state: object) -> None:
        if self._service.is_leaving:  # A letter that is claimed can no longer be cancelled.
            await trio.sleep_forever()
        if not await self._read(waiting, state):
            return
        async with self._delivering:
            data = bytes(self._arrived[waiting.digest])
            verdict, awaits_message = await self._deliverer.judge(waiting.id, data)
        if awaits_message and waiting.is_task:
            self._promised.append(trio.current_time() + EMPTY_SESSION_SECONDS)
        await errands.run(self._link, errands.Settle(waiting.id, verdict), object)

    async def _read(self, waiting: Waiting, state: object) -> bool:
        """It goes on where it was cut off. It returns False if the letter is no longer ours."""
        arrived, pace = self._arrived[waiting.digest], Pace()
        while True:
            async with self._reading:
                if self._link.state is not state:
                    raise FleetDownError("the connection to the server was made anew")
                began = trio.current_time()
                wanted = errands.Read(waiting.id, waiting.mailed_as, len(arrived), pace.size)
                piece = await errands.find(self._link, wanted, Piece)
            if not piece:
                return False
            pace.note(len(piece.data), trio.current_time() - began)
            arrived += piece.data
            if piece.is_last:
                return True
