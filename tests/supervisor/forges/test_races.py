"""People and outages that come between two of longwatch's steps."""

import pytest

from tests.supervisor.forges.helpers import (
    answers,
    asked,
    has_in_history,
    opened,
    session_of,
    status,
)
from tests.supervisor.forges.worlds import LABEL, connect, push_as_dev
from tests.supervisor.merge_queue.queue_kit import at_stage, files
from tests.support.fake_github import RefusedError
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def hold_in_hook(site, name):
    """The hook makes the file `in`, and ends once there is the file `go`."""
    (hook := site.work / ".git/hooks" / name).parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\ncd {site.root}; touch in; until [ -e go ]; do sleep 0.02; done\n")
    hook.chmod(0o755)


def hold_a_round(site, world, session, number, then="true"):
    """It returns what lets the agent go on."""
    top = site.state / "worktrees" / session.id
    world.comment(
        number, f"@longwatch sh touch in; until rm go; do sleep 0.02; done 2>&-; rm in; {then}"
    )
    eventually((top / "in").exists)
    return (top / "go").touch


def refusing(world, answer, is_refused):
    """It returns the list of the requests that have been refused."""
    refused = []

    def trouble(method, path):
        if is_refused(method, path):
            refused.append(path)
            raise RefusedError(answer, "no")

    world.hub.trouble = trouble
    return refused


def test_work_that_is_pushed_just_after_the_merge_stays_in_the_session(site, git, on_gitea):
    session, pull = opened(site, git, on_gitea)
    hold_in_hook(site, "pre-push")
    on_gitea.comment(pull["number"], "@longwatch sh touch late")
    eventually((site.root / "in").exists)
    on_gitea.merge(pull["number"]), (site.root / "go").touch()
    assert "not merged" in at_stage(site, "one", "needs you")["pull_request"]["detail"]
    site.cli("land", "one", "--pr")
    git("fetch", "-q", on_gitea.clone_url, "longwatch/one")
    assert "late" in files(git, "FETCH_HEAD") and session.get()["changes"]["files"] == 1
    assert [each["state"] for each in on_gitea.pulls()] == ["merged", "open"]


def test_a_persons_message_in_a_round_is_not_published_and_no_review_is_lost(site, git, on_gitea):
    session, pull = opened(site, git, on_gitea)
    go_on = hold_a_round(site, on_gitea, session, number := pull["number"], "touch asked")
    site.cli("ask", "-s", "one", "--detach", "sh touch private; echo My own answer")
    on_gitea.review(number, "reject", "First.", [("file", 1, "On a line.")])
    on_gitea.review(number, "reject", "Second.")
    go_on()
    assert "of your own" in at_stage(site, "one", "needs you")["pull_request"]["detail"]
    assert on_gitea.pull(number)["head"] == pull["head"]
    site.cli("land", "one", "--pr")
    assert "My own answer" not in str([answers(on_gitea, number, 1), on_gitea.comments(number)])
    assert all(words in asked(session)[1] for words in ("First.", "On a line.", "Second."))


def test_a_commit_that_was_taken_out_stays_out_and_one_that_was_pulled_stays_in(
    site, git, on_github
):
    world, (session, pull) = on_github, opened(site, git, on_github)
    number, top = pull["number"], site.state / "worktrees/one"
    world.comment(number, "@longwatch sh touch bad"), answers(world, number, 1)
    world.report(world.pull(number)["head"], "success")
    session.until(lambda found: found["pull_request"]["ci"] == "green")
    git("push", "-q", "--force", world.push_url, f"{pull['head']}:refs/heads/longwatch/one")
    eventually(lambda: not (top / "bad").exists())

    go_on = hold_a_round(site, world, session, number)
    during = push_as_dev(site, git, world, "longwatch/one", {"during": ""})
    go_on()
    assert (
        "changed nothing" in answers(world, number, 2)[1] and world.pull(number)["head"] == during
    )

    site.cli("ask", "-s", "one", "sh touch unpushed")
    theirs = push_as_dev(site, git, world, "longwatch/one", {"theirs": ""})
    git("pull", "-q", "--ff-only", "origin", "longwatch/one", cwd=top)
    site.cli("land", "one", "--pr", "--force")
    world.comment(
        number,
        f"@longwatch sh git reset -q --soft {during}; touch new; git add -A; git commit -qm one",
    )
    answers(world, number, 3)
    assert has_in_history(git, world, theirs) and "bad" not in files(git, "FETCH_HEAD")


