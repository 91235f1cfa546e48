"""Unattended work waits out a fault that passes, at whichever step it strikes."""

import pytest

from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.service.patience import Patience
from longwatch.supervisor.workspaces.git import Git, GitError
from longwatch.supervisor.workspaces.landing_terms import NeedsForceError
from tests.supervisor.merge_queue.queue_kit import (
    at_stage,
    done,
    files,
    sent_back,
    start,
    task,
    until_there,
)
from tests.supervisor.teams.team_kit import held_back, reviewers_asked
from tests.supervisor.workspaces.landing_kit import commit, hook
from tests.support.failing_git import FULL, MERGE_INTO, FailingGit
from tests.support.site import eventually


def conflicting_work(site, git):
    start(site)
    two = done(site, "two", "echo 2 >> file")
    commit(git, site.work, {"file": "original\n1\n"})
    return two


@pytest.mark.parametrize("said", [FULL, "cannot lock ref"])
def test_a_round_that_git_cuts_off_in_mid_merge_still_reaches_the_agent(site, git, said):
    failing = FailingGit(site, MERGE_INTO.format("two"), said)
    two = conflicting_work(site, git)
    failing.fail(1)
    assert "landed on main" in site.cli("land", "two").stdout
    assert failing.is_over() and len(sent_back(two)) == 1
    assert sorted((site.work / "file").read_text().split()) == ["1", "2", "original"]


@pytest.mark.parametrize("step", ["*commit-tree*", '*" commit --quiet"*'])
def test_a_commit_that_meets_a_full_disk_is_made_later_and_blames_no_hook(site, git, step):
    failing = FailingGit(site, step, FULL)
    start(site), hook(site, "pre-commit", "true")
    session = done(site, "s", "touch good")
    failing.fail(2), site.cli("land", "s")
    assert failing.is_over() and "good" in files(git) and sent_back(session) == []


def test_a_round_waits_for_room_in_the_line_for_an_agent(site, git):
    site.configure(pool={"max_agents": 1, "max_waiting": 1})
    two = conflicting_work(site, git)
    task(site, "x", until_there(go := site.root / "go")).until(lambda x: x["state"] == "running")
    task(site, "y", "true").until(lambda y: y["place"] == 1)
    site.cli("land", "two", "--detach")
    eventually(lambda: "pool.max_waiting" in site.log_file.read_text())
    go.touch()
    at_stage(site, "two", "landed")
    assert len(sent_back(two)) == 1


def test_a_dependent_begins_although_git_has_failed_once(site, git):
    failing = FailingGit(site, "*commit-tree*", "cannot lock ref")
    start(site)
    done(site, "a", "echo a > a"), at_stage(site, "a", "ready")
    failing.fail(1)
    task(site, "b", "cp a b", after=["a"]), at_stage(site, "b", "ready")
    assert failing.is_over()


def test_an_approval_counts_although_git_has_failed_once(site, git):
    failing, go = FailingGit(site, "*diff-tree*", FULL), held_back(site)
    site.start().cli("ask", "-s", "one", "--review", "judge", "--land", "--detach", "sh touch good")
    eventually(lambda: reviewers_asked(site))
    failing.fail(1), go.touch()
    at_stage(site, "one", "landed")
    assert failing.is_over() and "good" in files(git) and len(reviewers_asked(site)) == 1


@pytest.mark.parametrize(
    "lasting",
    [
        "bad object",
        "unable to write file x: Permission denied",
        "error: insufficient permission for adding an object\nfatal: failed to write object",
    ],
)
def test_a_full_disk_is_always_waited_out_and_another_failure_of_git_five_times(lasting):
    patience, broken = Patience(), GitError(lasting)
    in_gits_words = FULL, "write error. Out of diskspace", "unable to write new index file"
    in_gits_words += "cannot update ref 'x': couldn't write 'x.lock'", "reftable: I/O error"
    assert all(patience.waits_out(GitError(said)) for said in in_gits_words * 6)
    assert [patience.waits_out(broken) for _ in range(6)] == [True] * 5 + [False]
    patience.renew()
    assert patience.waits_out(broken) and not patience.waits_out(NeedsForceError(FULL))
    assert not patience.waits_out(ConflictError("cannot push:\na test failed to write its report"))


def test_git_tells_of_a_full_disk_in_english_whatever_the_users_language(tmp_path, monkeypatch):
    monkeypatch.setenv("LANG", "C.UTF-8"), monkeypatch.setenv("LANGUAGE", "de")
    (git := Git(tmp_path)).bytes("init", "-q")
    with pytest.raises(GitError, match=FULL):
        git.bytes("archive", "--output=/dev/full", git.text("mktree"))
