"""Only what was meant and checked lands, whatever comes in between."""

import pytest

from tests.supervisor.merge_queue.queue_kit import (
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
    until_there,
)
from tests.supervisor.workspaces.landing_kit import commit, hook
from tests.support.site import Session, eventually

pytestmark = pytest.mark.slow


def test_the_check_does_not_see_what_a_hook_left_unstaged(site, git):
    commit(git, site.work, {"source": "1\n", "made": "1\n"})
    start(site, 'test -e extra -o "$(cat source)" = "$(cat made)"')
    done(site, "s", "echo 2 > source", no_check=True)
    hook(site, "pre-commit", "cp source made; touch extra")
    assert "the check" in site.cli("land", "s", "--rounds", "0", ok=False).stderr
    assert git("show", "main:source") == "1\n"


def test_a_later_message_does_not_land_under_an_earlier_land(site, git):
    gate = site.root / "gate"
    start(site, mend=f"{until_there(gate)}; rm red")
    host = done(site, "host", "touch host")
    site.cli("ask", "-s", "child", "--base", "longwatch/host", "sh touch child")
    host.send(f"sh {until_there(gate)}"), host.until(lambda found: found["state"] == "running")
    site.cli("land", "child", "--detach")
    mending = done(site, "mending", "touch a red", no_check=True)
    site.cli("land", "mending", "--detach"), until_detail(mending, "round 1")
    mending.until(lambda found: found["state"] == "running")
    (child := Session(site, "child")).ask("sh touch unread", no_check=True)
    mending.send("sh touch unread"), gate.touch()
    for session in (child, mending):
        assert "got another message" in site.http.get(f"{session.path}/landing?timeout=30").text
    assert "unread" not in files(git) + files(git, "longwatch/host")


def test_a_cancel_that_comes_while_the_base_moves_says_so(site, git):
    commit(git, site.work, {".gitattributes": "big filter=slow\n"})
    done(start(site, ""), "s", "echo x > big")
    mark, gate = site.root / "mark", site.root / "gate"
    pause = f"touch {mark}; {until_there(gate)}"
    git("config", "filter.slow.smudge", f'[ "${{PWD##*/}}" != work ] || {{ {pause}; }}; cat')
    site.cli("land", "s", "--detach"), eventually(mark.exists)
    cancel = site.spawn("queue", "--cancel", "s")
    eventually(lambda: '"ended"' in (site.state / "sessions/s/queued.json").read_text())
    gate.touch()
    assert b"too late" in cancel.communicate()[1] and cancel.returncode == 1
    assert "big" in files(git)


def test_a_second_land_joins_the_first_only_with_the_same_rounds(site, git):
    wait, gate = gated(site)
    done(start(site, wait), "s", "touch a")
    commit(git, site.work, {"theirs": ""})
    site.cli("land", "s", "--detach", "--rounds", "2"), await_trials(site, 1)
    assert "with other options" in site.cli("land", "s", "--rounds", "0", ok=False).stderr
    site.cli("land", "s", "--detach", "--rounds", "2"), site.cli("land", "s", "--detach")
    gate.touch(), site.cli("wait", "s")
    assert "a" in files(git) and len(trials(site)) == 1


def test_a_damaged_session_holds_up_no_other(site, git):
    wait, gate = gated(site)
    start(site, wait)
    first, _ = done(site, "a", "touch a"), done(site, "b", "touch b")
    commit(git, site.work, {"theirs": ""})
    site.cli("land", "a", "b", "--detach"), await_trials(site, 1), site.kill()
    (first.directory / "meta.json").write_text("{")
    site.start(), gate.touch(), site.cli("wait", "b")
    assert "b" in files(git) and "a" not in files(git)


def test_a_cancel_fails_a_wait_and_a_refused_land_keeps_the_consent(site, git):
    start(site, mend="true")
    (site.work / "a").write_text("mine")
    until_detail(task(site, "a", "touch a", land=True), "overwrite")
    assert "1 session, 1 held up" in site.cli("status").stdout
    site.cli("queue", "--cancel", "a")
    assert "taken out of the queue" in site.cli("wait", "a", ok=False).stderr
    assert done(site, "after", "touch b", after=["a"]).get()["last_status"] == "answered"

    red = task(site, "red", "touch r red", land=True, until={"rounds": 1})
    at_stage(site, "red", "failed"), site.cli("land", "red", ok=False)
    red.ask("sh rm red"), site.cli("wait", "red")
    assert "r" in files(git)


