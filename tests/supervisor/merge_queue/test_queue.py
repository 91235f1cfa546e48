"""The merge queue through a daemon, with real git, checks and hooks."""

import json

import pytest

from longwatch.client import Client
from tests.supervisor.merge_queue.queue_kit import (
    CHECK,
    at_stage,
    await_trials,
    done,
    files,
    gated,
    sent_back,
    start,
    task,
    trials,
    until_detail,
)
from tests.supervisor.workspaces.daemon_kit import top, worked
from tests.supervisor.workspaces.landing_kit import commit, hook, picture, subjects, write
from tests.support.needs import need_bubblewrap
from tests.support.site import LONGWATCH, Session, eventually


def events(site):
    lines = (
        line for path in (site.state / "events").iterdir() for line in path.read_text().splitlines()
    )
    return [event for event in map(json.loads, lines) if event.get("final")]


def test_a_pair_that_only_fails_together_and_a_conflict_land_green(site, git):
    start(site)
    left, right = done(site, "l", "touch left"), done(site, "r", "touch right")
    one, two = done(site, "one", "echo 1 >> file"), done(site, "two", "echo 2 >> file")
    assert left.get()["stage"] == "ready"

    said = site.cli("land", "l", "r", "one", "two").stdout
    assert [line.split(" as ")[0] for line in said.splitlines()] == [
        f"{name}: landed on main" for name in ("l", "r", "one", "two")
    ]
    assert subjects(git)[-3:] == ["Do one", "Do l", "first"] and len(subjects(git)) == 5
    assert sorted((site.work / "file").read_text().split()) == ["1", "2", "original"]
    for name in git("rev-list", "main").split():
        assert not {"left", "right"} <= set(git("ls-tree", "--name-only", name).split())
    [red], [conflict] = sent_back(right), sent_back(two)
    assert "failed with exit status 1" in red and "\n- file\n" in conflict
    assert sent_back(left) == sent_back(one) == []
    assert {s["stage"] for s in site.get("/sessions")["sessions"]} == {"landed"}
    assert git("status", "-s") == "" and git("worktree", "list").count("\n") == 5
    site.shut_down()
    assert (
        not [*(site.state / "trials").iterdir()]
        and not (site.work / ".git/longwatch-trials").exists()
    )


def test_entries_are_checked_side_by_side_on_those_ahead_and_only_once(site, git):
    wait, gate = gated(site)
    start(site, f"{wait}; {CHECK}", parallel_checks=3)
    names = ["a", "b", "c", "d"]
    sessions = [done(site, name, f"touch {name}") for name in names]
    commit(git, site.work, {"theirs": ""})
    assert "queued to land" in site.cli("land", "--detach", *names).stdout
    assert {name: sorted(files - {"file", "theirs"}) for name, files in await_trials(site, 3)} == {
        name: names[: number + 1] for number, name in enumerate(names[:3])
    }
    rows = [line.split()[:2] for line in site.cli("queue").stdout.splitlines()[1:]]
    assert rows == [[str(number), name] for number, name in enumerate(names, 1)]
    assert [s["id"] for s in site.get("/sessions", state="queued")["sessions"]] == names
    assert sessions[0].get()["stage"] == "queued to land"

    site.crash_and_start()  # The checks live on, and the next daemon takes their results.
    gate.touch(), site.cli("wait", *names)
    assert subjects(git) == ["Do d", "Do c", "Do b", "Do a", "theirs", "first"]
    assert sorted(name for name, _ in trials(site)) == names
    assert site.cli("queue").stderr == "nothing waits to land\n"


def test_a_moved_base_is_checked_again_and_a_cancel_or_a_message_takes_an_entry_out(site, git):
    wait, gate = gated(site)
    start(site, f"{wait}; {CHECK}")
    a, b, _ = (done(site, name, f"touch {name}") for name in "abc")
    commit(git, site.work, {"theirs": ""}), site.cli("land", "--detach", "a", "b", "c")
    await_trials(site, 3)
    site.cli("queue", "--cancel", "a")
    assert "is not in the merge queue" in site.cli("queue", "--cancel", "a", ok=False).stderr
    b.ask("hello")
    assert "got another message" in site.http.get(f"{b.path}/landing?timeout=30").text
    eventually(lambda: ("c", {"c", "file", "theirs"}) in trials(site))

    commit(git, site.work, {"later": ""}), gate.touch(), site.cli("wait", "c")
    assert trials(site)[-1] == ("c", {"c", "file", "theirs", "later"})
    assert sorted(picture(git, site.work)[2]) == [".gitignore", "c", "file", "later", "theirs"]
    assert a.get()["stage"] == "ready"