def test_a_lapse_of_access_a_lost_log_and_a_lost_base_hold_nothing_up(site, git, on_github):
    world, (session, pull) = on_github, opened(site, git, on_github)
    go_on = hold_a_round(site, world, session, number := pull["number"], "touch new")
    refusing(world, 403, lambda *_: True), go_on()
    eventually(lambda: "one: " in str(site.health("forge")))
    refusing(world, 500, lambda _, path: path.endswith("/logs"))
    (said,) = answers(world, number, 1)
    assert world.pull(number)["head"] in said

    world.fail_a_job(world.pull(number)["head"], "never read")
    answers(world, number, 2)
    assert "The log could not be read" in asked(session)[1]
    assert "CI is red" in at_stage(site, "one", "needs you")["pull_request"]["detail"]

    site.kill(), world.merge(number), world.hub.git("branch", "-m", "main", "trunk"), site.start()
    at_stage(site, "one", "landed")
    session.until(lambda found: not found["pull_request"]["is_under_way"])


def test_trouble_with_one_issue_costs_no_other_and_a_label_is_spent_once(site, git, on_github):
    connect(site, git, world := on_github, label=LABEL)
    locked, first, last = (world.open_issue("Do it", f"sh touch {name}") for name in "abc")
    for number in (locked, first, last):
        world.label(number)
        world.hub.issues[number]["updated_at"] = "2020-01-01T00:00:00Z"
    failed = refusing(world, 502, lambda _, path: path.endswith(f"/{last}/events"))
    site.start(), eventually(lambda: failed)
    refusing(
        world, 403, lambda method, path: method == "POST" and path.endswith(f"/{locked}/comments")
    )
    for number in (first, last):
        at_stage(site, session_of(site, f"app-issue-{number}").id, "in review")
    assert f"issue {locked}" in str(site.health("forge"))

    with world.hub.lock:
        world.unlabel(first), world.label(first)
    eventually(lambda: "at work on this already" in str(world.comments(first)))
    site.cli("rm", f"app-issue-{last}", "--force")
    status(world, last, "its session was removed")
    world.close(site.get(f"/sessions/app-issue-{first}")["pull_request"]["number"])
    at_stage(site, f"app-issue-{first}", "failed")
    world.label(later := world.open_issue("Later", "sh touch d"))
    at_stage(site, session_of(site, f"app-issue-{later}").id, "in review")
    assert len(world.pulls()) == 3


def test_an_issue_that_is_closed_during_the_hooks_gets_no_pull_request(site, git, on_github):
    connect(site, git, on_github, label=LABEL).start()
    hold_in_hook(site, "pre-push")
    on_github.label(issue := on_github.open_issue("Do it", "sh touch a"))
    eventually((site.root / "in").exists)
    on_github.close(issue), (site.root / "go").touch()
    status(on_github, issue, "has stopped")
    assert not on_github.pulls()


def test_an_issue_by_hand_has_no_local_commit_and_its_stopped_work_waits(site, git, on_github):
    connect(site, git, world := on_github).start()
    (site.work / "local").touch(), git("add", "local"), git("commit", "-qm", "Not for the public")
    push_as_dev(site, git, world, "main", {"newer": ""})
    said = site.cli("ask", "--issue", issue := world.open_issue("Do it", "sh cp newer new")).stderr
    assert "from origin/main" in said and "warning" not in said
    assert "another text" in site.cli("ask", "--issue", issue, "And more", ok=False).stderr
    session, (pull,) = session_of(site, f"issue-{issue}"), world.pulls()
    git("fetch", "-q"), world.close(number := pull["number"])
    assert {"local", "new"} & {*files(git, pull["head"])} == {"new"}
    session.until(lambda found: found["archived"]), world.hub.change(number, state="open")
    site.cli("unarchive", session.id), site.cli("land", session.id, "--pr")
    status(world, issue, "has opened")

    hold_a_round(site, world, session, number), site.cli("stop", session.id)
    world.comment(number, "@\N{WORD JOINER}longwatch sh touch other")
    assert "(cli)" not in status(world, issue, "its work was stopped")
    polls = len(world.hub.requests)
    eventually(lambda: len(world.hub.requests) > polls + 20)
    assert len(asked(session)) == 2 and world.pull(number)["head"] == pull["head"]
    site.cli("ask", "-s", session.id, "sh rm in")
    answers(world, number, 2)
    git("fetch", "-q")
    assert {"in", "other"} & {*files(git, world.pull(number)["head"])} == {"other"}


def test_a_merge_that_the_forge_has_not_recorded_counts_and_is_closed(site, git, on_gitea):
    connect(site, git, world := on_gitea, label=LABEL, merge=True).start()
    world.label(issue := world.open_issue("Do it", "sh touch a"))
    (pull,) = eventually(world.pulls)
    git("fetch", "-q"), git("push", "-q", world.push_url, f"{pull['head']}:refs/heads/main")
    world.report(pull["head"], "success"), world.review(pull["number"], "approve")
    at_stage(site, f"app-issue-{issue}", "landed"), site.cli("wait", f"app-issue-{issue}")
    assert not world.is_open(issue) and world.pull(pull["number"])["state"] != "open"
