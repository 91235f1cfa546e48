"""`longwatch.client` takes a task from a worktree to a commit."""

import os

import pytest

from longwatch.client import ApiError, Changes, Client, DisconnectedError, LongwatchError
from longwatch.supervisor.client.transport import Transport


@pytest.fixture
def client(site, git):
    """It may start no daemon, since that would get the environment of the tests."""
    return Client(site.start().config, start_daemon=False)


def run(client, session, command):
    result = client.result(client.send(session, f"sh {command}"))
    assert result.ok
    return result.text


@pytest.mark.slow
def test_from_a_task_to_a_commit(site, git, client):
    fix = client.create("fix", cwd=site.work, base="main")
    assert (fix.branch, fix.base, fix.repository) == ("longwatch/fix", "main", str(site.work))
    run(client, fix, r"printf 'caf\351\n' > file")
    run(client, fix, "seq 3 > other")
    assert [file.path for file in client.diff(fix, turn=2).files] == ["other"]
    assert client.get(fix).changes == Changes(2, 4, 1)
    assert client.diff(fix, stat=True).patch == b""
    assert b"\n+caf\xe9\n" in client.diff(fix, paths=["file"]).patch

    rival = client.fork(fix, at=0, model="another")
    assert (rival.forked_from, rival.branch) == ("fix", f"longwatch/{rival.id}")
    run(client, rival, "echo rival > file")
    assert client.undo(fix).changes == Changes(1, 0, 3)
    landing = client.land(fix, "Fix it")
    assert landing.ok and git("log", "-1", "--format=%H %s") == f"{landing.commit} Fix it\n"
    assert (site.work / "file").read_bytes() == b"caf\xe9\n" and not (site.work / "other").exists()

    conflict = client.land(rival)
    assert (conflict.ok, conflict.conflicts, conflict.resolving) == (False, ("file",), None)
    assert client.result(client.land(rival, resolve=True).resolving).ok
    run(client, rival, "printf 'a\\0' > picture; echo both > file")
    (site.work / "picture").write_bytes(b"b\0"), git("add", "."), git("commit", "-qm", "theirs")
    assert client.land(rival).choices == ("picture",)
    assert not client.result(client.send(rival, "fail")).ok
    assert (
        "the last work failed" in client.land(rival, keep={"picture": "base"}, force=True).notes[0]
    )
    assert client.archive(fix).archived and not os.path.exists(fix.cwd)
    assert not client.unarchive(fix).archived and os.path.exists(fix.cwd)


def test_an_old_session_is_not_taken_for_one_with_a_worktree(site, git, client):
    plain = client.create("plain", cwd=site.work)
    fix = client.create("fix", cwd=site.work, worktree=True)
    assert (plain.branch, plain.changes) == ("", None)
    assert client.create("fix", exist_ok=True, cwd=site.work, worktree=True) == fix
    with pytest.raises(LongwatchError, match="has no worktree"):
        client.create("plain", exist_ok=True, cwd=site.work, worktree=True)
    git("branch", "longwatch/taken")
    with pytest.raises(ApiError, match="already has a branch"):
        client.create("taken", exist_ok=True, cwd=site.work, worktree=True)


@pytest.mark.slow
def test_a_request_whose_answer_is_lost_has_its_effect_once(site, client, monkeypatch):
    fix = client.create("fix", cwd=site.work, worktree=True)
    run(client, fix, "echo one > file"), run(client, fix, "echo two > file")
    lost, post = set(), Transport.post

    def losing_the_first_answer(transport, path, **fields):
        answer = post(transport, path, **fields)
        if path in lost:
            return answer
        lost.add(path)
        raise DisconnectedError("lost")

    monkeypatch.setattr(Transport, "post", losing_the_first_answer)
    assert client.undo(fix).changes.files == 1 and run(client, fix, "cat file") == "one\n"
    assert client.fork(fix).forked_from == "fix" and len(site.get("/sessions")["sessions"]) == 2
    assert not client.result(failed := client.send(fix, "die 3")).ok
    assert not client.result(again := client.retry(failed)).ok and not again.replayed
    assert [prompt.endswith("die 3") for prompt in site.prompts_run(fix)].count(True) == 2
