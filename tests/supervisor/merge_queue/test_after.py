"""Sessions that depend on others."""

import pytest

from tests.supervisor.merge_queue.queue_kit import (
    at_stage,
    done,
    files,
    start,
    task,
    until_detail,
    until_there,
)
from tests.supervisor.workspaces.daemon_kit import top
from tests.supervisor.workspaces.landing_kit import commit, subjects
from tests.support.needs import need_bubblewrap
from tests.support.site import Session


def changed_by(git, name):
    return git("show", "--format=", "--name-only", name).split()


def test_it_begins_from_their_files_and_lands_after_them_with_only_its_own(site, git):
    start(site)
    gate = site.root / "gate"
    task(site, "a", f"until [ -e {gate} ]; do sleep 0.02; done; echo a > a")
    done(site, "b", "echo b > b")
    site.cli("ask", "--detach", "-s", "c", "--after", "a", "--after", "b", "sh cat a b > c")
    last = task(site, "d", "cat a c > d", after=["c"], land=True)
    waiting = (middle := Session(site, "c")).get()
    assert (waiting["state"], waiting["stage"], waiting["pid"]) == ("queued", "blocked", None)
    assert "begins once a" in waiting["blocked"] and not top(middle).exists()
    assert "longwatch/c" not in git("branch")

    site.crash_and_start(), gate.touch()
    last.until(lambda found: "lands after a, b" in found["landing"]["detail"])
    assert (top(last) / "d").read_text() == "a\na\nb\n" and last.get()["changes"]["files"] == 1
    assert "`longwatch land a b c`" in site.cli("land", "c", ok=False).stderr

    commit(git, site.work, {"theirs": ""}), site.cli("land", "c", "b", "a"), site.cli("wait", "d")
    assert subjects(git)[:2] == ["Do d", "sh cat a b > c"]
    assert [changed_by(git, f"main~{n}") for n in range(4)] == [["d"], ["c"], ["a"], ["b"]]

    late = done(site, "late", "cat theirs d > late", after=["d"])
    assert git("rev-parse", "HEAD", cwd=top(late)) == git("rev-parse", "main")
    assert site.cli("rm", "--landed").returncode == 0
    assert [session["id"] for session in site.get("/sessions")["sessions"]] == ["late"]


def test_work_behind_a_held_up_entry_points_to_that_and_needs_no_command(site, git):
    start(site)
    first, _ = done(site, "a", "touch a"), commit(git, site.work, {"red": ""})
    site.cli("land", "a", "--detach"), until_detail(first, "Mend main")
    assert "`longwatch land a` tries" in site.cli("retry", "a", ok=False).stderr
    git("rm", "-q", "red"), git("commit", "-qm", "green"), at_stage(site, "a", "landed")
    first.ask("sh touch more"), done(site, "b", "cp more b", after=["a"])
    commit(git, site.work, {"red": ""}), site.cli("land", "a", "b", "--detach")
    until_detail(Session(site, "b"), "`longwatch show a` says what holds that up")
    git("rm", "-q", "red"), git("commit", "-qm", "green"), at_stage(site, "b", "landed")


def test_the_report_calls_for_a_person_when_work_cannot_land_before_another(site, git):
    start(site)
    done(site, "a", "touch a"), done(site, "b", "cp a b", after=["a"], land=True)
    until_detail(Session(site, "b"), "not on its way to land")
    [held_up] = [each for each in site.get("/report")["tasks"] if each["session"] == "b"]
    assert (held_up["stage"], held_up["action"]) == ("blocked", "open")


