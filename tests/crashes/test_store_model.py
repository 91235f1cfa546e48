"""The store against a simple model, and its logs cut at every byte."""

import os
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from longwatch.parsers import AgentError, Done, TextDelta, TextWithdrawn, Thinking
from longwatch.store import (
    Layout,
    Store,
    jsonl,
    load_inflight,
    load_turns,
    recover_inflight,
)
from longwatch.store.inbox.inbox_log import Inbox, Message
from longwatch.store.records import utc_now
from longwatch.supervisor.service.history import feed

TEXTS = st.text(min_size=1, max_size=8) | st.sampled_from(["\r\n", "😀" * 9000])


def quiet(repair):
    pass


class StoreMachine(RuleBasedStateMachine):
    """A client follows along, at its own pace, and must end up with the same turns."""

    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.layout = Layout(self.directory.name)
        self.store = Store(self.layout, "s", on_repair=quiet)
        self.turns, self.text, self.thoughts, self.is_open = [], "", [], False
        self.cursor, self.seen, self.seen_text, self.seen_thoughts = feed.Cursor(0), [], "", []

    def teardown(self):
        self.store.close()
        self.directory.cleanup()

    def finish(self, truncated):
        self.turns.append(("assistant", self.text, self.thoughts, truncated))
        self.text, self.thoughts, self.is_open = "", [], False

    @rule(text=TEXTS, role=st.sampled_from(["user", "system"]))
    def user_turn(self, text, role):
        self.store.append_user_turn(role, "test", text)
        self.turns.append((role, text, [], False))

    @rule(text=TEXTS)
    def delta(self, text):
        assert not self.store.apply(TextDelta(text))
        self.text, self.is_open = self.text + text, True

    @rule(text=TEXTS)
    def think(self, text):
        self.store.apply(Thinking(text))
        self.thoughts, self.is_open = [*self.thoughts, text], True

    @precondition(lambda self: self.text)
    @rule(chars=st.integers(1, 6))
    def withdraw(self, chars):
        self.store.apply(TextWithdrawn(chars))
        self.text = self.text[:-chars]

    @rule()
    def done(self):
        assert self.store.apply(Done()) == self.is_open
        if self.is_open:
            self.finish(False)

    @rule()
    def error(self):
        assert self.store.apply(AgentError("no"))
        self.finish(False)

    @rule()
    def flush(self):
        assert self.store.flush() == self.is_open
        if self.is_open:
            self.finish(True)

    @rule(torn=st.sampled_from([b"", b'{"id":"half']))
    def crash(self, torn):
        self.store.close()
        for path in self.layout.session("s").glob("*.jsonl"):
            path.write_bytes(path.read_bytes() + torn)
        assert recover_inflight(self.layout, "s", on_repair=quiet) == self.is_open
        if self.is_open:
            self.finish(True)
        self.store = Store(self.layout, "s", on_repair=quiet)

    @rule(at_most=st.integers(1, 6))
    def client_reads(self, at_most):
        path, turn = self.layout.conversation("s"), self.store._log.view.turn
        end = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0
        if self.cursor.offset < end:
            items = feed.from_history(self.layout, "s", self.cursor, end)
        else:
            items = feed.from_open_turn(turn, self.cursor) if turn else []
            assert len(items) or (self.seen_text, self.seen_thoughts) == (self.text, self.thoughts)
        for self.cursor, event in items[:at_most]:
            if isinstance(event, feed.Text):
                self.seen_text += event.text
            elif isinstance(event, feed.MessageStored):
                self.seen.append((event.turn.role, event.turn.text, [], False))
            elif isinstance(event, feed.TurnStored):
                self.seen.append(
                    ("assistant", self.seen_text, self.seen_thoughts, event.turn.truncated)
                )
                self.seen_text, self.seen_thoughts = "", []
            elif event.type == "thinking":
                self.seen_thoughts.append(event.text)
            else:
                self.seen_text = self.seen_text[: event.text_offset]

    @invariant()
    def agrees_with_the_model(self):
        stored = [
            (t.role, t.text, [e.text for e in t.events if e.type == "thinking"], t.truncated)
            for t in load_turns(self.layout, "s")
        ]
        assert stored == self.turns and self.seen == self.turns[: len(self.seen)]
        assert self.store.partial_text() == self.text
        assert bool(load_inflight(self.layout, "s")) == self.is_open


class TestStoreMachine(StoreMachine.TestCase):
    settings = settings(max_examples=60, stateful_step_count=30)


@pytest.mark.torture
@pytest.mark.timeout(3600)
class TestStoreMachineAtLength(StoreMachine.TestCase):
    settings = settings(max_examples=2000, stateful_step_count=60)


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)  # thousands of them, and none is under test
    return Layout(tmp_path)


def cuts(path):
    """Leaves the file cut at each byte in turn, and gives the number of its whole records."""
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        yield max(0, whole[:length].count(b"\n") - 1)


def test_the_conversation_cut_at_every_byte(layout):
    with Store(layout, "s") as store:
        store.append_user_turn("user", "test", "é😀")
        store.apply(TextDelta("answer"))
        store.apply(Done())
    for records in cuts(layout.conversation("s")):
        with Store(layout, "s", on_repair=quiet) as store:
            store.append_user_turn("user", "test", "next")
        texts = [turn.text for turn in load_turns(layout, "s")]
        assert texts == [*["é😀", "answer"][:records], "next"]
        assert jsonl.Storage(layout.session("s")).load("conversation").report.clean


def test_inflight_cut_at_every_byte(layout):
    with Store(layout, "s") as store:
        for piece in ("é", "😀", "!"):
            store.apply(TextDelta(piece))
    for records in cuts(layout.inflight("s")):
        layout.conversation("s").unlink()
        assert len(load_inflight(layout, "s")) == records
        assert recover_inflight(layout, "s", on_repair=quiet) == bool(records)
        assert "".join(turn.text for turn in load_turns(layout, "s")) == "é😀!"[:records]


def test_the_inbox_cut_at_every_byte(layout):
    def add(*ids):
        inbox = Inbox(layout, "s", quiet)
        inbox.load()
        for key in ids:
            inbox.add(Message(id=key, at=utc_now(), agent="main", text="é😀"))
        inbox.close()

    layout.session("s").mkdir(parents=True)
    add("a", "b")
    for records in cuts(layout.inbox("s")):
        add("next")
        assert list(Inbox(layout, "s", quiet).read().open) == [*"ab"[:records], "next"]
