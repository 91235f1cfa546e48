"""Tokens and cost. Version 1 has no field for tokens, but agents agree on the names of a draft."""

from ..events import Usage
from ..wire import Json, as_count, as_object


def read_tokens(usage: Json) -> Usage:
    """Agents differ in what their input and output include, and only the total shows it."""
    given, made = as_count(usage.get("inputTokens")), as_count(usage.get("outputTokens"))
    read = as_count(usage.get("cachedReadTokens"))
    written = as_count(usage.get("cachedWriteTokens"))
    beyond = as_count(usage.get("totalTokens")) - given - made
    if beyond < read + written <= given:
        given -= read + written
    else:
        beyond -= read + written
    thought = min(as_count(usage.get("thoughtTokens")), max(0, beyond))
    return Usage(given, made + thought, read, written)


def read_cost(update: Json) -> float | None:
    """What the whole session has cost so far, if that is given in dollars."""
    cost = as_object(update.get("cost"))
    amount = cost.get("amount")
    if cost.get("currency") == "USD" and isinstance(amount, int | float) and 0 <= amount < 2**53:
        return float(amount)
    return None
