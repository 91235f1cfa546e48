"""What can be done with a session's messages, and with their attachments."""

import contextlib
from collections.abc import AsyncIterable

from msgspec import UNSET
from msgspec.structs import asdict, replace
from trio import to_thread

from longwatch.store import Attachment, families
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import new_id, utc_now
from longwatch.store.setbacks import BY_AN_AGENT
from longwatch.store.uploads import Upload, expire_staged, find_upload

from ...errors import BadRequestError, ConflictError, MissingError, TooLargeError
from ...policy.callers import OWNER, Asker
from ...sessions import own_commands
from ...sessions.approvals import Verdict
from ...sessions.registry import Registry
from ...wording import pause_facts
from .. import schemas
from ..access import explained, in_thread, using
from ..guard import Guard
from ..merge_queue.dependents import Dependents
from ..merge_queue.merge_queue import MergeQueue
from ..review.reviews import Reviews
from ..sessions import configuration, run_ids, summaries
from . import checks, outcomes


class Messages:
    """Owns nothing. It checks each request, and hands it to its session."""

    def __init__(
        self,
        registry: Registry,
        guard: Guard,
        queue: MergeQueue,
        dependents: Dependents,
        reviews: Reviews,
    ) -> None:
        self._reviews = reviews
        self.config, self._queue, self._dependents = registry.config, queue, dependents
        self._registry, self._layout, self._guard = registry, registry.layout, guard

    async def send(
        self,
        session_id: str,
        request: schemas.NewMessage,
        asker: Asker = OWNER,
        *,
        retry_of: str = "",
    ) -> schemas.Receipt:
        """The message is synced before this returns."""
        names = self.check_message(request)
        with explained():
            await run_ids.check(self._registry, asker, run_ids.MESSAGE_ID, request.id)
        attachments = tuple([await self.find_upload(session_id, name) for name in names])
        is_command = own_commands.must_queue(request.text)
        is_aside = own_commands.is_housekeeping(request.text) or await self._guard.is_from(
            asker, session_id
        )
        message = Message(
            id=request.id or new_id(),
            at=utc_now(),
            agent="",
            role=request.role,
            source=request.source,
            author=request.author or "",
            context=request.context,
            mode="queue" if is_command else request.mode,
            text=request.text,
            attachments=attachments,
            retry_of=retry_of,
            is_aside=is_aside,
            attended=request.attended
            and not asker.tool
            and not await self._guard.is_an_agent(asker),
        )
        await self._registry.await_true_line()
        with using(self._registry, session_id) as session:
            has_aims = request.until or request.land or request.schema is not None
            is_plain = not (is_command or request.mode == "steer" or has_aims)
            is_new = not is_plain and not await session.has_message(request.id)
            if is_new:  # A message that was accepted once is a replay, whatever has changed since.
                await configuration.check_message(self._registry, session, request, asker)
            if until := await checks.check_of(self._registry, session, request, message, asker):
                message = replace(message, until=until)
            consent: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
            if request.land and is_new:
                await self._guard.check_consent(asker)
                rounds = (request.until or schemas.NewUntil()).rounds
                consent = self._queue.consenting(session_id, message.id, rounds, asker)
            async with consent:
                accepted = await session.accept(message, id_is_new=not request.id)
        progress, replayed, differs = accepted
        return replace(summaries.receipt(progress), replayed=replayed, text_differs=differs)

    def check_message(self, request: schemas.NewMessage) -> list[str]:
        """Refuse what no session would take. It returns the stored names of the attachments."""
        limit = self.config.limits.message_size
        if (size := len(request.text.encode())) > limit:
            raise TooLargeError(f"the text has {size:,} bytes, over the limit of {limit}")
        if not request.text.strip() and not request.attachments:
            raise BadRequestError("the message is empty")
        return [item if isinstance(item, str) else item.stored_name for item in request.attachments]

    async def expect_message(self, session_id: str) -> None:
        with using(self._registry, session_id) as session:
            await session.expect_message()

    async def get_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        with using(self._registry, session_id) as session:
            receipt = summaries.receipt(await session.find(message_id))
            return replace(receipt, held=session.is_held(message_id) or UNSET)

    async def is_known(self, session_id: str, message_id: str) -> bool:
        with contextlib.suppress(MissingError):
            return bool(await self.get_message(session_id, message_id))
        return False

    async def progress(self, session_id: str, message_id: str) -> schemas.Progress:
        receipt = await self.get_message(session_id, message_id)
        with self._registry.use(session_id) as session, explained():
            found = await outcomes.progress(self._layout, session, receipt)
        is_answered = found.status == "answered"
        return (is_answered and await self._queue.progress(session_id, message_id)) or found

    async def cancel_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        with using(self._registry, session_id) as session:
            receipt = summaries.receipt(await session.cancel(message_id))
        if (status := receipt.status) != "cancelled":
            raise ConflictError(f"only a queued message can be cancelled; this one is {status}")
        return receipt

    async def resume(self, session_id: str, request: schemas.ResumeRequest) -> schemas.Resumed:
        with using(self._registry, session_id) as session:
            released = await session.resume(request.by)
            resumed = self._hurry(session_id, released)
            resumed.hurried += await self._dependents.go_on_without_the_removed(session_id)
            return resumed

    def resume_all(self) -> schemas.Resumed:
        """Held messages stay, since each failure needs a look of its own."""
        return self._hurry(None, [])

    def _hurry(self, session_id: str | None, released: list[str]) -> schemas.Resumed:
        pauses = self._registry.pauses
        spent = pauses.spending.wait(utc_now())
        remains = f"{spent.reason}. {pause_facts.advice(spent.cause)}" if spent else ""
        return schemas.Resumed(released, pauses.hurry(session_id), remains)

    async def stop(
        self, session_id: str, request: schemas.StopRequest, asker: Asker = OWNER
    ) -> schemas.Stopped:
        if request.all and request.message_id:
            raise BadRequestError("give `all` or a `message_id`, not both")
        if request.turn_id and (request.all or request.message_id):
            raise BadRequestError("a `turn_id` goes with neither `all` nor a `message_id`")
        is_an_agent = asker.tool or await self._guard.is_an_agent(asker)
        by = f"{BY_AN_AGENT}, as {request.by}" if is_an_agent else request.by
        result = await self._stop_one(session_id, request, by)
        if request.children and (children := await self._stop_children(session_id, by)):
            result.stopped, result.children = True, children
        return result

    async def _stop_children(self, parent: str, by: str) -> list[str]:
        """A child may start another until it is stopped, so this looks again for new ones."""
        everything, stopped, known = schemas.StopRequest(all=True), list[str](), {parent}
        while family := [
            name
            for name in await in_thread(families.of, self._layout, parent, False)
            if name not in known
        ]:
            known.update(family)
            for name in family:
                with contextlib.suppress(MissingError):
                    stopped += [name] * (await self._stop_one(name, everything, by)).stopped
        return stopped

    async def _stop_one(
        self, session_id: str, request: schemas.StopRequest, by: str
    ) -> schemas.Stopped:
        with using(self._registry, session_id) as session:
            # This comes first, since an answer that beats the stop must not land.
            reason, only = f"stopped by {by}", request.message_id
            entry = await self._queue.withdraw(session_id, reason, only)
            has_left = bool(entry and entry.fault)
            stopped, cancelled, ended = await session.stop(
                by, everything=request.all, only=request.message_id, turn_id=request.turn_id
            )
            if not (only or request.turn_id):
                stopped |= await self._reviews.call_off(session_id, reason)
        return schemas.Stopped(stopped or has_left, cancelled, ended or UNSET, has_left or UNSET)

    async def decide(
        self, session_id: str, approval_id: str, decision: schemas.NewDecision
    ) -> None:
        with using(self._registry, session_id) as session:
            await session.decide(approval_id, Verdict(**asdict(decision)))

    async def upload(
        self, session_id: str | None, name: str, mime: str, chunks: AsyncIterable[bytes]
    ) -> Attachment:
        """With no session, the file is staged for a start."""
        limit = self.config.limits.upload_size
        with explained():
            if session_id is None:
                await to_thread.run_sync(expire_staged, self._layout)
            upload = await to_thread.run_sync(Upload, self._layout, session_id, name, mime)
            with contextlib.closing(upload):
                async for chunk in chunks:
                    if upload.size + len(chunk) > limit:
                        raise TooLargeError(f"the file is over the limit of {limit}")
                    await to_thread.run_sync(upload.write, chunk)
                return await to_thread.run_sync(upload.finish)

    async def find_upload(self, session_id: str, stored_name: str) -> Attachment:
        return await in_thread(find_upload, self._layout, session_id, stored_name)
