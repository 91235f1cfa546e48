"""The ids of scheduled runs can be foreseen, so an agent must not take one ahead of its run."""

import re

from ...policy.callers import Asker
from ...sessions.registry import Registry
from ..restraints import restraint_on

_OCCASION = r"(?:\d{8}T\d{6}Z|manual-[0-9a-f]{16})"
MESSAGE_ID = re.compile(rf"schedule:[^:]+:{_OCCASION}")
# Some file systems take two names that differ only in case for one.
SESSION_ID = re.compile(rf".+-{_OCCASION}-[0-9a-f]{{8}}(?:-failed)?", re.IGNORECASE)


async def check(registry: Registry, asker: Asker, form: re.Pattern[str], given: str | None) -> None:
    """Only a schedule's own request brings its restraint along."""
    if given and not asker.restraint and form.fullmatch(given):
        (await restraint_on(registry, asker)).forbid("use an id that is kept for scheduled runs")
