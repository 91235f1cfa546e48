"""Answers to an agent's questions, typed or clicked. Nothing here can decide a tool's approval."""

import contextlib

from ..errors import ConflictError, MissingError
from ..service import schemas
from ..wording.text import one_line
from . import choices, mrkdwn
from .errors import RefusedError
from .records import Card, Incoming, when
from .thread import Thread

MAX_ANSWER_CHARS = 10_000


async def take_reply(thread: Thread, message: Incoming, typed: str, quoted: str = "") -> bool:
    """Returns False if the message is no answer, because its sender saw no open question."""
    record = thread.record
    is_repeat = bool(record.aim and record.aim[0] == message.ts)
    found = await _question_above(thread, message)
    if record.aim and is_repeat:
        # A crash came after this was taken as an answer, so it can be nothing else now.
        if not found or found[0].id != record.aim[1].partition(" ")[0]:
            return True
    elif not found:
        return False
    approval, card = found
    by = await thread.workspace.signature(message.user)
    if when(card.last_reply) > when(message.ts):
        raise ConflictError("this answer arrived after a later one; send it again if you mean it")
    given: dict[str, str] = {}
    if card.last_reply != message.ts:
        given = choices.read_reply(approval.questions, card.answers, typed)
        last = [*given][-1]
        given[last] = f"{given[last]}\n\n{quoted}".strip()
        if any(len(answer) > MAX_ANSWER_CHARS for answer in given.values()):
            raise ConflictError(f"an answer may have at most {MAX_ANSWER_CHARS:,} characters")
    record.aim, card.last_reply = (message.ts, approval.id), message.ts
    await give(thread, approval, given, message.user, by)
    return True


async def _question_above(
    thread: Thread, message: Incoming
) -> tuple[schemas.Approval, Card] | None:
    record = thread.record
    if record.posting.startswith("card:"):  # the person may have seen it before we know that it is
        with contextlib.suppress(RefusedError):
            await thread.settle()
    for approval in await waiting(thread):
        card = record.cards.get(approval.id)
        if approval.questions and card and when(card.ts) < when(message.ts):
            return approval, card
    return None


async def waiting(thread: Thread) -> list[schemas.Approval]:
    """The open approvals that the thread shows."""
    if not (thread.record.cards and thread.has_session):
        return []
    try:
        session = await thread.hosted.get_session()
    except MissingError:
        return []
    return [approval for approval in session.approvals if approval.id in thread.record.cards]


async def give(
    thread: Thread, approval: schemas.Approval, given: dict[str, str], user: str, by: str
) -> None:
    """The agent hears of the answers when each of its questions has one."""
    card = thread.record.cards.get(approval.id)
    answers = card.answers if card else {}
    answers |= given
    await thread.file.save()
    if left := [question.text for question in approval.questions if question.text not in answers]:
        noted = "; ".join(f"{one_line(key)} {one_line(answers[key])}" for key in given)
        thread.whisper(user, mrkdwn.escape(f"Noted: {noted}\nNext: {one_line(left[0], 300)}"))
    else:
        decision = schemas.NewDecision(decision="allow", answers=answers, by=by)
        await thread.hosted.decide(approval.id, decision, thread.asker)
