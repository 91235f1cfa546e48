"""Why a model's API failed, from the status and the words of the error that a CLI passes on."""

import re

from .events import AgentError, Cause
from .wire import as_number

_LAST_TIME = 2**35  # `datetime` refuses a time that is much later.
_MAX_CHARS = 8192


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Many of these come as a 429, although no wait ends them.
_NEEDS_A_PERSON = _any_of(
    r"insufficient.(quota|balance|credit|funds)",
    r"credit balance|out of credits|credits (are )?depleted|requires more credits",
    r"spend(ing)? cap|payment required|extra usage is required|with your \w+ plan, upgrade",
    r"request too large for",
)
# OpenAI says this of an empty balance. Google says it of every quota, and then says which.
_CHECK_BILLING = _any_of(r"plan and billing")
_GOOGLE_QUOTA = _any_of(r"resource.exhausted|quota exceeded for|gemini-api/docs/rate-limits")
_FULL = _any_of(
    r"prompt is too long|context.length.exceeded|maximum context length",
    r"exceeds the (model's )?context|input token count.{0,40}exceeds",
)
_LIMIT = _any_of(
    r"(usage|rate|daily|weekly|monthly).limit|hit your (\w+ )?limit|usage exceeded",
    r"too.many.requests|\bquota\b|resource.(has been )?exhausted",
    r"\b(status|error|failure|http|code)\W{1,3}429\b",
)
_OUTAGE = _any_of(
    r"overloaded|at capacity|(service|temporarily).unavailable|server.(had an )?error",
    r"bad gateway|gateway time.?out|provider returned error|internal error (has occ|encount)",
    r"\b(status|error|failure|http|code)\W{1,3}5\d\d\b",
    r"(cannot|unable to) connect|connection (error|failed|refused|reset|lost|(was )?closed)",
    r"fetch failed|network error|socket hang up|stream disconnected|request timed out",
    r"\b(ECONNREFUSED|ECONNRESET|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b|^terminated$",
)


def cause_of(text: str, status: int = 0) -> Cause:
    """`text` is the CLI's own error, and never a model's words. A `status` of 0 is unknown."""
    text = text[:_MAX_CHARS]
    is_unpaid = _CHECK_BILLING.search(text) and not _GOOGLE_QUOTA.search(text)
    if is_unpaid or _NEEDS_A_PERSON.search(text):
        return "other"
    if status == 429:
        return "usage_limit"
    if _FULL.search(text):
        return "context_full"
    if status:
        return "outage" if status >= 500 or status == 408 else "other"
    if _LIMIT.search(text):
        return "usage_limit"
    return "outage" if _OUTAGE.search(text) else "other"


def failure(agent: str, text: str, cause: Cause, resets_at: float | None = None) -> AgentError:
    if cause != "usage_limit":
        return AgentError(text, cause=cause)
    if "usage limit" not in text.lower():
        text = f"{agent} has reached a usage limit: {text}"
    return AgentError(text, cause=cause, resets_at=resets_at)


def as_time(value: object) -> float | None:
    """Epoch seconds that can be shown as a date."""
    seconds = as_number(value)
    return seconds if seconds and seconds < _LAST_TIME else None
