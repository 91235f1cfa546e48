"""Turns are numbered and found without reading the whole conversation again."""

import psutil
import pytest

from longwatch.store import Layout, history, tally
from tests.support.long_history import exchanges, start_with


@pytest.mark.slow
def test_any_page_is_numbered_at_a_cost_that_does_not_grow(site):
    session = start_with(site, exchanges(1, 3000))
    path, conversation = f"{session.path}/turns", session.directory / "conversation.jsonl"

    def numbers(**query):
        turns = site.get(path, count=True, limit=4, **query)["turns"]
        return {turn["id"]: turn["number"] for turn in turns if "number" in turn}

    assert numbers(order="newest") == {"a3000": 3000, "a2999": 2999}
    middle, later = (site.get(f"{path}/{turn}") for turn in ("a1500", "q1501"))
    assert (middle["number"], later["number"]) == (1500, None)
    site.cli("search", "anything")  # Once the index is built, nothing else reads the file.
    daemon = psutil.Process(site.daemon.pid)
    # A session is opened behind a request's back, which would be counted only some of the time.
    with session.events():
        session.get()
        before = daemon.io_counters().read_chars
        assert numbers(after=middle["cursor"]) == {"a1500": 1500, "a1501": 1501}
        assert numbers(after=middle["cursor"], order="newest") == {"a1499": 1499, "a1498": 1498}
        read = daemon.io_counters().read_chars - before
    assert read < 3 * tally.STRETCH_BYTES
    assert conversation.stat().st_size > 18 * tally.STRETCH_BYTES
    assert numbers(after=middle["cursor"], before=later["cursor"]) == {"a1500": 1500}
    assert site.http.get(f"{path}/unknown").status_code == 404

    site.shut_down()
    header, _, _, *rest = conversation.read_bytes().splitlines(keepends=True)
    conversation.write_bytes(b"".join([header, *rest]))  # A repair may drop lines.
    assert history.count_answers(Layout(site.state), "long") == 2999
    (session.directory / "outlines" / tally.FILE_NAME).write_text("spoilt")
    assert history.count_answers(Layout(site.state), "long") == 2999
