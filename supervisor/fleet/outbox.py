"""Posts a control host's letters, and follows each until its host has given a verdict.

A letter is on this host's disk before it goes to the server, so it outlasts the server's data.
"""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Layout, uploads
from longwatch.store.layout import check_id

from ..config.host_names import ANY_HOST, qualified, split
from ..config.quantities import Size
from ..errors import (
    BadRequestError,
    BusyError,
    ConflictError,
    FleetDownError,
    LongwatchError,
    TooLargeError,
    UnsupportedError,
)
from ..service.access import explained, in_thread
from ..service.hosts.host_schemas import LetterView
from ..service.schemas import NewMessage, NewSession
from ..service.service import Service
from . import errands, letters, signatures, subjects
from .dispatch import Dispatcher
from .errands import Fate, News
from .letters import Enclosure, Letter
from .link_tasks import LinkTasks
from .outbox_book import Book
from .peers import Peers
from .records import Record

MAX_LETTER_SIZE = Size(subjects.MAX_PAYLOAD - 1024 * 1024)  # The rest is for its envelope.
AUDIT_SECONDS = 600.0
RESEND_SECONDS = 1.0
STORING_SECONDS = 5.0  # A post waits so long for the server to have all of a large letter.


class Outbox:
    """Owns the letters' records, and the messages that are about to become letters."""

    def __init__(
        self,
        peers: Peers,
        service: Service,
        tasks: LinkTasks,
        directory: Path,
        nursery: trio.Nursery,
    ) -> None:
        self.book = Book(directory, service, peers.fault_of)
        self._peers, self._link, self._service = peers, peers.link, service
        self._layout = Layout(service.config.state_dir)
        self._dispatcher = Dispatcher(peers, self.book, tasks, service.report, nursery)
        self._posting = self._dispatcher.locks
        self._coming_in: dict[trio.Event, str] = {}

    def find(self, session: str, message_id: str) -> LetterView | None:
        return next((x for x in self.of_session(session) if x.message_id == message_id), None)

    def of_session(self, session: str) -> list[LetterView]:
        return [*map(self.book.view, self.book.of_session(session))]

    @contextlib.contextmanager
    def taking_in(self, session: str) -> Iterator[None]:
        """Meanwhile a message for this session may be about to become a letter."""
        self._coming_in[done := trio.Event()] = session
        try:
            yield
        finally:
            del self._coming_in[done]
            done.set()

    async def await_intake(self, session: str) -> None:
        """Whoever looks for a letter in order to cancel it must not come too early to see it."""
        for done in [done for done, name in self._coming_in.items() if name == session]:
            await done.wait()

    async def whole_text(self, letter_id: str) -> str | None:
        """It is None once the letter has arrived."""
        with contextlib.suppress(OSError, LongwatchError):
            data = await to_thread.run_sync(
                self.book.files.read_letter, self.book.get(letter_id).id
            )
            _, letter = signatures.verify(self._peers.membership, letters.SIGNED_FOR, data, Letter)
            return letter.message.text if letter.message else ""
        return None

    async def await_arrival(self, letter_id: str, seconds: float) -> LetterView:
        with trio.move_on_after(seconds):
            while self.book.get(letter_id).is_under_way:
                await self.book.changed()
        return self.book.view(self.book.get(letter_id))

    async def check(self, host: str, session: NewSession) -> None:
        if host == ANY_HOST:
            if not session.project or session.cwd:
                raise BadRequestError("a task for any host needs a project, and takes no directory")
            return await self._peers.members.check_task(session.project, session.provider or "")
        facts = await self._peers.members.get(host)
        if facts.version and facts.protocol != subjects.PROTOCOL:
            raise UnsupportedError(signatures.mismatch(self._peers.name, host, facts.protocol))

    async def note_attempt(self, host: str, session: str, message_id: str) -> None:
        """Call this before a message goes straight to its host.

        Its sender may not hear how that went, and repeat it when the host is away. The letter that
        it then becomes can be cancelled, but nobody may be told that it therefore did not run.
        """
        await in_thread(self.book.files.note_tried, letters.id_for(host, session, message_id))

    async def post(
        self,
        host: str,
        session: NewSession,
        message: NewMessage | str,
        *,
        chat: str = "",
        made_at: datetime | None = None,
        is_staged: bool = True,
    ) -> LetterView:
        """Without `is_staged`, the message's attachments are on its host already."""
        content = None if isinstance(message, str) else message
        message_id = message if isinstance(message, str) else message.id
        if not session.id or not message_id:
            raise BadRequestError("give both the session and the message an id, for a safe repeat")
        with explained():
            letter_id = letters.id_for(host, check_id(session.id), message_id)
        letter = Letter(
            id=letter_id, host=host, session=session, message=content, chat=chat, made_at=made_at
        )
        with self.taking_in(name := qualified(host, session.id)):
            async with self._posting[host]:
                if known := self.book.records.get(letter_id):
                    differs = known.digest != subjects.token(content.text if content else "")
                    return replace(self.book.view(known), replayed=True, text_differs=differs)
                await self.check(host, session)
                if host == ANY_HOST and content:
                    self._refuse_second_task(session.id)
                staged = self._service.messages.check_message(content) if content else []
                if is_staged:
                    letter = await in_thread(self._enclosing, letter, staged)
                record = Record.of(letter, message_id, await self._dispatcher.current_epoch())
                is_in_doubt = await in_thread(self.book.files.was_tried, letter_id)
                await self.book.supersede(name)
                is_known = await self._post_new(replace(record, is_in_doubt=is_in_doubt), letter)
        for stored_name in staged if is_staged else ():
            await to_thread.run_sync(uploads.discard_staged, self._layout, stored_name)
        with trio.move_on_after(STORING_SECONDS):
            while (now := self.book.get(letter_id)).status == "kept" and not now.stored_as:
                await self.book.changed()
        view = self.book.view(self.book.get(letter_id))
        return replace(view, replayed=is_known, text_differs=False)

    async def _post_new(self, record: Record, letter: Letter) -> bool:
        """It returns whether some host had the letter before, as from another control host."""
        data = signatures.sign(self._peers.membership, letters.SIGNED_FOR, letter)
        if len(data) > subjects.MAX_PAYLOAD - 4096:
            raise TooLargeError(_too_large())
        fate = await errands.find(self._link, errands.Find(record.id), Fate)
        with trio.CancelScope(shield=True):  # Each step has a time limit, and none may be left out.
            await self.book.add(record, data)
            if fate:
                await self.book.note_fate(fate)
                return True
            try:
                await self._dispatcher.send_unsent(record.to, record)
            except FleetDownError:
                pass  # It may be stored all the same, so it stays kept, and is sent again.
            except BusyError:
                await self.book.forget(record.id)
                raise
        return False

    def _refuse_second_task(self, session: str) -> None:
        for earlier in self.of_session(qualified(ANY_HOST, session)):
            if earlier.status not in ("refused", "cancelled"):
                raise ConflictError(
                    f"a task was already sent as {earlier.session}, and its name stays taken for a "
                    "week; choose another, or leave out --host to go on with that session"
                )

    def _enclosing(self, letter: Letter, staged: list[str]) -> Letter:
        """It blocks."""
        if not (message := letter.message):
            return letter
        found = [uploads.find_staged(self._layout, name) for name in staged]
        if len(message.text.encode()) + sum(file.size for file in found) > MAX_LETTER_SIZE:
            raise TooLargeError(_too_large())
        files = tuple(Enclosure(f.name, f.mime, Path(f.abs_path).read_bytes()) for f in found)
        return replace(letter, message=replace(message, attachments=()), files=files)

    async def cancel(self, letter_id: str) -> LetterView:
        record = self.book.get(letter_id)
        async with self._posting[record.to]:
            if (record := self.book.get(letter_id)).status == "kept":
                with trio.CancelScope(shield=True):  # Each step has a time limit.
                    await self._cancel(record)
        view = self.book.view(self.book.get(letter_id))
        if view.status in ("taken", "accepted"):
            raise ConflictError(
                f"it is too late to cancel, since {split(view.session)[0]} has taken the message; "
                f"`longwatch stop {view.session}` stops its work"
            )
        if view.status != "cancelled":
            raise ConflictError(f"the message is {view.status} already: {view.detail}")
        return view

    async def dismiss(self, letter_id: str) -> LetterView:
        """Cancel it, or if it failed, take it off the list."""
        if not (record := self.book.get(letter_id)).has_failed:
            return await self.cancel(letter_id)
        await self.book.forget(letter_id)
        return self.book.view(record)

    async def _cancel(self, record: Record) -> None:
        if record.epoch != await self._dispatcher.current_epoch():
            await self.book.update(record.id, is_in_doubt=True)
        await self._note(errands.Cancel(record.id, record.to == ANY_HOST, record.stored_as))

    async def _note(self, errand: errands.Find | errands.Cancel) -> None:
        if fate := await errands.find(self._link, errand, Fate):
            await self.book.note_fate(fate)

    # These run for as long as there is a connection.

    async def hear(self) -> None:
        """Catch up on what was missed without a connection, and then follow the claims."""
        state, until = self._link.state, trio.current_time() + AUDIT_SECONDS
        news = await errands.run(self._link, errands.Hear(), News)
        for record in self.book.under_way():
            await self._note(errands.Find(record.id))
        await self.book.forget_old()
        while self._link.state is state and trio.current_time() < until:
            news = await errands.run(self._link, news.next, News)
            for fate in news.fates:
                await self.book.note_fate(fate)

    async def keep_sending(self) -> None:
        await self._dispatcher.send_all()
        with trio.move_on_after(RESEND_SECONDS):
            await self._link.changed()

    async def trace_tasks(self) -> None:
        await self._dispatcher.trace_tasks()
        await trio.sleep(RESEND_SECONDS)


def _too_large() -> str:
    return (
        f"a message that waits for a host may have {MAX_LETTER_SIZE} with its files; "
        "send a larger one to a host that is up"
    )
