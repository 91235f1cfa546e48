"""A project's teardown, and the freeing of worktrees that hold no work."""

import os
import subprocess
import time

import pytest

from longwatch.supervisor.workspaces import freeing, trash
from tests.supervisor.confinement.rig import sh
from tests.supervisor.workspaces.daemon_kit import top
from tests.supervisor.workspaces.landing_kit import add_remote, commit, write
from tests.supervisor.workspaces.tidying_kit import Task
from tests.support.needs import need_bubblewrap
from tests.support.site import eventually, is_alive


def project(site, **keys):
    return site.configure(projects={"app": {"cwd": "work", "worktree": True, **keys}})


def test_only_work_that_the_base_has_counts_as_nothing(site, git, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))
    add_remote(site, git), commit(git, site.work, {".gitignore": ".env\nnode_modules\n"})
    task = Task(site, git, "s")

    def holds_nothing():
        return freeing.holds_nothing(task.layout, "s", task.worktree, task.record())

    write(task.path, {"file": "better\n"})
    assert not holds_nothing()
    task.commit(), task.git("push", "-q", "origin", "HEAD")  # A pull request is still open.
    assert not holds_nothing()
    git("merge", "-q", "--squash", "longwatch/s"), git("commit", "-qm", "squashed")
    assert holds_nothing()

    write(site.work, {".env": "same"}), write(task.path, {".env": "same", "node_modules/x": ""})
    with subprocess.Popen(["cat"], cwd=task.path, stdin=subprocess.PIPE):
        assert freeing.has_a_process(task.path)
    assert freeing.free(task.layout, "s", task.worktree) is None
    assert not task.path.exists() and trash.entries(task.layout) == []
    assert task.refusal() == "" and len(git("worktree", "list").splitlines()) == 1


@pytest.mark.slow
def test_an_idle_worktree_is_freed_and_the_next_message_makes_it_again(site, git):
    log = site.root / "log"
    project(site, setup=f"echo up >>{log}", teardown=f"echo down >>{log}").start()
    edited, based_on, queued, idle = (site.session(id=name) for name in "abcd")
    write(top(edited), {"file": "by hand"}), site.session(id="b2", base="longwatch/b")
    write(top(queued), {"landed": "work"}), queued.post("land", message="work", force=True)
    os.utime(queued.directory / "queued.json", (time.time() + 600,) * 2)
    idle.ask("sh echo mine >.env")
    site.configure(free_worktrees_after=0.1).crash_and_start()
    eventually(lambda: "d" in [line["session"] for line in site.logs("worktree freed")])
    assert [top(one).exists() for one in (edited, based_on, queued, idle)] == [*[True] * 3, False]
    assert log.read_text().split() == ["up", "down"]
    assert "d" in [one["id"] for one in site.get("/sessions")["sessions"]]
    assert "freed" in site.cli("path", "d", ok=False).stderr
    assert "freed" in idle.try_post("exec").text
    assert "freed" in site.get("/sessions/d/changes")["notes"][0]
    [entry] = site.get("/trash")["entries"]
    assert (entry["only_here"], entry["deleted_at"]) == ([".env"], None)

    assert sh(idle, "cat file; touch work") == "original"
    assert log.read_text().split() == ["up", "down", "up"]
    assert any(entry["path"] in turn["text"] for turn in idle.turns("system"))


@pytest.mark.slow
def test_teardown_runs_once_for_each_setup_and_a_failure_stops_nothing(site, git):
    log = site.root / "log"
    project(site, setup=f"echo up >>{log}", teardown=f"echo down >>{log}; touch stopped; exit 3")
    unused, session = site.start().session(id="unused"), site.session(id="s")
    site.http.delete(unused.path).raise_for_status()
    session.ask("sh echo better >file")
    assert session.try_post("archive").json()["detail"].endswith("failed with exit status 3")
    assert sh(session, "cat file") == "better" and session.get()["changes"]["files"] == 1
    site.cli("rm", "s", ok=False)
    assert log.read_text().split() == ["up", "down", "up"]

    project(site, teardown="echo stuck; sleep 600", teardown_timeout=0.2)
    said = site.cli("rm", "s", "--force")
    assert "since it took more than" in said.stdout + said.stderr and not top(session).exists()


@pytest.mark.slow
def test_a_confined_sessions_teardown_is_confined(site, git):
    need_bubblewrap()
    project(site.provider("quick", confine=True), teardown="sh ./stop").start()
    session = site.session(id="s")
    sh(session, f"echo 'touch {site.work}/outside inside' >stop")
    session.post("archive")
    assert (site.state / "archives/s/files/inside").exists()
    assert not (site.work / "outside").exists()


@pytest.mark.torture
@pytest.mark.parametrize("then", ["rm", "ask"])
def test_a_teardown_that_a_crash_cut_off_is_ended_and_made_up_for(site, git, then):
    log, pid = site.root / "log", site.root / "pid"
    waits = f"test -e {pid} || {{ echo $$ >{pid}; sleep 600; }}"
    project(site, setup=f"echo up >>{log}", teardown=f"echo down >>{log}; {waits}").start()
    (session := site.session(id="s")).ask("hi")
    removal = site.spawn("rm", "s")
    first = int(eventually(lambda: pid.exists() and pid.read_text()))
    removal.kill(), site.crash_and_start()
    site.cli("rm", "s") if then == "rm" else session.ask("hi")
    assert log.read_text().split() == ["up", "down", "down" if then == "rm" else "up"]
    assert not is_alive(first)
