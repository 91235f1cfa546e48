"""The tokens and the cost of a response, and of a turn."""

import re

from msgspec.structs import replace

from ..events import Usage
from ..wire import Json, as_count, as_object, as_text


def api_usage(value: object) -> Usage:
    usage = as_object(value)
    return Usage(
        as_count(usage.get("input_tokens")),
        as_count(usage.get("output_tokens")),
        as_count(usage.get("cache_read_input_tokens")),
        as_count(usage.get("cache_creation_input_tokens")),
    )


def turn_usage(result: Json, earlier_cost: float | None) -> Usage:
    """`earlier_cost` is the process's running total before this turn, if that is known.

    Only newer versions give the turn's own cost.
    """
    if "model_usage_since_last_result" in result:
        models = as_object(result["model_usage_since_last_result"]).values()
        return sum((_model_usage(as_object(model)) for model in models), Usage(cost_usd=0.0))
    usage, total = api_usage(result.get("usage")), running_cost(result)
    if total is None or earlier_cost is None:
        return usage
    return replace(usage, cost_usd=round(max(0.0, total - earlier_cost), 10))  # `/clear` resets it.


def running_cost(result: Json) -> float | None:
    return _dollars(result["total_cost_usd"]) if "total_cost_usd" in result else None


def cost_in_report(report: Json) -> float | None:
    """The running total in the reply to `get_session_cost`. Some versions resume with one."""
    match = re.search(r"cost: +\$(\d{1,9}\.\d{1,9})", as_text(report.get("text")))
    return float(match[1]) if match else None


def _model_usage(model: Json) -> Usage:
    return Usage(
        as_count(model.get("inputTokens")),
        as_count(model.get("outputTokens")),
        as_count(model.get("cacheReadInputTokens")),
        as_count(model.get("cacheCreationInputTokens")),
        _dollars(model.get("costUSD")),
    )


def _dollars(value: object) -> float:
    return max(0.0, value) if isinstance(value, float) else float(as_count(value))
