"""A crash or a disk error at every step of the store and the inbox, and again during recovery."""

import contextlib
import copy
import errno
import json
import random
import shutil
import sys
from dataclasses import dataclass, field
from itertools import count

import pytest

from longwatch.parsers import ClaudeParser, Done, TextDelta
from longwatch.store import Layout, Store, catalog, disk, load_turns, recover_inflight
from longwatch.store.inbox import inbox_log
from longwatch.store.inbox.inbox_log import Inbox, Message
from longwatch.store.jsonl import Writer
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now
from tests.support.watched_disk import WatchedDisk, restore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk model reads /dev/fd")

ANSWERS = {"a": "first answer", "b": "é" * 20_000, "c": "third answer"}  # one needs a blob


def quiet(repair):
    pass


@dataclass
class World:
    """What lives on outside the daemon: the agent, and what clients have been told."""

    run: str = "run1"
    spool: bytes = b""
    ran: list = field(default_factory=list)
    accepted: list = field(default_factory=list)
    finished: dict = field(default_factory=dict)

    def give_to_agent(self, token, message):
        self.ran.append(message.id)
        answer = ANSWERS[message.id]
        lines = [{"type": "command_lifecycle", "command_uuid": token, "state": "started"}]
        lines.append({"type": "system", "subtype": "init", "session_id": "conversation"})
        for piece in (answer[:5], answer[5:]):
            event = {"type": "content_block_delta", "delta": {"text": piece}}
            lines.append({"type": "stream_event", "event": event})
        lines.append({"type": "result"})
        self.spool += b"".join(json.dumps(line).encode() + b"\n" for line in lines)


def serve(layout, world, *, agent_died=False, only_recover=False):
    """What a session does, less the waiting. The client sends every message again each time."""
    if not layout.meta("s").exists():
        agent = catalog.AgentRecord(name="main", created_at=utc_now())
        catalog.create_session(layout, "s", catalog.new_meta(utc_now()), [agent])
    disk.sweep(layout.sessions)
    with Ledger(layout, "s", record_raw=False, on_repair=quiet) as ledger:
        ledger.open()
        assert all(ledger.inbox.find(key) for key in world.accepted), "lost a message"
        if agent_died:
            ledger.fail(ledger.inbox.with_status("sent"), "interrupted", "the agent died")
            world.run, world.spool = world.run + "+", b""
        ledger.attach(world.run, "main", "claude/main", None)
        parser, offset = ClaudeParser(), 0

        def read_spool():
            nonlocal offset
            for line in world.spool[offset:].splitlines(keepends=True):
                offset += len(line)
                ledger.ingest(parser.feed_positioned(line))
                world.finished |= {turn.id: turn.status for turn in ledger.finished}
                ledger.finished.clear()

        read_spool()
        for message in ledger.inbox.with_status("sent"):
            ledger.requeue(message)
        for key in () if only_recover else ANSWERS:
            if not ledger.inbox.find(key):
                ledger.accept(Message(id=key, at=utc_now(), agent="main", text=f"prompt {key}"))
                world.accepted.append(key)
            for message in ledger.inbox.with_status("queued") if key != "a" else ():
                world.give_to_agent(ledger.note_sending(message), message)
                read_spool()


def verify(layout, world, *, may_be_cut):
    turns = list(load_turns(layout, "s"))
    expected = [(role, [key]) for key in ANSWERS for role in ("user", "assistant")]
    assert [(turn.role, turn.message_ids) for turn in turns] == expected, "lost or repeated a turn"
    assert world.finished.items() <= {t.id: t.status for t in turns}.items(), "lost a turn"
    assert world.ran == sorted(set(world.ran)), "ran a message twice"
    stored = Inbox(layout, "s", quiet).read()
    for turn in turns[1::2]:
        (key,) = turn.message_ids
        assert stored.find(key).status == turn.status
        if turn.status == "answered" or not may_be_cut:
            assert (turn.text, turn.status) == (ANSWERS[key], "answered"), "lost a turn's text"
        else:
            assert turn.truncated and ANSWERS[key].startswith(turn.text)
    assert not layout.inflight("s").exists()


@pytest.fixture
def places(tmp_path, monkeypatch):
    """Makes a fresh state directory from an image. Compaction is made to happen early."""
    monkeypatch.setattr(inbox_log, "MAX_SETTLED_MESSAGES", 2)
    monkeypatch.setattr("os.fsync", lambda fd: None)  # here the model decides what is durable
    numbers = count()

    def make(image=()):
        number = next(numbers)
        shutil.rmtree(tmp_path / str(number - 3), ignore_errors=True)
        restore(image, root := tmp_path / str(number))
        return Layout(root)

    return make


