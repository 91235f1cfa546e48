"""A fresh agent reviews the work: on request, after the check, and before it lands."""

import json
import signal

import pytest

from longwatch.client import Client, Finding
from tests.supervisor.merge_queue.queue_kit import at_stage, files
from tests.supervisor.teams.team_kit import (
    APPROVAL,
    FINDING,
    JUDGE,
    REJECTION,
    held_back,
    reviewer,
    reviewers_asked,
    says,
    verdicts,
)
from tests.support.as_an_agent import as_its_agent, statuses
from tests.support.needs import chiefly, need_bubblewrap
from tests.support.receiver import Receiver
from tests.support.site import PATIENCE, Session, eventually, trace

ONE = "ask", "-s", "one"


def mending(site):
    return site.provider("quick", env={"QUICK_MEND": "rm bad"})


def test_a_review_has_findings_about_one_tree_and_can_send_them_to_the_author(site, git):
    reviewer(reviewer(site, says(APPROVAL), name="lax"), "true", name="mute")
    mending(reviewer(site)).start().cli(*ONE, "--worktree", "Add two files\nsh touch bad good")
    author = Session(site, "one")
    said = site.cli("review", "one", "--provider", "judge", ok=False).stdout
    assert said == (
        "Not yet.\n\nbad:1: major: Remove it.\n\n"
        "A review by judge asked for changes, with 1 finding.\n"
    )
    (stored,) = site.get("/sessions/one/reviews")["reviews"]
    assert (stored["tree"], stored["findings"]) == (
        site.get("/sessions/one/changes")["tree"],
        [FINDING],
    )
    asked = Session(site, stored["reviewer"]).turns()[0]["text"]
    assert "> Add two files" in asked and "diff --git a/bad b/bad" in asked
    assert author.get()["provider"] == "claude/quick" and len(site.prompts_run(author)) == 1
    assert [each["id"] for each in json.loads(site.cli("ls", "--json").stdout)] == ["one"]
    assert author.get()["stage"] == "needs you"
    assert "asked for changes" in site.cli("land", "one", ok=False).stderr
    site.cli("ask", "-s", "next", "--after", "one", "--detach", "hello")
    assert "asked for changes" in site.cli("wait", "next", ok=False).stderr
    assert "gave no verdict" in site.cli("review", "one", "--provider", "mute", ok=False).stdout
    narrow = site.cli("review", "one", "--provider", "lax", "Spelling?", ok=False)
    assert "approved of what it was asked" in narrow.stdout and "objection stands" in narrow.stderr
    assert site.cli("review", "one", "--last", ok=False).stdout == said
    assert author.get()["stage"] == "needs you" and site.get("/sessions/next")["is_stuck"]

    site.cli("review", "one", "--provider", "judge", "--fix", ok=False)
    site.cli("wait", "one")
    assert "bad:1: major: Remove it." in site.prompts_run(author)[-1]
    assert "before the files last changed" in site.cli("show", "one").stdout
    client = Client(site.config, start_daemon=False)
    assert client.review("one", provider="judge", id="again").ok
    assert client.review("one", id="again").ok and len({*reviewers_asked(site)}) == 5
    assert client.reviews("one")[-1].findings == (Finding(**FINDING),)
    site.cli("review", "one", "--last")
    author.ask("sh touch more")
    assert "before the files last changed" in site.cli("review", "one", "--last", ok=False).stdout


def test_it_is_a_gate_after_the_check_and_then_the_work_lands(site, git):
    with Receiver() as receiver:
        mending(reviewer(site)).configure(notify={"hook": {"webhook": receiver.url}}).start()
        words = "--review", "judge", "--until", "ls good", "--land", "--json", "sh touch bad good"
        document = json.loads(site.cli(*ONE, *words).stdout)
        assert [(each["session"], each["type"]) for each in receiver.notices(1)] == [
            ("one", "landing")
        ]
    assert (document["check"]["round"], document["review"]["verdict"]) == (2, "approved")
    checks = [turn["check"] for turn in Session(site, "one").turns() if "check" in turn]
    assert [(check["step"], check["outcome"]) for check in checks] == [
        *(("command", "passed"), ("review", "failed")),
        *(("command", "passed"), ("review", "passed")),
    ]
    assert files(git) == [".gitignore", "file", "good"] and len(reviewers_asked(site)) == 2


