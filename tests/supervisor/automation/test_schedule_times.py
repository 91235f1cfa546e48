"""When runs are due, and what is owed after a change of the clock. No daemon is needed."""

import json
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from longwatch.parsers.offers import Freedom
from longwatch.store.layout import is_id
from longwatch.supervisor.automation.schedules import planner, records
from longwatch.supervisor.automation.schedules.records import FILE, Record
from longwatch.supervisor.automation.schedules.schemas import NewSchedule
from longwatch.supervisor.automation.schedules.timing import timing_of
from longwatch.supervisor.config import zones
from longwatch.supervisor.errors import BadRequestError
from longwatch.supervisor.policy.standing import Level, Restraint, Standing
from longwatch.supervisor.service.messages.jobs import Job
from longwatch.supervisor.service.sessions import run_ids

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def added(now, catch_up=True, before=None, **when):
    request = NewSchedule(text="x", **{"tz": "UTC"} | when)
    timing = timing_of(request, now, before and before.timing)
    new = Record(
        name="job",
        timing=timing,
        job=Job(text="x"),
        catch_up=catch_up,
        since=now,
        through=now,
    )
    return planner.replacing(before, new) if before else new


def live_through(record, times):
    """Each run ends at once. It returns the record, and the due times that ran."""
    ran = []
    for now in times:
        if run := (record := planner.advance(record, now)).open_run:
            ran.append(run.due)
            record = record.with_attempt(status="answered")
    return record, ran


@pytest.mark.parametrize(
    ("day", "cron", "expected"),
    [
        # Berlin goes from 02:00 to 03:00 at 01:00 UTC in March, and back in October.
        ("2027-03-28", "30 2 * * *", ["01:00"]),
        ("2027-03-28", "0,30 2,3 * * *", ["01:00", "01:30"]),
        ("2027-03-28", "30 * * * *", ["00:30", "01:30", "02:30"]),
        ("2027-10-31", "30 2 * * *", ["00:30"]),
        ("2027-10-31", "30 3 * * *", ["02:30"]),
        ("2027-10-31", "30 * * * *", ["00:30", "01:30", "02:30"]),
        ("2027-10-31", "*/45 2 * * *", ["00:45", "01:00", "01:45"]),
    ],
)
def test_daylight_saving(day, cron, expected):
    start = utc(day) + MINUTE
    minutes = [start + n * MINUTE for n in range(175)]
    record, ran = live_through(added(start, cron=cron, tz="Europe/Berlin"), minutes)
    assert [f"{due:%H:%M}" for due in ran] == expected and not record.totals.missed
    for now in minutes:  # It may be added at any moment, in either pass of the repeated hour.
        first = next(planner.upcoming(added(now, cron=cron, tz="Europe/Berlin")))
        assert first == next((due for due in ran if due > now), first) and first > now


def test_an_interval_keeps_its_rhythm_when_late_when_added_again_and_through_daylight_saving():
    start = utc("2027-03-27T23:00:07")
    record = added(start + timedelta(seconds=0.4), every=3600, tz="Europe/Berlin")
    record, ran = live_through(record, [start + n * MINUTE for n in (59, 61, 150, 181)])
    record = added(start + 200 * MINUTE, before=record, every=3600, tz="Europe/Berlin")
    assert [*ran, next(planner.upcoming(record))] == [start + n * 60 * MINUTE for n in range(1, 5)]


@pytest.mark.parametrize(
    ("catch_up", "now", "runs", "missed"),
    [
        (True, "2027-01-05T09:00", ["2027-01-05T02:00"], 3),
        (False, "2027-01-05T09:00", [], 4),
        (False, "2027-01-02T02:00:59", ["2027-01-02T02:00"], 0),
        (False, "2027-01-02T02:01:01", [], 1),
        (True, "2127-01-01T01:00", ["2126-12-31T02:00"], planner.MAX_MISSED_COUNTED),
    ],
)
def test_an_absence_gives_at_most_one_run(catch_up, now, runs, missed):
    record = added(utc("2027-01-01T12:00"), catch_up, cron="0 2 * * *")
    record, ran = live_through(record, [utc(now)] * 2)
    assert (ran, record.totals.missed) == ([*map(utc, runs)], missed)
    assert next(planner.upcoming(record)) > utc(now)


def test_a_clock_that_was_years_ahead_does_not_end_the_schedule():
    times = ["2027-01-02T02:00", "2031-06-01T03:00", "2027-01-02T01:00", "2027-01-02T02:00"]
    record = added(utc("2027-01-01T12:00"), cron="@daily")
    _, ran = live_through(record, map(utc, [*times, "2027-01-03", "2031-06-01T03:00"]))
    assert ran == [*map(utc, ["2027-01-02", "2031-06-01", "2027-01-03"])]


@given(st.lists(st.tuples(st.integers(-200, 300), st.sampled_from("---ap")), max_size=80))
def test_no_time_runs_twice_however_the_clock_is_set(steps):
    now = utc("2027-01-01")
    record, ran = added(now, cron="*/20 * * * *"), []
    for minutes, action in steps:
        now += minutes * MINUTE
        if action == "a":
            record = added(now, before=record, cron="*/20 * * * *")
        elif action == "p":
            record = planner.resumed(replace(record, is_paused=True), now)
        record, more = live_through(record, [now])
        assert all(now - 20 * MINUTE < due <= now for due in more)
        ran += more
    assert len(ran) == len(set(ran))
    assert len(record.spent) <= planner.MAX_SPANS and len(record.runs) <= records.MAX_RUNS_KEPT


