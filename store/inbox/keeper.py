"""Keeps the inbox true against the seal and the conversation.

The conversation is written first and the inbox straight after, so a crash leaves the inbox behind
by at most the conversation's last line. Anything more is the work of another program, and the seal
shows it. Where the two files disagree, the conversation is right.
"""

from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from .. import disk, history
from ..records import ConversationTurn
from ..repairs import Repair, RepairReporter
from ..turn_log import TurnLog
from . import gaps
from .inbox_log import Inbox, Message, Progress
from .seal import Extent, Seal, break_seal, find_losses, measure, write_seal
from .statuses import OPEN_STATUSES

# One would do after a crash. A copy of a live session can lag by a few more.
TURNS_TO_CATCH_UP = 8


class InboxKeeper:
    """Owns the seal, and makes every write to the inbox so that the seal stays true."""

    def __init__(
        self, inbox: Inbox, log: TurnLog, active_agent: Callable[[], str], report: RepairReporter
    ) -> None:
        self._inbox, self._log, self._layout, self._id = inbox, log, log.layout, log.session_id
        self._active_agent = active_agent  # It is given any message that has to be made again.
        self._report = report
        self._settled = Extent()  # This is what `settled.jsonl` is known to hold.
        self._seal: Seal | None = None

    def open(self) -> None:
        """Load the inbox, and make good what it lacks. The turn log must be open already."""
        layout, session_id = self._layout, self._id
        seal = self._seal = self._log.found_seal
        losses = find_losses(layout, session_id, seal) if seal else {}
        self._inbox.load(synced=seal.inbox.size if seal and not losses else 0)
        if not seal and layout.settled(session_id).exists():
            disk.sync_inherited(layout.settled(session_id))  # A compaction may have been cut off.
        if seal and (seal.conversation_size >= self._log.view.end or not self._log.origin):
            self._log.origin = seal.origin
        mark = layout.inbox_doubt_mark(session_id)
        if layout.inbox(session_id) in losses or mark.exists():
            self._reconcile(is_damaged=True)
        elif layout.settled(session_id) in losses or (not seal and self._may_have_lost_records()):
            self._reconcile(is_damaged=False)
        else:
            self._catch_up()
        for key, progress in list(self._inbox.progress.items()):
            if progress.status in OPEN_STATUSES and key not in self._inbox.open:
                self._inbox.add_unchecked(Progress(key, "interrupted"))
                fault = f"the inbox has lost the text of message {key}"
                self._report(Repair(session_id, fault, "marked it interrupted"))
        for path, fault in losses.items():
            self._report(Repair(session_id, f"{path.name} {fault}", "went on with what is left"))
        self._settled = measure(layout.settled(session_id))
        self._update_seal()
        mark.unlink(missing_ok=True)

    def add(self, record: Message | Progress) -> None:
        if isinstance(record, Message) and self._inbox.is_due_for_compaction:
            self._compact()
        if self._inbox.is_displaced:
            self._mend_files()
        self._inbox.add(record)
        self._update_seal()

    def follow(self, turn: ConversationTurn) -> None:
        """Write down what a turn that was just stored says of its messages."""
        if changes := self._progress_after(turn):
            if self._inbox.is_displaced:
                self._mend_files()
            self._inbox.add_unchecked(*changes)
        self._update_seal()

    def mend(self) -> None:
        """Undo what another program did to the inbox's files while they were in use."""
        self._mend_files()
        self._update_seal()

    def _mend_files(self) -> None:
        inbox, settled = self._layout.inbox(self._id), self._layout.settled(self._id)
        has_lost_outcomes = measure(settled, self._settled.size) != self._settled
        # This comes first, since a write would otherwise go on in whatever file has the name.
        if self._inbox.is_displaced:
            action = "wrote it again from memory"
            if inbox.exists() and measure(inbox) != self._inbox.extent:
                action += f", and kept the other as {self._log.keep_copy(inbox)}"
            if has_lost_outcomes:  # The seal is about to go, and with it the sign of that loss.
                self._layout.inbox_doubt_mark(self._id).touch(disk.FILE_MODE)
            self._compact()
            self._report(Repair(self._id, "inbox.jsonl was changed while in use", action))
        if has_lost_outcomes:
            fault = "settled.jsonl was changed by another program"
            self._report(Repair(self._id, fault, "checked it against the conversation"))
            self._reconcile(is_damaged=False)
            self._settled = measure(settled)
            self._layout.inbox_doubt_mark(self._id).unlink(missing_ok=True)

    def _latest_turns(self) -> list[ConversationTurn]:
        lines = islice(history.skim(self._layout, self._id), TURNS_TO_CATCH_UP)
        return [line.record for line in lines][::-1]

    def _catch_up(self) -> None:
        for turn in self._latest_turns():
            if changes := self._progress_after(turn):
                self._inbox.add_unchecked(*changes)
                fault = f"the inbox did not know of turn {turn.id}"
                self._report(Repair(self._id, fault, "brought it up to date"))

    def _may_have_lost_records(self) -> bool:
        """With no seal, only the conversation can show it."""
        asked = (turn.message_ids for turn in self._latest_turns() if turn.role != "assistant")
        return bool(self._inbox.open) or not all(self._inbox.find(k) for ids in asked for k in ids)

    def _reconcile(self, *, is_damaged: bool) -> None:
        """Check the inbox against the whole conversation, and distrust its queue if need be."""
        inbox = self._inbox
        turns = (line.record for line in history.forwards(self._layout, self._id))
        changes = gaps.missing_records(
            turns, inbox.all_progress(), inbox.open, self._active_agent()
        )
        changed = {record.id for record in changes}
        # A crash leaves the inbox behind by one turn. More than that shows that it lost lines.
        missed = {r.turn_id for r in changes if isinstance(r, Progress) and r.id in inbox.open}
        in_doubt = [
            replace(inbox.progress[message.id], doubted=True)
            for message in inbox.with_status("queued", "sent")
            if (is_damaged or len(missed) > 1) and message.id not in changed
        ]
        inbox.add_unchecked(*in_doubt, *changes)
        if changes:
            fault = f"the inbox did not know what became of {_name_some(changed)}"
            self._report(Repair(self._id, fault, "brought it up to date"))
        if in_doubt:
            fault = f"the inbox cannot show whether {_name_some({p.id for p in in_doubt})} began"
            self._report(Repair(self._id, fault, "ending that as interrupted, unsent"))

    def _compact(self) -> None:
        self._seal = None
        break_seal(self._layout, self._id)
        self._inbox.compact()
        self._settled = measure(self._layout.settled(self._id))

    def _update_seal(self) -> None:
        seal = Seal(self._inbox.extent, self._settled, self._log.view.end, self._log.origin)
        if seal != self._seal:
            write_seal(self._layout, self._id, seal)
            self._seal = seal

    def _progress_after(self, turn: ConversationTurn) -> list[Progress]:
        known = (self._inbox.progress.get(key) for key in turn.message_ids)
        unsettled = (before for before in known if before and before.status in OPEN_STATUSES)
        return [
            after for before in unsettled if (after := gaps.progress_after(turn, before)) != before
        ]


def _name_some(ids: set[str]) -> str:
    more = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
    return f"message{'s' * (len(ids) > 1)} {', '.join(sorted(ids)[:5])}{more}"
