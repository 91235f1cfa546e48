"""What follows from work that went wrong: the messages that wait behind it are held.

A setback is stored on the very turn that ends the work, so no crash can come between the failure
and the hold. Each later answer and check carries it on, until work that somebody asked for has
ended. So the newest of those turns always says how the session stands.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from . import history
from .inbox.inbox_log import Message
from .layout import Layout
from .records import ConversationTurn, Setback, as_moment

RESUMED = "resumed"  # This is the notice of the turn that releases held messages.
MAX_CAUSE_CHARS = 2000
BY_AN_AGENT = "an agent"
BY_SOMEONE = "a request that met a full disk"  # Whose it was could not be written down.
_STOPPED_BY = "stopped by "
# No person sees what these have cut off, so theirs is no person's own stop.
_UNATTENDED = ("the time limit", "the schedule's timeout", BY_AN_AGENT, BY_SOMEONE)


def stopped_by(name: str) -> str:
    return _STOPPED_BY + name


def is_unattended(reason: str) -> bool:
    return reason.startswith(tuple(map(stopped_by, _UNATTENDED)))


def after(
    turn: ConversationTurn,
    before: Setback | None,
    answered: Sequence[Message],
    held: Collection[str],
    waiting: Sequence[str],
) -> Setback | None:
    """How the session stands after a turn that has an outcome.

    `answered` are the turn's own messages, `held` those that are held now, and `waiting` those
    that a failure would hold.
    """
    if own := _own_setback(turn):
        return replace(own, held=tuple(held if own.is_a_persons_stop else waiting))
    if not before:
        return None
    asked_at = [message.asked_at for message in answered if not message.is_aside]
    asked_at += [turn.until.since] if turn.check and turn.until else []
    # Work that was asked for before the failure was known is no answer to it.
    is_mended = any(not held or at > before.at for at in asked_at)
    return None if is_mended and turn.is_final else replace(before, held=tuple(held))


def stored(layout: Layout, session_id: str) -> Setback | None:
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.role == "assistant" or turn.outcome or turn.setback:
            found = turn.setback or _own_setback(turn)
            return replace(found, held=()) if found and turn.copied_from else found
    return None


def _own_setback(turn: ConversationTurn) -> Setback | None:
    status = turn.outcome
    if not turn.is_final or not (status == "failed" or status == "interrupted"):
        return None
    cause = " ".join(turn.headline.split()) or turn.error
    return Setback(
        at=as_moment(turn.ts),
        status=status,
        cause=cause[:MAX_CAUSE_CHARS],
        is_a_persons_stop=_is_a_persons_stop(turn),
    )


def _is_a_persons_stop(turn: ConversationTurn) -> bool:
    if (
        turn.status == "cancelled"
    ):  # It is a later round or try, which says why unless a person did it.
        return not turn.error
    reason = turn.error
    if turn.check and turn.until:
        reason = turn.text.partition(f"{turn.until.name_of(turn.check.step)}, ")[2]
        reason = reason.partition(": ")[2]
    is_stop = turn.outcome == "interrupted" and reason.startswith(_STOPPED_BY)
    return is_stop and not is_unattended(reason)
