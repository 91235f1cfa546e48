"""Copies the other hosts' events into a control host's journal.

From there, notifications and screens cover all hosts as they do one. Each host's cursor is stored
after its events are, so a crash can repeat some, and those are then looked for before they go in.
"""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers.wire import DECODE_ERRORS
from longwatch.store import Repair, disk
from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.layout import is_id
from longwatch.store.records import utc_now

from ..background.backoff import Backoff
from ..config.host_names import qualified
from ..errors import GoneError, HostDownError, LongwatchError
from ..service.service import Service
from .link_tasks import LinkTasks
from .outbox_book import Book
from .peers import Peers
from .records import OLDEST, PLACE_FILE, Place
from .sightings import Sightings
from .tunnel import Head, in_one_piece

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 10.0
MAX_FRAME_BYTES = 16 * 1024 * 1024


class _Changed(Struct):
    type: str
    sessions: tuple[str, ...] = ()


class Relay:
    """Owns a task and a stored cursor for each other host, and knows which of them are silent."""

    def __init__(
        self,
        peers: Peers,
        service: Service,
        tasks: LinkTasks,
        book: Book,
        sightings: Sightings,
        directory: Path,
        nursery: trio.Nursery,
    ) -> None:
        self._peers, self._service, self._tasks, self._book = peers, service, tasks, book
        peers.members.on_change, peers.on_absence = self._follow_members, self._note_absence
        self._sightings, self._directory, self._nursery = sightings, directory, nursery
        self._following: dict[str, trio.CancelScope] = {}
        self._attempts: dict[str, trio.CancelScope] = {}

    def _follow_members(self) -> None:
        """It begins when a host is invited, so that not even its first event is missed."""
        wanted = self._peers.members.known.keys() - {self._peers.name}
        for host in self._following.keys() - wanted:
            self._following.pop(host).cancel()
            self._peers.faults.pop(host, None)
            self._sightings.forget(host)
            self._service.watchers.note("hosts", host)
        for host in wanted - self._following.keys():
            self._following[host] = scope = trio.CancelScope()
            self._nursery.start_soon(self._keep_following, host, scope)

    def wake(self, host: str) -> None:
        """The host has just connected, so whatever stream it had before is dead."""
        if host in self._attempts:
            self._attempts[host].cancel()

    def _note_absence(self, host: str, fault: str) -> None:
        """Another request has found out what a stream takes some seconds to."""
        if self._peers.faults.get(host) == "":
            self._note_fault(host, fault)
            self.wake(host)

    async def _keep_following(self, host: str, scope: trio.CancelScope) -> None:
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)

        async def follow() -> None:
            """A host that is off is no fault of this one, so it is kept out of its health."""
            with trio.CancelScope() as self._attempts[host]:
                try:
                    await self._follow(host)
                    backoff.reset()
                except LongwatchError as error:
                    if self._note_fault(host, str(error)):
                        backoff.reset()
                await trio.sleep(backoff.next())

        with scope:
            await self._tasks.keep_doing(f"following host {host}", follow)

    async def _follow(self, host: str) -> None:
        place = await to_thread.run_sync(self._read_place, host)
        query = urlencode({"changes": "true", "after": place.cursor}).encode()
        may_be_known = True
        async with self._peers.exchange(
            host, Head("GET", "/v1/events", query), in_one_piece()
        ) as answer:
            if answer.response.status == GoneError.status:
                fault = f"some events of host {host} are no longer kept there"
                self._service.report(Repair("", fault, "went on; notices of them may be missing"))
                return await self._save_place(host, replace(place, cursor=OLDEST))
            if answer.response.status != 200:
                raise HostDownError(f"host {host} answered {answer.response.status}")
            self._note_fault(host, "")
            self._sightings.note_change(host)
            async for frames in _batches(answer):
                events, changed, cursor = _read(host, frames, place)
                await self._service.history.add_events(events, may_be_known=may_be_known)
                for event in events:
                    await self._book.note_ending(event)
                for session in {*changed, *(event.session for event in events)}:
                    self._service.hosts.changed(session)
                    self._sightings.note_change(host)
                if cursor != place.cursor:
                    await self._save_place(host, place := replace(place, cursor=cursor))
                # What an earlier try may have added ends where the host first has nothing new.
                may_be_known = may_be_known and any(f.startswith(b"id: ") for f in frames)

    def _note_fault(self, host: str, fault: str) -> bool:
        """It returns whether that is news."""
        if is_new := self._peers.faults.get(host) != fault:
            self._peers.faults[host] = fault
            self._service.watchers.note("hosts", host)
        return is_new

    def _read_place(self, host: str) -> Place:
        """It blocks."""
        path = self._directory / f"{host}.json"
        if not (place := PLACE_FILE.recover(path, self._service.report)):
            disk.make_directory(self._directory)
            PLACE_FILE.write(path, place := Place(utc_now()))
        return place

    async def _save_place(self, host: str, place: Place) -> None:
        await to_thread.run_sync(PLACE_FILE.write, self._directory / f"{host}.json", place)


async def _batches(stream: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    rest = b""
    async for data in stream:
        *frames, rest = (rest + data).split(b"\n\n")
        if len(rest) > MAX_FRAME_BYTES:
            raise HostDownError("it sent an event that is too large")
        if frames:
            yield frames


def _read(host: str, frames: list[bytes], place: Place) -> tuple[list[SessionEvent], set[str], str]:
    """A control host also has others' events, which are left to their own hosts to tell."""
    events, changed, cursor = list[SessionEvent](), set[str](), place.cursor
    for frame in frames:
        head, _, data = frame.partition(b"data: ")
        with contextlib.suppress(*DECODE_ERRORS):  # A later version may have new kinds.
            if not head.startswith(b"id: "):
                named = msgspec.json.decode(data, type=_Changed).sessions
                changed.update(qualified(host, session) for session in filter(is_id, named))
                continue
            cursor = head[4:].decode(errors="replace").strip()
            event = msgspec.json.decode(data, type=SessionEvent)
            if is_id(event.session) and event.at >= place.since:
                session = qualified(host, event.session)
                events.append(replace(event, session=session, key=key_of(host, event.key)))
    return events, changed, cursor