def test_the_check_runs_in_a_clean_checkout_with_setup_and_rounds_are_bounded(site, git):
    (
        commit(git, site.work, {".gitignore": ".env\nbuilt\ncheat\n"}),
        write(site.work, {".env": "A=1"}),
    )
    check = (
        "test -e built -a -e .env && { test ! -e needs -o -e cheat || { echo no cheat; false; }; }"
    )
    torn = site.root / "torn"
    start(site, check, "touch cheat", setup="touch built", copy=[".env"], teardown=f"pwd >> {torn}")
    failed = site.cli("ask", "-s", "s", "--land", "--rounds", "2", "sh touch needs cheat", ok=False)
    assert "after 2 rounds with its agent\n\nno cheat" in failed.stderr
    session = Session(site, "s")
    assert len(sent_back(session)) == 2 and subjects(git) == ["theirs", "first"]
    assert session.get()["stage"] == "needs you" and site.cli("wait", "s", ok=False)
    assert session.turns()[-1]["notice"] == "not_landed"
    assert torn.read_text().count("/trials/") == len(trials(site)) == 4  # One was of the base.
    assert [(e["type"], e["status"], e["stage"]) for e in events(site)] == [
        ("landing", "failed", "needs you")
    ]

    # The consent stands, and the message is the agent's own.
    mended = site.cli("ask", "-s", "s", "sh git mv needs fine; git commit -q --amend -m 'Be fine'")
    assert "once this has passed it lands" in mended.stderr and "landed on main" in mended.stderr
    assert subjects(git)[0] == "Be fine" and events(site)[-1]["stage"] == "landed"
    session.ask("sh touch more")
    assert session.finished()["stage"] == "ready"


def test_a_red_base_is_named_and_what_is_in_the_way_is_waited_for(site, git):
    start(site)
    session = done(site, "s", "echo agent > file")
    commit(git, site.work, {"red": ""})
    assert "main is red by itself" in site.cli("land", "s", ok=False).stderr
    assert sent_back(session) == [] and session.get()["stage"] == "needs you"

    write(site.work, {"file": "mine"}), git("rm", "-q", "red"), git("commit", "-qm", "green")
    until_detail(session, "not committed in")
    assert site.cli("wait", "s", "--no-input", ok=False).returncode == 3
    assert (site.work / "file").read_text() == "mine"
    git("checkout", "file"), site.cli("wait", "s")
    assert subjects(git)[:2] == ["Do s", "green"] and sent_back(session) == []


def test_hooks_see_the_merged_tree_and_a_refusal_goes_back_to_the_agent(site, git):
    start(site, "", "rm -f lint")
    session = done(site, "s", "echo messy > new; touch lint")
    commit(git, site.work, {"theirs": ""})
    mends = '[ "$(cat new)" = tidy ] || { echo tidy > new; exit 1; }'
    hook(site, "pre-commit", f"test -e theirs || exit; ! ls lint 2>/dev/null || exit; {mends}")
    assert session.try_post("land").json()["detail"].endswith("a hook refused the commit\n\nlint")
    assert session.post("land", rounds=1)["notes"] == ["a hook changed new"]
    assert (site.work / "new").read_text() == "tidy\n" and len(sent_back(session)) == 1
    assert picture(git, site.work) == picture(git, top(session))


def test_with_no_project_the_sessions_check_is_the_gate(site, git):
    site.start()
    for name in ("left", "right"):
        site.cli("ask", "-s", name, "--worktree", "--until", CHECK, f"sh touch {name}")
    site.cli("land", "left")
    assert not (site.state / "trials").exists()  # That very tree had passed.
    assert (
        "failed with exit status 1" in site.cli("land", "right", "--rounds", "0", ok=False).stderr
    )
    assert subjects(git) == ["sh touch left", "first"]
    assert "need a check" in site.cli("ask", "--rounds", "2", "hello", ok=False).stderr


