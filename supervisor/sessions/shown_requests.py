"""Keeps what a person is shown of an agent's requests true to the files.

A request whose files have changed is closed, and asked again under a new id. So no key or click
that was meant for the old diff can allow the new one, on any screen. The agent knows only the
first id, which each later one ends with.
"""

import re

from msgspec.structs import replace

from longwatch.parsers import ApprovalClosed, ApprovalRequest, Parser
from longwatch.store import TurnEvent
from longwatch.store.ledger import Ledger, Positioned

from . import true_diffs

CHANGED = "Its files have changed since it was first shown. This is as they are now."
_REVISION = re.compile(r"r(\d{1,9})-")


def agents_id(shown_id: str) -> str:
    match = _REVISION.match(shown_id)
    return shown_id[match.end() :] if match else shown_id


def open_requests(ledger: Ledger) -> dict[str, TurnEvent]:
    """The latest showing of each, by the agent's id."""
    turn = ledger.view.turn
    return {agents_id(key): asked for key, asked in list(turn.requests.items())} if turn else {}


def shown_id(ledger: Ledger, approval_id: str) -> str:
    asked = open_requests(ledger).get(approval_id)
    return asked.approval_id if asked else approval_id


def prepare(events: list[Positioned], parser: Parser, ledger: Ledger, root: str) -> None:
    """Gives new requests their true diffs, and open ones the ids that they are shown under."""
    shown = open_requests(ledger)
    for index, (position, event) in enumerate(events):
        if not isinstance(event, ApprovalRequest | ApprovalClosed):
            continue
        if earlier := shown.get(event.approval_id):
            event = replace(event, approval_id=earlier.approval_id)
            if isinstance(event, ApprovalRequest):  # It outlasts its turn, and is still on screens.
                event = replace(event, detail=earlier.text, description=earlier.description)
        elif isinstance(event, ApprovalRequest) and position > ledger.stored_position:
            event = _with_true_diff(event, parser, root)
        events[index] = position, event


def if_changed(asked: TurnEvent, parser: Parser, root: str) -> ApprovalRequest | None:
    """The request as it is now, if its files are not those that were shown. It blocks."""
    pending = parser.approvals.get(agents_id(asked.approval_id))
    if not (pending and asked.description):
        return None
    now = _with_true_diff(pending.event, parser, root, is_late=True)
    if not (description := now.description) or not description.files_digest:
        return None
    if digest := asked.description.files_digest:
        is_same = digest == description.files_digest
    else:  # An earlier release stored it.
        first = _with_true_diff(pending.event, parser, root).description
        is_same = bool(first and first.diff == asked.description.diff)
    if is_same:
        return None
    revision = int(match[1]) if (match := _REVISION.match(asked.approval_id)) else 1
    return replace(
        now,
        approval_id=f"r{revision + 1}-{now.approval_id}",
        description=replace(description, risks=(CHANGED, *description.risks)),
    )


def _with_true_diff(
    request: ApprovalRequest, parser: Parser, root: str, *, is_late: bool = False
) -> ApprovalRequest:
    edit = parser.file_edit(request.approval_id)
    cwd = parser.options.cwd or ""
    return true_diffs.complete(request, edit, cwd, root=root, is_late=is_late) if edit else request
