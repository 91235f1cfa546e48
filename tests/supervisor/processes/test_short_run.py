"""A program that is run to its end, within limits."""

import os
import signal
import sys
import uuid

import pytest

from longwatch.supervisor.config.quantities import Duration
from longwatch.supervisor.processes import short_run, tree
from longwatch.supervisor.processes.launch import Launch


@pytest.fixture
def shell(tmp_path):
    environment, mark = {"PATH": os.defpath}, uuid.uuid4().hex
    return lambda script: Launch(["sh", "-c", script], environment, str(tmp_path), mark)


def test_a_small_input_comes_through_a_pipe_and_a_large_one_whole(shell):
    assert short_run.run(shell("[ -p /dev/stdin ] && cat"), b"notice").stdout == "notice"
    assert short_run.run(shell("wc -c"), bytes(2_000_000)).stdout.strip() == "2000000"


def test_what_it_leaves_running_may_finish_and_is_then_ended(shell, tmp_path, monkeypatch):
    monkeypatch.setattr(short_run, "STRAY_SECONDS", 30)
    short_run.run(shell("(sleep 0.1; touch sent) &"))
    assert (tmp_path / "sent").exists()
    monkeypatch.undo()
    short_run.run(launch := shell("sleep 600 &"))
    assert not tree.members_of({launch.mark: None})[launch.mark]


@pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")
def test_a_stray_that_is_spared_does_not_write_into_memory(shell):
    ended = short_run.run(shell("readlink /proc/self/fd/1"), spares_strays=True)
    assert ended.stdout.startswith("/") and "memfd" not in ended.stdout


def test_a_program_that_cannot_be_ended_holds_nobody_up(shell, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "end_tree", lambda *_: None)
    monkeypatch.setattr(tree, "KILL_SECONDS", 0.1)
    ended = short_run.run(launch := shell("exec sleep 600"), time_limit=Duration(0.1))
    monkeypatch.undo()
    tree.end_tree(launch.mark, None)
    assert (ended.status, ended.excess) == (-signal.SIGKILL, "took more than 0.1s")
