"""The daemon remembers the order of the sessions, and must still get it right."""

import shutil

import pytest

from longwatch.store import Layout, Store
from longwatch.supervisor.service.sessions.listing_cache import RECHECKED
from tests.support.site import Session


@pytest.mark.slow
def test_the_order_follows_messages_removals_and_other_writers(site):
    model = site.start().session(id="model")
    model.ask("hi")
    site.shut_down()
    for number in range(2 * RECHECKED + 1):
        shutil.copytree(model.directory, model.directory.with_name(f"s{number}"))

    def newest():
        return [item["id"] for item in site.get("/sessions", order="recent", limit=2)["sessions"]]

    site.start()
    for name in ("s700", "s3", "s1000"):
        newest()
        Session(site, name).ask("again")
        assert newest()[0] == name
    site.session(id="new")
    assert newest() == ["new", "s1000"]
    site.http.delete("/sessions/s1000").raise_for_status()
    assert newest() == ["new", "s3"]
    assert site.get("/status")["counts"]["sessions"] == 2 * RECHECKED + 2

    with Store(Layout(site.state), "s42") as store:
        store.append_user_turn("user", "script", "behind the daemon's back")
    assert ["s42", "new"] in [newest() for _ in range(3)]
