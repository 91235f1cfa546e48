"""Holds this host's name, so that a second machine with the same membership gets nothing.

An invitation can be used twice, and a disk can be cloned with all that is on it. So the name goes
with a key that its holder keeps changing, which leaves every copy with an old one. A restored
backup has an old key too, and is known by its place: the same directory on the same machine.
Neither takes the name from a holder that is connected. A machine that was refused stays so until
it joins again, since it would otherwise take the name whenever the holder restarts.
"""

import contextlib
import secrets
import socket
from pathlib import Path

import psutil
import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import disk
from longwatch.store.errors import StoreError
from longwatch.store.repairs import RepairReporter

from ..config.host_names import NAME_TAKEN
from ..errors import FleetDownError, LongwatchError
from ..wording.text import one_line
from . import errands, subjects
from .errands import Hello, Seating
from .frames import Packet, State
from .link import Link
from .records import SEAT_FILE, Ticket

FILE = "seat.json"
RENEW_SECONDS = 60.0
RETRY_SECONDS = 0.5
GOODBYE_SECONDS = 2.0
MAX_MACHINE_CHARS = 200

log = structlog.get_logger()


class Seat:
    """Owns `fleet/seat.json`, and opens the link to the rest of the daemon once it has the name."""

    def __init__(self, link: Link, name: str, directory: Path, report: RepairReporter) -> None:
        self.invited_for: tuple[str, ...] | None = None
        self._link, self._name, self._file, self._report = link, name, directory / FILE, report
        self._machine = one_line(f"{socket.gethostname()}:{directory.parent}", MAX_MACHINE_CHARS)
        self._held_on = ""  # This is the last connection that had the name.
        self._ticket: Ticket

    async def load(self, *, has_joined_anew: bool) -> None:
        ticket = await to_thread.run_sync(SEAT_FILE.recover, self._file, self._report)
        if ticket and not (has_joined_anew and ticket.lost_to is not None):
            self._ticket = ticket
        else:
            await self._save(_new_ticket())

    async def keep(self) -> None:
        link = self._link
        while True:
            connection, pause = link.connection, RENEW_SECONDS
            try:
                if connection.server:
                    await self._ask(connection)
            except (LongwatchError, StoreError, OSError) as error:
                pause = RETRY_SECONDS
                if self._held_on and isinstance(error, FleetDownError):
                    # Without most of its servers a fleet stores nothing, but still has its tunnels.
                    await link.open(connection)
                else:
                    link.bar(connection, str(error))
            with trio.move_on_after(pause):
                await link.await_doubt(connection)

    async def answer(self, packet: Packet) -> None:
        """The clerk asks whether the holder lives, and a control host who was refused."""
        await self._link.publish(packet.reply, self._machine.encode())

    async def give_up(self) -> None:
        """If the server does not hear this, the name is freed by revoking it."""
        with trio.move_on_after(GOODBYE_SECONDS), contextlib.suppress(LongwatchError):
            await errands.run(self._link, errands.Goodbye(), object)

    async def _ask(self, connection: State) -> None:
        link = self._link
        if self._ticket.lost_to is None:
            if len(keys := self._ticket.keys) == 1:
                with contextlib.suppress(OSError):  # A full disk is no reason to lose the name.
                    await self._save(replace(self._ticket, keys=(*keys, secrets.token_hex(16))))
            place = await to_thread.run_sync(self._place)
            keys, machine = self._ticket.keys, self._machine
            hello = Hello(keys=keys, place=place, machine=machine, earlier_line=self._held_on)
            seating = await errands.run(link, hello, Seating)
            if seating.other_holder is None:
                self.invited_for, self._held_on = seating.invited_for, connection.line
                await link.open(connection)
                with contextlib.suppress(OSError):
                    await self._save(replace(self._ticket, keys=keys[-1:]))
                return
            self._held_on = ""
            log.error("another machine holds this host's name", holder=seating.other_holder)
            await self._save(replace(self._ticket, lost_to=seating.other_holder))
        await link.listen(subjects.rival(self._name))
        link.bar(connection, self._refusal(), NAME_TAKEN)

    def _refusal(self) -> str:
        return (
            f"this machine is refused, since {self._ticket.lost_to} has the same membership and "
            f"holds the name {self._name}; run `longwatch fleet leave` here, and join with an "
            f"invitation of its own. To move the name here, have {self._name} revoked and "
            "invited again"
        )

    def _place(self) -> str:
        """It blocks. Addresses that software makes up, as for a container's bridge, come and go."""
        cards = psutil.net_if_addrs().values()
        found = {a.address for card in cards for a in card if a.family == psutil.AF_LINK}
        fixed = sorted(address for address in found if address[1:2] in ("0", "4", "8", "c"))
        return subjects.token("\0".join((self._ticket.lineage, self._machine, *fixed)))

    async def _save(self, ticket: Ticket) -> None:
        await to_thread.run_sync(disk.make_directory, self._file.parent)
        await to_thread.run_sync(SEAT_FILE.write, self._file, ticket)
        self._ticket = ticket


def _new_ticket() -> Ticket:
    return Ticket(lineage=secrets.token_hex(16), keys=(secrets.token_hex(16),))
