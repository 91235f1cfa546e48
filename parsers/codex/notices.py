"""Errors and warnings, in words for a person."""

from datetime import UTC, datetime

from ..api_errors import in_words
from ..causes import as_time, cause_of, failure
from ..events import AgentError, Cause
from ..offers import Window
from ..wire import Json, as_count, as_number, as_object, as_objects, as_text

LOGIN_REMEDY = "Run `codex login`, or set the model provider's API key in the provider's env."
_NEAR_A_LIMIT = (75, 90, 95, 100)  # A warning is given as each of these percentages is reached.
_LAST_TIME = 2**35  # `datetime` refuses a time that is much later.
_CAUSES: dict[str, Cause] = {
    "contextWindowExceeded": "context_full",
    "serverOverloaded": "outage",
    "internalServerError": "outage",
    "flexUnavailable": "outage",
}
_CONNECTION_ERRORS = (
    "httpConnectionFailed",
    "responseStreamConnectionFailed",
    "responseStreamDisconnected",
)


def turn_error(error: Json, resets_at: float | None = None) -> AgentError:
    """`resets_at` is when the windows that were full in this turn reset."""
    text = _error_text(error) or "codex gave no reason"
    info = error.get("codexErrorInfo")
    statuses = [as_object(cause).get("httpStatusCode") for cause in as_object(info).values()]
    no_key = as_text(error.get("message")).startswith("Missing environment variable")
    if info == "unauthorized" or 401 in statuses or no_key:
        return AgentError(f"codex is not logged in: {text}\n{LOGIN_REMEDY}", "login")
    status = max(map(as_count, statuses), default=0)
    if info in ("usageLimitExceeded", "rateLimitExceeded"):
        cause = cause_of(text, 429)  # codex gives the first for an empty balance too.
    elif not status and any(name in as_object(info) for name in _CONNECTION_ERRORS):
        cause = "outage"
    elif status or info in (None, "other"):
        cause = cause_of(text, status)
    else:
        cause = _CAUSES.get(as_text(info), "other")
    return failure("codex", text, cause, resets_at)


def windows_in(limits: Json) -> list[Window]:
    """Some models have limits of their own, whose windows are named after them."""
    is_general = limits.get("limitId") in (None, "codex")
    scope = "" if is_general else as_text(limits.get("limitName") or limits.get("limitId"))
    windows = []
    for which in ("primary", "secondary"):
        window = as_object(limits.get(which))
        if (used := as_number(window.get("usedPercent"))) is not None:
            period = _period(as_count(window.get("windowDurationMins"))) or which
            name = f"{period} ({scope})" if scope else period
            windows.append(Window(name, used, as_time(window.get("resetsAt"))))
    return windows


def _period(minutes: int) -> str:
    for unit, length in (("day", 24 * 60), ("hour", 60), ("minute", 1)):
        if minutes and not minutes % length:
            return f"1 {unit}" if minutes == length else f"{minutes // length} {unit}s"
    return ""


def start_error(reason: str) -> AgentError:
    signs = ("no rollout found", "invalid thread id", "missing source rollout")
    is_lost = any(sign in reason for sign in signs)
    return AgentError(reason, "conversation_lost" if is_lost else "start")


def warning_in(method: str, params: Json) -> str:
    """It is empty if the notification has nothing to tell."""
    match method:
        case "error":  # `turn/completed` repeats the last one.
            return _error_text(as_object(params.get("error"))) if params.get("willRetry") else ""
        case "model/rerouted":
            old, new, why = (as_text(params.get(k)) for k in ("fromModel", "toModel", "reason"))
            return f"{new} answers in place of {old} ({why})."
        case "model/verification" if params.get("verifications"):
            return (
                "The provider checks this conversation more closely until the account is verified."
            )
        case "model/safetyBuffering/updated" if params.get("showBufferingUi"):
            return "The provider is holding the answer back for a safety check."
        case "autoApprovalReview/strictReviewRequired":
            return "codex's automatic reviewer checks every further action of this turn."
        case "item/autoApprovalReview/completed":
            return _verdict(as_object(params.get("review")), as_object(params.get("action")))
        case "hook/completed":
            return _hook_outcome(as_object(params.get("run")))
        case "mcpServer/startupStatus/updated" if params.get("status") == "failed":
            name = as_text(params.get("name"))
            return _joined(f"The MCP server {name} did not start", params.get("error"))
    said = params.get("message") or params.get("summary")
    return _joined(params.get("path"), said, params.get("details"))


def limit_warnings(limits: Json) -> dict[str, tuple[int, str]]:
    """For each window of a rate limit, the last threshold that it has reached, and a sentence."""
    name = as_text(limits.get("limitName") or limits.get("limitId")) or "codex"
    warnings = {}
    for which in ("primary", "secondary"):
        if window := as_object(limits.get(which)):
            used, end = as_count(window.get("usedPercent")), as_count(window.get("resetsAt"))
            text = f"{used}% of the {which} usage limit of {name} is used."
            if 0 < end < _LAST_TIME:
                text += f" It resets at {datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M} UTC."
            reached = max((level for level in _NEAR_A_LIMIT if used >= level), default=0)
            warnings[f"{name} {which}"] = reached, text
    cause = as_text(limits.get("rateLimitReachedType")).replace("_", " ")
    warnings[name] = (100 if cause else 0), f"A usage limit of {name} is reached: {cause}."
    return warnings


def _error_text(error: Json) -> str:
    parts = (error.get("message"), error.get("additionalDetails"))
    return _joined(*(in_words(as_text(part)) for part in parts))


def _verdict(review: Json, action: Json) -> str:
    what = action.get("command") or action.get("toolName") or action.get("type")
    verdict = f"codex's automatic review of {as_text(what)}"
    return _joined(verdict, review.get("status"), review.get("rationale"))


def _hook_outcome(run: Json) -> str:
    # An entry of the kind "context" is meant for the model.
    said = [e.get("text") for e in as_objects(run.get("entries")) if e.get("kind") != "context"]
    if run.get("status") == "completed" and not said:
        return ""
    return _joined(f"The {as_text(run.get('eventName'))} hook", run.get("status"), *said)


def _joined(*parts: object) -> str:
    return ": ".join(filter(None, map(as_text, parts)))
