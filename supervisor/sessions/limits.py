"""Compares what a session uses with its limits. A breach is given as the reason to show."""

from msgspec.structs import replace

from longwatch.parsers import Usage
from longwatch.store.ledger import Ledger
from longwatch.store.open_turn import OpenTurn

from ..config.keys import Limits
from ..config.quantities import Size

MAX_JUNK_LINES = 100_000


def overspent(limits: Limits, ledger: Ledger) -> str:
    if not limits.session_tokens and not limits.session_cost_usd:
        return ""
    before, turn = ledger.last_answer, ledger.view.turn
    used = ((before and before.session_usage) or Usage()) + ((turn and turn.usage) or Usage())
    tokens = used.budget_tokens
    if limits.session_tokens and tokens >= limits.session_tokens:
        return f"over budget: the session has used {tokens:,} tokens (limits.session_tokens)"
    if limits.session_cost_usd and (used.cost_usd or 0) >= limits.session_cost_usd:
        return f"over budget: the session has cost ${used.cost_usd:.4f} (limits.session_cost_usd)"
    return ""


def has_untold_cost(limits: Limits, ledger: Ledger) -> bool:
    """Whether the last answer's cost is not known, and the user still counts on a limit."""
    turn = ledger.last_answer
    if not limits.session_cost_usd or ledger.meta.has_unknown_cost or not turn or turn.source:
        return False
    is_own_answer = turn.status == "answered" and not turn.copied_from
    return is_own_answer and (not turn.usage or turn.usage.cost_usd is None)


def tell_of_unknown_cost(ledger: Ledger) -> None:
    """It blocks."""
    turn = ledger.last_answer
    assert turn
    text = (
        f"{turn.provider} reported no cost, so limits.session_cost_usd cannot count its turns. "
        "limits.session_tokens counts any tokens that it reports."
    )
    ledger.announce("unknown_cost", text, turn_id=f"{turn.id}-cost")
    ledger.save_meta(replace(ledger.meta, has_unknown_cost=True))


def excess_memory(limits: Limits, used: int) -> str:
    if limits.memory and used > limits.memory:
        return f"out of memory: the agent's processes used {Size(used)}, over limits.memory"
    return ""


def flood(limits: Limits, turn: OpenTurn | None, junk_lines: int) -> str:
    if junk_lines > MAX_JUNK_LINES:
        return f"the agent wrote more than {MAX_JUNK_LINES:,} lines that are not JSON"
    if turn and turn.size > limits.turn_size:
        return f"too large: the turn is over {limits.turn_size} (limits.turn_size)"
    return ""
