"""The daily limits, and a person's place ahead of a backlog."""

from tests.supervisor.recovery.helpers import keep_notices, paused


def test_the_daily_limit_pauses_all_work_that_no_person_waits_on(site):
    notices = keep_notices(site)
    site.configure(limits={"daily_tokens": 1}).start()
    spender, later, person = site.session("claude"), site.session(), site.session()
    spender.send("say one"), spender.send("say two")
    assert paused(spender)["paused"]["cause"] == "daily_limit"
    site.crash_and_start()
    later.send("count 1")
    assert "daily limit on spending" in paused(later)["blocked"]
    assert "work stays paused, because the daily limit" in site.cli("resume").stderr
    assert " of 1 tokens used today" in site.health("pauses")[0]

    person.send("count 1", attended=True, until={"command": "false", "rounds": 2})
    assert person.finished()["last_status"] == "failed" and len(person.turns("assistant")) == 2
    assert [notice["outcome"] for notice in notices(3)].count("paused") == 1

    site.configure(limits={"daily_tokens": 10**9}).crash_and_start()
    assert spender.finished()["last_status"] == later.finished()["last_status"] == "answered"


def test_a_person_gets_the_next_slot_before_any_backlog(site):
    site.configure(pool={"max_agents": 1}).start()
    busy, waiting, person = site.session(), site.session(), site.session()
    busy.send(f"gate {site.work / 'gate'}"), busy.send("count 1"), busy.until_text("before")
    waiting.send("count 2"), waiting.until(lambda now: now["place"] == 1)
    person.send("count 3", attended=True), person.until(lambda now: now["place"] == 1)
    (site.work / "gate").touch()
    ends = [
        (session.finished(), session.turns()[-1]["ts"])[1] for session in (person, waiting, busy)
    ]
    assert ends == sorted(ends)


def test_a_person_keeps_their_place_through_a_pause(site):
    site.configure(pool={"max_agents": 1}).start().trouble(3600)
    sessions = [site.session() for _ in range(4)]
    for session in sessions:
        session.send("count 1", attended=session is sessions[-1]), paused(session)
    site.trouble(0), site.post("/resume")
    ends = [(session.finished(), session.turns()[-1]["ts"])[1] for session in sessions]
    assert ends[0] < ends[3] < ends[1] < ends[2]
