"""All that the daemon writes about one session's messages and turns.

After an `OSError` a ledger must be closed, and a new one opened on what the disk really holds.
"""

import uuid
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from longwatch.parsers import AgentEvent, Cause

from . import catalog, disk, history, recoveries, rounds, setbacks
from .catalog import AgentRecord, Meta
from .closing import Closing
from .errors import RemovedError
from .inbox import statuses
from .inbox.inbox_log import Inbox, Message, Progress
from .inbox.keeper import InboxKeeper
from .journal import Journal, SessionEvent, event_for, key_of
from .jsonl.reader import Line
from .layout import Layout
from .pulls import read_pull
from .records import (
    OWN_SOURCE,
    CheckResult,
    ConversationTurn,
    During,
    Outcome,
    Setback,
    Step,
    TurnEvent,
    Until,
    new_id,
    own_notice,
    utc_now,
)
from .repairs import RepairReporter
from .turn_log import Hooks, TurnLog, View
from .worktrees.queue_entries import read_entry

TURNS_SEARCHED_FOR_A_REPEAT = 100  # Other turns may come between a fault and the repeat.

Positioned = tuple[int, AgentEvent]


class AfterFailure(NamedTuple):
    """What the settings of a session's agent say of work that goes wrong."""

    holds: bool = True
    recover: str = "none"


