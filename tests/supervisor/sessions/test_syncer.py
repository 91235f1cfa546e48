"""One sweep syncs all open turns. No file and no slow disk holds up another, or the daemon."""

import errno
import threading
from collections import Counter
from pathlib import Path

import pytest
import trio

from longwatch.store import disk
from longwatch.supervisor.sessions import syncer


@pytest.fixture
def play(monkeypatch):
    """It gives a function that runs a scene, in which the files named "stuck…" never sync."""
    monkeypatch.setattr(syncer, "SYNC_SECONDS", 0.005)
    monkeypatch.setattr(syncer, "PACE_SECONDS", 0.001)
    begun, release = Counter(), threading.Event()

    def sync_file(path):
        begun[path.name] += 1
        if path.name.startswith("stuck"):
            release.wait()
        if path.name.startswith("bad"):
            raise OSError(errno.EIO, path.name)

    async def main(scene):
        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                await scene(syncer.Syncer(nursery), begun)
                nursery.cancel_scope.cancel()

    monkeypatch.setattr(disk, "sync_file", sync_file)
    yield lambda scene: trio.run(main, scene)
    release.set()


def test_a_stuck_file_holds_one_thread_and_not_the_exit(play):
    async def scene(sweeper, begun):
        while begun["sound"] < 2 * syncer.THREADS:
            for name in ("stuck", "sound"):
                sweeper.note_write(Path(name), pytest.fail)
            await trio.sleep(0.001)
        assert begun["stuck"] == 1

    play(scene)


def test_a_slow_disk_gets_every_thread(play):
    async def scene(sweeper, begun):
        for number in range(2 * syncer.THREADS):
            sweeper.note_write(Path(f"stuck{number}"), pytest.fail)
        while len(begun) < syncer.THREADS:
            await trio.sleep(0.001)
        assert len(begun) == syncer.THREADS

    play(scene)


def test_each_failure_is_told_and_the_sweep_goes_on(play):
    async def scene(sweeper, begun):
        told = []
        for name in ("bad1", "one", "bad2", "two"):
            sweeper.note_write(Path(name), lambda error, name=name: told.append((name, error.args)))
        while len(begun) < 4 or len(told) < 2:
            await trio.sleep(0.001)
        assert sorted(told) == [(name, (errno.EIO, name)) for name in ("bad1", "bad2")]

    play(scene)


@pytest.mark.parametrize(
    ("threads", "done", "left", "wanted"),
    [(1, 350, 650, 1), (1, 5, 195, 20), (2, 0, 3, 5), (4, 1, 900, syncer.THREADS)],
)
def test_threads_are_added_only_as_the_pace_asks(threads, done, left, wanted):
    assert syncer.threads_wanted(threads, done, left) == wanted
