"""What has been seen, and the filters by which the overview finds sessions."""

from tests.support.site import eventually


def listed(site, **filters):
    return [each["id"] for each in site.get("/sessions", order="recent", **filters)["sessions"]]


def test_a_turn_is_unseen_until_it_is_named_and_that_outlasts_a_crash(site):
    first, second = site.start().session(id="first"), site.session(id="second")
    earlier, later = first.ask("count 1"), first.ask("count 2")
    other = second.ask("die 3")
    assert listed(site, unseen=True) == ["second", "first"]

    site.http.post("/sessions/first/seen", json={"turn_id": earlier["id"]}).raise_for_status()
    assert first.get()["unseen"] == later["id"]
    before = first.get()["last_active"]
    site.http.post("/sessions/first/seen", json={"turn_id": later["id"]}).raise_for_status()
    first.ask("/model")
    assert first.get()["unseen"] == ""
    site.crash_and_start()
    assert listed(site, unseen=True) == ["second"]

    before, order = second.get()["last_active"], listed(site)
    turns = {"second": other["id"], "gone": "x"}
    site.http.post("/seen", json={"turns": turns}).raise_for_status()
    assert not listed(site, unseen=True)
    assert (second.get()["last_active"], listed(site)) == (before, order)
    assert site.http.post("/sessions/gone/seen", json={"turn_id": "x"}).status_code == 404

    second.ask("count 1")
    site.http.delete("/sessions/second").raise_for_status()
    assert site.session(id="second").get()["unseen"] == ""
    assert not listed(site, unseen=True)

    first.ask("count 3")
    site.shut_down()
    (site.state / "unseen.json").unlink()  # An earlier release wrote none.
    assert not listed(site.start(), unseen=True)
    checked = first.send("count 4", until={"command": "false", "rounds": 2})
    eventually(lambda: listed(site, unseen=True), f"the end of {checked}")
    assert first.get()["unseen"] == first.turns()[-1]["id"] and first.turns()[-1]["check"]


def test_filters_apply_in_the_daemon_and_a_queued_session_has_its_title(site):
    site.configure(pool={"max_agents": 1})
    (folder := site.work / "Café").mkdir()
    site.start().session(id="good", cwd=str(folder)).ask("Mend the login\ncount 1")
    site.session(id="bad").ask("die 3")
    busy, queued = site.session(id="busy"), site.session(id="queued")
    busy.send(f"gate {site.work}/go")
    busy.until_text("before")
    queued.send("Mend the export")

    assert queued.get()["title"] == "Mend the export"
    assert sorted(listed(site, active=True)) == ["busy", "queued"]
    assert listed(site, outcome="answered") == listed(site, folder=str(folder)) == ["good"]
    assert listed(site, outcome="interrupted") == ["bad"]
    assert sorted(listed(site, q="MEND")) == ["good", "queued"]
    assert listed(site, q="cafe log") == ["good"]
    assert listed(site, ids="good,bad,nobody,../bad", outcome="answered") == ["good"]
    assert listed(site, ids="") == []
    assert set(site.get("/folders")["recent"]) == {str(folder), str(site.work)}
