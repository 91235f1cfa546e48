"""Today's daemon opens a state directory that a release wrote. record.py says what is in it."""

import json
import tarfile
from decimal import Decimal
from pathlib import Path

import pytest

from tests.releases import observation, recorded
from tests.releases.observation import limited_to
from tests.support.site import Session

LASTING = ("title", "agent", "provider", "cwd", "source", "created_at", "usage", "agents")


@pytest.fixture
def shown(site, release):
    """Puts the directory in place, and returns what the release showed of it."""
    site.state.mkdir(0o700)
    with tarfile.open(recorded(release) / "state.tar.gz") as archive:
        archive.extractall(site.state, filter="fully_trusted")
    return json.loads((recorded(release) / "shown.json").read_text())


def assert_begins_with(released, today):
    assert released and limited_to(released, today[: len(released)]) == released


def test_history_reads_back_as_the_release_showed_it(site, shown):
    assert "Not now" in site.cli("show", "claude", "--json").stdout  # with no daemon
    site.start()
    assert {entry["id"] for entry in site.get("/sessions")["sessions"]} == set(shown["turns"])
    assert site.get("/status")["faults"] == {}
    for name, turns in shown["turns"].items():
        for turn in turns:
            for attachment in turn.get("attachments", ()):
                del attachment["abs_path"]  # the directory has moved
        assert_begins_with(turns, Session(site, name).turns())
    for name in ("claude", "codex"):
        lasting = {key: shown["sessions"][name][key] for key in LASTING}
        assert limited_to(lasting, Session(site, name).get()) == lasting

    assert_begins_with(shown["events"], observation.stored_events(Session(site, "claude")))
    (position, _), *rest = shown["events"][len(shown["events"]) // 2 :]
    with Session(site, "claude").events(position) as stream:  # a cursor that a client had kept
        assert_begins_with(rest, [list(next(stream)) for _ in rest])

    download = site.http.get(f"http://localhost{shown['upload']['url']}")
    assert download.content.decode() == shown["upload"]["content"]
    hits = json.loads(site.cli("search", "--json", "made.txt").stdout)
    assert '"claude"' in json.dumps(hits) and '"codex"' in json.dumps(hits)


def test_the_open_turn_ends_visibly_and_the_queue_is_held_and_runs_once(site, shown):
    session = Session(site.start(), "busy")
    cut = session.answer("open")
    assert (cut["text"], cut["status"], cut["truncated"]) == ("before", "interrupted", True)
    assert any(repair["session"] == "busy" for repair in site.logs("repair"))
    assert session.post("resume")["released"] == ["queued-1", "queued-2"]
    assert session.answer("queued-2")["status"] == "answered"

    outcomes = {
        "answered": "answered",
        "open": "interrupted",
        "cancelled": "cancelled",
        "queued-1": "answered",
        "queued-2": "answered",
    }
    site.crash_and_start()
    for message, outcome in outcomes.items():
        assert session.post("messages", id=message, text="Again")["status"] == outcome
    session.ask("Do more", attachments=[shown["upload"]["stored_name"]])
    assert site.prompts_run(session) == ["Do queued-1", "Do queued-2", "Do more"]
    (attachment,) = session.turns("user")[-1]["attachments"]
    assert Path(attachment["abs_path"]).read_text() == shown["upload"]["content"]
    assert len(session.turns("assistant")) == 5
    site.shut_down()
    site.cli("fsck")


def test_a_slack_thread_goes_on_with_no_repeat(site, slack, shown):
    thread, messages = shown["slack"]["thread"], shown["slack"]["messages"]["C1"]
    slack.messages["C1"] += messages
    slack._last_ts = int(Decimal(messages[-1]["ts"]) * 10**6)  # whatever this machine's clock says
    assert slack.answers(thread) == ["You said: first"]
    slack.connect()
    for message in list(messages):
        slack.announce("C1", message)  # as Slack does when it has missed an acknowledgement
    slack.say("third", thread)
    assert slack.answers(thread, 3) == ["You said: first", "You said: second", "You said: third"]
    assert site.prompts_run(Session(site, f"slack-C1-{thread}")) == ["third"]
