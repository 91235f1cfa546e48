"""What one fault leaves unsynced or torn must not mislead the daemon after a second."""

import errno
import os
import sys
from functools import partial
from unittest import mock

import pytest
import trio

from longwatch.parsers import Done, TextDelta
from longwatch.store import Layout, catalog, disk, load_turns
from longwatch.store.inbox import inbox_log
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.journal import Journal, Position, SessionEvent
from longwatch.store.jsonl import Writer
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now
from longwatch.supervisor.automation.notifications import records
from longwatch.supervisor.automation.schedules.files import Files
from longwatch.supervisor.background.record_saver import RecordSaver
from tests.simulation.disk import Disk
from tests.simulation.world import World
from tests.support.watched_disk import WatchedDisk, restore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk model reads /dev/fd")
FULL = OSError(errno.ENOSPC, "full")


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path / "state")
    catalog.create_session(layout, "s", catalog.new_meta(utc_now()), [])
    return layout


def opened(layout, repairs=None, journal=None):
    report = (repairs if repairs is not None else []).append
    (ledger := Ledger(layout, "s", record_raw=False, on_repair=report, journal=journal)).open()
    return ledger


def refuse(ledger, key):
    ledger.accept(message := Message(id=key, at=utc_now(), agent="", text=key))
    ledger.fail([message], "failed", "it could not start")


def test_an_open_turn_that_comes_back_behind_a_later_answer_is_not_stored_again(layout):
    with opened(layout) as ledger:
        ledger.ingest([(None, TextDelta("first"))])
        unsynced_removal = layout.inflight("s").read_bytes()
        ledger.ingest([(None, Done())])
        refuse(ledger, "second")
    layout.inflight("s").write_bytes(unsynced_removal)
    with opened(layout) as ledger:
        assert not ledger.view.turn
    assert [turn.text for turn in load_turns(layout, "s")] == ["first", "second", ""]


def test_a_key_in_a_torn_line_is_no_event(layout):
    (journal := Journal(layout, lambda _: None)).open()
    event = SessionEvent(type="turn_ended", key="k", at=utc_now(), session="s")

    def tear(fd, data):
        os.write(fd, data[:-5])
        raise FULL

    failing = (
        mock.patch("os.ftruncate", side_effect=FULL),
        mock.patch.object(disk, "write_all", tear),
    )
    with failing[0], failing[1], pytest.raises(OSError):
        journal.add(event)
    journal.add_if_missing(event)
    assert [found for _, found in journal.read(Position(), 10)[0]] == [event]


def test_no_session_opens_before_the_journal_has_a_start(layout):
    journal = Journal(layout, lambda _: None)
    with mock.patch.object(disk, "make_directory", side_effect=FULL), pytest.raises(OSError):
        opened(layout, journal=journal)
    with opened(layout, journal=journal):
        assert journal.end.segment


def test_a_compaction_that_was_cut_off_is_synced_before_it_is_sealed(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(inbox_log, "MAX_SETTLED_MESSAGES", 1)
    with opened(layout) as ledger:
        for key in "ab":
            refuse(ledger, key)
    with WatchedDisk(layout.root) as watched:
        layout.seal("s").unlink()
        with layout.settled("s").open("ab") as settled:
            settled.write(b'{"type":"progress","id":"b","status":"failed"}\n')
        opened(layout).close()
        restore(watched.image("reordered"), tmp_path / "after")
    (after := Layout(tmp_path / "after")).seal("s").write_bytes(layout.seal("s").read_bytes())
    opened(after, repairs := []).close()
    assert repairs == []


def test_a_dead_writers_lines_outlast_a_failed_sync_and_then_a_power_cut(tmp_path):
    world = World(seed=0)
    world.is_dead, world.chance = False, lambda share: share > 0.5  # Faults strike, and no luck.
    platters, path = Disk(world, tmp_path / "disk"), tmp_path / "disk/log.jsonl"
    writer = partial(Writer, path, owner="log", lock=False, report=print)
    with platters.mounted():
        (dying := writer(sync="flush")).create()
        dying.append("unsynced")
        dying.abandon()
        world.disk_faults_left = 1
        with pytest.raises(OSError), writer() as failing:
            failing.open()
        with writer() as later:
            later.append("synced")
    platters.cut_power()
    assert path.read_bytes().splitlines()[1:] == [b'"unsynced"', b'"synced"']
    platters.discard()


@pytest.mark.parametrize("line", ["short", "long" * 100_000], ids=["short", "long"])
def test_a_line_whose_sync_failed_and_that_was_not_cut_off_outlasts_a_power_cut(tmp_path, line):
    world = World(seed=0)
    world.is_dead, world.chance = False, lambda share: share > 0.5
    platters, path = Disk(world, tmp_path / "disk"), tmp_path / "disk/log.jsonl"
    writer = partial(Writer, path, owner="log", lock=False, report=print)
    with platters.mounted():
        (failing := writer()).create()
        world.strike_in(1, lambda: setattr(world, "disk_faults_left", 2))  # The write succeeds.
        with pytest.raises(OSError):
            failing.append(line)
        failing.abandon()
        changed_at = path.stat().st_mtime_ns
        with writer() as later:
            later.open()
            assert path.stat().st_mtime_ns == changed_at
            later.append("later")
    platters.cut_power()
    assert path.read_text().splitlines()[1:] == [f'"{line}"', '"later"']
    platters.discard()


def test_no_event_precedes_the_first_record_of_a_target(layout):
    (journal := Journal(layout, lambda _: None)).open()
    event = SessionEvent(type="turn_ended", key="k", at=utc_now(), session="s")
    record = records.Record(cursor=str(journal.end))
    file = RecordSaver(records.FILE, path := layout.root / "notify/new.json", record)
    journal.preconditions.append(file.make_sure_of_one)
    with mock.patch.object(disk, "replace_file", side_effect=FULL):
        with pytest.raises(OSError):
            trio.run(file.save)
        with pytest.raises(OSError):
            journal.add(event)
    journal.add_if_missing(event)
    owed, _ = journal.read(Position.parse(records.FILE.read(path).cursor), 10)
    assert [found for _, found in owed] == [event]


def test_a_schedule_that_a_daemon_finds_is_synced_before_it_vouches_for_it(layout):
    with WatchedDisk(layout.root) as watched:
        (layout.root / "schedules").mkdir()
        (layout.root / "schedules/nightly.json").touch()
        Files(str(layout.root)).read_all(sweep=True)
        assert "schedules/nightly.json" in dict(watched.image("power"))


def test_a_removal_that_was_cut_off_does_not_come_back_once_it_is_swept(layout):
    with WatchedDisk(layout.root) as watched:
        os.rename(layout.session("s"), disk.temporary_name(layout.session("s")))
        disk.sweep(layout.sessions)
        assert "sessions/s" not in dict(watched.image("power"))
