"""What a control host knows of the letters that it has posted."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import trio
from msgspec.structs import replace
from trio import to_thread
from trio.lowlevel import ParkingLot

from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.records import utc_now

from ..config.host_names import ANY_HOST, qualified, split
from ..errors import MissingError
from ..service.access import explained, in_thread
from ..service.hosts.host_schemas import OUTBOX_SOURCE, LetterView
from ..service.service import Service
from . import letters
from .errands import Fate
from .outbox_files import OutboxFiles
from .records import Record

MAX_RECORDS = 50_000  # Past this, the oldest that are no longer under way are forgotten.
MAY_HAVE_ARRIVED = "an earlier attempt may have got through, so its host may have it all the same"


class Book:
    """Owns the records, in memory and on disk. Each change is synced before anyone hears of it."""

    def __init__(self, directory: Path, service: Service, fault_of: Callable[[str], str]) -> None:
        self.files, self._service, self._fault_of = OutboxFiles(directory), service, fault_of
        self.records: dict[str, Record] = {}  # The oldest is first.
        self._by_session = defaultdict[str, dict[str, None]](dict)
        self._under_way = defaultdict[str, dict[str, None]](dict)  # The keys are their `to`.
        self._writing, self._changed = trio.Lock(), ParkingLot()

    async def load(self) -> None:
        for record in await to_thread.run_sync(self.files.read_all, self._service.report):
            self._take(record)

    @property
    def next_number(self) -> int:
        return next(reversed(self.records.values())).number + 1 if self.records else 1

    def under_way(self, to: str | None = None) -> list[Record]:
        groups = self._under_way.values() if to is None else [self._under_way.get(to, {})]
        return [self.records[letter_id] for group in groups for letter_id in group]

    def has_mail_for(self, session: str) -> bool:
        return any(record.is_under_way for record in self.of_session(session))

    def of_session(self, session: str) -> list[Record]:
        return [self.records[letter_id] for letter_id in self._by_session.get(session, ())]

    def get(self, letter_id: str) -> Record:
        if letter_id not in self.records:
            raise MissingError(f"this host has no record of a letter {letter_id[:60]}")
        return self.records[letter_id]

    async def changed(self) -> None:
        await self._changed.park()

    async def add(self, record: Record, letter: bytes) -> None:
        async with self._writing:
            await self._store(replace(record, number=self.next_number), letter)

    async def update(self, letter_id: str, **changes: object) -> None:
        """A verdict is final. A letter that was given up for lost may yet turn up."""
        async with self._writing:
            old = self.records.get(letter_id)
            is_open = old and (old.is_under_way or old.status == "lost")
            if old and is_open and (new := replace(old, **changes)) != old:
                if new.status in ("refused", "lost") and old.is_under_way:
                    await self._tell_of_failure(new)
                if new.status == "accepted":  # Removing the session must remove the last copy.
                    new = replace(new, text="")
                await self._store(new if new.is_under_way else replace(new, settled_at=utc_now()))

    async def _tell_of_failure(self, record: Record) -> None:
        """It comes before the record changes, so that no crash leaves the failure untold."""
        if record.is_told_elsewhere:
            return
        event = SessionEvent(
            type="turn_ended",
            key=key_of(record.id, str(record.at)),
            at=utc_now(),
            session=qualified(record.host, record.session),
            project=record.project,
            source=OUTBOX_SOURCE,
            message_ids=(record.message_id,),
            status="failed",
            final=True,
        )
        await self._service.history.add_events([event], may_be_known=True)

    async def supersede(self, session: str) -> None:
        """The session is sent a new message, so an earlier failure is no longer its last word."""
        for known in self.of_session(session):
            if known.has_failed and not known.is_superseded:
                await self._amend(known.id, is_superseded=True)

    async def _amend(self, letter_id: str, **changes: object) -> None:
        async with self._writing:
            if record := self.records.get(letter_id):
                await self._store(replace(record, **changes))

    async def note_fate(self, fate: Fate) -> None:
        letter_id, host, verdict = fate.letter, fate.host, fate.verdict
        if not (record := self.records.get(letter_id)):
            return
        if host == letters.CANCELLER:
            detail = MAY_HAVE_ARRIVED if record.is_in_doubt else ""
            await self.update(letter_id, status="cancelled", detail=detail)
        elif record.host in (host, ANY_HOST) and (verdict or record.status == "kept"):
            status, detail = (verdict.status, verdict.detail) if verdict else ("taken", "")
            await self.update(letter_id, status=status, detail=detail, taken_by=host)
        elif record.status == "kept":  # Its own host can no longer win it.
            await self.update(letter_id, status="refused", detail=f"host {host} wrongly claimed it")

    async def note_ending(self, event: SessionEvent) -> None:
        """The event may come ahead of the verdict, while a task has no host here yet."""
        if not event.final:
            return
        for name in (event.session, qualified(ANY_HOST, split(event.session)[1])):
            for record in self.of_session(name):
                is_its_own = record.message_id in event.message_ids or not record.is_under_way
                if is_its_own and not record.has_ended:
                    await self._amend(record.id, has_ended=True)

    async def forget(self, letter_id: str) -> None:
        async with self._writing:
            with trio.CancelScope(shield=True), explained():  # The disk and memory must agree.
                await to_thread.run_sync(self.files.remove, letter_id)
            self._unlist(record := self.records.pop(letter_id))
            for name in record.names:
                self._by_session[name].pop(letter_id, None)
                if not self._by_session[name]:
                    del self._by_session[name]
            self._service.watchers.note("letters", letter_id)

    async def forget_old(self) -> None:
        await in_thread(self.files.forget_old_tries)
        for record in [record for record in self.records.values() if not record.is_under_way]:
            if record.has_expired or len(self.records) > MAX_RECORDS:
                await self.forget(record.id)

    def view(self, record: Record) -> LetterView:
        is_pending = record.is_under_way or (record.status == "accepted" and not record.has_ended)
        fault = self._fault_of(record.host) if is_pending and record.host != ANY_HOST else ""
        return LetterView(
            id=record.id,
            at=record.at,
            session=qualified(record.host, record.session),
            message_id=record.message_id,
            text=record.text,
            project=record.project,
            status=record.status,
            detail=record.detail or _explained(record, fault),
            is_silent=bool(fault),
            is_superseded=record.is_superseded,
        )

    async def _store(self, record: Record, letter: bytes = b"") -> None:
        with trio.CancelScope(shield=True), explained():  # The disk and memory must agree.
            await to_thread.run_sync(self.files.write, record, letter)
        self._take(record)
        self._service.watchers.note("letters", record.id)
        for name in record.names:
            self._service.hosts.changed(name)
        self._changed.unpark_all()

    def _take(self, record: Record) -> None:
        self.records[record.id] = record
        for name in record.names:
            self._by_session[name][record.id] = None
        if record.is_under_way:
            self._under_way[record.to][record.id] = None
        else:
            self._unlist(record)

    def _unlist(self, record: Record) -> None:
        self._under_way[record.to].pop(record.id, None)


def _explained(record: Record, fault: str) -> str:
    if record.status == "kept" and not record.stored_as:
        return "this host is still sending it to the fleet's server, and must stay on for that"
    if record.status == "kept" and record.host == ANY_HOST:
        return f"it waits for a host of the project {record.project} to have a free slot"
    if record.status == "kept":
        return f"it is kept until {record.host} takes it" + (f": {fault}" if fault else "")
    if fault and record.status in ("taken", "accepted"):
        return f"{record.host} has it, and has gone silent: {fault}; it goes to no other host"
    return f"{record.host} has taken it, and is delivering it" if record.status == "taken" else ""
