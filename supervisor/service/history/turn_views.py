"""Adds to what is stored the facts that a client would otherwise have to work out."""

from msgspec import to_builtins
from msgspec.structs import asdict

from longwatch.store import ConversationTurn, Layout, TurnEvent, history
from longwatch.store.described import describe_turn

from ...policy import rules
from ...wording import request_facts, turn_facts
from ...wording.text import one_line
from ..schemas import Approval, Part, Turn

SUMMARY_CHARS = 300


def shown_turn(layout: Layout, session_id: str, stored: ConversationTurn) -> Turn:
    """It blocks, to read the whole texts."""
    turn = Turn(**asdict(describe_turn(history.whole(layout, session_id, stored))))
    turn.work_state, turn.check_headline = turn.work, turn.headline
    turn.next_step = turn.owed_step
    turn.parts = parts(turn.events, turn.text)
    turn.total_tokens = turn.usage.total_tokens if turn.usage else None
    was_stopped = any(event.type == "stop" for event in turn.events)
    if ending := turn_facts.ending(
        turn.status, turn.error, was_stopped=was_stopped, goes_on=bool(turn.next_try)
    ):
        turn.ending = ending.label
    if turn.recovery and turn.role != "assistant":
        how = (
            "The message was sent again"
            if turn.recovery.repeats
            else "The agent was asked to carry on"
        )
        turn.remark = (
            f"The next try was {turn.status}."
            if turn.status
            else f"{how} (try {turn.recovery.number + 1})."
        )
    return turn


def shown_approval(asked: TurnEvent) -> Approval:
    """From an `approval_request` event that has its description."""
    return Approval(
        id=asked.approval_id,
        at=asked.at,
        tool_name=asked.tool_name,
        detail=asked.text,
        questions=asked.questions,
        description=asked.description,
        sections=tuple(request_facts.sections(to_builtins(asked))),
        summary=one_line(asked.gist, SUMMARY_CHARS),
        pattern=_pattern_to_offer(asked),
    )


def _pattern_to_offer(asked: TurnEvent) -> str:
    about = asked.description
    if not about or about.kind != "run" or about.is_cut or about.leaves_sandbox:
        return ""
    return rules.suggest(about.subject)


def parts(events: list[TurnEvent], text: str) -> list[Part]:
    """Empty if there are no events, since the text is then all that there is."""
    if not events:
        return []
    ordered = turn_facts.in_order(((e.type, e.text_offset) for e in events), 0, len(text))
    return [p for p in ordered if isinstance(p, tuple) or events[p].type != "text_withdrawn"]
