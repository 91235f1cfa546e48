"""What people were told and what agents did, held against what is on the disk.

It reads the files by itself, so that a fault in the store's readers cannot hide one in its writers.
"""

import contextlib
import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from msgspec.structs import replace

from longwatch.store import ConversationTurn
from tests.simulation import tries
from tests.simulation.accounts import Trouble
from tests.simulation.pauses import PausePromises, seconds

REPEATED = "tick"  # This is the key of the one schedule that sends the same text again and again.
APPROVAL_SECONDS = 9
NOTICED_WITHIN = 1.0  # A message can still go to an agent that was killed this long before.


class _InboxRecord(msgspec.Struct):
    id: str
    text: str = ""
    steered: bool = False


_decode_record = msgspec.json.Decoder(_InboxRecord).decode
_decode_turn = msgspec.json.Decoder(ConversationTurn).decode


def key_in(text):
    """Each message names itself in angle brackets. A later round quotes its check's command.

    It is None for a request to carry on.
    """
    return next(reversed(re.findall(r"<([\w-]+)>", text)), None)


@dataclass
class Work:
    """One turn, as its agent knows it. Its words are its name with a number."""

    session: str
    provider: str
    model: str
    name: str = ""
    at: float = 0.0
    prompts: list = field(default_factory=list)
    said: str = ""
    has_output: bool = False
    is_whole: bool = False
    was_interrupted: bool = False
    trouble: Trouble | None = None
    ended_at: float = math.inf


@dataclass
class Prompt:
    """One message, as it was written to an agent."""

    id: str
    text: str
    provider: str
    at: float
    agent: object = field(repr=False)
    work: Work | None = field(default=None, repr=False)

    @property
    def is_unanswered(self):
        return self.agent.status is None and not (self.work and self.work.ended_at < math.inf)


@dataclass
class Choices:
    provider: str
    fallback: str | None
    recover: str


@dataclass
class Sent:
    session: str
    at: float
    steers: bool
    models: set  # Each of these was, or may have been, the session's choice since it was sent.
    is_accepted: bool = False
    accepted_by: datetime | None = None


