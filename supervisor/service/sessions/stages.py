"""The stage of a session's work, and how its landing stands. Every screen takes both from here."""

from longwatch.store import ConversationTurn
from longwatch.store.worktrees.queue_entries import Entry

from ...wording.stage_facts import Stage
from ...wording.text import one_line
from ...workspaces.landing_terms import NeedsForceError
from ..schemas import LandingView, SessionSummary

MAX_DETAIL_CHARS = 1000
WAITS_FOR_ITS_TURN = "it waits for its turn"
_AWAITS_WORK = "it lands once its work has passed"
_STEPS = {
    "checkout": "a clean checkout is being made",
    "setup": "the setup runs",
    "hooks": "the hooks run",
    "check": "the check runs",
}


def stage_of(summary: SessionSummary, *, has_landed: bool, is_recorded: bool) -> Stage:
    """As far as the files tell. `with_live_state` adds what only a daemon knows."""
    landing, changes = summary.landing, summary.changes
    if summary.error:
        return "failed"
    if summary.awaits and not summary.last_status:
        return "blocked"
    if landing and landing.stage not in ("landed", "no changes"):  # The files tell of those.
        return landing.stage
    if summary.last_status in ("failed", "interrupted", "cancelled"):
        return "failed"
    if not is_recorded:
        return "working"
    if changes.files if changes else summary.last_status and not summary.branch:
        return "needs you" if summary.review and summary.review.objects else "ready"
    return "landed" if has_landed else "no changes"


def with_live_state(summary: SessionSummary) -> Stage:
    if summary.error:
        return "failed"
    if summary.state == "waiting":
        return "needs you"
    if summary.paused:
        return "paused"
    if summary.state == "queued" and summary.awaits:
        return "blocked"
    return "working" if summary.state != "idle" or summary.handed_off else summary.stage


def stage_of_entry(entry: Entry) -> Stage:
    if entry.state not in ("parked", "ended"):
        return "queued to land"
    if not entry.fault:
        outcome = (entry.answer or {}).get("outcome")
        return (
            "no changes"
            if outcome == "nothing"
            else "ready"
            if outcome == "resolving"
            else "landed"
        )
    kind = entry.fault.kind
    return "failed" if kind == "work" else "blocked" if kind == "blocked" else "needs you"


def is_about(entry: Entry, last: ConversationTurn) -> bool:
    """Whether the entry was for the work that this turn ended."""
    return last.id == entry.last_turn_id or not {*last.work_ids}.isdisjoint(entry.message_ids)


def shown_landing(entry: Entry | None, last_turn_id: str) -> LandingView | None:
    """One that has ended is shown only until there is newer work."""
    if not entry:
        return None
    is_outdated = entry.last_turn_id != last_turn_id
    if not entry.is_open:
        is_cancelled = entry.fault and entry.fault.kind == "cancelled"
        is_handed_over = (entry.answer or {}).get("outcome") == "resolving"
        if is_outdated or is_cancelled or is_handed_over:
            return None
    is_resumed = entry.state == "parked" and entry.terms.stands and is_outdated
    return LandingView(
        branch=entry.branch,
        onto_session=entry.host,
        stage="queued to land" if is_resumed else stage_of_entry(entry),
        detail=one_line(_AWAITS_WORK if is_resumed else detail(entry), MAX_DETAIL_CHARS),
        is_queued=entry.is_open,
        is_under_way=entry.is_under_way or is_resumed,
        round=entry.round,
        rounds=entry.terms.rounds,
        stands=entry.terms.stands and entry.is_open,
        since=entry.since,
    )


def detail(entry: Entry) -> str:
    trial, answer = entry.trial, entry.answer or {}
    if entry.state == "awaiting":
        if entry.round and entry.fault:
            return f"its agent has round {entry.round} of {entry.terms.rounds}: {entry.headline}"
        return f"it lands after {', '.join(entry.waits_for)}" if entry.waits_for else _AWAITS_WORK
    if entry.state == "in_line":
        if trial and trial.step != "over":
            return _STEPS[trial.step]
        if entry.host:
            return f"it waits for its turn, and until session {entry.host} is idle"
        return WAITS_FOR_ITS_TURN
    if entry.state == "rejected":
        return (
            f"{entry.headline.rstrip('.')}; {entry.branch} is tried without it"
            if trial
            else entry.headline
        )
    if entry.fault and entry.fault.code == NeedsForceError.code:
        return "; ".join(entry.headline.split("\n- ")[1:]) + ", so it lands only by force"
    if entry.fault:
        return entry.headline
    if commit := answer.get("commit"):
        return f"it is on {entry.branch} as {str(commit)[:12]}"
    return f"it has no change that {entry.branch} lacks"


def refusal(entry: Entry) -> str:
    """All of why it has not landed, and what follows, for whoever waited."""
    assert entry.fault
    text = entry.fault.text
    if entry.fault.kind not in ("refusal", "obstacle"):
        text = f"nothing was landed, since {text}"
    if not entry.is_open:
        return text
    how = "that has changed" if entry.fault.kind in ("obstacle", "red_base", "blocked") else None
    later = f"It stays in the queue, and lands once {how or 'later work has passed'}."
    return f"{text}\n\n{later} `longwatch queue` shows it, and can cancel it."


def account(entry: Entry) -> str:
    """The same, for the conversation."""
    return f"The work is not on {entry.branch}: {refusal(entry)}"
