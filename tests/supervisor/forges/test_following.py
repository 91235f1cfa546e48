"""A pull request that `land --pr` has opened is followed, and others may push to it."""

import pytest

from tests.supervisor.forges.helpers import OR_GITHUB, answers, asked, has_in_history, opened
from tests.supervisor.forges.worlds import connect, push_as_dev
from tests.supervisor.merge_queue.queue_kit import at_stage, files
from tests.support.failing_git import FULL, MERGE_INTO, FailingGit
from tests.support.site import Session, eventually

pytestmark = pytest.mark.slow


@OR_GITHUB
def test_others_commits_are_taken_in_and_a_conflict_goes_to_the_agent(site, git, world):
    session, pull = opened(site, git, world)
    number, top = pull["number"], site.state / "worktrees/one"
    assert (
        pull["title"] == "Change the file"
        and "What was asked" in pull["body"]
        and not session.get()["confined"]
    )
    theirs = push_as_dev(site, git, world, "longwatch/one", {"theirs": ""})
    eventually((top / "theirs").exists)
    assert at_stage(site, "one", "in review") and world.pull(number)["head"] == theirs

    world.comment(
        number, "@longwatch, sh until [ -e go ]; do sleep 0.02; done; rm go; echo mine >theirs"
    )
    session.until(lambda found: found["state"] == "running" and found["confined"])
    during = push_as_dev(site, git, world, "longwatch/one", {"during": ""})
    (top / "go").touch()
    answers(world, number, 1)
    assert has_in_history(git, world, during) and git("show", "FETCH_HEAD:theirs") == "mine\n"

    moved = push_as_dev(site, git, world, "main", {"file": "base\n"})
    answers(world, number, 2)
    assert "conflicts with newer commits on main" in asked(session)[-1] and has_in_history(
        git, world, moved
    )
    assert git("show", "FETCH_HEAD:file") == "ours\noriginal\nbase\n"
    assert at_stage(site, "one", "in review")["changes"]["files"] == 3
    world.merge(number)
    assert at_stage(site, "one", "landed")["pull_request"]["state"] == "merged"
    site.cli("wait", "one")

    site.cli("ask", "-s", "one", "Go on\nsh touch later")
    site.cli("land", "one", "--pr")
    assert [each["state"] for each in world.pulls()] == ["merged", "open"]
    assert session.get()["changes"]["files"] == 1


def test_a_persons_work_is_pushed_only_by_them_and_over_nobody_elses(site, git, on_gitea):
    session, pull = opened(site, git, on_gitea, rounds=1)
    site.cli("ask", "-s", "one", "sh echo private >file")
    on_gitea.comment(pull["number"], "@longwatch sh touch asked")
    assert "were not pushed" in at_stage(site, "one", "needs you")["pull_request"]["detail"]
    assert site.cli("wait", "one", ok=False).returncode == 3
    eventually(lambda: "needs a person" in str(on_gitea.comments(pull["number"])))
    assert "--pr` pushes it there" in site.cli("land", "one", ok=False).stderr
    theirs = push_as_dev(site, git, on_gitea, "longwatch/one", {"file": "theirs\n"})
    assert "longwatch land one --resolve --pr" in site.cli("land", "one", "--pr", ok=False).stderr
    site.cli("land", "one", "--pr", "--resolve")
    site.cli("land", "one", "--pr")
    answers(on_gitea, pull["number"], 1)
    assert has_in_history(git, on_gitea, theirs) and "asked" in files(git, "FETCH_HEAD")

    on_gitea.comment(pull["number"], "@longwatch sh touch more")
    assert "has had 1 round" in at_stage(site, "one", "needs you")["pull_request"]["detail"]
    site.cli("land", "one", "--pr")
    answers(on_gitea, pull["number"], 2)
    site.cli("ask", "-s", "next", "--after", "one", "--detach", "sh ls")
    on_gitea.close(pull["number"]), site.cli("wait", "next")
    notice, answer = (Session(site, "next").turns(role)[0] for role in ("system", "assistant"))
    assert "without the work of one" in notice["text"] and "asked" not in answer["text"]
    session.until(lambda found: found["archived"])
    assert len(asked(session)) == 2


def test_a_branch_that_was_rebased_on_the_forge_gets_no_old_commit_back(site, git, on_gitea):
    _, pull = opened(site, git, on_gitea)
    site.cli("ask", "-s", "one", "sh touch more")
    push_as_dev(site, git, on_gitea, "main", {"other": ""})
    rebased = push_as_dev(site, git, on_gitea, "longwatch/one", {}, onto="main")
    site.cli("land", "one", "--pr")
    assert has_in_history(git, on_gitea, rebased) and not has_in_history(
        git, on_gitea, pull["head"]
    )
    assert files(git, "FETCH_HEAD") == [".gitignore", "file", "more", "other"]
    assert at_stage(site, "one", "in review")["changes"]["files"] == 2


def test_it_merges_only_the_approved_green_commit_and_never_past_the_rules(site, git, world):
    session, pull = opened(site, git, world, merge=True)
    world.require_approvals(), world.review(pull["number"], "approve")
    later = push_as_dev(site, git, world, "longwatch/one", {"later": ""})
    world.report(pull["head"], "success"), world.report(later, "success")
    eventually((site.state / "worktrees/one/later").exists)
    session.until(lambda found: found["pull_request"]["brief"].endswith("CI green, not approved"))
    assert session.get()["pull_request"]["detail"] == ""
    world.review(pull["number"], "approve")
    session.until(lambda found: "it was not merged" in found["pull_request"]["detail"])
    assert world.pull(pull["number"])["state"] == "open"


def test_a_draft_from_a_fork(site, git, world):
    connect(site, git, world).start()
    git("remote", "rename", "origin", "upstream")
    name, address = world.fork()
    for remote, repo, real in (
        ("origin", name, address),
        ("upstream", world.repo, world.clone_url),
    ):
        git("config", f"remote.{remote}.url", written := f"{world.url}/{repo}.git")
        git("config", f"url.{real}.insteadOf", written)
    site.cli("ask", "-s", "one", "--base", "upstream/main", "sh touch new")
    site.cli("land", "one", "--pr", "--draft", "-m", "Add it", "-m", "Closes #7, @dev")
    (pull,) = world.pulls()
    assert (
        pull["draft"]
        and pull["title"].endswith("Add it")
        and pull["body"].startswith("Closes #7, @dev")
    )
    assert pull["head"] in git("ls-remote", address) and "longwatch/one" not in git(
        "ls-remote", world.clone_url
    )
    assert site.cli("land", "one", "--pr").stdout.startswith("updated")


@pytest.mark.slow
def test_a_round_waits_out_a_disk_that_fills_in_mid_merge(site, git, on_github):
    failing = FailingGit(site, MERGE_INTO.format("one"), FULL)
    session, _ = opened(site, git, on_github)
    failing.fail(6)
    push_as_dev(site, git, on_github, "main", {"file": "base\n"})
    eventually(failing.is_over), eventually(lambda: asked(session))
