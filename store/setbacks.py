"""What follows from work that went wrong: the messages that wait behind it are held.

A setback is stored on the very turn that ends the work, so no crash can come between the failure
and the hold. Each later answer and check carries it on, until work that somebody asked for has
ended. So the newest of those turns always says how the session stands.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from . import history
from .layout import Layout
from .records import OWN_SOURCE, ConversationTurn, Setback

RESUMED = "resumed"  # This is the notice of the turn that releases held messages.
MAX_CAUSE_CHARS = 2000
_STOPPED_BY = "stopped by "
# Nobody is there to see what a time limit has cut off, so that is no person's own stop.
_TIME_LIMITS = ("the time limit", "the schedule's timeout")


def stopped_by(name: str) -> str:
    return _STOPPED_BY + name


def after(
    turn: ConversationTurn, before: Setback | None, held: Collection[str], waiting: Sequence[str]
) -> Setback | None:
    """How the session stands after a turn that has an outcome.

    `held` are the messages that are held now, and `waiting` those that a failure would hold.
    """
    if own := _own_setback(turn):
        return replace(own, held=tuple(held if _is_a_persons_stop(turn) else waiting))
    is_asked_for = turn.check or (turn.message_ids and turn.source != OWN_SOURCE)
    if not before or (is_asked_for and turn.is_final):
        return None
    return replace(before, held=tuple(held))


def stored(layout: Layout, session_id: str) -> Setback | None:
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.role == "assistant" or turn.outcome or turn.notice == RESUMED:
            found = turn.setback or _own_setback(turn)
            return replace(found, held=()) if found and turn.copied_from else found
    return None


def _own_setback(turn: ConversationTurn) -> Setback | None:
    status = turn.outcome
    if not turn.is_final or not (status == "failed" or status == "interrupted"):
        return None
    cause = turn.error
    if turn.check and turn.until:
        start, quoted, rest = turn.text.partition(f"`{turn.until.command}`, ")
        cause = " ".join((start + quoted + rest.partition("\n\n")[0]).split())
    return Setback(status=status, cause=cause[:MAX_CAUSE_CHARS])


def _is_a_persons_stop(turn: ConversationTurn) -> bool:
    if turn.status == "cancelled":  # It is a later round.
        return True
    reason = turn.error
    if turn.check and turn.until:
        reason = turn.text.partition(f"`{turn.until.command}`, ")[2].partition(": ")[2]
    is_stop = turn.outcome == "interrupted" and reason.startswith(_STOPPED_BY)
    return is_stop and not reason.startswith(tuple(map(stopped_by, _TIME_LIMITS)))
