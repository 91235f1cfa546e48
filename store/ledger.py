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

from longwatch import parsers
from longwatch.parsers import AgentEvent

from . import catalog, disk, history
from .catalog import AgentRecord, Meta
from .inbox import OPEN_STATUSES, Inbox, Message, Progress
from .layout import Layout
from .records import ConversationTurn, InflightEntry, Outcome, new_id
from .repairs import Repair, RepairReporter
from .store import Store, View

# One would do after a crash. A copy of a live session can lag by a few more.
TURNS_TO_CATCH_UP = 8

Positioned = tuple[int, AgentEvent]


class Ledger(Store):
    def __init__(
        self, layout: Layout, session_id: str, *, record_raw: bool, on_repair: RepairReporter
    ) -> None:
        super().__init__(layout, session_id, record_raw=record_raw, on_repair=on_repair)
        self.meta = catalog.read_meta(layout, session_id)
        self.agents = catalog.read_agents(layout, session_id)
        self.inbox = Inbox(layout, session_id, on_repair)
        self.finished: list[ConversationTurn] = []  # since the daemon last cleared it
        self.has_appended = False
        self._stored_position = -1
        self._marked = False

    def open(self) -> None:
        """Take the session. A turn that was left open stays open: its agent may be alive."""
        self._resume()
        self._is_open = True
        self.inbox.load()
        latest = islice(history.backwards(self.layout, self.session_id), TURNS_TO_CATCH_UP)
        doubt = self.layout.inbox_doubt_mark(self.session_id)
        everything = history.forwards(self.layout, self.session_id)
        for line in everything if doubt.exists() else reversed(list(latest)):
            if self._note_in_inbox(line.record):
                fault = f"the inbox did not know of turn {line.record.id}"
                self._report(Repair(self.session_id, fault, "brought it up to date"))
        for key, progress in list(self.inbox.progress.items()):
            if progress.status in OPEN_STATUSES and key not in self.inbox.open:
                self.inbox.add(Progress(key, "interrupted"))
                fault = f"the inbox has lost the text of message {key}"
                self._report(Repair(self.session_id, fault, "marked it interrupted"))
        doubt.unlink(missing_ok=True)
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

    def mark_unfinished(self) -> None:
        if not self._marked:
            path = self.layout.unfinished_mark(self.session_id)
            path.touch(disk.FILE_MODE)
            disk.sync_directory(path.parent)
            self._marked = True

    def mark_finished(self) -> None:
        self._marked = False
        self.layout.unfinished_mark(self.session_id).unlink(missing_ok=True)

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
        last = next(history.backwards(self.layout, self.session_id), None)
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
        self.inbox.compact_if_due()
        self.inbox.add(message)
        return self.inbox.progress[message.id]

    def note_sending(self, message: Message) -> str:
        """Call this before writing to the agent. It returns the id to send the message under."""
        token, steering = str(uuid.uuid4()), self._view.turn is not None
        self.inbox.add(Progress(message.id, "sent", token, self._run, steered=steering))
        return token

    def requeue(self, message: Message) -> None:
        steered = self.inbox.progress[message.id].steered
        self.inbox.add(Progress(message.id, "queued", steered=steered))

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
            ids = [message.id for message in taken]
            self._commit(status, error, kind=kind, cut_off=cut_off, message_ids=ids)

    # An agent's output

    def attach(self, run: str, agent: str, provider: str, cli_session_id: str | None) -> None:
        """Say whose output comes next. An empty `run` is nobody's."""
        self._run, self.agent_name, self.provider = run, agent, provider
        self._cli_session_id = cli_session_id or ""
        origin, turn = self._last_answer and self._last_answer.origin, self._view.turn
        self._stored_position = max(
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
            or events[0][0] <= self._stored_position
        ):
            return False
        text, position = "".join(texts), events[-1][0]
        self._write_entries(
            [InflightEntry(type="text_delta", at=self._now(), text=text, position=position)]
        )
        return True

    def ingest(self, events: Iterable[Positioned]) -> None:
        batch: list[Positioned] = []
        for position, event in _merge_text(events, after=self._stored_position):
            is_new = position > self._stored_position
            match event:
                case parsers.SessionStart(cli_session_id) if is_new:
                    self._name_conversation(cli_session_id)
                    self.agents = catalog.read_agents(self.layout, self.session_id)
                case parsers.SessionStart(cli_session_id):
                    self._cli_session_id = cli_session_id
                case parsers.MessageRefused(token, reason):
                    self._write(_drain(batch))
                    self._refused(token, reason)
                case _ if not is_new or isinstance(event, parsers.Unknown):
                    pass
                case parsers.MessageTaken(token):
                    if message := self.inbox.by_token(token):
                        if self.inbox.progress[message.id].status == "sent":
                            self._write(_drain(batch))
                            self._record(message)
                        batch.append((position, parsers.MessageTaken(message.id)))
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
        self._note_in_inbox(turn)

    def _note_in_inbox(self, turn: ConversationTurn) -> bool:
        changed = False
        for message_id in turn.message_ids:
            before = self.inbox.progress.get(message_id)
            if not before or before.status not in OPEN_STATUSES:
                continue
            if turn.status:
                self.inbox.add(Progress(message_id, turn.status, turn_id=turn.id))
            elif before.status != "running":
                self.inbox.add(Progress(message_id, "running", before.token, before.run))
            changed = changed or self.inbox.progress[message_id] != before
        return changed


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
