"""What every screen says of work that waits to go on. It uses only the standard library."""

from datetime import datetime, timedelta

_SETBACKS = {
    "outage": "{provider} had an outage",
    "death": "its agent died",
    "stall": "its agent stalled",
}


def when(moment: datetime) -> str:
    """On this machine's clock. It names the zone, since the reader may be somewhere else."""
    local, now = moment.astimezone(), datetime.now().astimezone()
    if abs(local - now) < timedelta(minutes=5):
        return f"{local:%H:%M:%S %Z}"
    return f"{local:%H:%M %Z}" if local.date() == now.date() else f"{local:%a %d %b %H:%M %Z}"


def reason(cause: str, provider: str, until: datetime, *, is_reset: bool) -> str:
    """It follows "because". `is_reset` says that the provider itself has named the time."""
    if cause == "daily_limit":
        return f"the daily limit on spending is reached, until {when(until)}"
    if cause in _SETBACKS:
        return f"{_SETBACKS[cause].format(provider=provider)}; the next try is at {when(until)}"
    if until <= datetime.now().astimezone():
        return f"{provider}'s usage limit may be over, and one session tries first"
    if is_reset:
        return f"{provider} is at its usage limit until {when(until)}"
    return f"{provider} is at its usage limit, with no reset time; the next try is at {when(until)}"


def advice(cause: str) -> str:
    if cause == "daily_limit":
        return "To go on now, raise limits.daily_cost_usd or daily_tokens, and restart."
    return "`longwatch resume` tries at once, and `set --fallback` lets another agent take over."