def test_a_pause_owes_nothing_and_a_single_run_within_it_is_noted():
    start, later = utc("2027-01-01T12:00"), utc("2027-01-09T12:00")
    for when, missed in (({"cron": "@daily"}, 0), ({"at": "13:00"}, 1)):
        paused, ran = live_through(replace(added(start, **when), is_paused=True), [later])
        record, more = live_through(planner.resumed(paused, later), [later])
        assert (ran + more, record.totals.missed) == ([], missed)


def test_what_a_long_run_makes_us_skip_does_not_push_it_out_of_the_history():
    now = utc("2027-01-01")
    record = added(now, every=60)
    for minutes in [1] * 100 + [2] * 100:
        record = planner.advance(record, now := now + minutes * MINUTE)
    assert len(record.runs) == records.MAX_RUNS_KEPT
    assert record.open_run.due == utc("2027-01-01T00:01")
    assert (record.totals.runs, record.totals.skipped, record.totals.missed) == (1, 199, 100)


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("9:30", "2027-01-02T08:30"),
        ("21:30", "2027-01-01T20:30"),
        ("2027-07-01 21:30", "2027-07-01T19:30"),
        ("2027-07-01T21:30:00.2-05:00", "2027-07-02T02:30:01"),
    ],
)
def test_a_single_time(at, expected):
    record = added(utc("2027-01-01T12:00"), at=at, tz="Europe/Berlin")
    assert [*islice(planner.upcoming(record), 3)] == [utc(expected)]


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ({}, "exactly one"),
        ({"cron": "@daily", "every": 5}, "exactly one"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": " "}, "five fields"),
        ({"cron": "@reboot"}, "known are @hourly"),
        ({"cron": "0 0 * * 1#2/2"}, "bad"),
        ({"cron": "0 0 30 2 *"}, "never due"),
        ({"cron": "0 0 32 2 *"}, "bad day"),
        ({"cron": "0 0 30 13 *"}, "bad month"),
        ({"cron": "0 0 */31 2 mon#2"}, "never due"),
        ({"at": "2027-01-01 11:59"}, "in the past"),
        ({"at": "25:00"}, "not a time"),
        ({"at": "9999-12-31T23:59-12:00"}, "not a time"),
        ({"at": "2027-03-28 02:30", "tz": "Europe/Berlin"}, "clocks go forward"),
        *(
            ({"every": 5, "tz": z}, "no time zone")
            for z in ("Mars/X", "Europe", "../x", "zone.tab")
        ),
    ],
)
def test_what_is_refused(when, reason):
    with pytest.raises(BadRequestError, match=reason):
        added(utc("2027-01-01T12:00"), **when)


def test_names_that_look_alike_give_different_ids():
    names = ["a.b", "a-b", "a_b", "a..b", "x" * 128, "x" * 127 + "y"]
    ids = [records.ids_for_due(name, utc("2027-01-01")) for name in names]
    ids += [records.ids_for_request(name, key) for name in names for key in ("1", "2" * 200)]
    assert len({i.session for i in ids}) == len({i.message for i in ids}) == len(ids)
    assert all(is_id(f"{i.session}-failed") and "." not in i.session for i in ids)
    assert all(len(i.message) <= 200 and run_ids.MESSAGE_ID.fullmatch(i.message) for i in ids)
    assert all(run_ids.SESSION_ID.fullmatch(i.session) for i in ids)


def test_the_local_zone_is_found_by_name(monkeypatch, tmp_path):
    (tmp_path / "localtime").symlink_to(tmp_path / "zoneinfo.default/Asia/Tokyo")
    monkeypatch.setattr(zones, "LOCALTIME", str(tmp_path / "localtime"))
    monkeypatch.delenv("TZ", raising=False)
    assert zones.local_zone_name() == "Asia/Tokyo"
    monkeypatch.setenv("TZ", ":America/Lima")
    assert zones.local_zone_name() == "America/Lima"
    monkeypatch.setattr(zones.time, "timezone", 0)
    monkeypatch.setattr(zones.time, "daylight", 0)
    monkeypatch.setenv("TZ", "UTC0")
    assert zones.local_zone_name() == "UTC"
    monkeypatch.setenv("TZ", "Nope/x")
    with pytest.raises(BadRequestError, match="Nope/x"):
        zones.local_zone_name()
    monkeypatch.setenv("TZ", "XST-3")
    monkeypatch.setattr(zones.time, "timezone", -10800)
    with pytest.raises(BadRequestError, match="--tz"):
        zones.local_zone_name()


def test_a_schedule_of_version_1_keeps_what_bound_its_author(tmp_path):
    """The arrays are as 63275e3 wrote them for an agent, and for a run that a person asked for."""
    own = ["deny", ["plan", 0], ["read-only", 0]]
    fields = {"version": 1, "name": "s", "timing": {"tz": "UTC", "cron": "0 2 * * *"}}
    fields |= {
        "job": {"text": "x"},
        "since": "2027-01-01T00:00:00Z",
        "through": "2027-01-01T00:00:00Z",
    }
    fields |= {"author": ["an agent", [own], "parent"], "starter": ["", [], ""]}
    (path := tmp_path / "s.json").write_text(json.dumps(fields))
    levels = Level("plan", Freedom.READS), Level("read-only", Freedom.READS)
    bound = Restraint("an agent", (Standing({"approvals": "deny"}, *levels),), "parent")
    for _ in range(2):
        record = FILE.read(path)
        assert (record.author, record.starter) == (bound, Restraint())
        FILE.write(path, record)
