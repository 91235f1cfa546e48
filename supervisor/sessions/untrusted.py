"""Tells a person what an agent does not load from a repository that is not trusted. It blocks."""

import shlex
from itertools import islice

from longwatch.store import history
from longwatch.store.ledger import Ledger

from ..errors import CannotStartError
from ..policy.trust import Verdict

NOTICE = "untrusted"
TURNS_SEARCHED = 200
MAX_FILES_NAMED = 12


def refuse_or_tell(ledger: Ledger, provider: str, verdict: Verdict) -> None:
    if ledger.meta.reviewer_of:
        if files := _named(verdict.unstoppable):
            raise CannotStartError(
                f"{provider} would run what is in {files}, which the author can write; "
                "choose another reviewer"
            )
        return
    remedy = f"If you trust its authors, run `longwatch trust {shlex.quote(verdict.repository)}`."
    if verdict.unstoppable:
        raise CannotStartError(
            f"{verdict.repository} is not trusted, and {provider} cannot be kept from running what "
            f"is in {_named(verdict.unstoppable)}. {remedy} Otherwise choose another agent"
        )
    if verdict.left_out:
        text = (
            f"{verdict.repository} is not trusted, so {provider} runs none of its hooks, MCP "
            f"servers, plugins or commands. Left out: {_named(verdict.left_out)}. {remedy}"
        )
        recent = islice(history.skim(ledger.layout, ledger.session_id), TURNS_SEARCHED)
        if not any(line.record.notice == NOTICE and line.record.text == text for line in recent):
            ledger.announce(NOTICE, text)


def _named(files: tuple[str, ...]) -> str:
    more = len(files) - MAX_FILES_NAMED
    return ", ".join(files[:MAX_FILES_NAMED]) + (f" and {more} more" if more > 0 else "")
