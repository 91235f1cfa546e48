"""The report of what has happened, in the terminal and as a daily notice."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from longwatch.client import Changes, Client
from tests.supervisor.merge_queue import queue_kit
from tests.supervisor.workspaces.landing_kit import commit
from tests.support.receiver import Receiver
from tests.support.site import Session, eventually


def a_night(site):
    for name, text in {"done": "sh touch a", "made": "sh touch b", "broke": "die 3"}.items():
        site.session(id=name, worktree=True).ask(f"Task {name}\x1b[2J\n{text}")
    site.cli("land", "done")
    site.cli("ask", "-s", "later", "--after", "broke", "--detach", "Task later")
    (waiting := site.session(id="asks")).send('use Bash {"command": "make deploy"}')
    waiting.approval(), Session(site, "later").until(lambda found: found["is_stuck"])


@pytest.mark.usefixtures("git")
def test_each_task_has_its_stage_its_cause_and_what_moves_it_on(site):
    a_night(site.start())
    report = json.loads(site.cli("report", "--json").stdout)
    assert [(task["session"], task["stage"], task["action"]) for task in report["tasks"]] == [
        ("asks", "needs you", "decide"),
        ("broke", "failed", "retry"),
        ("made", "ready", "review"),
        ("later", "blocked", "open"),
        ("done", "landed", None),
    ]
    said = site.cli("report", "--since", "1h").stdout
    assert ": 1 needs you, 1 failed, 1 ready, 1 blocked, 1 landed\n3 turns, " in said
    assert "broke has failed" in said and "→ longwatch diff made" in said and "\x1b" not in said

    typed = Client(site.config, start_daemon=False).report(datetime.now(UTC) - timedelta(hours=1))
    assert typed.headline == report["headline"] and typed.tasks[2].changes == Changes(1, 0, 0)
    assert [task.action for task in typed.tasks] == [task["action"] for task in report["tasks"]]

    later = site.get("/report", since="2999-01-01")
    assert later["cost"] == "no turns"
    assert [task["session"] for task in later["tasks"]] == ["asks", "broke", "made", "later"]
    assert "no project other" in site.cli("report", "-p", "other", ok=False).stderr
    assert "make deploy" in report["tasks"][0]["detail"]
    site.cli("archive", "done", "made")
    assert site.get("/report")["headline"] == "1 needs you, 1 failed, 1 blocked, 1 landed"
    assert "awaited by 1 task" in str(site.get("/sessions/broke/effects", action="remove"))
    assert "like 7d or 12h" in site.cli("report", "--since", "soon", ok=False).stderr


@pytest.mark.parametrize("excerpt", [True, False])
def test_a_daily_report_that_was_missed_comes_once_and_no_other_notice_does(site, excerpt):
    with Receiver() as receiver:
        due = f"{datetime.now(UTC) - timedelta(hours=1):%H:%M}"
        target = {"webhook": receiver.url, "on": [], "report_at": due, "excerpt": excerpt}
        site.configure(notify={"daily": target}).start().session().ask("A private task")
        site.kill()
        record = json.loads((path := site.state / "notify/daily.json").read_text())
        path.write_text(json.dumps(record | {"reported_at": "2020-01-01T00:00:00Z"}))
        site.start()
        eventually(lambda: "2020" not in json.loads(path.read_text())["reported_at"][:4])
        site.crash_and_start(), site.cli("notify", "test")
        report, _ = receiver.notices()
    assert (report["type"], report["title"]) == ("report", "longwatch: 1 ready")
    assert ("A private task" in report["detail"]) == excerpt and "private" not in path.read_text()


def test_the_merge_queue_is_in_the_order_of_its_line(site, git):
    gate, opened = queue_kit.gated(site)
    queue_kit.start(site, gate)
    sessions = [queue_kit.done(site, name, f"touch {name}") for name in ("first", "second")]
    commit(git, site.work, {"theirs": ""})
    for session in sessions:
        session.post("land", detach=True), queue_kit.until_detail(sessions[0], "the check runs")

    def details():
        return [(task["session"], task["detail"]) for task in site.get("/report")["tasks"]]

    eventually(lambda: details()[1][1].startswith("number 2 in the queue; "))
    assert details()[0] == ("first", "number 1 in the queue; the check runs")
    opened.touch(), queue_kit.at_stage(site, "second", "landed")


def test_it_has_the_stages_when_the_index_cannot_be_written(site):
    (site.state / "index.sqlite").mkdir(parents=True)  # A full disk refuses it in the same way.
    site.start().session(id="one").ask("hello")
    report = site.get("/report")
    assert [(task["session"], task["stage"]) for task in report["tasks"]] == [("one", "ready")]
    assert report["cost"].startswith("cost unknown: cannot use the search index")
