"""What follows from work that was cut off: whether it is tried again, and with which message.

The next try is stored on the very turn that was cut off, and its message follows from stored turns
alone. So the work goes on exactly once, wherever a crash comes.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta

from msgspec.structs import replace

from longwatch.parsers import Cause

from . import history
from .inbox.inbox_log import Message
from .layout import Layout
from .open_turn import shows_output
from .records import ConversationTurn, Recovery, as_moment

SOURCE = "recovery"
OF_THE_PROVIDER: tuple[Cause, ...] = ("usage_limit", "outage")
OF_THE_AGENT: tuple[Cause, ...] = ("death", "stall")
COVERED = {"none": (), "provider": OF_THE_PROVIDER, "all": OF_THE_PROVIDER + OF_THE_AGENT}

MAX_TRIES = 200
MAX_FRUITLESS_TRIES = 60
MAX_CRASHES = 20
MAX_FRUITLESS_CRASHES = 5
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1.0, 300.0

_WHAT_HAPPENED: dict[Cause, str] = {
    "usage_limit": "a usage limit, which may now be over",
    "outage": "an outage of the model's service, which may now be over",
    "death": "the end of the agent's process",
    "stall": "a stall, in which the agent fell silent",
}
_CARRY_ON = (
    "[longwatch] The work on the last request was cut off by {what}. Please carry on from where it "
    "stopped, and finish it. Some of it may be done already, so look before you repeat a step."
)


def plan(turn: ConversationTurn, answered: Sequence[Message], covered: Collection[Cause]) -> None:
    """Write on an answer that is about to be stored which try it was, and what follows it."""
    before = turn.recovery = next((m.recovery for m in answered if m.recovery), None)
    if not (answered and (cause := turn.error_cause) and cause in covered):
        return
    is_fruitless = not shows_output(len(turn.text), turn.events, turn.usage)
    is_crash = cause in OF_THE_AGENT
    # The tries at an outage say nothing of an agent that then dies, and the other way round.
    is_alike = before and is_crash == (before.cause in OF_THE_AGENT)
    fruitless = (before.fruitless if before and is_alike else 0) + 1 if is_fruitless else 0
    wait = timedelta(seconds=min(LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS * 2**fruitless))
    asked = (key for m in answered for key in (m.recovery.of if m.recovery else [m.id]))
    planned = Recovery(
        message_id=f"try-{turn.id}",
        of=tuple(dict.fromkeys(asked)),
        since=min(message.asked_at for message in answered),
        cause=cause,
        number=(before.number if before else 0) + 1,
        fruitless=fruitless,
        crashes=(before.crashes if before else 0) + is_crash,
        not_before=None if cause == "usage_limit" else as_moment(turn.ts) + wait,
        # Only the CLI's own report is proof. What a dead agent did last may never have been told.
        repeats=is_fruitless and not is_crash and len(answered) == 1,
        is_aside=all(message.is_aside for message in answered),
        attended=any(message.attended for message in answered),
    )
    if why := _reason_to_give_up(planned):
        turn.error = f"longwatch gave up, {why}: {turn.error}"
    else:
        turn.next_try = planned


def _reason_to_give_up(planned: Recovery) -> str:
    is_crash = planned.cause in OF_THE_AGENT
    if planned.fruitless >= (MAX_FRUITLESS_CRASHES if is_crash else MAX_FRUITLESS_TRIES):
        return f"since {planned.fruitless} tries in a row got nothing from the model"
    if planned.crashes > MAX_CRASHES:
        return f"since the agent has died or stalled {planned.crashes} times in this work"
    return f"since this work was cut off {planned.number} times" * (planned.number > MAX_TRIES)


def next_message(layout: Layout, session_id: str, answer: ConversationTurn) -> Message:
    planned = answer.next_try
    assert planned
    message = Message(
        id=planned.message_id,
        at=as_moment(answer.ts),
        agent=answer.meant_for,
        source=SOURCE,
        text=_CARRY_ON.format(what=_WHAT_HAPPENED[planned.cause]),
        until=answer.until and replace(answer.until, stop_reason=""),
        is_aside=planned.is_aside,
        attended=planned.attended,
        recovery=planned,
    )
    if not (planned.repeats and (asked := _question_of(layout, session_id, answer))):
        return replace(message, recovery=replace(planned, repeats=False))
    return replace(
        message,
        role="system" if asked.role == "system" else "user",
        author=asked.author,
        context=asked.context,
        text=asked.text,
        attachments=tuple(asked.attachments),
    )


def is_request_to_carry_on(turn: ConversationTurn) -> bool:
    """The other messages of a try have the words of an earlier one."""
    return bool(turn.recovery) and turn.text.startswith(_CARRY_ON.partition("{")[0])


def _question_of(
    layout: Layout, session_id: str, answer: ConversationTurn
) -> ConversationTurn | None:
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.role != "assistant" and turn.message_ids == answer.message_ids:
            return history.whole(layout, session_id, turn)
    return None
