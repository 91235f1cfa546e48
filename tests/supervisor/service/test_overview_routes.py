"""What the overview needs of the daemon: what was seen, filters, and a start that is whole."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import Session, eventually
from tests.support.terminal import CTRL_C, CTRL_D, Terminal


def listed(site, **filters):
    return [each["id"] for each in site.get("/sessions", order="recent", **filters)["sessions"]]


@pytest.mark.slow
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


@pytest.mark.slow
def test_what_the_terminal_has_shown_is_seen(site):
    def unseen():
        return sorted(listed(site, unseen=True))

    site.start().cli("ask", "-s", "script", "count 1")
    site.cli("ask", "-s", "failed-script", "die 3", ok=False)
    assert Terminal(site, "ask", "-s", "watched", "die 3").exit_status() == 1
    stopped = Terminal(site, "ask", "-s", "stopped", "gate never").sees("before")
    assert stopped.type(CTRL_C).exit_status() == 130
    site.cli("ask", "-s", "detached", "--detach", "count 1")
    site.cli("wait", "detached")
    assert unseen() == ["detached", "failed-script"]

    chat = Terminal(site, "chat", "detached")
    eventually(lambda: chat.screen and unseen() == ["failed-script"])
    chat.type("count 5\r").sees("4 5")
    eventually(lambda: len(Session(site, "detached").turns()) == 4 and len(unseen()) == 1)
    assert chat.type(CTRL_D).exit_status() == 0


def test_a_start_makes_a_session_with_its_message_or_nothing(site):
    def start(**message):
        session = {"id": "one", "cwd": str(site.work)}
        return site.http.post("/start", json={"session": session, "message": {"id": "m"} | message})

    staged = site.start().http.post("/uploads?name=a.txt", content=b"text").json()
    assert start(text=" ").status_code == start(text="/model a b c").status_code == 400
    assert start(text="count 1", attachments=[staged, "lost.txt"]).status_code == 404
    assert not listed(site)
    with ThreadPoolExecutor() as pool:
        repeats = pool.map(lambda _: start(text="count 1", attachments=[staged]), range(3))
    assert [response.status_code for response in repeats] == [201] * 3
    (session := Session(site, "one")).answer("m")
    assert [turn["attachments"][0]["name"] for turn in session.turns("user")] == ["a.txt"]
    assert not list((site.state / "staged").iterdir())
    assert start(text="count 2", id="another").status_code == 409
