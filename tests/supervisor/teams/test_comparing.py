"""One task for several providers, and sessions side by side."""

import json
import signal

from longwatch.client import Client
from tests.supervisor.teams.team_kit import reviewer
from tests.support.site import PATIENCE, Session, eventually

BOTH = "--provider", "quick,other"


def test_each_provider_has_a_worktree_and_they_are_compared(site, git):
    reviewer(reviewer(site), "echo theirs >file; touch bad", name="other").start()
    words = "ask", "-s", "try", "--id", "m", *BOTH, "--review", "judge", "--rounds", 1
    done = site.cli(*words, "--until", "ls file", "sh echo ours >file", ok=False)
    _, ours, theirs, problem = (" ".join(line.split()) for line in done.stdout.splitlines())
    assert ours.startswith("try-quick quick ready passed (round 1) approved 1 file, +1 \u22121 1")
    assert "failed passed (round 1) rejected (1 finding) 2 files" in theirs
    assert "asked for changes" in problem
    assert (
        site.cli(*words, "--until", "ls file", "sh echo ours >file", ok=False).stdout == done.stdout
    )
    assert len(site.prompts_run(Session(site, "try-quick"))) == 1

    shown = site.cli("compare", "try-quick", "try-other", "--diff").stdout
    assert shown.startswith(done.stdout) and shown.endswith("-ours\n+theirs\n")
    patch = Client(site.config, start_daemon=False).diff("try-other", against="try-quick").patch
    assert shown.endswith(patch.decode())
    assert (
        site.cli("diff", "try-other", "--against", "try-quick", "--full").stdout == patch.decode()
    )
    cards = json.loads(site.cli("compare", "try-quick", "try-other", "--json").stdout)
    assert [card["session"]["review"]["verdict"] for card in cards] == [
        "approved",
        "changes_requested",
    ]
    assert git("status", "--porcelain") == ""


def test_the_task_goes_to_all_or_to_none(site, git):
    reviewer(site, "sleep 600", name="other").start()
    for flags in (("--provider", "quick,nobody"), ("--provider", "quick,quick"), (*BOTH, "--land")):
        site.cli("ask", *flags, "hello", ok=False)
    assert site.get("/sessions")["sessions"] == [] and git("branch", "--list", "longwatch/*") == ""
    command = site.spawn("ask", "-s", "try", *BOTH, f"gate {site.root}/never")
    eventually(lambda: len(site.get("/sessions", state="running")["sessions"]) == 2)
    Session(site, "try-quick").until_text("before")
    command.send_signal(signal.SIGINT)
    assert command.wait(PATIENCE) == 130
    assert {each["last_status"] for each in site.get("/sessions")["sessions"]} == {"interrupted"}


def test_a_request_of_any_of_them_is_told_at_once(site, git):
    reviewer(site, "echo done", name="other").start()
    words = (
        "ask",
        "-s",
        "try",
        "--provider",
        "other,quick",
        "--no-input",
        'use Bash {"command": "make"}',
    )
    done = site.cli(*words, ok=False)
    assert done.returncode == 3 and "longwatch approve try-quick" in done.stderr
