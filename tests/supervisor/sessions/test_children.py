"""Agents that start other sessions, and wait for them."""

from longwatch.supervisor.sessions.pool import Pool
from tests.support.as_an_agent import as_its_agent, statuses


def test_an_agent_in_a_full_pool_can_wait_for_its_child_and_for_any_other(site):
    site.configure(pool={"max_agents": 1}).start()
    parent, other = site.session(), site.session()
    parent.send(f"gate {site.root / 'never'}")
    parent.until_text("before")
    other.send("hello")
    assert site.post("/wait", sessions=[other.id], timeout=0.2)["outcome"] == "timeout"

    answers = as_its_agent(
        parent,
        ("POST", "/sessions", {"id": "child", "cwd": str(site.work)}),
        ("POST", "/sessions/child/messages", {"text": "hello"}),
        ("POST", "/wait", {"sessions": [other.id, "child"]}),
        ("POST", "/wait", {"sessions": [parent.id]}),
    )
    assert statuses(answers) == [201, 202, 200, 409]
    child = site.get("/sessions/child")
    assert (child["parent"], child["last_status"]) == (parent.id, "answered")
    assert other.get()["last_status"] == "answered" and not other.get()["parent"]
    assert parent.get()["state"] == "running"


def test_a_slot_is_lent_to_one_session_at_a_time_and_down_a_chain():
    pool = Pool(1, lambda session: None)
    pool.acquire("parent")
    with pool.lending("parent", "a"), pool.lending("parent", "b"), pool.lending("a", "below"):
        for session in ("stranger", "a", "b", "below"):
            pool.acquire(session)
        slots = [pool.slot_of(session) for session in ("stranger", "a", "b", "below")]
        assert slots == ["awaited", "held", "awaited", "held"]
        pool.release("below")
        pool.set_idle("a", True)
        assert [pool.slot_of("a"), pool.slot_of("b")] == ["wanted back", "held"]
        pool.release("a")
        pool.release("b")
    assert pool.slot_of("stranger") == "awaited"


def test_borrowers_that_stay_for_their_background_work_do_not_pile_up():
    pool = Pool(1, lambda session: None)
    pool.acquire("parent")
    for child in "abcd":
        with pool.lending("parent", child):
            pool.acquire(child)
        if pool.slot_of(child) == "held":
            pool.set_idle(child, True)
            pool.set_idle(child, False)
    assert [pool.slot_of(child) for child in "abcd"] == ["held", "held", "awaited", "awaited"]


def test_a_message_that_never_ran_does_not_pass_for_the_answer_before_it(site):
    session = site.configure(pool={"max_agents": 1}).start().session()
    session.ask("hello")
    site.session().send(f"gate {site.root / 'never'}")
    session.until(lambda snapshot: not snapshot["pid"])
    site.http.delete(f"{session.path}/messages/{session.send('more')}")
    site.cli("wait", session.id, ok=False)
    assert session.get()["last_status"] == "cancelled"


def test_wait_answers_for_any_session_or_for_one_that_needs_a_person(site):
    site.start()
    asking, idle = site.session(), site.session()
    asking.send('use Bash {"command": "make"}')
    both = [asking.id, idle.id]
    assert site.post("/wait", sessions=both, no_input=True)["outcome"] == "waiting"
    assert site.post("/wait", sessions=both, any=True)["outcome"] == "finished"
    assert site.post("/wait", sessions=both, timeout=0)["outcome"] == "timeout"
    assert site.http.post("/wait", json={"sessions": ["nobody"]}).status_code == 404