def crashes_of(action, layout, world):
    """Each distinct state in which `action` could be cut short."""
    found = {}

    def keep(kind, image):
        key = (kind == "kill", image, repr(world))
        found.setdefault(key, (kind, image, copy.deepcopy(world)))

    with WatchedDisk(layout.root, on_image=keep) as watched:
        action()
        watched.take_images()
    return list(found.values())


def crash_everywhere(places, second_crashes):
    layout, world, chooser = places(), World(), random.Random(1)
    first = crashes_of(lambda: serve(layout, world), layout, world)
    verify(layout, world, may_be_cut=False)
    tried = 0
    for kind, image, world in first:
        for died in (False, True) if kind == "kill" else (True,):
            layout, after = places(image), copy.deepcopy(world)

            def recover(layout=layout, after=after, died=died):
                serve(layout, after, agent_died=died, only_recover=True)

            again = crashes_of(recover, layout, after) if second_crashes else []
            again = chooser.sample(again, min(second_crashes, len(again)))
            for last_kind, last_image, last_world in [(kind, image, copy.deepcopy(world)), *again]:
                layout, is_dead = places(last_image), died or last_kind != "kill"
                serve(layout, last_world, agent_died=is_dead)
                verify(layout, last_world, may_be_cut=is_dead)
                tried += 1
    return tried


def test_a_crash_at_every_step_and_at_some_steps_of_each_recovery(places):
    assert crash_everywhere(places, second_crashes=1) > 500


@pytest.mark.torture
@pytest.mark.timeout(3600)
def test_a_crash_at_every_step_and_at_every_step_of_each_recovery(places):
    print(f"\n{crash_everywhere(places, second_crashes=10_000)} crash states")


@pytest.mark.slow
@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EIO])
def test_an_error_at_every_step_and_then_a_power_cut(places, error):
    with WatchedDisk((layout := places()).root) as watched:
        serve(layout, World())
    assert {"write", "fsync", "rename", "replace", "unlink"} <= set(watched.steps)
    for step in range(len(watched.steps)):
        layout, world = places(), World()
        with WatchedDisk(layout.root, fail_step=step, error=error) as failing:
            with contextlib.suppress(OSError):
                serve(layout, world)
            serve(layout, world)
            image = failing.image("power")
        verify(layout, world, may_be_cut=False)
        serve(layout := places(image), world, agent_died=True)
        verify(layout, world, may_be_cut=False)


def test_recover_inflight_stores_the_turn_once_wherever_it_and_the_writer_crash(places):
    def write():
        with Store(layout, "s", on_repair=quiet) as store:
            store.apply(TextDelta("one"))
            shown.append("one")
            store.apply(Done())

    layout, shown = places(), []
    for kind, image, was_shown in crashes_of(write, layout, shown):
        layout = places(image)
        for second_kind, second, _ in crashes_of(
            lambda layout=layout: recover_inflight(layout, "s", on_repair=quiet), layout, None
        ):
            layout = places(second)
            recover_inflight(layout, "s", on_repair=quiet)
            assert not recover_inflight(layout, "s", on_repair=quiet)
            texts = [turn.text for turn in load_turns(layout, "s")]
            assert texts == ["one"] or (not texts and not (was_shown and kind == "kill")), (
                second_kind
            )


# The harness must be able to fail.


@pytest.mark.parametrize("name", ["conversation.jsonl", "inbox.jsonl"])
def test_the_harness_catches_a_missing_sync(places, monkeypatch, name):
    write = Writer._write

    def without_sync(self, data, *, sync):
        write(self, data, sync=sync and self.path.name != name)

    monkeypatch.setattr(Writer, "_write", without_sync)
    with pytest.raises(AssertionError, match="lost"):
        crash_everywhere(places, second_crashes=0)


def test_the_harness_catches_a_missing_sync_of_a_directory(places, monkeypatch):
    monkeypatch.setattr(disk, "sync_directory", lambda path: None)
    with pytest.raises(AssertionError, match="lost"):
        crash_everywhere(places, second_crashes=0)


def test_the_harness_catches_a_missing_check_for_a_committed_turn(places, monkeypatch):
    monkeypatch.setattr("longwatch.store.history.last_answer", lambda *_: None)
    with pytest.raises(AssertionError, match="repeated a turn"):
        crash_everywhere(places, second_crashes=0)


def test_the_harness_catches_a_missing_check_for_a_repeated_message(places, monkeypatch):
    monkeypatch.setattr(Inbox, "_find_archived", lambda *_: None)
    with pytest.raises((AssertionError, AttributeError)):
        crash_everywhere(places, second_crashes=0)
