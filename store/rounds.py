"""What a check's result is stored as, and the message that follows from one that failed."""

from typing import Any

from msgspec.structs import replace

from .inbox.inbox_log import Message
from .records import OWN_SOURCE, CheckResult, ConversationTurn, Step, utc_now

SOURCE = "check"
_ADVICE: dict[Step, str] = {
    "command": "Your work is checked after each answer. Make this check pass.",
    "review": (
        "Another agent reviews your work after each answer. Mend what it found. Where it is "
        "wrong, leave the code as it is and say why, since the next reviewer reads your answer."
    ),
    "schema": "Your answer is read by a program, and did not fit its schema. Answer again.",
}


def check_turn(
    before: ConversationTurn, result: CheckResult, ending: str, goes_on: bool, **found: Any
) -> ConversationTurn:
    """The result of the step that is owed after the turn `before`.

    `ending` finishes the sentence that names the step, and may go on with its output.
    """
    until, step = before.until, before.owed_step
    assert until and step
    return ConversationTurn(
        id=f"{before.id}-{'check' if step == 'command' else step}",
        ts=utc_now(),
        role="system",
        agent=before.agent,
        stands_in_for=before.stands_in_for,
        provider=before.provider,
        source=OWN_SOURCE,
        text=f"Check {until.round} of {until.rounds}, {until.name_of(step)}, {ending}",
        notice="check",
        until=until,
        check=replace(result, step=step, next_message_id=f"round-{before.id}" * goes_on),
        **found,
    )


def next_message(turn: ConversationTurn) -> Message:
    """It follows from the check's turn alone, so a crash between the two loses nothing."""
    assert turn.until and turn.check
    return Message(
        id=turn.check.next_message_id,
        at=turn.ts,
        agent=turn.meant_for,
        source=SOURCE,
        context=f"[longwatch] {_ADVICE[turn.check.step]}",
        text=turn.text,
        until=replace(turn.until, round=turn.until.round + 1),
        attended=turn.until.attended,
    )
