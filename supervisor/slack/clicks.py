"""Carries out a click on one of a card's buttons."""

from ..errors import ConflictError, LongwatchError, MissingError, TargetError
from ..service import schemas
from ..wording.request_facts import FILES_CHANGED
from . import answers, cards, lost_records, mrkdwn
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
            user, mrkdwn.escape(f"That was not done: {error}") if is_asked_anew else settled
        )
    except (LongwatchError, TargetError, OSError) as error:
        thread.whisper(user, mrkdwn.escape(f"That was not done: {error}"))


async def _decide(thread: Thread, click: Click, user: str, state: Json) -> None:
    by = await thread.workspace.signature(user)
    if thread.record.guest and not thread.record.guest_created_at:
        await lost_records.ensure_whole(thread)
    if not thread.has_session:
        raise MissingError(f"the session {thread.session} was removed")
    if click.question is None:
        decision = schemas.NewDecision(decision=click.decision, by=by)
        await thread.hosted.decide(click.approval, decision, thread.asker)
        return
    session = await thread.hosted.get_session()
    approval = {item.id: item for item in session.approvals}[click.approval]
    question = approval.questions[click.question]
    chosen = cards.ticked(state, click.question) if click.submits else [click.option]
    if answer := ", ".join(question.options[index] for index in chosen):
        await answers.give(thread, approval, {question.text: answer}, user, by)
    else:
        thread.whisper(user, "Tick at least one option first, or reply in your own words.")
