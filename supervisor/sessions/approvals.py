"""Who decides an approval, and how a decision is written down."""

import hashlib
from typing import Literal, NamedTuple

from msgspec.structs import replace

from longwatch.parsers import ApprovalClosed, Decision, Parser
from longwatch.store import InflightEntry, TurnEvent, history
from longwatch.store.ledger import Ledger
from longwatch.store.records import BY_TIMEOUT

from ..config.keys import Provider
from ..errors import BadRequestError, ConflictError, MissingError
from ..wording.request_facts import FILES_CHANGED
from . import shown_requests

RULES = ("config", "session grant")  # These decide with no person looking.
NOBODY_ANSWERS = "Nobody is here to answer questions. Use your own judgement."
KEEPS_SANDBOX = (
    "Approvals of `allow` never grant leaving the sandbox, and this might. Do the work inside it, "
    "with no escalation (and `rm -r` for `rm -rf`), or say what you could not do."
)


class Verdict(NamedTuple):
    decision: Literal["allow", "allow_session", "deny"]
    by: str
    reason: str | None = None
    answers: dict[str, str] | None = None


def by_rule(request: TurnEvent, provider: Provider, grants: tuple[str, ...]) -> Verdict | None:
    """None if it is for a person to decide."""
    if provider.approvals != "ask" and request.questions:
        return Verdict("deny", "config", NOBODY_ANSWERS)
    if provider.approvals == "deny":
        return Verdict("deny", "config", "longwatch is set to deny every request for approval.")
    if provider.approvals == "allow":
        if request.description and request.description.leaves_sandbox:
            return Verdict("deny", "config", KEEPS_SANDBOX)
        return Verdict("allow", "config")
    if request.scope and grant_for(request) in grants:
        return Verdict("allow", "session grant")
    return None


def by_timeout(provider: Provider) -> Verdict:
    return Verdict("deny", BY_TIMEOUT, f"Nobody answered within {provider.approval_timeout}.")


def grant_for(request: TurnEvent) -> str:
    # A scope can be a whole script, and meta.json is rewritten with every grant.
    return hashlib.sha256(request.scope.encode()).hexdigest()[:32]


def record_persons(ledger: Ledger, parser: Parser, approval_id: str, verdict: Verdict) -> None:
    """A person allows only what they were shown, so a request whose files changed is asked anew."""
    asked = shown_requests.open_requests(ledger).get(shown_requests.agents_id(approval_id))
    turn = ledger.view.turn
    if asked and turn and asked.approval_id not in turn.decisions:
        shown_id, is_allowed = asked.approval_id, verdict.decision != "deny"
        may_renew = is_allowed and shown_id == approval_id
        if may_renew and (renewed := shown_requests.if_changed(asked, parser)):
            ledger.ingest([(None, ApprovalClosed(shown_id)), (None, renewed)])
            shown_id = renewed.approval_id
        if shown_id != approval_id:
            raise ConflictError(
                f"{FILES_CHANGED}, so nothing was decided; it is asked again as {shown_id}, "
                "with the diff of them as they are now"
            )
    record(ledger, approval_id, verdict)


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
    if request.description and request.description.takes_only_options:
        for question in request.questions:
            if verdict.decision != "deny" and answers[question.text] not in question.options:
                raise BadRequestError(f"the agent takes only one of {list(question.options)}")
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