class Promises:
    def __init__(self, world, sessions):
        self._world, self._sessions, self._require = world, sessions, world.require
        self.sent = {}  # The keys are also the messages' ids.
        self.shown = defaultdict(list)  # By session, these are the turns that its follower got.
        self.tried, self.decided = {}, {}  # By request, each is whether it is to be allowed.
        self.told = {}  # The notices' keys, by session and turn.
        self.scheduled = []  # These single runs were accepted.
        self.choices = {}  # The keys are the people's sessions.
        self.pauses = PausePromises(world, self._answer_to)
        self._stopped = set()  # Nothing more may be sent for these messages.
        self._works, self._begun, self._last_begun = {}, Counter(), {}
        self._causes = []  # Each has a time, the session that it strikes or None, and a kind.
        self._read_so_far, self._checked, self._work_on = {}, {}, {}

    def note_cause(self, kind, session=None):
        """`kind` is "stop" or "death"."""
        self._causes.append((self._world.now, session, kind))

    def note_all_stopped(self, session):
        """A message that steers may be with the agent already, where a stop does not reach it."""
        ours = ((key, sent) for key, sent in self.sent.items() if sent.session == session)
        self._stopped.update(key for key, sent in ours if not sent.steers)

    def _choices_of(self, session):
        """A schedule's own session has a name that begins with that of the person's."""
        return self.choices[session.partition("-")[0]]

    # What agents do

    def on_sent(self, agent, token, text):
        """A request to carry on names no message, so the inbox is asked whose token this is."""
        lines = _read(f"{self._sessions}/{agent.session}/inbox.jsonl").split(b"\n")[1:-1]
        record = next((_decode_record(line) for line in lines if token.encode() in line), None)
        self._require(record, "a message was sent with no record of that", text)
        record = record or _InboxRecord(token)
        prompt = Prompt(record.id, text, agent.provider, self._world.now, agent)
        choices = self._choices_of(agent.session)
        is_chosen = agent.provider in (choices.provider, choices.fallback)
        self._require(is_chosen, "work went to a provider that nobody chose", prompt)
        if not record.steered:
            self.pauses.on_sent(prompt)
            is_stopped = self._first_of(prompt, agent.session) in self._stopped
            self._require(not is_stopped, "work that was stopped went on", prompt)
        return prompt

    def _first_of(self, prompt, session):
        """The id of the message that a try goes on with. Any other message has its own."""
        key = prompt.id
        for turn in reversed(self._turns_of(session) if key not in self.sent else ()):
            if turn.next_try and turn.next_try.message_id == key:
                key = turn.message_ids[0]
        return key

    def on_turn(self, work, prompt):
        work.name, work.at = f"w{len(self._works)}", self._world.now
        self._works[work.name], key = work, prompt.id
        self.on_begun(work, prompt)
        first = self.sent.get(self._first_of(prompt, work.session))
        if work.provider != self._choices_of(work.session).provider:
            self._world.tally("turns of a fallback")  # A model is chosen for one agent only.
        elif first and not first.steers:
            self._require(work.model in first.models, "a setting was not kept", key, work)
        if (sent := self.sent.get(key)) and not sent.steers:
            turns = self._turns_of(work.session)
            self._require(not tries.unbegun_tries(turns), "a message went ahead of a try", key)
            self._require(
                not _must_be_held(key, sent, turns), "the queue ran on after a failure", key
            )
            # A message that is sent after a failure goes ahead of those that are held.
            was_held = any(_went_wrong(turn) and seconds(turn.ts) >= sent.at for turn in turns)
            before = self._last_begun.get(work.session, -math.inf)
            self._require(before <= sent.at or was_held, "messages ran out of order", key)
            self._last_begun[work.session] = max(before, sent.at)

    def on_begun(self, work, prompt):
        self._world.note("begun", f"{prompt.id} in {work.name}")
        if work.prompts:
            self._world.tally("steered turns")
        self._require(prompt.id not in self._work_on, "a message ran twice", prompt)
        work.prompts.append(prompt)
        self._work_on[prompt.id] = prompt.work = work
        if key := key_in(prompt.text):
            self._begun[key] += 1
            self._require(key == REPEATED or self._begun[key] == 1, "a message ran twice", key)

    def on_output(self, work):
        work.has_output = True
        self.pauses.on_output(work)

    def last_words(self, _agent, _work):
        return ""

    def on_refused(self, work, trouble):
        """Only words that the model never got to may be sent again."""
        work.trouble = trouble
        if not work.has_output:
            self._begun.subtract(filter(None, (key_in(prompt.text) for prompt in work.prompts)))
        if trouble.cause == "usage_limit":
            self.pauses.on_limit(work)
        kind = "outages" if trouble.cause == "outage" else "limits"
        self._world.tally(f"{kind} {'in' if work.has_output else 'before'} a turn", work.name)
        self._world.counts[f"refusals by {work.provider}"] += 1
        self._world.counts["limits with a reset"] += bool(trouble.resets_at)

    def on_decided(self, request, allows):
        is_right = self.decided.get(request, allows) == allows
        is_wanted = self.tried.get(request) or not allows
        self._require(is_right and is_wanted, "a decision was not the person's", request)

    # After each crash

    def check(self):
        """It returns each session's turns."""
        names = [name for name in _names_in(self._sessions) if not name.startswith(".")]
        stored = {name: self._check_session(name) for name in sorted(names)}
        ids = {(session, turn.id) for session in stored for turn in stored[session]}
        self._require(self.told.keys() <= ids, "a notice told of no turn", self.told.keys() - ids)
        going_on = {(name, turn.id) for name in stored for turn in stored[name] if turn.next_try}
        early = going_on & self.told.keys()
        self._require(not early, "a notice told of work that went on", early)
        for session in {sent.session for sent in self.sent.values() if sent.is_accepted}:
            lines = _read(f"{self._sessions}/{session}/inbox.jsonl").split(b"\n")[1:-1]
            kept = {record.id for record in map(_decode_record, lines) if record.text}
            kept.update(key for turn in stored.get(session, ()) for key in turn.message_ids)
            for key, sent in self.sent.items():
                if sent.is_accepted and sent.session == session:
                    self._require(key in kept, "an accepted message was lost", key)
        for session, shown in self.shown.items():
            kept = [turn.id for turn in stored.get(session, ())]
            self._require(kept[: len(shown)] == shown, "a turn that was shown was lost", session)
        return stored

    def _turns_of(self, session):
        data = _read(f"{self._sessions}/{session}/conversation.jsonl")
        known, turns = self._read_so_far.get(session, (b"", []))
        if data != known:
            self._read_so_far[session] = data, (turns := _turns_in(data))
        return turns

    def _answer_to(self, work):
        answers = (turn for turn in self._turns_of(work.session) if turn.role == "assistant")
        return next((turn for turn in answers if work.prompts[0].id in turn.message_ids), None)

    def _check_session(self, session):
        turns = self._turns_of(session)
        if self._checked.get(session) is turns:
            return turns
        self._checked[session] = turns
        tries.check_tries(self._require, turns, self._choices_of(session).recover)
        asked, facts, due = {}, Counter(), {}
        for turn in turns:
            facts.update([turn.id, *((turn.role == "assistant", key) for key in turn.message_ids)])
            if turn.check:
                facts[turn.until.first_message_id, turn.until.round] += 1
                due[turn.check.next_message_id] = seconds(turn.ts)
            elif turn.role != "assistant":
                asked |= dict.fromkeys(turn.message_ids, turn)
            else:
                facts.update(turn.text.split()[:1])
                messages = [asked.get(key) for key in turn.message_ids]
                self._check_answer(session, turn, messages, due)
                if turn.next_try:
                    due[turn.next_try.message_id] = seconds(turn.ts)
        repeated = [fact for fact, count in facts.items() if count > 1]
        self._require(not repeated, "something was stored twice", session, repeated)
        return turns

    def _check_answer(self, session, turn, asked, due):
        if not (asked and all(asked)):
            return self._require(False, "an answer belongs to no message", session, turn)
        text = turn.text.replace("\n", "")  # A tool call begins a new paragraph.
        work, turn = self._works.get(text.partition(".")[0]), replace(turn, events=[])
        if turn.status == "answered":
            is_true = work and work.is_whole and work.said == text
            wanted = [(message.message_ids[0], message.text) for message in asked]
            is_theirs = work and [(prompt.id, prompt.text) for prompt in work.prompts] == wanted
            return self._require(is_true and is_theirs, "an answer is not the agent's", turn, work)
        is_true = not text or (work and work.said.startswith(text))
        self._require(is_true, "an answer is not the agent's", turn, work)
        if (key := turn.message_ids[0]).startswith("schedule:"):
            since = seconds(datetime.fromisoformat(key.rpartition(":")[2]))
        else:
            since = self.sent[key].at if key in self.sent else due.get(key, math.inf)
        end = seconds(turn.ts)
        causes = [  # A daemon's death is none.
            (at, whose, kind)
            for at, whose, kind in self._causes
            if since - NOTICED_WITHIN <= at <= end and whose in (None, session)
        ]
        is_overdue = turn.error_kind == "unanswered" and end - since >= APPROVAL_SECONDS
        work = work or self._work_on.get(key)
        has_reason = causes or is_overdue or (work and work.trouble)
        self._require(has_reason, "a turn was ended for no reason", session, turn)
        is_intact = work and not any(whose is None and at >= work.at for at, whose, _ in causes)
        if is_intact:
            self._require(text == work.said, "what an agent had said was lost", turn, work)
        if work and work.was_interrupted:
            self._require(not turn.next_try, "work that was stopped went on", turn, work)
        true = {"other" if kind == "stop" else kind for _, _, kind in causes}
        # An agent that dies three times as it starts is taken for one that cannot start.
        cannot_start = turn.error_kind == "start" and len(causes) >= 3
        true |= {"other"} if is_overdue or cannot_start else set()
        if work and work.trouble:  # What it wrote outlasts its death, unless the power was cut.
            true = (true - {"death"} if is_intact else true) | {work.trouble.cause}
        self._require(turn.error_cause in true, "a turn has the wrong cause", turn, work, true)

    # At the end

    def unfinished(self):
        """What is still owed. With no more faults, this must come to nothing."""
        stored, owed = self.check(), []
        turns = [(session, turn) for session in stored for turn in stored[session]]
        ended = {key for _, turn in turns if turn.status for key in turn.message_ids}
        checked = {(t.until.first_message_id, t.until.round) for _, t in turns if t.check}
        promised = [key for key, sent in self.sent.items() if sent.is_accepted]
        for session, turn in turns:
            promised += turn.message_ids
            promised += filter(None, [turn.check and turn.check.next_message_id])
            promised += filter(None, [turn.next_try and turn.next_try.message_id])
            if (
                turn.role == "assistant"
                and turn.owed_step
                and (turn.until.first_message_id, turn.until.round) not in checked
            ):
                owed.append(f"the check of {turn.id}")
            goes_on = turn.next_try or (turn.check and turn.check.next_message_id)
            is_final = not (turn.owed_step or goes_on)
            if turn.outcome and is_final and (session, turn.id) not in self.told:
                owed.append(f"the notice of {turn.id}")
        owed += [f"the end of {key}" for key in promised if key not in ended]
        runs = Counter(key_in(turn.text) for _, turn in turns if turn.source == "schedule")
        owed += [f"the run of {name}" for name in self.scheduled if not runs[name]]
        repeated = [name for name in runs if name != REPEATED and runs[name] > 1]
        self._require(not repeated, "a schedule ran twice", repeated)
        if self._begun[REPEATED] > runs[REPEATED]:
            owed.append("a record of each run that was begun")
        return owed, runs[REPEATED]


def _turns_in(data):
    return [_decode_turn(line) for line in data.split(b"\n")[1:-1]]


def _went_wrong(turn):
    """A person's own stop does not count."""
    is_stopped = "stopped by api" in (turn.text if turn.check else turn.error)
    is_stopped |= turn.status == "cancelled"  # The stop came between two rounds.
    return turn.is_final and turn.outcome in ("failed", "interrupted") and not is_stopped


def _must_be_held(key, sent, turns):
    """Whether it waited when work went wrong, with no answered work and no resume since."""
    for turn in reversed(turns):
        if turn.notice == "resumed" or (turn.outcome == "answered" and turn.is_final):
            return False
        if _went_wrong(turn) and sent.accepted_by and sent.accepted_by < turn.ts:
            return key not in turn.message_ids
    return False


def _read(path):
    with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


def _names_in(directory):
    return os.listdir(directory) if os.path.isdir(directory) else []
