"""`longwatch land` through a daemon. test_landing_steps.py has the cases that are about git."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.supervisor.workspaces.daemon_kit import top, worked
from tests.supervisor.workspaces.landing_kit import (
    commit,
    github_as_origin,
    hook,
    picture,
    script,
    subjects,
)
from tests.support.disks import mounted
from tests.support.site import LONGWATCH, eventually, is_alive

# This daemon is killed just after it writes the step that ~/fatal names, or "done" before the end.
MORTAL = """
import os, pathlib
from longwatch.store.worktrees import landings
from longwatch.supervisor.cli import main

def reach(step):
    if (fatal := pathlib.Path.home() / "fatal").exists() and fatal.read_text() == step:
        fatal.unlink()
        os.kill(os.getpid(), 9)

write, clear = landings.write_intent, landings.clear_intent
landings.write_intent = lambda *given: (write(*given), reach(given[-1].step))
landings.clear_intent = lambda *given: (reach("done"), clear(*given))
main()
"""


def start_mortal(site):
    return site.start([sys.executable, "-c", MORTAL])


def notices(session):
    return [turn["text"] for turn in session.turns() if turn.get("notice") == "landed"]


def landing_repairs(site):
    return eventually(lambda: [repair for repair in site.repairs() if "landing" in repair])


def land_and_die(session, **request):
    with pytest.raises(httpx2.TransportError):
        session.try_post("land", **request)
    assert session.site.daemon.wait() == -signal.SIGKILL


def test_three_sessions_land_at_once_and_each_only_once(site, git):
    site.start()
    sessions = [worked(site, name, f"echo {name} > {name}") for name in ("a", "b", "c")]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda s: s.post("land", message=s.id), sessions * 2))
    assert sorted(a["outcome"] for a in answers) == ["already_landed"] * 3 + ["landed"] * 3
    assert sorted(subjects(git)) == ["a", "b", "c", "first"] and git("status", "-s") == ""
    assert {a["commit"] for a in answers} == set(git("rev-list", "-3", "main").split())

    a = sessions[0]
    assert a.get()["changes"] == {"files": 0, "added": 0, "removed": 0}
    [notice] = notices(a)
    assert notice in a.ask("context")["text"]
    a.ask("sh echo more >> a")
    git("branch", "release")
    said = site.cli("land", "a", "--onto", "release").stdout
    assert said.startswith(f"landed on release as {git('rev-parse', 'release')[:12]} (1 file, +1 ")
    assert subjects(git, "release")[0] == "sh echo more >> a" and a.get()["base"] == "release"

    sessions[1].ask("sh echo more >> b")
    with github_as_origin(site, git) as hub:
        (gh := site.bin / "gh").rename(away := site.root / "gh")
        assert "needs `gh`" in site.cli("land", "b", "--pr", ok=False).stderr
        script(gh, "exit 1")
        assert "gh auth login" in site.cli("land", "b", "--pr", ok=False).stderr
        away.rename(gh)
        assert site.cli("land", "b", "--pr").stdout.startswith(
            f"opened {hub.url}/owner/app/pull/1 ("
        )
        assert sessions[1].post("land", pr=True)["is_new_pull_request"] is False
    assert (
        git("show", "longwatch/b:b", cwd=hub.bare) == "b\nmore\n" and len(notices(sessions[1])) == 2
    )


@pytest.mark.slow
def test_a_conflict_goes_to_the_agent_and_lands_once_it_is_resolved(site, git):
    session = worked(site.start(), "s", "echo agent > file")
    commit(git, site.work, {"file": "user\n"})
    refused = site.cli("land", "s", ok=False).stderr
    assert "nothing has changed:\n  file\n`longwatch land s --resolve`" in refused

    assert "not landed yet" in site.cli("land", "s", "--resolve").stderr
    assert "\n- file\n" in session.turns("user")[-1]["text"]
    answer = json.loads(site.cli("land", "s", "--json", ok=False).stdout)
    assert (answer["conflicts"], answer["has_markers"]) == (["file"], True)
    again = session.post("land", resolve=True)
    assert session.answer(again["message_id"])["status"] == "answered"

    session.ask("sh echo both > file")
    assert session.post("land", message="both")["outcome"] == "landed"
    assert subjects(git) == ["both", "theirs", "first"]
    assert picture(git, site.work) == picture(git, top(session))


def test_a_resolution_that_fails_its_check_is_no_success(site, git):
    session = site.start().session(id="s", worktree=True)
    session.ask(
        "sh echo agent > file", until={"command": 'test "$(cat file)" = agent', "rounds": 1}
    )
    site.cli("wait", "s")
    commit(git, site.work, {"file": "user\n"})
    assert "Error: failed: Check 1 of 1" in site.cli("land", "s", "--resolve", ok=False).stderr


@pytest.mark.slow
def test_a_landed_commit_may_be_dropped_or_rebased(site, git):
    session = worked(site.start(), "s", "echo 1 > new")
    session.post("land", message="regretted"), git("reset", "-q", "--hard", "HEAD~")
    landed = session.post("land", message="one")["commit"]
    git("reset", "-q", "--hard", "HEAD~"), commit(git, site.work, {"other": "x"})
    git("cherry-pick", landed)
    assert session.post("land")["outcome"] == "nothing"
    session.ask("sh echo 2 > new"), session.post("land", message="two")
    assert subjects(git) == ["two", "one", "theirs", "first"]
    assert picture(git, site.work) == picture(git, top(session))
    site.cli("rm", "s")


@pytest.mark.slow
def test_who_and_what_cannot_land(site, git):
    landing = f"{LONGWATCH} land s"
    commit(git, site.work, {"p/file": ""}, "second")
    project = {"cwd": str(site.work / "p"), "worktree": True, "setup": landing}
    session = worked(site.configure(projects={"p": project}).start(), "s", "echo agent > file")

    def refusal(session, status=409, **request):
        response = session.try_post("land", **request)
        assert response.status_code == status
        return response.json()["detail"]

    assert "an agent's own process cannot land" in session.ask(f"sh {landing}")["text"]
    plain, cause = site.session(), "an agent's own process cannot"
    assert cause in plain.ask(f"sh {landing}")["text"]
    plain.ask("hello", until={"command": landing, "rounds": 1})
    assert cause in eventually(lambda: [t for t in plain.turns() if t.get("check")])[0]["text"]
    assert cause in site.cli("ask", "-p", "p", "hello", ok=False).stderr

    assert "has no worktree" in refusal(plain)
    assert "is empty" in refusal(session, 400, message=" ")
    assert "NUL" in refusal(session, 400, message="a\0b")
    assert "takes no merge" in refusal(session, 400, pr=True, merge=True)
    hook(site, "pre-commit", "echo tidied >> file; echo 'line too long'; exit 1")
    assert refusal(session).endswith("\nline too long")
    assert (top(session) / "file").read_text() == "agent\n"
    session.send(f"gate {site.root}/never")
    assert "is busy" in refusal(session)
    assert subjects(git) == ["second", "first"] and site.repairs() == []


@pytest.mark.slow
def test_a_hook_holds_up_no_restart_or_shutdown(site, git):
    session, pid = worked(site.start(), "s", "echo agent > file"), site.root / "pid"
    hook(site, "pre-commit", f"trap '' TERM; echo $$ >> {pid}; sleep 1000")

    def hooks():
        return [int(line) for line in pid.read_text().split()] if pid.exists() else []

    site.spawn("land", "s")
    eventually(hooks), site.post("/restart")
    eventually(lambda: len(hooks()) == 2, "the command to try again")
    began = time.monotonic()
    site.shut_down()
    assert time.monotonic() - began < 15 and not any(map(is_alive, hooks()))
    assert subjects(git) == ["first"] and not (session.directory / "landing.json").exists()


def check_lands_once(site, git, session, name, has_landed):
    """`has_landed` is None if only its trial had begun, which leaves nothing to repair."""
    if has_landed is not None:
        [repair] = landing_repairs(site)
        action = "finished it" if has_landed else "left main as it was"
        assert repair.startswith(f"a landing was cut off; {action}")
    assert site.get(f"{session.path}/landing", timeout=30)["outcome"] == "landed"
    answer = session.post("land", message=name)
    assert answer["outcome"] == "already_landed" and git("status", "-s") == ""
    assert subjects(git).count(name) == 1
    assert sum(answer["commit"][:12] in notice for notice in notices(session)) == 1
    assert picture(git, site.work) == picture(git, top(session))


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        "follow",
        *(pytest.param(s, marks=pytest.mark.torture) for s in ("commit", "move", "tell", "done")),
    ],
)
def test_a_kill_at_each_step_lands_once(site, git, step):
    session = worked(start_mortal(site), "s", "echo agent > file")
    commit(git, site.work, {"other": "x"}), (site.home / "fatal").write_text(step)
    land_and_die(session, message="work")
    site.start()
    check_lands_once(site, git, session, "work", has_landed=step not in ("commit", "move"))


@pytest.mark.torture
@pytest.mark.parametrize("name", ["pre-commit", "reference-transaction", "post-merge"])
def test_a_kill_while_git_is_stuck_in_a_hook_lands_once(site, git, name):
    session, pid = worked(site.start(), "s", "echo agent > file; echo > new"), site.root / "pid"
    only_main = 'case "$(cat)" in *refs/heads/main*) ;; *) exit 0;; esac\n' * name.startswith("ref")
    stuck = hook(site, name, f"{only_main}echo $$ > {pid}; kill -9 {site.daemon.pid}; sleep 1000")
    land_and_die(session, message="work")
    stuck.unlink(), site.start()
    has_landed = None if name == "pre-commit" else name == "post-merge"
    check_lands_once(site, git, session, "work", has_landed)
    assert not is_alive(int(pid.read_text()))


@pytest.mark.torture
@pytest.mark.parametrize("step", ["commit", "follow", "tell", "done"])
def test_a_kill_hands_a_conflict_over_once(site, git, step):
    session = worked(start_mortal(site), "s", "echo agent > file")
    commit(git, site.work, {"file": "user\n"}), (site.home / "fatal").write_text(step)
    land_and_die(session, resolve=True)
    landing_repairs(site.start())
    if step == "commit":
        session.post("land", resolve=True)
    session.until(lambda snapshot: snapshot["state"] == "idle")
    assert [turn["source"] for turn in session.turns("user")] == ["api", "land"]
    assert (top(session) / "file").read_text().count("<<<<<<<") == 1


@pytest.mark.torture
def test_a_message_that_overtakes_the_repair_keeps_its_work(site, git):
    session, gate = worked(start_mortal(site), "s", "echo agent > file"), site.root / "gate"
    commit(git, site.work, {"other": "x"}), os.mkfifo(gate)
    hook(site, "post-merge", f"cat {gate}"), (site.home / "fatal").write_text("follow")
    with ThreadPoolExecutor() as pool:
        dying = pool.submit(land_and_die, session, message="work")
        with gate.open("w"):
            message = session.send("sh echo later >> file")
        dying.result()
    site.start(), session.answer(message), landing_repairs(site)
    assert git("status", "-s", cwd=top(session)) == " M file\n"
    assert session.get()["changes"] == {"files": 1, "added": 1, "removed": 0}


def test_a_wish_in_the_query_is_not_passed_over(site, git):
    worked(site.start(), "s", "echo x > new")
    for query, cause in ("dry_run=true", "not supported"), ("pr=true", "in the JSON body"):
        response = site.http.post(f"/sessions/s/land?{query}")
        assert response.status_code == 400 and cause in response.text
    assert site.http.delete("/sessions/s?force=true&dry_run=true").status_code == 400
    assert subjects(git) == ["first"]
    assert site.http.post("/sessions/s/land?unknown=1").json()["outcome"] == "landed"


def test_work_that_failed_or_is_unchecked_or_unfinished_needs_force(site, git):
    session = worked(site.start(), "s", "echo 1 > new")

    def checked(text, command):
        session.ask(text, until={"command": command, "rounds": 1})
        session.until(lambda snapshot: snapshot["state"] == "idle")

    def reasons():
        refusal = session.try_post("land").json()
        assert refusal["code"] == "needs_force" and subjects(git) == ["first"]
        return refusal["detail"].split("\n- ")[1:]

    session.ask("fail")
    assert [reason[:20] for reason in reasons()] == ["the last work failed"]
    checked("hello", "false"), session.ask("hello")
    shown = session.until(lambda snapshot: snapshot["stage"] != "working")
    assert (shown["stage"], shown["last_status"]) == ("failed", "answered")
    [task] = site.get("/report")["tasks"]
    assert (task["detail"], task["action"]) == ("the last check, `false`, did not pass", "open")
    assert reasons() == ["the last check, `false`, did not pass"]
    said = session.get()["landing"]["detail"]
    assert said == "the last check, `false`, did not pass, so it lands only by force"
    site.cli("fork", "s", "twin")
    twin = site.get("/sessions/twin")
    assert (twin["stage"], twin["last_error"]) == ("failed", task["detail"])
    checked("hello", "true"), session.ask("sh echo 2 > new"), session.ask("work a server")
    [running] = reasons()
    assert "(command: a server)" in running
    assert "needs --force" in site.cli("land", "s", ok=False).stderr
    assert "forced, although the check" in site.cli("land", "s", "--force").stderr

    session.ask("rest"), session.ask("sh echo 3 > new")  # What has landed leaves no check behind.
    assert session.post("land")["outcome"] == "landed"


@pytest.mark.slow
def test_unchecked_work_that_met_a_full_disk_needs_force_or_another_turn(site, git):
    site.provider("claude", approvals="allow")
    session = site.start().session("claude", id="s", worktree=True)
    session.ask("run echo half > new; echo rest > /dev/full")
    assert session.until(lambda found: found["stage"] != "working")["stage"] == "failed"
    session.ask("/model")
    assert "a file may be cut short" in site.cli("land", "s", ok=False).stderr
    session.ask("run echo rest >> new"), site.cli("land", "s")
    assert (site.work / "new").read_text() == "half\nrest\n"


@pytest.mark.slow
def test_a_conflict_with_no_markers_needs_a_choice_and_its_resolution_is_checked(site, git):
    session = site.start().session(id="s", worktree=True)
    session.ask("sh printf 'a\\0' > file", until={"command": "true", "rounds": 1})
    session.until(lambda snapshot: snapshot["state"] == "idle")
    commit(git, site.work, {"file": b"b\0"})
    site.cli("land", "s", "--resolve")
    assert [turn["check"]["outcome"] for turn in session.turns() if "check" in turn] == [
        "passed"
    ] * 2
    site.cli("fork", "s", "twin")
    for name in ("s", "twin"):
        refused = site.cli("land", name, "--force", ok=False).stderr
        assert "  file (both changed it)\n" in refused and "--keep file=session" in refused
    assert site.cli("land", "s", "--keep", "file=mine", ok=False).returncode == 2
    site.cli("land", "s", "--keep", "file=session")
    assert (site.work / "file").read_bytes() == b"a\0"


@pytest.mark.slow
def test_a_child_lands_on_its_parent_between_turns(site, git):
    parent, gate = worked(site.start(), "parent", "echo 1 > own"), site.root / "gate"
    child = site.session(id="child", worktree=True, cwd=str(top(parent)))
    child.ask("sh echo 1 > from-child")
    message = parent.send(f"sh until [ -e {gate} ]; do sleep 0.02; done; echo 2 > own")
    landing = site.spawn("land", "child", stderr=subprocess.PIPE)
    assert b"until session parent is idle" in landing.stderr.readline()
    assert not (top(parent) / "from-child").exists()
    gate.touch(), parent.answer(message)
    assert landing.wait() == 0 and (top(parent) / "from-child").exists()
    assert [f["path"] for f in site.get(f"{parent.path}/changes", turn=2)["files"]] == ["own"]
    assert "The work of session child has landed" in parent.ask("context")["text"]
    parent.post("undo", to=1)
    assert (top(parent) / "own").read_text() == "1\n" and (top(parent) / "from-child").exists()
    assert parent.post("land")["changes"]["files"] == 2


@pytest.mark.slow
def test_a_damaged_record_of_a_landing_is_reported(site, git):
    session = worked(site.start(), "s", "echo 1 > new")
    session.post("land"), session.ask("sh echo 2 > new")
    (session.directory / "landing.json").write_text("{")
    refusal = session.try_post("land").json()
    assert refusal["code"] == "damaged" and "landing.json is damaged" in refusal["detail"]
    site.shut_down(), (session.directory / "landed.json").write_text("{"), site.start()
    eventually(lambda: any("landed.json is damaged" in repair for repair in site.repairs()))
    assert len([*session.directory.glob("*.damaged")]) == 2
    assert session.post("land")["changes"] == {"files": 1, "added": 1, "removed": 1}


@pytest.mark.slow
def test_a_full_state_disk_says_that_the_work_has_landed_and_cuts_no_file(site, git):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state"), limits={"min_free_disk": 0}).start()
        worked(site, "s", "echo 1 > new")
        big = os.urandom(3_000_000)
        commit(git, site.work, {"big": big}), (point / "filler").write_bytes(bytes(6_000_000))
        assert "the work has landed on main, but" in site.cli("land", "s").stderr
        (point / "filler").unlink()
        assert "already landed" in site.cli("land", "s").stdout
        assert (
            (site.work / "big").read_bytes()
            == (point / "state/worktrees/s/big").read_bytes()
            == big
        )
        site.shut_down()


@pytest.mark.slow
def test_a_restored_state_directory_lands_no_old_files(site, git):
    session, backup = worked(site.start(), "s", "echo 1 > new"), site.root / "backup"
    site.shut_down(), subprocess.run(["cp", "-a", site.state, backup], check=True), site.start()
    commit(git, site.work, {"colleague": "x"}), session.post("land")
    site.shut_down(), shutil.rmtree(site.state), backup.rename(site.state), site.start()
    session.ask("sh echo 2 > later")
    assert "older than their branch" in site.cli("land", "s", "--force", ok=False).stderr
    assert (site.work / "colleague").exists()
