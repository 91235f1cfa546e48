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
from tests.simulation.world import EPOCH

REPEATED = "tick"  # This is the key of the one schedule that sends the same text again and again.
APPROVAL_SECONDS = 9
NOTICED_WITHIN = 1.0  # A message can still go to an agent that was killed this long before.


class _InboxRecord(msgspec.Struct):
    id: str
    text: str = ""


_decode_record = msgspec.json.Decoder(_InboxRecord).decode
_decode_turn = msgspec.json.Decoder(ConversationTurn).decode


def key_in(text):
    """Each message names itself in angle brackets. A later round quotes its check's command."""
    return re.findall(r"<([\w-]+)>", text)[-1]


@dataclass
class Work:
    """One turn, as its agent knows it. Its words are its name with a number."""

    session: str
    model: str
    name: str = ""
    at: float = 0.0
    keys: list = field(default_factory=list)
    said: str = ""
    is_whole: bool = False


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
        self._works, self._begun, self._last_begun = {}, Counter(), {}
        self._causes = []  # Each has a time, and the session that it strikes, or None for all.
        self._checked, self._work_on = {}, {}

    def note_cause(self, session=None):
        self._causes.append((self._world.now, session))

    # What agents do

    def on_turn(self, work, key):
        work.name, work.at = f"w{len(self._works)}", self._world.now
        self._works[work.name] = work
        self.on_begun(work, key)
        if (sent := self.sent.get(key)) and not sent.steers:
            self._require(work.model in sent.models, "a setting was not kept", key, work)
            turns = _turns_in(_read(f"{self._sessions}/{work.session}/conversation.jsonl"))
            self._require(
                not _must_be_held(key, sent, turns), "the queue ran on after a failure", key
            )
            # A message that is sent after a failure goes ahead of those that are held.
            was_held = any(_went_wrong(turn) and _seconds(turn.ts) >= sent.at for turn in turns)
            before = self._last_begun.get(work.session, -math.inf)
            self._require(before <= sent.at or was_held, "messages ran out of order", key)
            self._last_begun[work.session] = max(before, sent.at)

    def on_begun(self, work, key):
        self._world.note("begun", f"{key} in {work.name}")
        if work.keys:
            self._world.tally("steered turns")
        work.keys.append(key)
        self._begun[key] += 1
        self._work_on[key] = work
        self._require(key == REPEATED or self._begun[key] == 1, "a message ran twice", key)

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

    def _check_session(self, session):
        data = _read(f"{self._sessions}/{session}/conversation.jsonl")
        known, turns = self._checked.get(session, (b"", []))
        if data == known:
            return turns
        turns = _turns_in(data)
        self._checked[session] = data, turns
        asked, facts, due = {}, Counter(), {}
        for turn in turns:
            facts.update([turn.id, *((turn.role == "assistant", key) for key in turn.message_ids)])
            if turn.check:
                facts[turn.until.first_message_id, turn.until.round] += 1
                due[turn.check.next_message_id] = _seconds(turn.ts)
            elif turn.role != "assistant":
                asked |= dict.fromkeys(turn.message_ids, turn)
            else:
                facts.update(turn.text.split()[:1])
                messages = [asked.get(key) for key in turn.message_ids]
                self._check_answer(session, turn, messages, due)
        repeated = [fact for fact, count in facts.items() if count > 1]
        self._require(not repeated, "something was stored twice", session, repeated)
        return turns

    def _check_answer(self, session, turn, asked, rounds_due):
        if not (asked and all(asked)):
            return self._require(False, "an answer belongs to no message", session, turn)
        text = turn.text.replace("\n", "")  # A tool call begins a new paragraph.
        work, turn = self._works.get(text.partition(".")[0]), replace(turn, events=[])
        if turn.status == "answered":
            is_true = work and work.is_whole and work.said == text
            is_theirs = work and work.keys == [key_in(message.text) for message in asked]
            return self._require(is_true and is_theirs, "an answer is not the agent's", turn, work)
        is_true = not text or (work and work.said.startswith(text))
        self._require(is_true, "an answer is not the agent's", turn, work)
        if (key := turn.message_ids[0]).startswith("schedule:"):
            since = _seconds(datetime.fromisoformat(key.rpartition(":")[2]))
        else:
            since = self.sent[key].at if key in self.sent else rounds_due[key]
        end = _seconds(turn.ts)
        causes = [  # A daemon's death is none.
            (at, whose)
            for at, whose in self._causes
            if since - NOTICED_WITHIN <= at <= end and whose in (None, session)
        ]
        is_overdue = turn.error_kind == "unanswered" and end - since >= APPROVAL_SECONDS
        self._require(causes or is_overdue, "a turn was ended for no reason", session, turn)
        named = key_in(asked[0].text)
        work = work or (named != REPEATED and self._work_on.get(named))
        if work and not any(whose is None and at >= work.at for at, whose in causes):
            self._require(text == work.said, "what an agent had said was lost", turn, work)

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
            if turn.awaits_check and (turn.until.first_message_id, turn.until.round) not in checked:
                owed.append(f"the check of {turn.id}")
            is_final = not (turn.awaits_check or (turn.check and turn.check.next_message_id))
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


def _seconds(moment):
    return (moment - EPOCH).total_seconds()


def _read(path):
    with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


def _names_in(directory):
    return os.listdir(directory) if os.path.isdir(directory) else []
