"""How a session did, in the figures by which attempts at one task are compared."""

from msgspec import Struct

from longwatch.store import Layout, history
from longwatch.store.records import CheckResult, Until

from ...wording.text import plural
from ..schemas import ReviewBrief, SessionSummary

_VERDICTS = {"changes_requested": "rejected", "failed": "no verdict"}


class Scorecard(Struct, kw_only=True):
    session: SessionSummary  # This has its stage, its last review, its changes and its usage.
    answers: int
    seconds: float  # Its agent worked so long. No wait, check or review counts.
    check: CheckResult | None  # This is the last run of a command,
    until: Until | None
    is_checked: bool  # and it came after the last answer.
    check_brief: str = ""  # These two are as every screen words them.
    review_brief: str = ""


def of(layout: Layout, summary: SessionSummary) -> Scorecard:
    """It blocks. What a fork inherited is not its own."""
    card = Scorecard(
        session=summary, answers=0, seconds=0.0, check=None, until=None, is_checked=False
    )
    for turn in (line.record for line in history.skim(layout, summary.id)):
        if turn.check and turn.checked_command and not card.check:
            card.check, card.until, card.is_checked = turn.check, turn.until, not card.answers
        elif turn.role == "assistant" and not turn.copied_from:
            card.answers += 1
            card.seconds += max(0.0, (turn.ts - (turn.started_at or turn.ts)).total_seconds())
    card.seconds = round(card.seconds, 3)
    card.check_brief, card.review_brief = _check_brief(card), _review_brief(summary.review)
    return card


def _check_brief(card: Scorecard) -> str:
    if not (card.check and card.until):
        return ""
    outcome = card.check.outcome.replace("_", " ")
    return f"{outcome} (round {card.until.round})" if card.is_checked else f"{outcome} earlier"


def _review_brief(review: ReviewBrief | None) -> str:
    if not review:
        return ""
    if review.objects and review.verdict != "changes_requested":
        return "rejected"
    verdict = _VERDICTS.get(review.verdict, review.verdict)
    verdict += " in part" * bool(review.focus and verdict == "approved")
    found = f" ({plural(review.findings, 'finding')})" * bool(review.findings)
    return verdict + " earlier" * (review.is_current is False) + found
