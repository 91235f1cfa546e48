"""`usage` by model, and by the days of whoever asks."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime

import pytest

from longwatch.store import Layout, spent
from longwatch.store.search import queries
from longwatch.store.search.indexer import Indexer
from tests.support.spending import spend


def tokens(layout, by, **filters):
    with contextlib.closing(Indexer(layout, pytest.fail)) as indexer:
        wanted = queries.UsageFilters(**filters)
        rows, _ = indexer.ask(lambda index: queries.usage(index, by, wanted), float("inf"))
    return {row.key: row.input_tokens for row in rows}


@pytest.mark.parametrize(
    "zone, day, start, end",
    [
        ("America/Los_Angeles", "2030-03-10", "2030-03-10T08:00Z", "2030-03-11T06:59:59Z"),
        ("America/Los_Angeles", "2030-11-03", "2030-11-03T07:00Z", "2030-11-04T07:59:59Z"),
        ("Asia/Katmandu", "2030-01-02", "2030-01-01T18:15Z", "2030-01-02T18:14:59Z"),
    ],
)
def test_a_day_runs_from_midnight_to_midnight_in_the_zone(tmp_path, zone, day, start, end):
    layout = Layout(tmp_path)
    first, last = (datetime.fromisoformat(text).timestamp() for text in (start, end))
    for power, at in enumerate((first - 1, first, last, last + 1)):
        spend(layout, "a", datetime.fromtimestamp(at, UTC), 10**power)
    assert list(tokens(layout, "day", tz=zone).values()) == [1, 110, 1000]
    assert tokens(layout, "day", tz=zone, since=day, until=day) == {day: 110}


def test_models_are_counted_after_a_removal_and_from_an_older_index(tmp_path):
    layout, now = Layout(tmp_path), datetime.now(UTC)
    for name, used, model in (("a", 1, "opus"), ("a", 10, ""), ("b", 100, "opus")):
        spend(layout, name, now, used, model=model)
    spent.remove_session(layout, "a", pytest.fail)
    with contextlib.closing(sqlite3.connect(tmp_path / "index.sqlite")) as db:
        db.executescript("CREATE TABLE turns (at); PRAGMA user_version = 1")
    assert tokens(layout, "model") == {"": 10, "opus": 101}


def test_the_terminal_has_its_own_days_with_a_daemon_or_without(site):
    spend(Layout(site.state), "a", datetime(2030, 1, 2, 3, tzinfo=UTC), 1)

    def day(zone, *flags):
        site.env["TZ"] = zone
        return json.loads(site.cli("usage", "--json", *flags).stdout)[0]["key"]

    assert day("America/Los_Angeles") == "2030-01-01" and day("UTC") == "2030-01-02"
    site.start()
    assert day("America/Los_Angeles") == day("UTC", "--tz", "America/Lima") == "2030-01-01"
    assert "'Mars' is not a zone" in site.cli("usage", "--tz", "Mars", ok=False).stderr
