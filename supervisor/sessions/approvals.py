"""Who decides an approval, and how a decision is written down."""

import hashlib
from typing import Literal, NamedTuple

from msgspec.structs import replace

from longwatch.parsers import Decision
from longwatch.store import InflightEntry, TurnEvent, history
from longwatch.store.ledger import Ledger

from ..config import Provider
from ..errors import BadRequestError, ConflictError, MissingError


class Verdict(NamedTuple):
    decision: Literal["allow", "allow_session", "deny"]
    by: str
    reason: str | None = None
    answers: dict[str, str] | None = None


def by_rule(request: TurnEvent, provider: Provider, grants: tuple[str, ...]) -> Verdict | None:
    """None if it is for a person to decide."""
    if provider.approvals != "ask" and request.questions:
        return Verdict(
            "deny", "config", "Nobody is here to answer questions. Use your own judgement."
        )
    if provider.approvals == "deny":
        return Verdict("deny", "config", "longwatch is set to deny every request for approval.")
    if provider.approvals == "allow":
        return Verdict("allow", "config")
    if request.scope and grant_for(request) in grants:
        return Verdict("allow", "session grant")
    return None


def by_timeout(provider: Provider) -> Verdict:
    return Verdict("deny", "timeout", f"Nobody answered within {provider.approval_timeout}.")


def grant_for(request: TurnEvent) -> str:
    # A scope can be a whole script, and meta.json is rewritten with every grant.
    return hashlib.sha256(request.scope.encode()).hexdigest()[:32]


def record(ledger: Ledger, approval_id: str, verdict: Verdict) -> None:
    """The first decision wins. It is synced before the agent hears of it. This blocks."""
    turn = ledger.view.turn
    earlier = (
        turn.decisions.get(approval_id) if turn else _decided_in_last_turn(ledger, approval_id)
    )
    if earlier:
        raise ConflictError(f"{earlier.by} has already decided this: {earlier.decision}")
    if not turn or not (request := turn.requests.get(approval_id)):
        raise MissingError(f"session {ledger.session_id} has no open approval {approval_id[:60]}")
    answers = verdict.answers or {}
    asked = [question.text for question in request.questions]
    if verdict.decision != "deny" and (set(answers) != set(asked) or not all(answers.values())):
        wanted = f"an answer to each of {asked}" if asked else "no answers"
        raise BadRequestError(f"this approval takes {wanted}")
    if verdict.decision == "allow_session" and request.scope:
        grants = tuple(dict.fromkeys([*ledger.meta.grants, grant_for(request)]))
        ledger.save_meta(replace(ledger.meta, grants=grants))
    ledger.note(
        InflightEntry(
            type="approval_decision",
            approval_id=approval_id,
            decision=verdict.decision,
            text=verdict.reason or "",
            answers=answers,
            by=verdict.by,
        )
    )


def for_agent(stored: TurnEvent) -> Decision:
    return Decision(stored.decision != "deny", stored.text, stored.answers)


def _decided_in_last_turn(ledger: Ledger, approval_id: str) -> TurnEvent | None:
    turn = history.last_answer(ledger.layout, ledger.session_id)
    decisions = (event for event in (turn.events if turn else ()) if event.decision)
    return next((event for event in decisions if event.approval_id == approval_id), None)