def test_failed_or_stopped_work_does_not_land(site, git):
    start(site, mend="true")
    assert site.cli("ask", "-s", "bad", "--land", "--rounds", "1", "sh touch red", ok=False)
    stopped = task(site, "stopped", "touch half; sleep 0.2", land=True)
    assert stopped.post("interrupt")["left_queue"]
    stopped.ask("hello")
    assert stopped.finished()["landing"] is None
    assert at_stage(site, "bad", "failed")["landing"]["stands"]
    assert "no change" in site.cli("ask", "-s", "idle", "--land", "hello").stderr
    assert "failed" in site.cli("land", "bad", "--force", ok=False).stderr  # The gate holds.
    assert subjects(git) == ["first"]
    listed = json.loads(site.cli("ls", "--stage", "no changes", "--json").stdout)
    assert "idle" in [session["id"] for session in listed]
    assert (
        "has no worktree"
        in site.session(worktree=False).try_post("messages", text="x", land=True).text
    )


@pytest.mark.slow
def test_an_agent_lands_only_its_own_children_on_its_own_branch(site, git):
    parent = worked(site.provider("quick", approvals="allow").start(), "parent", "touch own")

    def run(words):
        return parent.ask(f"sh {LONGWATCH} {words} 2>&1")["text"]

    assert "cannot land" in run("ask --detach --land -s parent hello")
    assert "cannot land" in run("ask --land -s wild --base main hello")
    assert "lands once your turn has ended" in run("ask --land -s kid sh touch kids")
    at_stage(site, "kid", "landed")
    assert (top(parent) / "kids").exists() and subjects(git) == ["first"]


@pytest.mark.slow
def test_confined_work_is_tried_within_its_walls(site, git):
    need_bubblewrap()
    leak, probe = site.root / "leak", "test ! -e probe || sh probe"
    commit(git, site.work, {".gitignore": "built\n"})
    start(site, f"test -e built && git status -s && {{ {probe}; }}", setup=f"touch built; {probe}")
    # Once it has landed, it runs with your rights, as any other code on the base does.
    script = f"git cat-file -e main:probe || echo $PWD >> {leak}; true"
    done(site, "walled", f"echo '{script}' > probe", settings={"confine": True})
    done(site, "free", "touch free"), hook(site, "pre-commit", probe)
    site.cli("land", "walled", "free")
    assert not leak.exists() and subjects(git)[:2] == ["Do free", "Do walled"]
    assert trials(site) == [("free", {"built", "file", "free", "probe"})]


def test_the_python_client_and_a_schedule_follow_the_work_until_it_has_landed(site, git):
    start(site)
    client = Client(config=site.config, start_daemon=False)
    session = client.create("s", project="app")
    assert client.result(client.send(session, "sh touch a", land=True)).ok
    assert client.get("s").stage == "landed" and client.queue() == []

    site.cli("schedule", "add", "job", "--cron", "@yearly", "--land", "sh touch b")
    write(site.work, {"b": "mine"}), site.cli("schedule", "run", "job")
    [entry] = eventually(lambda: [e for e in client.queue() if e.stage == "needs you"])
    eventually(lambda: site.get("/schedules/job")["runs"][0]["status"] == "waiting")
    (site.work / "b").unlink(), client.wait(entry.session)
    eventually(lambda: site.get("/schedules/job")["runs"][0]["status"] == "answered")
    assert len(subjects(git)) == 3


def test_only_large_work_adds_a_pack_to_the_repository(site, git):
    def packs():
        return len([*(site.work / ".git/objects/pack").glob("*.pack")])

    start(site)
    done(site, "small", "echo a > a"), site.cli("land", "small")
    assert packs() == 0
    done(site, "many", "for n in $(seq 101); do echo $n > f$n; done"), site.cli("land", "many")
    assert packs() == 1 and {"a", "f1", "f101"} <= {*files(git)}
    git("fsck", "--strict")
