import errno
import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import filelock
import psutil
import pytest
from structlog.testing import capture_logs

from longwatch.store import jsonl
from tests.support.needs import need
from tests.support.watched_disk import WatchedDisk


@pytest.fixture
def storage(tmp_path):
    with jsonl.Storage(tmp_path / "logs") as storage:
        storage.create("s", {"note": "é"})
        yield storage


def scribble(storage, data):
    storage.release("s")
    with storage.path("s").open("ab") as file:
        file.write(data)


def test_create_append_load_list_delete(storage):
    storage.append("s", {"n": 1}, {"text": "two\nlines"})
    header, records, report = storage.load("s")
    assert (header.id, header.version, header.meta) == ("s", 1, {"note": "é"})
    assert records == [{"n": 1}, {"text": "two\nlines"}] and report.clean
    assert [*map(json.loads, storage.path("s").read_text().splitlines())][1:] == records
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (storage.directory, storage.path("s"))]
    assert modes == [0o700, 0o600] and storage.list() == ["s"]
    with pytest.raises(jsonl.AlreadyExistsError):
        storage.create("s")

    storage.delete("s")
    assert os.listdir(storage.directory) == []
    for action in (storage.load, storage.delete, storage.append):
        with pytest.raises(jsonl.NotFoundError):
            action("s")
    storage.create("s")
    assert storage.load("s").records == []


@pytest.mark.parametrize("bad", ["", "../x", ".x", "a/b", "a\n", "é", "x" * 129])
def test_a_bad_id_is_refused(storage, bad):
    with pytest.raises(jsonl.InvalidIdError):
        storage.create(bad)


@pytest.mark.parametrize(
    ("policy", "on_append", "on_flush"),
    [("append", ["write", "fsync"], []), ("flush", ["write"], ["fsync"])],
)
def test_an_append_is_one_write_and_the_policy_says_when_it_is_synced(
    tmp_path, policy, on_append, on_flush
):
    with jsonl.Storage(tmp_path, sync=policy) as storage, WatchedDisk(tmp_path) as disk:
        storage.create("s")
        assert dict(disk.image("power"))["s.jsonl"] == storage.path("s").read_bytes()
        disk.steps.clear()
        storage.append("s", 1, 2, 3)
        assert disk.steps == on_append
        storage.flush("s")
        assert disk.steps == on_append + on_flush


def test_one_writer_in_this_process_or_another_and_readers_never_wait(storage):
    other = jsonl.Storage(storage.directory)
    for action in (other.delete, other.append):
        with pytest.raises(jsonl.LockedError):
            action("s")
    script = "from longwatch.store import jsonl\n"
    script += f"jsonl.Storage({str(storage.directory)!r}).append('s', 2)"
    assert (
        b"LockedError" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
    )
    storage.append("s", 1)
    assert other.load("s").records == [1] and other.list() == ["s"]

    storage.release("s")
    subprocess.run([sys.executable, "-c", script], check=True)  # its exit is its release
    other.append("s", 3)
    other.close()
    assert storage.load("s").records == [1, 2, 3]


def test_leases_keep_apart_writers_that_share_a_storage(storage):
    with pytest.raises(jsonl.LockedError):
        storage.lease("s")
    storage.release("s")
    with storage.lease("s") as lease:
        lease.append(1)
        for action in (storage.lease, storage.append, storage.delete):
            with pytest.raises(jsonl.LockedError):
                action("s")
    with pytest.raises(jsonl.StoreError, match="released"):
        lease.append(2)
    storage.append("s", 3)
    assert storage.load("s").records == [1, 3]


def test_threads_may_share_a_storage(storage):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: storage.append("s", n, n), range(100)))
    records = storage.load("s").records
    assert records[::2] == records[1::2] and sorted(records[::2]) == list(range(100))


def test_no_lock_only_on_request(storage, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    with pytest.raises(jsonl.StoreError, match="no file locks"):
        jsonl.Storage(storage.directory)
    with jsonl.Storage(storage.directory, lock=False) as unlocked:
        unlocked.append("s", 1)
    assert storage.load("s").records == [1]


def test_a_torn_line_is_reported_and_the_next_writer_removes_it(storage):
    scribble(storage, b'1\n{"half":"a li')
    loaded = storage.load("s")
    assert loaded.records == [1] and (loaded.report.torn_line, loaded.report.torn_bytes) == (3, 13)
    with capture_logs() as logs:
        storage.append("s", 2)
    assert [(log["session"], log["dropped_bytes"]) for log in logs] == [("s", 13)]
    assert storage.load("s").records == [1, 2] and storage.load("s").report.clean


def test_damage_in_the_middle_is_named_or_salvaged(storage):
    scribble(storage, b"1\n{oops\n2\n\xff\n3\n")
    with pytest.raises(jsonl.CorruptError, match=r"s\.jsonl, line 3"):
        storage.load("s")
    salvaging = jsonl.Storage(storage.directory, salvage=True)
    _, records, report = salvaging.load("s")
    assert records == [1, 2, 3] and [damage.line for damage in report.skipped] == [3, 5]
    with salvaging.read("s") as reader:
        assert reader.tail(3) == [1, 2, 3]
        assert [damage.line for damage in reader.report.skipped] == [5, 3]


def test_a_file_that_an_editor_saved_loads_the_same(storage):
    storage.append("s", "one", "two")
    path = storage.path("s")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert storage.load("s").records == ["one", "two"]


def test_a_newer_format_is_refused_by_name_and_left_alone(storage):
    storage.release("s")
    storage.path("s").write_bytes(future := b'{"version":2,"else":1}\ntorn')
    for action in (storage.load, storage.append):
        with pytest.raises(jsonl.NewerFormatError, match="version 2"):
            action("s")
    assert storage.path("s").read_bytes() == future


@pytest.mark.parametrize("step", [0, 1])
def test_a_failed_append_leaves_no_half_line(storage, step):
    before = storage.path("s").read_bytes()
    failing = WatchedDisk(storage.directory, fail_step=step, error=errno.ENOSPC)
    with failing, pytest.raises(OSError, match="No space"):
        storage.append("s", "lost", "too")
    assert storage.path("s").read_bytes() == before
    storage.append("s", "kept")
    assert storage.load("s").records == ["kept"]


def test_a_failed_flush_does_not_succeed_when_it_is_tried_again(tmp_path):
    with jsonl.Storage(tmp_path, sync="flush") as storage:
        storage.create("s")
        storage.append("s", "unsynced")
        with WatchedDisk(tmp_path, fail_step=0, error=errno.EIO):
            for _ in range(2):
                with pytest.raises(OSError, match="Input/output"):
                    storage.flush("s")
        storage.release("s")
        storage.append("s", "again")
        assert storage.load("s").records == ["again"]


def test_reading_streams_and_the_last_records_cost_only_themselves(storage):
    need(sys.platform == "linux", "Linux's count of the bytes that a process reads")
    storage.append("s", *({"n": n, "pad": "x" * 100} for n in range(100_000)))
    before = psutil.Process().io_counters().read_chars
    with storage.read("s") as reader:
        assert [record["n"] for record in reader.tail(3)] == [99_997, 99_998, 99_999]
        assert next(iter(reader))["n"] == 0
    assert psutil.Process().io_counters().read_chars - before < 200_000
