"""Who decides an approval, and how a decision is written down."""

import hashlib
from typing import Literal, NamedTuple

from msgspec.structs import replace

from longwatch.parsers import ApprovalClosed, Decision, Parser
from longwatch.store import InflightEntry, TurnEvent, history
from longwatch.store.ledger import Ledger
from longwatch.store.records import BY_TIMEOUT

from ..config.keys import Provider
from ..config.setting_structs import SettingsChange
from ..errors import BadRequestError, ConflictError, MissingError
from ..wording.request_facts import FILES_CHANGED
from . import host_requests, settings, shown_requests

BY_CONFIG, BY_GRANT = "config", "session grant"


class Verdict(NamedTuple):
    decision: Literal["allow", "allow_session", "deny"]
    by: str
    reason: str | None = None
    answers: dict[str, str] | None = None
    pattern: str | None = None  # Commands that match it are allowed from now on.


def is_by_a_person(decision: TurnEvent) -> bool:
    return decision.by not in (BY_CONFIG, BY_GRANT) and not decision.by.startswith(
        ("allow_", "deny_")
    )


def by_timeout(provider: Provider) -> Verdict:
    return Verdict("deny", BY_TIMEOUT, f"Nobody answered within {provider.approval_timeout}.")


def grant_for(request: TurnEvent) -> str:
    # A scope can be a whole script, and meta.json is rewritten with every grant.
    return hashlib.sha256(request.scope.encode()).hexdigest()[:32]


def record_persons(
    ledger: Ledger, parser: Parser, approval_id: str, verdict: Verdict, root: str
) -> None:
    """A person allows only what they were shown, so a request whose files changed is asked anew."""
    asked = shown_requests.open_requests(ledger).get(shown_requests.agents_id(approval_id))
    turn = ledger.view.turn
    if asked and turn and asked.approval_id not in turn.decisions:
        shown_id, is_allowed = asked.approval_id, verdict.decision != "deny"
        may_renew = is_allowed and shown_id == approval_id
        if may_renew and (renewed := shown_requests.if_changed(asked, parser, root)):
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
    if verdict.pattern:
        if verdict.decision == "deny" or not (
            request.description and request.description.kind == "run"
        ):
            raise BadRequestError("a pattern can be kept only when a command is allowed")
        kept = SettingsChange(allow_commands=(verdict.pattern,))
        ledger.save_meta(settings.apply(kept, ledger.meta, ledger.meta.active_agent))
    if verdict.decision == "allow_session" and request.scope:
        grants = tuple(dict.fromkeys([*ledger.meta.grants, grant_for(request)]))
        meta = replace(ledger.meta, grants=grants)
        if host_requests.is_one(request):  # Then its checks reach the host too.
            allowed = SettingsChange(allow_hosts=(host_requests.host_of(request),))
            meta = replace(
                settings.apply(allowed, meta, meta.active_agent), grants=ledger.meta.grants
            )
        ledger.save_meta(meta)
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