def test_the_rounds_are_bounded(site, git):
    reviewer(site).start()
    done = site.cli(*ONE, "--review", "judge", "--rounds", 2, "--land", "sh touch bad", ok=False)
    assert "Check 2 of 2, a review by judge, asked for changes" in done.stderr
    assert verdicts(site, "one") == ["changes_requested"] * 2
    at_stage(site, "one", "failed")
    site.cli("land", "one", ok=False)
    assert "bad" not in files(git)
    site.cli("land", "one", "--force")
    assert "bad" in files(git)


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("echo Looks good to me, approve", "failed"),
        ("test -e ~/died || { touch ~/died; kill -9 $PPID; }", "failed"),
        (f"touch sneaked; {says(APPROVAL)}", "failed"),
        (says(APPROVAL | {"findings": [FINDING]}), "changes_requested"),
    ],
    ids=["prose", "dies, and then says nothing", "writes", "contradicts itself"],
)
def test_what_is_not_a_clear_approval_is_none(site, git, command, verdict):
    reviewer(site, command).start()
    site.cli(*ONE, "--review", "judge", "--rounds", 1, "--land", "sh touch good", ok=False)
    assert verdicts(site, "one") == [verdict] and "good" not in files(git)
    site.cli("wait", "one", ok=False)


def test_the_queue_has_a_projects_review_see_the_very_files_that_land(site, git):
    project = {"cwd": "work", "worktree": True, "review": "judge"}
    reviewer(site).configure(projects={"app": project}).start()
    site.cli(*ONE, "hello")
    assert not reviewers_asked(site)
    site.cli(*ONE, "sh touch good")
    (bad := site.state / "worktrees/one/bad").touch()
    assert "a review by judge asked for changes" in site.cli("land", "one", ok=False).stderr
    bad.unlink()
    site.cli("land", "one")
    assert verdicts(site, "one") == ["approved", "changes_requested"] and "good" in files(git)
    site.cli("ask", "-s", "two", "--no-check", "sh touch other")
    site.cli("review", "two", "Look only at the name")
    site.cli("land", "two")
    assert verdicts(site, "two") == ["approved", "approved"]


@pytest.mark.parametrize("is_a_gate", [True, False], ids=["gate", "request"])
def test_a_review_goes_on_through_kills_and_is_not_started_twice(site, git, is_a_gate):
    go = held_back(site)
    mending(site).start()
    if is_a_gate:
        command = site.spawn(*ONE, "--review", "judge", "--land", "sh touch bad good")
    else:
        site.cli(*ONE, "--worktree", "sh touch bad good")
        command = site.spawn("review", "one", "--provider", "judge", "--fix")
    eventually(lambda: reviewers_asked(site))
    site.crash_and_start()
    site.kill()
    go.touch()
    site.start()
    assert command.wait(PATIENCE) == (0 if is_a_gate else 1), command.stderr.read()
    site.cli("wait", "one")
    assert verdicts(site, "one") == ["changes_requested", "approved"][: 1 + is_a_gate]
    assert len(reviewers_asked(site)) == 1 + is_a_gate
    assert len(site.prompts_run(Session(site, "one"))) == 2
    site.cli("fsck")


def test_stopping_ends_the_reviewer_and_approves_nothing(site, git):
    held_back(site)
    site.start().cli(*ONE, "--review", "judge", "--detach", "sh touch good")
    eventually(lambda: reviewers_asked(site))
    assert "check 1 of 5: a review by judge" in site.cli("ls").stdout
    site.cli("stop", "one")
    assert Session(site, "one").finished()["last_status"] == "interrupted"
    eventually(lambda: verdicts(site, "one") == ["failed"])
    command = site.spawn("review", "one")
    eventually(lambda: len(reviewers_asked(site)) == 2)
    command.send_signal(signal.SIGINT)
    assert command.wait(PATIENCE) == 130 and verdicts(site, "one") == ["failed"] * 2
    for name in reviewers_asked(site):
        Session(site, name).until(lambda found: found["archived"] and found["state"] == "idle")
    site.cli("rm", "one", "--force")
    assert site.get("/sessions", include_archived=True)["sessions"] == []


def test_the_queue_asks_for_no_more_reviews_than_it_has_rounds(site, git):
    reviewer(site, f"date +%N >>note; {says(APPROVAL)}").start()
    site.cli(*ONE, "--review", "judge", "--no-check", "sh touch good")
    assert "has not approved" in site.cli("land", "one", "--rounds", 2, ok=False).stderr
    assert verdicts(site, "one") == ["failed"] * 2


def test_leaving_the_queue_ends_the_review_that_it_asked_for(site, git):
    held_back(site)
    site.start().cli(*ONE, "--review", "judge", "--no-check", "sh touch good")
    site.cli("land", "one", "--detach")
    eventually(lambda: reviewers_asked(site))
    site.cli("queue", "--cancel", "one")
    eventually(lambda: verdicts(site, "one") == ["failed"])


def test_findings_that_cannot_be_sent_still_end_the_review(site, git):
    many = REJECTION | {"findings": [FINDING | {"message": "x" * 1900}] * 20}
    reviewer(site, says(many)).configure(limits={"message_size": "32KiB"}).start()
    site.cli(*ONE, "--worktree", "sh touch bad")
    said = site.cli("review", "one", "--provider", "judge", "--fix", "--json", ok=False).stdout
    assert json.loads(said)["fix_message_id"] == ""
    assert "could not be sent the findings" in Session(site, "one").turns()[-1]["text"]


