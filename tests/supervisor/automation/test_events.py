"""The one stream of all sessions' events."""

import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest

from longwatch.store import Layout, journal
from longwatch.store.journal import ExpiredError, Journal, Position, SessionEvent
from longwatch.store.jsonl import header
from longwatch.store.records import utc_now
from tests.supervisor.automation.stream import all_events, told

USE_BASH = 'use Bash {"command": "make"}'


@pytest.mark.slow
def test_it_tells_each_turn_and_each_wait_once_and_resumes_through_kills(site):
    site.provider("trusted", **site.settings["providers"]["quick"], approvals="allow").start()
    asking, trusted = site.session(), site.session("trusted")
    with all_events(site) as events:
        start, ready = next(events)
        message = asking.send(USE_BASH)
        seen, waiting = next(events)
    approval = asking.approval()
    assert ready == {"type": "ready"}
    assert (waiting["type"], waiting["session"]) == ("waiting", asking.id)
    assert waiting["approval_id"] == approval["id"]

    site.crash_and_start()
    turns = [trusted.ask(USE_BASH), trusted.ask("die 1")]
    asking.decide(approval)
    turns.append(asking.answer(message))
    site.crash_and_start()
    rest = told(site, seen)
    assert [(e["type"], e["turn_id"], e["status"]) for _, e in rest] == [
        ("turn_ended", turn["id"], turn["status"]) for turn in turns
    ]
    assert rest[-1][1]["message_ids"] == [message] and rest[-1][1]["final"]
    assert told(site, start) == told(site) == [(seen, waiting), *rest]


def test_a_turn_that_a_crash_kept_from_the_journal_is_told_at_the_next_boot(site):
    session = site.start().session()
    session.ask("first")
    session.ask("second")
    site.kill()
    (segment,) = (site.state / "events").iterdir()
    whole = segment.read_bytes()
    segment.write_bytes(whole[: whole.rindex(b"\n", 0, -1) + 30])
    site.start()
    assert [e["turn_id"] for _, e in told(site)] == [t["id"] for t in session.turns("assistant")]


def test_an_id_that_is_not_kept_is_told_so_and_sessions_go_on(site):
    session = site.start().session()
    session.ask("first")
    ((seen, _),) = told(site)
    shutil.rmtree(site.state / "events")
    (site.state / "events").touch()
    turn = session.ask("second")
    gone = site.http.get("/events", params={"after": seen})
    assert (gone.status_code, gone.json()["code"]) == (410, "gone")
    assert site.http.get("/events", params={"after": "../1-2"}).status_code == 400
    assert [event["turn_id"] for _, event in told(site)] == [turn["id"]]
    assert any("events" in repair for repair in site.repairs())


@pytest.fixture
def clock(monkeypatch):
    times = [utc_now()]
    monkeypatch.setattr(journal, "utc_now", lambda: times[-1])
    monkeypatch.setattr(header, "datetime", SimpleNamespace(now=lambda zone: times[-1]))
    return times


def event(key, at):
    return SessionEvent(type="turn_ended", key=str(key), at=at, session="s")


def test_events_are_kept_for_seven_days_and_no_expired_one_is_told_again(tmp_path, clock):
    kept, positions = Journal(Layout(tmp_path), print), []
    for day in range(12):
        kept.add(event(day, clock[-1]))
        positions.append(kept.end)
        clock.append(clock[-1] + timedelta(days=1))
    kept.add_if_missing(event(0, clock[0]))
    kept.add_if_missing(event(11, clock[11]))
    keys = [int(found.key) for _, found in kept.read(Position(), 100)[0]]
    assert keys == list(range(3, 12))
    page, onward = kept.read(positions[3], 2)
    assert [found.key for _, found in page] == ["4", "5"] and onward == positions[5]
    with pytest.raises(ExpiredError):
        kept.read(positions[1], 100)


def test_a_damaged_line_is_reported_once_and_passed_over(tmp_path):
    repairs = []
    kept = Journal(Layout(tmp_path), repairs.append)
    for key in range(3):
        kept.add(event(key, utc_now()))
    (segment,) = (tmp_path / "events").iterdir()
    segment.write_bytes(segment.read_bytes().replace(b'"key":"1"', b'"key":!1!'))
    for _ in range(2):
        assert [found.key for _, found in kept.read(Position(), 9)[0]] == ["0", "2"]
    assert len(repairs) == 1 and "line 3" in repairs[0].fault


def test_a_screen_is_told_which_summaries_changed_and_not_that_one_was_read(site):
    quiet, renamed = site.start().session(), site.session()
    with site.http.stream("GET", "/events", params={"changes": True}) as response:
        lines = (line for line in response.iter_lines() if line.startswith("data: "))
        events = (json.loads(line.removeprefix("data: ")) for line in lines)
        named = (event["sessions"] for event in events if event.get("sessions"))
        quiet.get()
        site.http.patch(renamed.path, json={"title": "new"})
        assert next(named) == [renamed.id]
        made = site.session()
        assert next(named) == [made.id]
        site.http.delete(quiet.path)
        assert next(named) == [quiet.id]
