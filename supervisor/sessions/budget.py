"""What a session may spend."""

from longwatch.parsers import Usage
from longwatch.store.ledger import Ledger

from ..config import Limits


def overspent(limits: Limits, ledger: Ledger) -> str | None:
    if not limits.session_tokens and not limits.session_cost_usd:
        return None
    before, turn = ledger.last_answer, ledger.view.turn
    used = ((before and before.session_usage) or Usage()) + ((turn and turn.usage) or Usage())
    tokens = used.input_tokens + used.output_tokens + used.cache_write_tokens
    if limits.session_tokens and tokens >= limits.session_tokens:
        return f"over budget: the session has used {tokens:,} tokens (limits.session_tokens)"
    if limits.session_cost_usd and (used.cost_usd or 0) >= limits.session_cost_usd:
        return f"over budget: the session has cost ${used.cost_usd:.4f} (limits.session_cost_usd)"
    return None
