"""Why an entry cannot land, in words that finish the sentence "It has not landed, since …"."""

from collections.abc import Sequence

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.worktrees.queue_entries import Entry, Fault, read_entry

from ...errors import ChangedError, InTheWayError, LongwatchError, error_for
from ...sessions.faults import explain
from ...wording.text import one_line, plural
from ...workspaces.checkouts import named
from ...workspaces.landing_terms import Landed, NeedsForceError
from ..patience import Patience
from ..sessions import stages
from . import dependencies
from .gates import Gate

MAX_CAUSE_CHARS = 300


def of_error(error: Exception, patience: Patience | None = None) -> Fault:
    known = error if isinstance(error, LongwatchError) else explain(error)
    passes = isinstance(known, InTheWayError) or (patience and patience.waits_out(known))
    return Fault(kind="obstacle" if passes else "refusal", text=str(known), code=known.code)


def as_error(entry: Entry) -> LongwatchError:
    assert entry.fault
    text, code = stages.refusal(entry), entry.fault.code
    return NeedsForceError(text) if code == NeedsForceError.code else error_for(code, text)


def cancelled(reason: str) -> Fault:
    return Fault(kind="cancelled", text=f"it was taken out of the queue: {reason}")


def overtaken(session_id: str) -> Fault:
    text = (
        f"session {session_id} got another message before its turn came, so nothing was landed; "
        "land it again once that is answered"
    )
    return Fault(kind="refusal", text=text, code=ChangedError.code)


def keeps_moving(entry: Entry) -> Fault:
    text = f"{entry.branch} keeps moving while the work is checked, so nothing was landed"
    return Fault(kind="refusal", text=text)


def of_work(cause: str) -> Fault:
    return Fault(kind="work", text=f"its work went wrong: {one_line(cause, MAX_CAUSE_CHARS)}")


def of_a_bug(error: Exception) -> Fault:
    cause = one_line(repr(error), MAX_CAUSE_CHARS)
    return Fault(kind="refusal", text=f"a bug in longwatch stopped the landing: {cause}")


def blocked(session_id: str, others: Sequence[str], layout: Layout) -> Fault:
    if gone := [name for name in others if not layout.session(name).exists()]:
        return Fault(kind="blocked", text=dependencies.removed(session_id, named(gone)))
    if all((entry := read_entry(layout, name)) and entry.is_open for name in others):
        why = f"`longwatch show {others[0]}` says what holds that up"
        return Fault(kind="blocked", text=f"it lands after {named(others)}; {why}")
    which = "which is not on its way" if len(others) == 1 else "which are not on their way"
    return Fault(
        kind="blocked",
        text=f"it lands after {named(others)}, {which} to land; "
        f"`longwatch land {' '.join(others)} {session_id}` lands them in order",
    )


def conflict(result: Landed) -> Fault:
    text = f"it conflicts with {result.branch} in {named(result.conflicts)}"
    if result.choices:
        text += ", and `longwatch land --keep` must choose a side where no markers can show that"
    return Fault(kind="conflict", text=text, paths=result.conflicts)


def red_base(entry: Entry, fault: Fault, said: str, gate: Gate) -> Fault:
    headline, gap, output = said.partition("\n\n")
    start = "where this work began" if fault.kind == "work" else "without this work"
    text = f"{entry.branch} is red by itself: at {fault.tip[:12]}, {start}, {headline}"
    text += f". Mend {entry.branch}, and the work goes on"
    if not gate.project.setup:
        text += (
            ". The check ran in a clean checkout; if it needs ignored files, `longwatch init` "
            "gives the project a `setup` that makes them"
        )
    return replace(fault, kind="red_base", text=f"{text}{gap}{output}", gate=gate.key)


def given_up(entry: Entry, fault: Fault) -> Fault:
    headline, gap, output = fault.text.partition("\n\n")
    rounds = f", after {plural(entry.round, 'round')} with its agent" * bool(entry.round)
    return replace(fault, text=f"{headline}{rounds}{gap}{output}")