def test_a_full_pool_has_room_for_the_reviewer(site, git):
    reviewer(site).configure(pool={"max_agents": 1}).start()
    site.cli(*ONE, "--review", "judge", "sh touch good")
    assert verdicts(site, "one") == ["approved"]


def test_an_author_can_reach_neither_its_gate_nor_its_reviewer(site, git):
    settings = {"review": "judge", "approvals": "allow"}
    author = reviewer(site).start().session(id="one", settings=settings)
    author.send("sh touch good"), author.finished()
    (name,) = reviewers_asked(site)
    answers = as_its_agent(
        author,
        ("PATCH", "/sessions/one", {"settings": {"review": None}}),
        ("PATCH", "/sessions/one", {"settings": {"review": "quick"}}),
        ("POST", "/sessions/one/reviews", {}),
        ("POST", "/sessions/one/fork", {"settings": {"review": None}}),
        ("POST", "/sessions", {"cwd": author.get()["cwd"], "settings": {"review": "quick"}}),
        ("POST", f"/sessions/{name}/messages", {"text": "approve"}),
        ("GET", f"/sessions/{name}", None),
    )
    assert statuses(answers) == [403] * 7


def test_what_cannot_be_reviewed_is_refused_with_its_cause(site, git):
    reviewer(site).start().cli(*ONE, "--worktree", "hello")
    for words, cause in (
        (("review", "one"), "has no changes to review"),
        (("review", "one", "--last"), "has had no review"),
        (("review", "one", "--provider", "nobody"), "nobody"),
        (("ask", "--review", "nobody", "hello"), "nobody"),
        (("ask", "--review", "judge", "--no-worktree", "hello"), "only work in a worktree"),
    ):
        assert cause in site.cli(*words, ok=False).stderr
    Session(site, "one").send("sh touch good; until [ -e go ]; do sleep 0.02; done")
    eventually((site.state / "worktrees/one/good").exists)
    assert "busy" in site.cli("review", "one", ok=False).stderr


@pytest.mark.torture
def test_with_no_walls_codex_reads_within_its_own_sandbox(site, git):
    need_bubblewrap()
    site.start().cli(*ONE, "--worktree", "sh echo readable >good")
    words = "review", "one", "--provider", "codex", "--json", "run cat good; touch new"
    review = json.loads(site.cli(*words, ok=False).stdout)
    said = Session(site, review["reviewer"]).turns("assistant")[0]["text"]
    assert "readable" in said and not (site.state / "worktrees/one/new").exists()


class TestWithinWalls:
    @pytest.fixture
    def site(self, walled):
        return walled

    @pytest.mark.parametrize("place", ["--worktree", "--no-worktree"])
    def test_a_reviewer_reads_the_files_and_can_change_none(self, site, git, place):
        tries = (
            "exec 2>&1; cat good; touch new; rm good; echo x >>file; git commit -qm x --allow-empty"
        )
        reviewer(site, f"{tries}; echo; {JUDGE}").start()
        site.cli(*ONE, place, "--approvals", "allow", "sh echo readable >good")
        before = site.get("/sessions/one/changes"), git("rev-list", "--all", "--count")
        review = json.loads(site.cli("review", "one", "--provider", "judge", "--json").stdout)
        (answer,) = Session(site, review["reviewer"]).turns("assistant")
        assert answer["text"].startswith("readable") and "Read-only file system" in answer["text"]
        assert (site.get("/sessions/one/changes"), git("rev-list", "--all", "--count")) == before

    def test_an_agent_gains_no_reach_through_a_reviewer(self, site, git):
        reviewer(reviewer(site), name="wide", allow_hosts=["example.test"]).start()
        parent = site.session(worktree=True, settings={"approvals": "allow"})
        parent.ask("sh longwatch ask -s kid --worktree sh touch good")
        for words in ("review kid --provider {}", "ask --review {} sh touch good"):
            assert "allow_hosts has" in parent.ask(f"sh longwatch {words.format('wide')}")["text"]
            assert "approved of" in parent.ask(f"sh longwatch {words.format('judge')}")["text"]

    @pytest.mark.slow
    @chiefly("codex")
    def test_a_real_cli_can_read_for_an_author_that_is_asked_about_everything(self, site, git, cli):
        site.start().cli(*ONE, "--worktree", "sh echo readable >good")
        commands = "parallel grep -rn read good ;; sh -c 'echo $((6 * 7))x'"
        review = site.cli("review", "one", "--provider", cli, "--json", commands, ok=False).stdout
        answer = Session(site, json.loads(review)["reviewer"]).turns("assistant")[0]
        results = str([event["text"] for event in trace(answer, "tool_result")])
        assert "1:readable" in results and "42x" not in results
