"""A `Store` with an inbox: all that the daemon writes about one session's messages and turns.

Two rules keep the two files in step through any crash.

- The conversation is written first and the inbox straight after, so the inbox can lag only by the
  conversation's last line. `open` catches it up.
- Whatever came from an agent's spool is stored with its position there, so a spool can be replayed
  from any earlier point and only what is new is written.

After an `OSError` a ledger must be closed, and a new one opened on what the disk really holds.
"""

import uuid
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from longwatch import parsers
from longwatch.parsers import AgentEvent

from . import catalog, disk, history, reconciling
from .catalog import AgentRecord, Meta
from .errors import CorruptError, RemovedError
from .inbox import OPEN_STATUSES, Inbox, Message, Progress
from .layout import Layout
from .records import ConversationTurn, InflightEntry, Outcome, new_id
from .repairs import Repair, RepairReporter
from .seal import Extent, Seal, break_seal, find_losses, measure, read_seal, write_seal
from .store import Store, View

# One would do after a crash. A copy of a live session can lag by a few more.
TURNS_TO_CATCH_UP = 8

Positioned = tuple[int, AgentEvent]


class Ledger(Store):
    def __init__(
        self, layout: Layout, session_id: str, *, record_raw: bool, on_repair: RepairReporter
    ) -> None:
        super().__init__(layout, session_id, record_raw=record_raw, on_repair=on_repair)
        self._watched = [p(session_id) for p in (layout.meta, layout.agents, layout.settled)]
        self._unfinished = layout.unfinished_mark(session_id)
        self._inode = self._directory_inode()
        self._read_catalog()
        self.inbox = Inbox(layout, session_id, on_repair)
        self.finished: list[ConversationTurn] = []  # since the daemon last cleared it
        self.has_appended = False
        self.stored_position = -1  # All of the attached spool up to here is stored.
        self._marked = False
        self._settled = Extent()  # What `settled.jsonl` is known to hold.
        self._seal: Seal | None = None

    def open(self) -> None:
        """Take the session. A turn that was left open stays open: its agent may be alive."""
        layout, session_id = self.layout, self.session_id
        self._resume()
        self._is_open = True
        seal = self._seal = read_seal(layout, session_id)
        losses = find_losses(layout, session_id, seal) if seal else []
        self.inbox.load()
        if seal and (seal.conversation_size >= self._view.end or not self._origin):
            self._origin = seal.origin
        lost, mark = {loss.path for loss in losses}, layout.inbox_doubt_mark(session_id)
        if layout.inbox(session_id) in lost or mark.exists():
            self._reconcile(is_damaged=True)
        elif layout.settled(session_id) in lost or (not seal and self._may_have_lost_records()):
            self._reconcile(is_damaged=False)
        else:
            self._catch_up()
        for key, progress in list(self.inbox.progress.items()):
            if progress.status in OPEN_STATUSES and key not in self.inbox.open:
                self.inbox.add(Progress(key, "interrupted"))
                fault = f"the inbox has lost the text of message {key}"
                self._report(Repair(session_id, fault, "marked it interrupted"))
        for path, fault in losses:
            self._report(Repair(session_id, f"{path.name} {fault}", "went on with what is left"))
        self._settled = measure(layout.settled(session_id))
        self._update_seal()
        mark.unlink(missing_ok=True)
        if self.inbox.open or self._view.turn:
            self.mark_unfinished()

    def close(self) -> None:
        try:
            self.inbox.close()
        finally:
            super().close()

    @property
    def view(self) -> View:
        return self._view

    @property
    def last_answer(self) -> ConversationTurn | None:
        """Without its text and trace."""
        return self._last_answer

    @property
    def has_unsynced(self) -> bool:
        return bool(self._inflight and self._inflight.has_unsynced)

    @property
    def has_open_turn(self) -> bool:
        """A turn is open from the moment that an agent takes up a message, or says anything."""
        return bool(self.view.turn or self.inbox.with_status("running"))

    @property
    def is_in_flight(self) -> bool:
        """Whether a turn is open, or an agent has a message that it has not begun."""
        return self.has_open_turn or bool(self.inbox.with_status("sent"))

    def mark_unfinished(self) -> None:
        if not self._marked:
            self._unfinished.touch(disk.FILE_MODE)
            disk.sync_directory(self._unfinished.parent)
            self._marked = True

    def mark_finished(self) -> None:
        self._marked = False
        self._unfinished.unlink(missing_ok=True)

    # Files that another program changed

    @property
    def is_disturbed(self) -> bool:
        """Whether `mend` has something to look at. It is quick, and any thread may ask."""
        writers = (self._conversation, self.inbox, self._inflight)
        return (
            any(writer and writer.is_displaced for writer in writers)
            or self._signatures != [*map(disk.signature, self._watched)]
            or (self._marked and not self._unfinished.exists())
        )

    def mend(self) -> None:
        """Take up what a person may edit, and write again from memory what is ours alone."""
        if self._directory_inode() != self._inode:
            raise RemovedError(f"session {self.session_id} was removed")
        self._read_catalog()
        self._conversation.follow()
        self._view = View(self._conversation.size, self._view.turn)
        self._mend_inflight()
        self._mend_inbox()
        self._update_seal()
        if self._marked and not self._unfinished.exists():
            self._marked = False
            self.mark_unfinished()

    def _directory_inode(self) -> int | None:
        found = disk.signature(self.layout.session(self.session_id))
        return found[0] if found else None

    def _read_catalog(self) -> None:
        self._signatures = [*map(disk.signature, self._watched)]
        self.meta = catalog.read_meta(self.layout, self.session_id)
        if not (path := self.layout.agents(self.session_id)).exists():
            raise CorruptError(path, None, "the file is missing")
        self.agents = catalog.read_agents(self.layout, self.session_id)

    def _mend_inbox(self) -> None:
        inbox, settled = self.layout.inbox(self.session_id), self.layout.settled(self.session_id)
        has_lost_outcomes = measure(settled, self._settled.size) != self._settled
        # This comes first, since a write would otherwise go on in whatever file has the name.
        if self.inbox.is_displaced:
            action = "wrote it again from memory"
            if inbox.exists() and measure(inbox) != self.inbox.extent:
                action += f", and kept the other as {self._keep_copy(inbox)}"
            if has_lost_outcomes:  # The seal is about to go, and with it the sign of that loss.
                self.layout.inbox_doubt_mark(self.session_id).touch(disk.FILE_MODE)
            self._compact_inbox()
            self._report(Repair(self.session_id, "inbox.jsonl was changed while in use", action))
        if has_lost_outcomes:
            fault = "settled.jsonl was changed by another program"
            self._report(Repair(self.session_id, fault, "checked it against the conversation"))
            self._reconcile(is_damaged=False)
            self._settled = measure(settled)
            self.layout.inbox_doubt_mark(self.session_id).unlink(missing_ok=True)

    # Keeping the inbox in step with the conversation

    def _latest_turns(self) -> list[ConversationTurn]:
        lines = islice(history.skim(self.layout, self.session_id), TURNS_TO_CATCH_UP)
        return [line.record for line in lines][::-1]

    def _catch_up(self) -> None:
        for turn in self._latest_turns():
            if changes := self._progress_after(turn):
                self.inbox.add(*changes)
                fault = f"the inbox did not know of turn {turn.id}"
                self._report(Repair(self.session_id, fault, "brought it up to date"))

    def _may_have_lost_records(self) -> bool:
        """With no seal, only the conversation can show it."""
        asked = (turn.message_ids for turn in self._latest_turns() if turn.role != "assistant")
        return bool(self.inbox.open) or not all(self.inbox.find(k) for ids in asked for k in ids)

    def _reconcile(self, *, is_damaged: bool) -> None:
        """Check the inbox against the whole conversation, and distrust its queue if need be."""
        inbox = self.inbox
        turns = (line.record for line in history.forwards(self.layout, self.session_id))
        changes = reconciling.missing_records(
            turns, inbox.all_progress(), inbox.open, self.meta.active_agent
        )
        changed = {record.id for record in changes}
        # A crash leaves the inbox behind by one turn. More than that shows that it lost lines.
        missed = {r.turn_id for r in changes if isinstance(r, Progress) and r.id in inbox.open}
        in_doubt = [
            replace(inbox.progress[message.id], doubted=True)
            for message in inbox.with_status("queued", "sent")
            if (is_damaged or len(missed) > 1) and message.id not in changed
        ]
        inbox.add(*in_doubt, *changes)
        if changes:
            fault = f"the inbox did not know what became of {_name_some(changed)}"
            self._report(Repair(self.session_id, fault, "brought it up to date"))
        if in_doubt:
            fault = f"the inbox cannot show whether {_name_some({p.id for p in in_doubt})} began"
            self._report(Repair(self.session_id, fault, "ending that as interrupted, unsent"))

    def _add_to_inbox(self, *records: Message | Progress) -> None:
        if self.inbox.is_displaced:
            self._mend_inbox()
        self.inbox.add(*records)
        self._update_seal()

    def _compact_inbox(self) -> None:
        self._seal = None
        break_seal(self.layout, self.session_id)
        self.inbox.compact()
        self._settled = measure(self.layout.settled(self.session_id))

    def _update_seal(self) -> None:
        seal = Seal(self.inbox.extent, self._settled, self._conversation.size, self._origin)
        if seal != self._seal:
            write_seal(self.layout, self.session_id, seal)
            self._seal = seal

    # The session itself

    def _header_meta(self) -> dict[str, str]:
        return {"cwd": self.meta.cwd}  # a second copy, from which fsck can rebuild meta.json

    def agent(self, name: str) -> AgentRecord | None:
        return next((agent for agent in self.agents if agent.name == name), None)

    def save_meta(self, meta: Meta) -> None:
        catalog.write_meta(self.layout, self.session_id, meta)
        self.meta = meta

    def save_agents(self, agents: list[AgentRecord]) -> None:
        catalog.write_agents(self.layout, self.session_id, agents)
        self.agents = agents

    def announce(self, notice: str, text: str, turn_id: str | None = None) -> None:
        """Add a system turn of our own. With a `turn_id`, repeating it at once adds nothing."""
        last = next(history.skim(self.layout, self.session_id), None)
        if not (last and last.record.id == turn_id):
            self._append(
                ConversationTurn(
                    id=turn_id or new_id(),
                    ts=self._now(),
                    role="system",
                    source="longwatch",
                    text=text,
                    notice=notice,
                )
            )

    # Messages

    def accept(self, message: Message) -> Progress:
        """The caller has made sure, with `inbox.find`, that its id is new."""
        self.mark_unfinished()
        if self.inbox.is_due_for_compaction:
            self._compact_inbox()
        self._add_to_inbox(message)
        return self.inbox.progress[message.id]

    def note_sending(self, message: Message) -> str:
        """Call this before writing to the agent. It returns the id to send the message under."""
        token, steering = str(uuid.uuid4()), self._view.turn is not None
        self._add_to_inbox(Progress(message.id, "sent", token, self._run, steered=steering))
        return token

    def requeue(self, message: Message) -> None:
        before = self.inbox.progress[message.id]
        self._add_to_inbox(replace(before, status="queued", token="", run=""))

    def cancel(self, message: Message) -> None:
        self._record(message, "cancelled")

    def fail(
        self, messages: Sequence[Message], status: Outcome, error: str, kind: str = ""
    ) -> None:
        """End the open turn, or an empty one, as the answer to `messages` and all that it took."""
        for message in messages:
            if self.inbox.progress[message.id].status != "running":
                self._record(message)
        taken = self.inbox.with_status("running")
        if taken and not self._run and (agent := self.agent(taken[0].agent)):
            self.agent_name, self.provider = agent.name, agent.provider
        if taken or self._view.turn:
            cut_off = status == "interrupted" or self._view.turn is not None
            self._commit(status, error, kind=kind, cut_off=cut_off)

    def _taken_ids(self) -> list[str]:
        return [message.id for message in self.inbox.with_status("running")]

    # An agent's output

    def attach(self, run: str, agent: str, provider: str, cli_session_id: str | None) -> None:
        """Say whose output comes next. An empty `run` is nobody's."""
        self._run, self.agent_name, self.provider = run, agent, provider
        self._cli_session_id = cli_session_id or ""
        origin, turn = self._origin, self._view.turn
        self.stored_position = max(
            origin.position if origin and origin.run == run else -1,
            turn.position if turn and turn.start.run == run else -1,
        )

    def ingest_text(self, events: list[Positioned]) -> bool:
        """If the events only add text to the open turn, store them, which needs no sync."""
        turn, texts = self._view.turn, [e.text for _, e in events if type(e) is parsers.TextDelta]
        if (
            not turn
            or not texts
            or len(texts) < len(events)
            or events[0][0] <= self.stored_position
        ):
            return False
        text, position = "".join(texts), events[-1][0]
        self._write_entries(
            [InflightEntry(type="text_delta", at=self._now(), text=text, position=position)]
        )
        return True

    def ingest(self, events: Iterable[Positioned]) -> None:
        batch: list[Positioned] = []
        for position, event in _merge_text(events, after=self.stored_position):
            is_new = position > self.stored_position
            match event:
                case parsers.SessionStart(cli_session_id) if is_new:
                    self._name_conversation(cli_session_id)
                    self.agents = catalog.read_agents(self.layout, self.session_id)
                case parsers.SessionStart(cli_session_id):
                    self._cli_session_id = cli_session_id
                case parsers.MessageRefused(token, reason):
                    self._write(_drain(batch))
                    self._refused(token, reason)
                case parsers.MessageTaken(token):
                    if message := self.inbox.by_token(token):
                        if self.inbox.progress[message.id].status == "sent":
                            self._write(_drain(batch))
                            self._record(message)
                        if is_new:
                            batch.append((position, parsers.MessageTaken(message.id)))
                case _ if not is_new or isinstance(event, parsers.Unknown):
                    pass
                case parsers.AgentError(kind="start" | "conversation_lost"):
                    pass  # not a turn; the daemon starts another process
                case parsers.Done() | parsers.AgentError():
                    self._write(_drain(batch))
                    self._end(event, position)
                case _:
                    batch.append((position, event))
        self._write(batch)

    def mirror(self, lines: Iterable[tuple[int | None, bytes]]) -> None:
        if self._raw:
            self._raw.append(lines, self._run, self._now())

    def note(self, entry: InflightEntry) -> None:
        """Add something of our own to the open turn, such as a decision, and sync it."""
        entry.at = self._now()
        self._write_entries([entry])
        self.sync()

    def _refused(self, token: str, reason: str) -> None:
        message = self.inbox.by_token(token)
        if message and self.inbox.progress[message.id].status == "sent":
            if self._view.turn or self.inbox.progress[message.id].steered:
                self.requeue(message)
            else:
                self.fail([message], "failed", f"the agent refused the message: {reason}")

    def _record(self, message: Message, status: Outcome | None = None) -> None:
        """A message enters the conversation when an agent takes it up, or when none ever will."""
        self._append(
            ConversationTurn(
                id=new_id(),
                ts=self._now(),
                role=message.role,
                source=message.source,
                author=message.author,
                context=message.context,
                text=message.text,
                status=status,
                message_ids=[message.id],
                attachments=list(message.attachments),
            )
        )

    def _append(self, turn: ConversationTurn) -> None:
        super()._append(turn)
        self.has_appended = True
        if self._last_answer and turn.role == "assistant":
            self.finished.append(self._last_answer)
        if changes := self._progress_after(turn):
            self._add_to_inbox(*changes)
        self._update_seal()

    def _progress_after(self, turn: ConversationTurn) -> list[Progress]:
        known = (self.inbox.progress.get(key) for key in turn.message_ids)
        unsettled = (before for before in known if before and before.status in OPEN_STATUSES)
        return [
            after
            for before in unsettled
            if (after := reconciling.progress_after(turn, before)) != before
        ]


def _name_some(ids: set[str]) -> str:
    more = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
    return f"message{'s' * (len(ids) > 1)} {', '.join(sorted(ids)[:5])}{more}"


def _drain(batch: list[Positioned]) -> list[Positioned]:
    drained = batch.copy()
    batch.clear()
    return drained


def _merge_text(events: Iterable[Positioned], after: int) -> list[Positioned]:
    """Join neighbouring deltas under the position of the last. Those up to `after` are dropped."""
    merged: list[Positioned] = []
    texts: list[str] = []
    last = 0
    for position, event in events:
        if type(event) is parsers.TextDelta:
            if position > after:
                texts.append(event.text)
                last = position
            continue
        if texts:
            merged.append((last, parsers.TextDelta("".join(texts))))
            texts = []
        merged.append((position, event))
    if texts:
        merged.append((last, parsers.TextDelta("".join(texts))))
    return merged
