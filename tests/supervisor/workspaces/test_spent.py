"""What a removed session spent stays in `usage`, exactly once."""

import contextlib
import errno
import json
import shutil
from datetime import UTC, datetime

import pytest

from longwatch.parsers import Done, TextDelta, Usage
from longwatch.store import Layout, Store, disk, spent
from longwatch.store.search import queries
from longwatch.store.search.indexer import Indexer
from tests.support.disks import fill, mounted
from tests.support.site import eventually

GROUPINGS = ("day", "project", "provider", "session")


def write(layout, name, tokens, cost=0.5, day=1, source="cli"):
    def now():
        return datetime(2030, 1, day, 12, tzinfo=UTC)

    with Store(layout, name, agent_name="main", provider="claude/work", now=now) as store:
        store.append_user_turn("user", source, "secret prompt")
        for event in (TextDelta("secret answer"), Usage(tokens, 1, cost_usd=cost), Done()):
            store.apply(event)


def report(layout, **filters):
    def ask(index):
        return {by: queries.usage(index, by, queries.UsageFilters(**filters)) for by in GROUPINGS}

    with contextlib.closing(Indexer(layout, pytest.fail)) as indexer:
        return indexer.ask(ask, float("inf"))[0]


def tokens(layout):
    return {row.key: row.input_tokens for row in report(layout)["session"]}


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path / "state")
    write(layout, "a", 1), write(layout, "a", 10, None, day=2, source="slack")
    write(layout, "b", 100)
    return layout


def test_every_report_is_the_same_after_a_removal_and_with_a_new_index(layout):
    filters = [{}, {"source": "slack"}, {"since": "2030-01-02"}, {"provider": "work"}]
    before = [report(layout, **wanted) for wanted in filters]
    spent.remove_session(layout, "a", pytest.fail)
    assert layout.session_ids() == ["b"] and "secret" not in layout.spent.read_text()
    assert [report(layout, **wanted) for wanted in filters] == before
    (layout.root / "index.sqlite").unlink()
    assert [report(layout, **wanted) for wanted in filters] == before


def test_a_turn_counts_once_after_a_kill_a_restored_copy_or_a_namesake(layout, monkeypatch):
    shutil.copytree(layout.session("a"), layout.root / "copy")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(disk, "remove_tree", lambda _: exit())
        spent.remove_session(layout, "a", pytest.fail)
    assert tokens(layout) == {"a": 11, "b": 100}
    write(layout, "a", 1000)
    spent.remove_session(layout, "a", pytest.fail)
    assert tokens(layout) == {"a": 1011, "b": 100}
    (layout.root / "copy").rename(layout.session("a"))
    assert tokens(layout) == {"a": 1011, "b": 100}
    spent.remove_session(layout, "a", pytest.fail)
    write(layout, "a", 10_000)
    assert tokens(layout) == {"a": 11_011, "b": 100}


def test_damage_costs_only_the_lines_that_it_hit(layout):
    layout.meta("a").write_text("{")
    with layout.conversation("a").open("a") as file:
        file.write("rubbish\n")
    spent.remove_session(layout, "a", pytest.fail)
    assert tokens(layout) == {"a": 11, "b": 100}
    _, first, _ = layout.spent.read_text().splitlines()
    layout.spent.write_text(f"no header\n{first}\nrubbish\ntorn")
    assert tokens(layout) == {"a": 1, "b": 100}
    repairs = []
    spent.remove_session(layout, "b", repairs.append)
    assert tokens(layout) == {"a": 1, "b": 100} and "new header" in repairs[0].action
    layout.spent.unlink()
    assert tokens(layout) == {}


def test_a_spend_that_cannot_be_kept_is_reported(layout, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(disk, "write_all", refuse)
    repairs = []
    spent.remove_session(layout, "a", repairs.append)
    assert layout.session_ids() == ["b"] and "No space left" in repairs[0].fault


def test_removal_on_a_full_disk_makes_room_for_the_spend(site):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        write(layout := Layout(point / "state"), "a", 7)
        site.configure(state_dir=str(layout.root)).start()
        fill(point)
        assert site.http.delete("/sessions/a").status_code == 204
        (point / "filler").unlink()
        assert site.get("/usage")["rows"][0]["input_tokens"] == 7


def test_retention_keeps_the_spend_and_the_name_is_short_for_no_other(site):
    layout = Layout(site.state)
    write(layout, "bui", 7)
    site.configure(retention="1ms").start()
    eventually(lambda: not layout.session_ids())
    site.shut_down()
    write(layout, "build", 100)
    result = site.cli("usage", "--json", "-s", "bui")
    assert json.loads(result.stdout)[0]["input_tokens"] == 7 and not result.stderr
