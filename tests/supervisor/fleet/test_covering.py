"""A control host's notifications, schedules and Slack app, over all hosts."""

import json

import pytest

from tests.supervisor.automation.conftest import receiver  # noqa: F401
from tests.supervisor.fleet.rig import PROJECT, connected, post, prompts
from tests.supervisor.slack.conftest import fake, slack  # noqa: F401
from tests.supervisor.slack.threads import USE_BASH, notices
from tests.support.site import Session, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def site(rig):
    """This is the control host. It has no project of its own."""
    return rig.site("desk")


def test_what_happens_on_another_host_is_told_once(rig, site, receiver):  # noqa: F811
    box = rig.host("box", projects=PROJECT)
    box.session().ask("before the control host joined")
    rig.join(site.start(), "desk", control=True)
    site.configure(notify={"hook": {"webhook": receiver.url, "projects": ["app"]}})
    site.crash_and_start()
    eventually(lambda: (site.state / "fleet/followed/box.json").exists())
    session = box.session(id="s", project="app", cwd=None)
    session.send(USE_BASH)
    [waiting] = receiver.notices(1)
    assert (waiting["session"], waiting["outcome"]) == ("box:s", "waiting")
    assert "make" in waiting["detail"]

    place = (site.state / "fleet/followed/box.json").read_bytes()
    session.decide(session.approval())
    assert receiver.notices(2)[1]["excerpt"] == '"allow"'
    site.shut_down()
    (site.state / "fleet/followed/box.json").write_bytes(place)  # A crash can leave it so.
    session.ask("count 2")
    site.start()
    session.ask("count 3")
    assert [notice["excerpt"] for notice in receiver.notices(4)[1:]] == ['"allow"', "1 2", "1 2 3"]
    assert not site.get("/sessions", unseen=True)["sessions"]

    post(connected(site), "box", "s", "astray", project="app", worktree=True)
    refused = receiver.notices(5)[4]
    assert (refused["session"], refused["outcome"]) == ("box:s", "failed")
    assert "did not arrive: session s exists" in refused["detail"]


def test_a_schedule_runs_on_another_host_or_on_any(rig, site):
    box = rig.host("box", projects=PROJECT)
    rig.join(site.start(), "desk", control=True)

    def add(name, *where, ok=True):
        return site.cli("schedule", "add", name, "--every", "1d", *where, name, ok=ok).stderr

    def last(name):
        run = site.get(f"/schedules/{name}")["last"]
        return run["status"] not in ("starting", "running") and run

    assert "no host of the fleet has" in add("x", "--host", "any", "-p", "nope", ok=False)
    assert "has no host bx" in add("x", "--host", "bx", "-p", "app", ok=False)
    add("anywhere", "--host", "any", "-p", "app")
    add("there", "--host", "box", "-s", "log", "-p", "app")
    astray = ("astray", "--host", "box", "--cwd", "/no/such/place")
    assert "does not exist" in add(*astray, ok=False)
    box.shut_down()
    assert "host box has no project ap" in add("x", "--host", "box", "-p", "ap", ok=False)
    add(*astray)
    assert "3 of 3" in site.cli("doctor").stdout
    for name in ("anywhere", "there", "astray"):
        assert site.post(f"/schedules/{name}/run")["status"] == "running"
    assert site.post("/schedules/there/run")["status"] == "skipped"
    site.crash_and_start(), box.start()

    run = eventually(lambda: last("anywhere"))
    assert run["status"] == "answered" and run["session"].startswith("box:anywhere-manual")
    assert eventually(lambda: last("there"))["session"] == "box:log"
    assert "/no/such/place" in eventually(lambda: last("astray"))["cause"]
    [told] = eventually(lambda: site.get("/sessions", failed=True)["sessions"])
    assert told["title"] == "The schedule astray could not start"
    assert sorted(text for _, text in prompts(box)) == ["anywhere", "there"]

    site.cli(
        "schedule", "add", "slow", "--every", "1d", "--timeout", "5s", "-s", "box:log", "gate x"
    )
    site.post("/schedules/slow/run"), Session(box, "log").until_text("before"), box.kill()
    assert "timed out" in eventually(lambda: last("slow"))["cause"]
    site.post("/schedules/anywhere/run"), site.cli("schedule", "rm", "anywhere")
    assert site.get("/outbox", all=True)["letters"][-1]["status"] == "cancelled"


@pytest.mark.parametrize("host", ["box", "any"])
def test_a_slack_channel_works_on_another_host(rig, site, slack, host):  # noqa: F811
    box = rig.host("box", projects=PROJECT)
    site.configure(slack={"channels": {"C1": {"host": host, "project": "app"}}})
    slack.connect(), rig.join(site, "desk", control=True)
    box.shut_down()
    thread = slack.mention("count 2")
    assert "That is kept" in slack.answers(thread, 1)[0]
    site.kill(), slack.connect(), box.start()
    assert slack.answers(thread, 2)[1] == "1 2"

    slack.say(USE_BASH, thread, files=[slack.file("note.txt", b"attached")])
    slack.click(slack.card(thread), "Allow")
    assert slack.answers(thread, 3)[2] == '"allow"'
    session = Session(box, f"slack-C1-{thread}")
    assert session.turns("user")[1]["attachments"][0]["size"] == len(b"attached")

    slack.say("gate go", thread)
    session.until_text("before")
    site.kill(), (box.work / "go").touch()
    [record] = site.state.glob("slack/*/slack-*.json")
    record.write_text("damaged")
    slack.connect()
    assert slack.answers(thread, 4)[3] == "before after"

    connected(site), box.shut_down()
    slack.say("regretted", thread)
    slack.answers(thread, 5), slack.say("!stop", thread)
    assert "Cancelled a kept message" in slack.answers(thread, 7)[5]
    box.start(), slack.say("count 1", thread)
    eventually(lambda: slack.answers(thread)[-1] == "1")
    assert len(prompts(box)) == 4 and slack.answers(thread).count("1 2") == 1
    assert not site.get("/sessions")["sessions"]


def test_another_hosts_request_is_announced_and_decided_in_slack(rig, site, slack):  # noqa: F811
    box = rig.host("box")
    site.configure(notify={"team": {"slack_channel": "C1"}})
    slack.messages["C1"] = []
    slack.connect(), rig.join(site, "desk", control=True)
    eventually(lambda: (site.state / "fleet/followed/box.json").exists())
    session = box.session(id="s")
    message = session.send(USE_BASH)
    [notice] = notices(slack, 1)
    assert "session box:s" in notice["text"]
    slack.click(slack.card(notice["ts"]), "Allow")
    assert json.loads(session.answer(message)["text"]) == "allow"
    site.kill(), slack.connect()
    slack.say("count 2", notice["ts"])
    assert slack.answers(notice["ts"], 1) == ["1 2"]
