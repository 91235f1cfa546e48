"""Decides the requests that need no person, by the settings that the session has at this moment."""

from longwatch.parsers import Parser
from longwatch.store import TurnEvent
from longwatch.store.catalog import Meta
from longwatch.store.ledger import Ledger
from longwatch.store.runs import RunRecord

from ..config.keys import Config, Provider
from ..policy import rules
from . import confinement, host_requests
from .approvals import BY_CONFIG, BY_GRANT, Verdict, grant_for
from .run_settings import RunSettings

NOBODY_ANSWERS = "Nobody is here to answer questions. Use your own judgement."
KEEPS_SANDBOX = (
    "Approvals of `allow` never grant leaving the sandbox, and this might. Do the work inside it, "
    "with no escalation (and `rm -r` for `rm -rf`), or say what you could not do."
)


def by_approvals(request: TurnEvent, provider: Provider, grants: tuple[str, ...]) -> Verdict | None:
    if provider.approvals != "ask" and request.questions:
        return Verdict("deny", BY_CONFIG, NOBODY_ANSWERS)
    if provider.approvals == "deny":
        return Verdict("deny", BY_CONFIG, "longwatch is set to deny every request for approval.")
    if provider.approvals == "allow":
        leaves = request.description and request.description.leaves_sandbox
        if leaves or host_requests.is_one(request):
            return Verdict("deny", BY_CONFIG, KEEPS_SANDBOX)
        return Verdict("allow", BY_CONFIG)
    if request.scope and grant_for(request) in grants:
        return Verdict("allow", BY_GRANT)
    return None


class RequestRules:
    """Remembers which requests no rule decides, since a look at a command starts a process."""

    def __init__(self, config: Config, ledger: Ledger, record: RunRecord, parser: Parser) -> None:
        self._config, self._ledger, self._record, self._parser = config, ledger, record, parser
        self._meta: Meta | None = None
        self._left_to_a_person: set[str] = set()

    def may_decide(self, request: TurnEvent) -> bool:
        is_known = self._meta is self._ledger.meta
        return not (is_known and request.approval_id in self._left_to_a_person)

    def decide(self, request: TurnEvent) -> Verdict | None:
        """None if it is for a person to decide. It blocks."""
        if (meta := self._ledger.meta) is not self._meta:
            self._meta, self._left_to_a_person = meta, set()
        provider = RunSettings(self._config, meta, self._record, self._parser).deciding
        verdict = self._by_pattern(request, provider) or by_approvals(
            request, provider, meta.grants
        )
        if not verdict:
            self._left_to_a_person.add(request.approval_id)
        return verdict

    def _by_pattern(self, request: TurnEvent, provider: Provider) -> Verdict | None:
        is_asked = provider.approvals == "ask"
        # Some CLIs read files only through a shell, and a reviewer's walls let it write nothing.
        is_reader = bool((walls := self._ledger.meta.confined) and walls.is_read_only)
        ruling = request.description and rules.judge(
            request.description,
            cwd=self._record.options.cwd or "",
            allow_commands=provider.allow_commands if is_asked or is_reader else (),
            deny_commands=provider.deny_commands,
            allow_edits=provider.allow_edits and is_asked,
            protected=confinement.protected_names(),
            is_bash=request.tool_name not in self._parser.other_shells,
        )
        if not ruling:
            return None
        if ruling.allows:
            return Verdict("allow", ruling.rule)
        return Verdict("deny", ruling.rule, f"The rule {ruling.rule} forbids this command.")
