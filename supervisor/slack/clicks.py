"""Carries out a click on one of a card's buttons."""

from ..errors import ConflictError, LongwatchError, MissingError
from ..request_facts import FILES_CHANGED
from ..service import schemas
from ..service.retrying import TargetError
from . import answers, cards, rebuilding, text
from .cards import Click
from .thread import Thread
from .web import Json


async def obey(thread: Thread, click: Click, user: str, state: Json) -> None:
    """`state` holds what the person had ticked on the card at that moment."""
    try:
        async with thread.deciding:  # the first click wins, however long its name takes
            await _decide(thread, click, user, state)
    except (ConflictError, MissingError, LookupError) as error:
        is_asked_anew = str(error).startswith(FILES_CHANGED)
        settled = "That was already decided, or is no longer needed."
        thread.whisper(
            user, text.escape(f"That was not done: {error}") if is_asked_anew else settled
        )
    except (LongwatchError, TargetError, OSError) as error:
        thread.whisper(user, text.escape(f"That was not done: {error}"))


async def _decide(thread: Thread, click: Click, user: str, state: Json) -> None:
    service, by = thread.workspace.service.anywhere, await thread.workspace.signature(user)
    if thread.record.guest and not thread.record.guest_created_at:
        await rebuilding.ensure_whole(thread)
    if not thread.has_session:
        raise MissingError(f"the session {thread.session} was removed")
    if click.question is None:
        decision = schemas.NewDecision(decision=click.decision, by=by)
        await service.decide(thread.session, click.approval, decision, thread.asker)
        return
    session = await service.get_session(thread.session)
    approval = {item.id: item for item in session.approvals}[click.approval]
    question = approval.questions[click.question]
    chosen = cards.ticked(state, click.question) if click.submits else [click.option]
    if answer := ", ".join(question.options[index] for index in chosen):
        await answers.give(thread, approval, {question.text: answer}, user, by)
    else:
        thread.whisper(user, "Tick at least one option first, or reply in your own words.")