class Ledger(Closing):
    """Owns the session's files: a turn log, an inbox, `meta.json` and `agents.json`.

    It moves messages between the inbox and the conversation, and refuses a change of status that
    `statuses` does not allow. Others may read `inbox`, but they write only through the ledger.
    """

    def __init__(
        self,
        layout: Layout,
        session_id: str,
        *,
        record_raw: bool,
        on_repair: RepairReporter,
        journal: Journal | None = None,
        after_failure: Callable[[Meta, AgentRecord | None], AfterFailure] = lambda *_: (
            AfterFailure()
        ),
    ) -> None:
        self.layout, self.session_id = layout, session_id
        self._watched = [p(session_id) for p in (layout.meta, layout.agents, layout.settled)]
        self._unfinished = layout.unfinished_mark(session_id)
        self._inode = self._directory_inode()
        self._read_catalog()
        self.inbox = Inbox(layout, session_id, on_repair)
        self.finished: list[ConversationTurn] = []  # The daemon clears it once it has told others.
        self.uncounted: deque[ConversationTurn] = deque()  # The daemon takes each new answer.
        self.has_appended = False
        self.unchecked: ConversationTurn | None = None  # A step of the check is owed after this.
        self._setback: Setback | None = None
        self._journal, self._after_failure = journal, after_failure
        self._marked = False
        hooks = Hooks(
            on_stored=self._on_stored,
            on_agents_changed=self._on_agents_changed,
            on_taken=self._on_taken,
            on_refused=self._on_refused,
            on_choice_changed=self._on_choice_changed,
            running_ids=lambda: [message.id for message in self.inbox.with_status("running")],
            running_until=self._running_until,
            unchecked_turn=lambda: self.unchecked.id if self.unchecked else "",
            setback_after=self._setback_after,
            plan_recovery=self._plan_recovery,
            retries_starts=True,
            ends_pauses=True,
        )
        self._log = TurnLog(
            layout, session_id, hooks, record_raw=record_raw, now=utc_now, on_repair=on_repair
        )
        # An agent's output goes straight to the turn log.
        self.attach = self._log.attach
        self.ingest = self._log.ingest
        self.ingest_text = self._log.ingest_text
        self.mirror = self._log.mirror
        self.note = self._log.note
        self._keeper = InboxKeeper(self.inbox, self._log, lambda: self.meta.active_agent, on_repair)

    def open(self) -> None:
        """Take the session. A turn that was left open stays open: its agent may be alive."""
        if self._journal:
            self._journal.make_sure_of_a_start()
        self._log.open({"cwd": self.meta.cwd})  # From this copy, fsck can rebuild meta.json.
        self._keeper.open()
        self._stand_at(setbacks.stored(self.layout, self.session_id))
        if self._unfinished.exists():
            self._catch_up()
        if self.inbox.open or self.view.turn or self.unchecked:
            self.mark_unfinished()

    def _catch_up(self) -> None:
        """Do what a crash may have left undone after the last answer or check."""
        last = history.last_outcome(self.layout, self.session_id)
        if not last or last.record.copied_from:
            return
        if self._journal:
            self._tell(last, self._journal.add_if_missing)
        self._go_on_after(turn := last.record)
        # A turn that nobody asked for, or a late steering message, can come before the check.
        if owed := turn.unchecked_turn:
            turns = (line.record for line in history.skim(self.layout, self.session_id))
            turn = next((earlier for earlier in turns if earlier.id == owed), turn)
        if turn.owed_step:
            self.unchecked = turn
        elif turn.check and turn.check.next_message_id:
            message = rounds.next_message(turn)
            if not self.inbox.find(message.id):
                self.accept(message)

    def close(self) -> None:
        try:
            self.inbox.close()
        finally:
            self._log.close()

    @property
    def view(self) -> View:
        return self._log.view

    @property
    def last_answer(self) -> ConversationTurn | None:
        """It has no text and no trace."""
        return self._log.last_answer

    @property
    def owed_step(self) -> Step | None:
        return self.unchecked.owed_step if self.unchecked else None

    @property
    def has_unsynced(self) -> bool:
        return self._log.has_unsynced

    @property
    def stored_position(self) -> int:
        return self._log.stored_position

    @property
    def has_open_turn(self) -> bool:
        """A turn is open from the moment that an agent takes up a message, or says anything."""
        return bool(self.view.turn or self.inbox.with_status("running"))

    @property
    def is_in_flight(self) -> bool:
        """Whether a turn is open, or an agent has a message that it has not begun."""
        return self.has_open_turn or bool(self.inbox.with_status("sent"))

    def stamp(self, model: str, cli_version: str) -> None:
        self._log.model, self._log.cli_version = model, cli_version

    def mark_unfinished(self) -> None:
        if not self._marked:
            disk.set_mark(self._unfinished, is_set=True)
            self._marked = True

    def mark_finished(self) -> None:
        self._marked = False
        self._unfinished.unlink(missing_ok=True)

    # Files that another program changed

    @property
    def is_disturbed(self) -> bool:
        """Whether `mend` has something to look at. It is quick, and any thread may ask."""
        return (
            self._log.is_displaced
            or self.inbox.is_displaced
            or self._signatures != [*map(disk.signature, self._watched)]
            or (self._marked and not self._unfinished.exists())
        )

    def mend(self) -> None:
        """Take up what a person may edit, and write again from memory what is ours alone."""
        if self._directory_inode() != self._inode:
            raise RemovedError(f"session {self.session_id} was removed")
        self._read_catalog()
        self._log.mend()
        self._keeper.mend()
        if self._marked and not self._unfinished.exists():
            self._marked = False
            self.mark_unfinished()

    def _directory_inode(self) -> int | None:
        found = disk.signature(self.layout.session(self.session_id))
        return found[0] if found else None

    def _read_catalog(self) -> None:
        self._signatures = [*map(disk.signature, self._watched)]
        self.meta = catalog.read_meta(self.layout, self.session_id)
        self.agents = catalog.read_agents(self.layout, self.session_id, must_exist=True)

    # The session itself

    def agent(self, name: str) -> AgentRecord | None:
        return next((agent for agent in self.agents if agent.name == name), None)

    def save_meta(self, meta: Meta) -> None:
        catalog.write_meta(self.layout, self.session_id, meta)
        self.meta = meta

    def save_agents(self, agents: list[AgentRecord]) -> None:
        catalog.write_agents(self.layout, self.session_id, agents)
        self.agents = agents

    def announce(self, notice: str, text: str, turn_id: str | None = None) -> None:
        """Add a system turn of our own. With a `turn_id`, a repeat adds nothing."""
        recent = islice(history.skim(self.layout, self.session_id), TURNS_SEARCHED_FOR_A_REPEAT)
        if not (turn_id and any(line.record.id == turn_id for line in recent)):
            turn = own_notice(notice, text)
            self._log.append(replace(turn, id=turn_id or turn.id, during=self._during()))

    # Messages

    def accept(self, message: Message) -> Progress:
        """The caller has made sure, with `inbox.find`, that its id is new."""
        self.inbox.check(message)
        self.mark_unfinished()
        self._keeper.add(message)
        return self.inbox.progress[message.id]

    def note_sending(self, message: Message, token: str = "") -> str:
        """Call this before writing to the agent. It returns the id to send the message under."""
        token, steering = token or str(uuid.uuid4()), self.view.turn is not None
        self._keeper.add(Progress(message.id, "sent", token, self._log.run, steered=steering))
        return token

    def requeue(self, message: Message) -> None:
        self._check(message, "queued")
        before = self.inbox.progress[message.id]
        self._keeper.add(replace(before, status="queued", token="", run=""))
        self._stand_at(self._setback)  # It may have been on its way when the work went wrong.

    def cancel(self, message: Message, reason: str = "") -> None:
        """If no person wanted this, the messages behind it are held, as after a failure."""
        self._check(message, "cancelled")
        turn = self._turn_of(message, "cancelled")
        if setbacks.is_unattended(reason):
            turn.error = reason
            behind = [m.id for m in self._waiting(message.agent) if m.at > message.at]
            if behind and not message.continues:
                held = tuple(dict.fromkeys([*self.inbox.held, *behind]))
                turn.setback = Setback(at=turn.ts, status="interrupted", cause=reason, held=held)
        self._log.append(turn)

    def fail(
        self,
        messages: Sequence[Message],
        status: Outcome,
        error: str,
        kind: str = "",
        cause: Cause | None = None,
    ) -> None:
        """End the open turn, or an empty one, as the answer to `messages` and all that it took."""
        unbegun = [m for m in messages if self.inbox.status_of(m.id) != "running"]
        for message in unbegun:  # All are checked before the first is written.
            self._check(message, "running")
        for message in unbegun:
            self._record(message)
        taken = self.inbox.with_status("running")
        if taken and not self._log.run and (agent := self.agent(taken[0].agent)):
            self._log.agent_name, self._log.provider = agent.name, agent.provider
        if taken or self.view.turn:
            cut_off = status == "interrupted" or self.view.turn is not None
            self._log.commit(status, error, kind=kind, cause=cause, cut_off=cut_off)

    def refuse(self, message: Message, reason: str) -> None:
        """A queued message cannot be sent. If it was to steer, it waits its turn to be told so."""
        if self.view.turn:
            self.note_sending(message)
            self.requeue(message)
        else:
            self.fail([message], "failed", reason)

    def answer_ourselves(self, message: Message, text: str, *, clears: bool) -> None:
        """End a queued message that is a command of ours. No turn is open."""
        self._check(message, "running")
        self._record(message)
        before, now = self.last_answer, utc_now()
        answer = ConversationTurn(
            id=new_id(),
            ts=now,
            role="assistant",
            agent=message.agent,
            provider=agent.provider if (agent := self.agent(message.agent)) else "",
            source=OWN_SOURCE,
            text=text,
            status="answered",
            message_ids=[message.id],
            events=[TurnEvent(type="conversation_cleared", at=now)] if clears else [],
            session_usage=before.session_usage if before else None,
            started_at=now,
            met_full_disk=bool(before and before.met_full_disk),
            origin=self._log.origin,
        )
        self._log.append(answer)

    def end_pause(self) -> None:
        """Store the open turn, whose sub-agents have ended or were stopped."""
        turn = self.view.turn
        assert turn and turn.pause
        self._log.commit("interrupted" if turn.stop else "answered", fork_point=turn.pause.text)

    def resume(self, by: str) -> list[str]:
        """Let the held messages run. It returns their ids."""
        if (held := self.inbox.held) and self._setback:
            turn = own_notice(setbacks.RESUMED, f"The held messages were released by {by}.")
            released = replace(self._setback, held=())
            self._log.append(replace(turn, during=self._during(), setback=released))
        return held

    def end_check(self, result: CheckResult, ending: str, goes_on: bool, **found: Any) -> None:
        """Store the step that is owed. With `goes_on`, the next round is queued if one is left."""
        assert self.unchecked and self.unchecked.until
        goes_on = goes_on and self.unchecked.until.round < self.unchecked.until.rounds
        turn = rounds.check_turn(self.unchecked, result, ending, goes_on, **found)
        self._log.append(turn)
        if goes_on:
            self.accept(rounds.next_message(turn))

    def note_waiting(self, request: TurnEvent) -> None:
        """Tell the journal that a request waits for a person. Telling it again adds nothing."""
        turn, now = self.view.turn, utc_now()
        if self._journal and turn:
            event = SessionEvent(
                type="waiting",
                key=key_of(self.session_id, turn.start.run, request.approval_id),
                at=now,
                session=self.session_id,
                project=self.meta.project,
                provider=turn.start.provider,
                turn_id=turn.start.turn_id,
                seconds=round(max(0.0, (now - turn.start.started_at).total_seconds()), 3),
                approval_id=request.approval_id,
            )
            self._journal.add_if_missing(event)

    def _check(self, message: Message, status: statuses.Status) -> None:
        self.inbox.check(Progress(message.id, status))

    def _record(self, message: Message) -> None:
        """A message enters the conversation when an agent takes it up, or when none ever will."""
        self._log.append(self._turn_of(message))

    def _turn_of(self, message: Message, status: Outcome | None = None) -> ConversationTurn:
        return ConversationTurn(
            id=new_id(),
            ts=utc_now(),
            role=message.role,
            source=message.source,
            author=message.author,
            context=message.context,
            text=message.text,
            status=status,
            message_ids=[message.id],
            attachments=list(message.attachments),
            until=message.until,
            retry_of=message.retry_of,
            recovery=message.recovery,
            during=self._during(),
        )

    def _during(self) -> During | None:
        """An answer is stored when it ends, so its line comes after all that happened meanwhile."""
        turn = self.view.turn
        return During(turn.steps, turn.length) if turn and (turn.steps or turn.length) else None

    # What the turn log tells us

    def _on_stored(self, line: Line[ConversationTurn]) -> None:
        turn, self.has_appended = line.record, True
        if self.last_answer and turn.role == "assistant":
            self.finished.append(self.last_answer)
            self.uncounted.append(self.last_answer)
        if turn.check:
            self.unchecked = turn if turn.owed_step else None
        elif turn.owed_step:
            self.unchecked = self.last_answer
        self._keeper.follow(turn)
        if turn.outcome or turn.setback:
            self._stand_at(turn.setback)
        self._go_on_after(turn)
        if self._journal:
            self._tell(line, self._journal.add)

    def _plan_recovery(self, answer: ConversationTurn) -> None:
        answered, recover = self._answered_by(answer), "none"
        if answered and answered[0].agent != answer.agent:
            answer.stands_in_for = answered[0].agent
        if answer.error_cause:
            recover = self._after_failure(self.meta, self.agent(answer.meant_for)).recover
        recoveries.plan(answer, answered, recoveries.COVERED[recover])

    def _go_on_after(self, answer: ConversationTurn) -> None:
        if answer.next_try and not self.inbox.find(answer.next_try.message_id):
            self.accept(recoveries.next_message(self.layout, self.session_id, answer))

    def _answered_by(self, turn: ConversationTurn) -> list[Message]:
        return [self.inbox.open[key] for key in turn.message_ids if key in self.inbox.open]

    def _setback_after(self, turn: ConversationTurn) -> Setback | None:
        inbox, answered = self.inbox, self._answered_by(turn)
        agent = turn.meant_for or self.meta.active_agent
        waiting = [] if turn.outcome == "answered" else [m.id for m in self._waiting(agent)]
        return setbacks.after(turn, self._setback, answered, inbox.held, waiting)

    def _waiting(self, agent: str) -> list[Message]:
        """The messages that a failure of this agent's work would hold."""
        if not self._after_failure(self.meta, self.agent(agent)).holds:
            return []
        # A later round or try belongs to work that has begun, and a doubted message never runs.
        return [
            message
            for message in self.inbox.with_status("queued", "sent")
            if not (message.continues or self.inbox.progress[message.id].doubted)
        ]

    def _stand_at(self, setback: Setback | None) -> None:
        self._setback = setback
        self.inbox.hold(setback.held if setback else ())

    def _tell(self, line: Line[ConversationTurn], add: Callable[[SessionEvent], None]) -> None:
        if event := event_for(self.session_id, self.meta.project, line.record, line.start):
            if self.meta.reviewer_of:  # Its author's work tells a person what came of it.
                event = replace(event, final=False)
            elif event.final and event.status == "answered" and self.meta.worktree:
                entry = read_entry(self.layout, self.session_id)
                pull = read_pull(self.layout, self.session_id)
                lands = entry and entry.is_open and entry.is_patient
                event = replace(event, final=not (lands or (pull and pull.pushes_next)))
            add(event)

    def _running_until(self) -> Until | None:
        return next((m.until for m in self.inbox.with_status("running") if m.until), None)

    def _on_agents_changed(self, agents: list[AgentRecord]) -> None:
        self.agents = agents

    def _on_choice_changed(self, setting: str, value: str) -> None:
        changes = (
            {"model": value}
            if setting == "model"
            else {"permission_mode": value, "mode_before_plan": None}
        )
        self.save_meta(self.meta.with_settings(self._log.agent_name, **changes))

    def _on_taken(self, token: str) -> str | None:
        if not (message := self.inbox.by_token(token)):
            return None
        if self.inbox.status_of(message.id) == "sent":
            self._record(message)
        return message.id

    def _on_refused(self, token: str, reason: str) -> None:
        message = self.inbox.by_token(token)
        if message and self.inbox.status_of(message.id) == "sent":
            if self.view.turn or self.inbox.progress[message.id].steered:
                self.requeue(message)
            else:
                self.fail([message], "failed", f"the agent refused the message: {reason}")
