"""What claude says of its account's limits, and of why a turn failed."""

from ..causes import as_time, cause_of, failure
from ..events import AgentError, Cause
from ..offers import Window
from ..wire import Json, as_count, as_number, as_object, as_text

_PERIODS = {"five_hour": "5 hours", "seven_day": "7 days"}


def windows_in(info: Json) -> list[Window]:
    """`info` is a `rate_limit_info`. An older claude gives only the window that is nearest full."""
    told = as_object(info.get("unifiedWindows"))
    windows = []
    for key, value in ({as_text(info.get("rateLimitType")): info} | told).items():
        window = as_object(value)
        share = as_number(window.get("utilization"))
        if share is None and window.get("status") == "rejected":
            share = 1.0
        if key and share is not None:
            windows.append(
                Window(_name(key), round(share * 100, 2), as_time(window.get("resetsAt")))
            )
    return windows


def _name(key: str) -> str:
    for period, name in _PERIODS.items():
        if key.startswith(period):
            scope = key.removeprefix(period).replace("_", " ").strip()
            return f"{name} ({scope})" if scope else name
    return key.replace("_", " ")


def reset_in(info: Json) -> float | None:
    """When the account may work again, if `info` says that it may not now."""
    is_stopped = info.get("status") == "rejected" and not info.get("isUsingOverage")
    return as_time(info.get("resetsAt")) if is_stopped else None


def turn_error(text: str, result: Json, notice: Json, resets_at: float | None) -> AgentError:
    """`notice` is the `assistant` line that told of the failure. It says more than the result."""
    params, kind = as_object(notice.get("api_error_params")), notice.get("error")
    resets_at = reset_in(as_object(params.get("rate_limit_info"))) or resets_at
    status = 429 if kind == "rate_limit" else as_count(result.get("api_error_status"))
    cause: Cause = "other"
    if result.get("terminal_reason") in ("prompt_too_long", "blocking_limit"):
        cause = "context_full"
    elif kind == "billing_error":
        cause = "other"
    elif status == 429 and resets_at:
        cause = "usage_limit"  # Its words may add that there are no credits for extra usage.
    elif kind in ("server_error", "overloaded") or result.get("api_error") == "connection_failed":
        cause = "outage"
    elif status or notice:  # Any other result may quote a hook or the model.
        cause = cause_of(text, status)
    return failure("claude", text, cause, resets_at)
