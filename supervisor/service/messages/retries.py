"""Sends a failed or interrupted message again, as a new message."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import ConversationTurn, Layout, history
from longwatch.store.records import OWN_SOURCE, Outcome
from longwatch.store.worktrees.queue_entries import read_entry

from ...errors import ConflictError, MissingError
from ...policy.callers import OWNER, Asker
from ...sessions.registry import Registry
from ...sessions.session import Contents, Session
from .. import schemas
from ..access import using
from ..review import land_wishes
from ..sessions import summaries
from .messages import Messages


class _Work(NamedTuple):
    """One message, from its first answer to its last check."""

    messages: list[ConversationTurn]  # The first began it, and the others steered it.
    outcome: Outcome | None  # It is None while a check, a round or a try is still to come.
    is_own_command: bool

    @property
    def id(self) -> str:
        return self.messages[0].message_ids[0]

    @property
    def first_id(self) -> str:
        """All attempts at one message share this."""
        return self.messages[0].retry_of or self.id


class Retries:
    """Owns a lock for each session that is being retried, so that two requests send one message."""

    def __init__(self, registry: Registry, messages: Messages) -> None:
        self._registry, self._send = registry, messages.send
        self._locks = weakref.WeakKeyDictionary[Session, trio.Lock]()

    async def retry(
        self,
        session_id: str,
        request: schemas.RetryRequest,
        asker: Asker = OWNER,
        *,
        dry_run: bool = False,
    ) -> schemas.Receipt:
        """The message goes to the active agent, and is checked as any other is.

        A dry run gives the receipt of the message that would be sent again.
        """
        with using(self._registry, session_id) as session:
            async with self._locks.setdefault(session, trio.Lock()):
                with contextlib.suppress(MissingError):
                    if request.id:
                        known = summaries.receipt(await session.find(request.id))
                        return replace(known, replayed=True)
                work = await self._choose(session, request.message_id)
                message = _again(work, request)
                if dry_run:
                    return summaries.receipt(await session.find(work.id))
                sent = await self._send(session_id, message, asker, retry_of=work.first_id)
        return replace(sent, retried=work.id)

    async def _choose(self, session: Session, wanted: str | None) -> _Work:
        status = wanted and summaries.receipt(await session.find(wanted)).status
        if status in ("queued", "running"):
            raise ConflictError(f"nothing to retry: message {wanted} is still {status}")
        async with session.standing_still() as contents:
            pass
        layout = self._registry.layout
        try:
            return await to_thread.run_sync(_find, layout, session.id, contents, wanted)
        except ConflictError as error:
            if not (wait := session.snapshot().paused):
                entry = await to_thread.run_sync(read_entry, layout, session.id)
                if entry and entry.fault:
                    advice = f"`longwatch land {session.id}` tries its landing again"
                    raise ConflictError(f"{error}; {advice}") from None
                raise
            advice = (
                f"`longwatch set {session.id} --fallback PROVIDER` lets another agent take over"
            )
            raise ConflictError(f"{error}; it waits, because {wait.reason}; {advice}") from None


def _find(layout: Layout, session_id: str, contents: Contents, wanted: str | None) -> _Work:
    """It blocks, and reads back only as far as the message that it gives or names."""
    # By the id of a first attempt, these are later ones that have not failed.
    attempts = {m.retry_of: (m.id, "is queued") for m in (*contents.queue, *contents.sent)}
    passed: _Work | None = None  # This came after any failure, and did not fail.
    for work in _works(layout, session_id, contents.view.end):
        has_failed = work.outcome in ("failed", "interrupted")
        if wanted:
            if chosen := _part_with(work, wanted):
                if not has_failed and work.outcome != "cancelled":
                    raise ConflictError(f"nothing to retry: message {wanted} {_state(work)}")
                return _unless_retried(layout, session_id, chosen, attempts)
        elif has_failed and not passed:
            return _unless_retried(layout, session_id, work, attempts)
        elif has_failed and passed and work.first_id not in attempts:
            raise ConflictError(
                f"nothing to retry: the last message {_state(passed)}; "
                f"to send the earlier message {work.id} again, name it"
            )
        if not has_failed and work.outcome != "cancelled":
            attempts[work.messages[0].retry_of] = work.id, _state(work)
            # `/model` may come between a failure and its retry.
            passed = passed or (None if work.is_own_command else work)
    if wanted:
        raise ConflictError(f"message {wanted} cannot be retried by itself, or its text is lost")
    if passed:
        raise ConflictError(f"nothing to retry: the last message {_state(passed)}")
    raise ConflictError(f"nothing to retry: no message of session {session_id} has failed")


def _state(work: _Work) -> str:
    return f"was {work.outcome}" if work.outcome else "is still running"


def _part_with(work: _Work, message_id: str) -> _Work | None:
    """A steering message that is named goes by itself."""
    named = [turn for turn in work.messages if message_id in turn.message_ids]
    if work.id == message_id:
        return work
    return work._replace(messages=named) if named else None


def _unless_retried(
    layout: Layout, session_id: str, work: _Work, attempts: dict[str, tuple[str, str]]
) -> _Work:
    if work.first_id in attempts:
        later, state = attempts[work.first_id]
        raise ConflictError(f"message {work.id} was already retried as {later}, which {state}")
    return work._replace(messages=[history.whole(layout, session_id, m) for m in work.messages])


def _works(layout: Layout, session_id: str, end: int) -> Iterator[_Work]:
    """Newest first. A turn that no message asked for is none, and nor is a later round or try."""
    answer: ConversationTurn | None = None
    messages: list[ConversationTurn] = []  # These are the answer's, as far as they were read.
    looped: dict[str, Outcome | None] = {}  # By its first message, this is how a loop ended.

    def finish() -> Iterator[_Work]:
        if messages and not messages[0].continues:
            outcome = looped.get(messages[0].message_ids[0], answer.status if answer else None)
            yield _Work(messages[:], outcome, bool(answer and answer.source == OWN_SOURCE))
        messages.clear()

    for line in history.skim(layout, session_id, end):
        turn = line.record
        outcome = turn.outcome if turn.is_final else None
        if turn.until:
            looped.setdefault(turn.until.first_message_id, outcome)
        if planned := turn.recovery or turn.next_try:
            looped.setdefault(planned.of[0], outcome)
        if turn.role == "assistant":
            yield from finish()
            answer = turn
        elif turn.status == "cancelled":
            if not turn.outcome:
                yield _Work([turn], "cancelled", False)
        elif turn.message_ids:
            messages.insert(0, turn)
    yield from finish()


def _again(work: _Work, request: schemas.RetryRequest) -> schemas.NewMessage:
    """What steered the turn was part of the task, so it follows in the same message."""
    first, check = work.messages[0], None
    if (until := first.until) and (until.command or until.schema is not None):
        check = land_wishes.asked_again(until)
    files = [attachment for turn in work.messages for attachment in turn.attachments]
    if lost := next((attachment for attachment in files if not attachment.stored_name), None):
        raise MissingError(f"the attachment {lost.name!r} of message {work.id} is lost")
    return schemas.NewMessage(
        text="\n\n".join(turn.text for turn in work.messages),
        id=request.id,
        source=request.source,
        author=first.author or None,
        context="\n".join(dict.fromkeys(turn.context for turn in work.messages if turn.context)),
        role="system" if first.role == "system" else "user",
        attachments=tuple(dict.fromkeys(attachment.stored_name for attachment in files)),
        until=check,
        schema=until.schema if until else None,
        attended=request.attended,
    )