def test_work_that_began_on_a_red_base_lands_once_that_is_mended(site, git):
    commit(git, site.work, {"red": ""})
    start(site, mend="true", setup=f"echo $LONGWATCH_SESSION >> {site.root}/names")
    session = task(site, "a", "touch a", land=True, until={"rounds": 1})
    until_detail(session, "main is red by itself")
    assert "main is red by itself" in site.cli("wait", "a", ok=False).stderr
    waiting = task(site, "b", "cp a b", after=["a"], land=True)
    waiting.until(lambda found: "a needs you: main is red by itself" in str(found))
    git("rm", "-q", "red"), git("commit", "-qm", "mended"), at_stage(site, "b", "landed")
    site.cli("wait", "a", "b")
    assert sent_back(session) == [] and {"a", "b"} <= {*files(git)}
    assert (site.root / "names").read_text().split()[:2] == ["a", "a-trial"]


@pytest.mark.slow
def test_a_red_base_does_not_excuse_work_that_met_a_full_disk(site, git):
    commit(git, site.work, {"red": ""})
    site.provider("claude", approvals="allow")
    session = start(site).session("claude", id="a", project="app", cwd=None)
    session.send("run touch half; echo rest > /dev/full", land=True, until={"rounds": 1})
    until_detail(session, "met a full disk")
    git("rm", "-q", "red"), git("commit", "-qm", "mended")
    assert "met a full disk" in site.cli("land", "a", ok=False).stderr
    assert "half" not in files(git)


def test_work_that_failed_its_own_check_lands_once_a_plain_message_has_mended_it(site, git):
    until = {"command": "! ls red", "rounds": 1}
    session = task(start(site, None), "s", "touch red good", land=True, until=until)
    at_stage(site, "s", "failed")
    session.send("sh rm red"), at_stage(site, "s", "landed")
    assert files(git) == [".gitignore", "file", "good"]


def test_what_a_background_command_writes_between_two_rounds_is_named_after_its_prompt(site, git):
    failing, written = site.root / "failing", site.root / "written"
    check = f"test -e late || {{ touch {failing}; {until_there(written)}; false; }}"
    session = start(site, None, mend="true").session(id="s", project="app", cwd=None)
    session.send("Do s\nwork a build", land=True, until={"command": check})
    eventually(failing.exists)
    (site.state / "worktrees/s/late").touch(), written.touch()
    at_stage(site, "s", "needs you"), session.send("rest"), at_stage(site, "s", "landed")
    assert git("log", "-1", "--format=%s", "main") == "Do s\n"


def test_a_corrected_check_rescues_the_whole_backlog(site, git):
    start(site, check="false")
    message = {"land": True, "until": {"rounds": 1}}
    first = task(site, "a", "touch a", **message)
    second = task(site, "b", "touch b", after=["a"], **message)
    until_detail(first, "red by itself")
    site.configure(projects={"app": {"cwd": "work", "worktree": True, "check": "test -e a"}})
    at_stage(site, "a", "landed"), at_stage(site, "b", "landed")
    assert git("ls-tree", "--name-only", "main").split() == [".gitignore", "a", "b", "file"]
    [check] = [turn for turn in second.turns("system") if "check" in turn]
    assert check["until"]["command"] == "test -e a"


def test_installed_packages_do_not_land_unless_the_base_has_them(site, git):
    (site.work / "vendor/node_modules").mkdir(parents=True)
    (site.work / "vendor/node_modules/old").touch(), git("add", "."), git("commit", "-qm", "vendor")
    start(site)
    task(site, "a", "mkdir -p web/node_modules/x; touch web/node_modules/x/y", land=True)
    task(site, "b", "touch vendor/node_modules/new", land=True)
    at_stage(site, "b", "landed")
    assert "would add web/node_modules," in at_stage(site, "a", "needs you")["landing"]["detail"]
