"""Brings a control host's letters from its disk to the server, again if that loses its data.

One session's letters go in order. A large one goes in pieces, beside those of other sessions.
"""

import contextlib
from collections import defaultdict

import trio
from trio import to_thread

from longwatch.store import Repair
from longwatch.store.repairs import RepairReporter

from ..config.host_names import ANY_HOST
from ..errors import BusyError, FleetDownError, ForbiddenError, LongwatchError, UnsupportedError
from ..wording.text import plural
from . import errands, letters, signatures, streams, subjects, tunnel
from .errands import Progress
from .letters import Letter
from .link_tasks import LinkTasks
from .outbox_book import Book
from .pace import Pace
from .peers import Peers
from .records import Record

UPLOADS_AT_ONCE = 4
MAX_NAMED = 5


class Dispatcher:
    """Owns the order in which letters go to the server, and what is known of its epoch."""

    def __init__(
        self,
        peers: Peers,
        book: Book,
        tasks: LinkTasks,
        report: RepairReporter,
        nursery: trio.Nursery,
    ) -> None:
        self.locks = defaultdict[str, trio.Lock](trio.Lock)  # The keys are destinations.
        self._peers, self._link, self._book, self._nursery = peers, peers.link, book, nursery
        self._tasks, self._report = tasks, report
        self._uploading: set[str] = set()
        self._uploads = trio.CapacityLimiter(UPLOADS_AT_ONCE)
        self._denied_by = defaultdict[str, set[str]](set)  # These hosts lack an unplaced task.
        self._epoch: tuple[object, str] = None, ""  # It is read anew for each connection.

    async def send_all(self) -> None:
        for to in {record.to for record in self._book.under_way()}:
            async with self.locks[to]:
                await self.send_unsent(to)

    async def send_unsent(self, to: str, new: Record | None = None) -> None:
        """The caller holds the destination's lock. It raises if there is no room for `new`."""
        epoch, held = await self.current_epoch(), set[str]()
        full: dict[str, BusyError] = {}  # The keys are subjects.
        for record in self._book.under_way(to):
            if (record.stored_as and record.epoch == epoch) or record.session in held:
                continue
            if record.id in self._uploading or _may_have_run(record, epoch):
                held.add(record.session)
                continue
            if _subject(record) in full:
                continue
            try:
                if not await self._send(record, epoch, is_brief=True):
                    held.add(record.session)
                    self._uploading.add(record.id)
                    self._nursery.start_soon(self._upload, record, epoch)
            except BusyError as error:
                full[_subject(record)] = error
        if new and (refusal := full.get(_subject(new))) and not self._book.get(new.id).stored_as:
            raise refusal

    async def _upload(self, record: Record, epoch: str) -> None:
        try:
            async with self._uploads:
                await self._send(record, epoch, is_brief=False)
        except Exception as error:  # The next round of sending goes on where this was cut off.
            self._tasks.note_fault("sending letters", error)
        finally:
            self._uploading.discard(record.id)

    async def _send(self, record: Record, epoch: str, *, is_brief: bool) -> bool:
        """It returns False if there is more to send, which with `is_brief` is after one piece."""
        if not self._is_under_way(record) or not (data := await self._read(record)):
            return True
        digest, pace, offset = await to_thread.run_sync(letters.digest_of, data), Pace(), 0
        while self._is_under_way(record):
            piece, began = data[offset : offset + pace.size], trio.current_time()
            put = errands.Put(
                letter=record.id,
                subject=_subject(record),
                epoch=epoch,
                digest=digest,
                total=len(data),
                offset=offset,
                data=piece,
            )
            progress = await errands.run(self._link, put, Progress)
            pace.note(len(piece), trio.current_time() - began)
            if progress.stored_as:
                await self._book.update(record.id, stored_as=progress.stored_as, epoch=epoch)
                if progress.fate:
                    await self._book.note_fate(progress.fate)
                break
            if is_brief:
                return False
            offset = progress.has
        return True

    def _is_under_way(self, record: Record) -> bool:
        return (now := self._book.records.get(record.id)) is not None and now.is_under_way

    async def _read(self, record: Record) -> bytes | None:
        def read() -> bytes:
            data = self._book.files.read_letter(record.id)
            signatures.verify(self._peers.membership, letters.SIGNED_FOR, data, Letter)
            return data

        try:
            return await to_thread.run_sync(read)
        except (FileNotFoundError, ForbiddenError, UnsupportedError):
            detail = "its file on this host was deleted or damaged before the server had it"
            await self._book.update(record.id, status="lost", detail=detail)
            return None

    async def current_epoch(self) -> str:
        """If it has changed, all earlier letters go again, ahead of any new one."""
        if self._epoch[0] is not (state := self._link.state):
            bucket = subjects.stream_of(subjects.HOSTS)
            if not (found := await streams.last(self._link, bucket, subjects.EPOCH)):
                raise FleetDownError("the fleet's server is not ready yet")
            if self._epoch[0] is not state:
                self._epoch = state, found.data.decode(errors="replace")
                self._denied_by.clear()
                await self._note_loss(self._epoch[1])
        return self._epoch[1]

    async def _note_loss(self, epoch: str) -> None:
        old = [record for record in self._book.under_way() if record.epoch != epoch]
        if not (
            missing := [record for record in old if record.stored_as or not record.is_in_doubt]
        ):
            return
        fault = f"the fleet's server has lost its data, with {plural(len(missing), 'letter')}"
        action = "sends them again, but for tasks that a host has run; see `longwatch outbox`"
        self._report(Repair("", fault, action))
        for record in missing:
            with contextlib.suppress(LongwatchError):
                await self._book.update(record.id, is_in_doubt=True, stored_as=0)

    async def trace_tasks(self) -> None:
        """A task whose claim may have gone with the server's data is asked for on every host."""
        epoch, silent = await self.current_epoch(), set[str]()
        if not (tasks := [r for r in self._book.under_way(ANY_HOST) if _may_have_run(r, epoch)]):
            return
        members = await self._peers.members.read()
        for record in tasks:
            able = {name for name, facts in members.items() if facts.is_invited_for(record.project)}
            await self._trace(record, able, silent, epoch)

    async def _trace(self, record: Record, able: set[str], silent: set[str], epoch: str) -> None:
        denied, membership = self._denied_by[record.id], self._peers.membership
        for host in sorted(able - denied - silent):
            try:
                answer = await tunnel.inquire(self._link, membership, host, record.id)
            except LongwatchError:
                silent.add(host)
                continue
            if answer == "delivered":
                return await self._book.update(
                    record.id, status="accepted", detail="", taken_by=host
                )
            if answer == "unknown":
                denied.add(host)
        if unheard := ", ".join(sorted(able - denied)[:MAX_NAMED]):
            detail = (
                f"the server lost its data, so it is sent again once {unheard} has said that it "
                "did not take it; start that host, or revoke it if it is gone for good"
            )
            return await self._book.update(record.id, detail=detail)
        del self._denied_by[record.id]
        await self._book.update(record.id, epoch=epoch, stored_as=0, detail="", is_in_doubt=False)


def _may_have_run(record: Record, epoch: str) -> bool:
    return record.host == ANY_HOST and record.epoch != epoch


def _subject(record: Record) -> str:
    return subjects.work(record.queue) if record.host == ANY_HOST else subjects.mail(record.host)
