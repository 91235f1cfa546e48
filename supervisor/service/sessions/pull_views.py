"""What a session's summary says of its pull request, and what that means for its stage."""

from longwatch.store.pulls import Pull

from ...wording import pull_facts
from ...wording.stage_facts import Stage
from ...wording.text import one_line
from ..schemas import PullView, SessionSummary

MAX_DETAIL_CHARS = 1000


def shown(pull: Pull, last_turn_id: str) -> PullView:
    is_settled = pull.settled_turn == last_turn_id
    is_between_steps = bool(pull.round and pull.round.step != "sent" and not pull.fault)
    is_pushing = pull.pushes_next and (is_between_steps or not is_settled)
    detail = pull.fault if is_settled or not pull.is_followed else ""
    refusal = pull.merge_refusal * (pull.state == "open")
    return PullView(
        state=pull.state,
        number=pull.number or None,
        url=pull.url,
        issue=pull.take.issue if pull.take else None,
        is_draft=pull.is_draft,
        ci=pull.ci,
        review=pull.review,
        brief=_brief(pull),
        rounds=pull.rounds,
        detail=one_line(detail or refusal, MAX_DETAIL_CHARS),
        is_under_way=is_pushing or (pull.state == "merged" and not pull.is_tidied),
    )


def _brief(pull: Pull) -> str:
    if not pull.number:
        return f"issue {pull.take.issue}" if pull.take else ""
    ended = "no longer followed" if pull.state == "stopped" else pull.state
    standing = pull_facts.standing(pull.ci, pull.review, pull.is_draft)
    return f"#{pull.number} {standing if pull.state == 'open' else ended}"


def stage_of(pull: Pull) -> Stage:
    if pull.state in ("closed", "stopped"):
        return "failed"
    return "needs you" if pull.fault else "landed" if pull.state == "merged" else "in review"


def add_to(summary: SessionSummary, pull: Pull, last_turn_id: str, tree: str) -> None:
    """Done means pushed, so the last status also says what came of that."""
    view = summary.pull_request = shown(pull, last_turn_id)
    is_settled = pull.settled_turn == last_turn_id
    if not pull.is_followed:
        if is_settled or not pull.is_tidied:
            summary.stage, is_merged = stage_of(pull), pull.state == "merged"
            summary.last_status = "answered" if is_merged else "failed"
            summary.last_error = view.detail or None
    elif view.is_under_way:
        summary.stage = "working"
    elif summary.stage == "failed":
        return
    elif is_settled and pull.fault:
        summary.stage = "needs you"
        if pull.pushes_next:
            summary.last_status, summary.last_error = "failed", view.detail
    elif summary.stage in ("ready", "no changes") and pull.number and tree == pull.files:
        summary.stage = "in review"
