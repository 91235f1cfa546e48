"""What a check's result is stored as, and the message that follows from one that failed."""

from msgspec.structs import replace

from .inbox.inbox_log import Message
from .records import OWN_SOURCE, CheckResult, ConversationTurn, utc_now

SOURCE = "check"


def check_turn(
    answer: ConversationTurn, result: CheckResult, ending: str, goes_on: bool
) -> ConversationTurn:
    """`ending` finishes the sentence that names the check, and may go on with its output."""
    until = answer.until
    assert until
    return ConversationTurn(
        id=f"{answer.id}-check",
        ts=utc_now(),
        role="system",
        agent=answer.agent,
        stands_in_for=answer.stands_in_for,
        provider=answer.provider,
        source=OWN_SOURCE,
        text=f"Check {until.round} of {until.rounds}, `{until.command}`, {ending}",
        notice="check",
        until=until,
        check=replace(result, next_message_id=f"round-{answer.id}" if goes_on else ""),
    )


def next_message(turn: ConversationTurn) -> Message:
    """It follows from the check's turn alone, so a crash between the two loses nothing."""
    assert turn.until and turn.check
    return Message(
        id=turn.check.next_message_id,
        at=turn.ts,
        agent=turn.meant_for,
        source=SOURCE,
        context="[longwatch] Your work is checked after each answer. Make this check pass.",
        text=turn.text,
        until=replace(turn.until, round=turn.until.round + 1),
        attended=turn.until.attended,
    )
