"""How far a message has come, and how its work ended. No client works that out again."""

from trio import to_thread

from longwatch.store import ConversationTurn, Layout, history, setbacks
from longwatch.store.records import Outcome

from ...sessions.session import Session
from ...wording.text import one_line
from ...wording.turn_facts import held_advice
from ..schemas import Progress, Receipt

MAX_CAUSE_CHARS = 500


async def progress(layout: Layout, session: Session, receipt: Receipt) -> Progress:
    if receipt.held is True:
        setback = await to_thread.run_sync(setbacks.stored, layout, session.id)
        how = setback and one_line(f"{setback.status}: {setback.cause}", MAX_CAUSE_CHARS)
        why = f"ended as {how.removesuffix(':')}" if how else "went wrong"
        return Progress("held", f"the work ahead of it {why}; {held_advice(session.id)}")
    found = None
    if receipt.status not in ("kept", "queued", "running"):
        async with session.standing_still():
            found = await to_thread.run_sync(
                _ending, layout, session.id, receipt.id, receipt.status
            )
    return found or Progress("waiting" if session.snapshot().state == "waiting" else "running")


def _ending(layout: Layout, session_id: str, message_id: str, status: Outcome) -> Progress | None:
    """It is None while a check, a round or a try is to come. The message's own turn has ended."""
    for turn in (line.record for line in history.skim(layout, session_id)):
        is_a_round = turn.until and turn.until.first_message_id == message_id
        if not is_a_round and message_id not in turn.work_ids:
            continue
        if not (work := turn.work):
            return None if is_a_round or turn.recovery else Progress(status)
        if turn.next_try or (work.goes_on and is_a_round):  # A steering message has no check.
            return None
        return Progress(work.outcome, work.cause and brief_cause(turn, MAX_CAUSE_CHARS))
    return Progress(status)


def brief_cause(turn: ConversationTurn, limit: int) -> str:
    """A turn's error or a check's result, in one line. A long command gives way to the result."""
    if not (turn.check and turn.until):
        return one_line(turn.error, limit)
    command = turn.until.command
    brief = one_line(command.strip(), limit // 2)
    return one_line(turn.headline.replace(f"`{command}`", f"`{brief}`", 1), limit)