def test_it_is_blocked_by_a_failure_and_goes_on_once_that_is_mended(site, git):
    start(site, mend="true")
    first = task(site, "a", "touch a red", land=True, until={"rounds": 1})
    (
        task(site, "b", "cp a b", after=["a"], land=True),
        task(site, "c", "cp b c", after=["b"], land=True),
    )
    said = site.cli("wait", "b", "c", ok=False).stderr
    assert "session b: blocked: a has failed: Check 1 of 1" in said and "b is blocked" in said

    first.ask("sh rm red"), at_stage(site, "c", "landed")
    assert subjects(git) == ["Do c", "Do b", "Do a", "first"]

    (
        done(site, "gone", "touch x"),
        (lost := site.session(id="lost", project="app", cwd=None, after=["gone"])),
    )
    site.cli("rm", "gone", "--force"), lost.send("sh touch y")
    assert "gone was removed" in site.cli("wait", "lost", ok=False).stderr
    site.cli("resume", "lost"), at_stage(site, "lost", "ready")


def test_it_never_begins_without_a_dependency_that_has_landed(site, git):
    start(site)
    done(site, "a", "echo a > file"), done(site, "b", "echo b > file; touch b")
    site.cli("land", "b")
    both = task(site, "both", "cat b > both", after=["a", "b"])
    assert "a conflicts with the rest in file" in site.cli("wait", "both", ok=False).stderr
    assert (top(done(site, "one", "cp file one", after=["a"])) / "one").read_text() == "a\n"
    site.cli("land", "a"), both.until(lambda found: found["stage"] == "ready")


@pytest.mark.slow
def test_it_lands_after_indirect_dependencies_and_waits_for_one_that_was_removed(site, git):
    start(site)
    done(site, "a", "echo a > a"), done(site, "review", "true", after=["a"])
    last = task(site, "c", "cp a c", after=["review"], land=True)
    until_detail(last, "lands after a, which is not on its way")
    site.cli("rm", "a", "--force"), until_detail(last, "`longwatch resume c`")
    assert last.get()["after"] == ["review"] and "c" not in files(git)
    site.cli("resume", "c"), at_stage(site, "c", "landed")

    done(site, "x", "touch x"), done(site, "y", "touch y", after=["x"])
    site.cli("land", "x"), site.cli("rm", "--landed"), site.cli("land", "y")


@pytest.mark.slow
def test_a_host_waits_for_no_child_that_cannot_come_first(site, git):
    start(site, mend="true")
    host = task(site, "p", f"{until_there(gate := site.root / 'gate')}; touch p", land=True)
    host.until(lambda found: found["state"] == "running")
    on_it = ("--base", "longwatch/p", "--rounds", "1")
    site.cli("ask", "-s", "bad", *on_it, "sh touch red", ok=False)
    for name, after in (("later", "p"), ("stuck", "bad")):
        site.cli("ask", "--detach", "--land", "-s", name, "--after", after, *on_it, "sh touch c")
    assert "has not begun" in site.cli("fork", "later", "copy", ok=False).stderr
    until_detail(Session(site, "stuck"), "bad has failed"), gate.touch()
    site.cli("wait", "later")
    assert "p" in files(git) and "c" in files(git, "longwatch/p")


def test_a_cycle_or_an_unknown_name_is_refused_at_once(site, git):
    start(site)
    done(site, "a", "touch a"), done(site, "b", "touch b", after=["a"])

    def refusal(name, after):
        return site.cli("ask", "-s", name, "--after", after, "hello", ok=False).stderr

    assert "no session" in refusal("new", "nobody") and "cycle" in refusal("new", "new")
    assert "cycle" in refusal("a", "b") and "cycle" in refusal("a", "a")
    site.cli("ask", "-s", "b", "--after", "a", "hello")  # A script may repeat its flags.
    assert [session["id"] for session in site.get("/sessions")["sessions"]] == ["a", "b"]


@pytest.mark.slow
def test_a_confined_agents_files_stay_confined_until_they_have_landed(site, git):
    need_bubblewrap()
    del site.settings["providers"]["quick"]["confine"]
    site.confines = True
    start(site)
    done(site, "a", "touch a", settings={"approvals": "allow"})
    assert done(site, "b", "cp a b", after=["a"]).get()["confined"]
    site.cli("land", "a")
    assert not done(site, "c", "cp a c", after=["a"]).get()["confined"]
