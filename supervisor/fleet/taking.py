"""Takes letters from the server's queues: all of this host's mail, and tasks while it has room."""

import re

import trio

from ..errors import ForbiddenError, UnsupportedError
from ..service.service import Service
from . import letters, signing, streams, subjects
from .frames import Packet
from .letters import FETCH_SECONDS, Letter
from .link import Link, NobodyListensError
from .membership import Membership

RESERVED_SECONDS = 30.0  # A slot is held so long for a task that is won and not yet delivered.
EMPTY_SESSION_SECONDS = 3.0  # A session that was made with no message gets its first by then.
NO_QUEUE_SECONDS = 1.0
NOT_FOR_US_SECONDS = 5.0
LOOK_SECONDS = 1.0


class Taker:
    """Owns the slots that are promised to tasks."""

    def __init__(self, link: Link, membership: Membership, service: Service) -> None:
        self._link, self._membership, self._service = link, membership, service
        self._reserved: dict[str, float] = {}  # By letter, this is when the promise lapses.
        self._changed = trio.Event()
        self.is_held = False  # A letter cannot be delivered now, and a task would wait behind it.

    def note_change(self, _session: str = "") -> None:
        changed, self._changed = self._changed, trio.Event()
        changed.set()

    def release(self, letter_id: str, *, expects_message: bool = False) -> None:
        if self._reserved.pop(letter_id, None) and expects_message:
            self._reserved[letter_id] = trio.current_time() + EMPTY_SESSION_SECONDS
        self.note_change()

    async def take_mail(self) -> None:
        """Whatever is wrong with a letter, its sender is told once this host has won it."""
        if packet := await self._link.fetch(subjects.MAIL, self._membership.name, FETCH_SECONDS):
            await self._claim(packet)

    async def take_task(self, queue: str) -> None:
        while not self._has_room():
            with trio.move_on_after(LOOK_SECONDS):
                await self._changed.wait()
        try:
            packet = await self._link.fetch(subjects.WORK, queue, FETCH_SECONDS)
        except NobodyListensError:  # A control host makes the queue when it hears of this one.
            return await trio.sleep(NO_QUEUE_SECONDS)
        if not packet:
            return
        try:
            _, letter = signing.verify(self._membership, letters.SIGNED_FOR, packet.data, Letter)
        except ForbiddenError:
            return await streams.acknowledge(self._link, packet)
        except UnsupportedError:  # A host of the sender's version may take it.
            return await streams.hand_back(self._link, packet, NOT_FOR_US_SECONDS)
        if not self._has_room():
            return await streams.hand_back(self._link, packet)
        self._reserved[letter.id], is_won = trio.current_time() + RESERVED_SECONDS, False
        try:
            is_won = await self._claim(packet)
        finally:
            if not is_won:
                self.release(letter.id)

    async def _claim(self, packet: Packet) -> bool:
        """A letter that is not acknowledged comes again, here or to another host."""
        if self._service.is_leaving:  # A letter that is won can no longer go elsewhere.
            await streams.hand_back(self._link, packet)
            await trio.sleep_forever()
        letter_id, is_won = packet.headers.get(letters.ID_HEADER, ""), False
        if re.fullmatch("[0-9a-f]{32}", letter_id):  # A worker can have other bytes stored here.
            is_won = await letters.claim(self._link, letter_id, self._membership.name, packet.data)
        await streams.acknowledge(self._link, packet)
        return is_won

    def _has_room(self) -> bool:
        if self.is_held or self._service.is_leaving:
            return False
        now = trio.current_time()
        self._reserved = {key: until for key, until in self._reserved.items() if until > now}
        return self._service.free_slots > len(self._reserved)
