"""The agent's to-do list, and a stop that names what it is for."""

import json

import pytest

from longwatch.parsers import ConversationCleared, Done, ToolResult, ToolUse
from longwatch.parsers.acp.tool_calls import plan_fields
from longwatch.store import Layout, Store
from tests.support.site import Session


def todos(session):
    listed = session.site.get(f"/sessions/{session.id}/todos")["todos"]
    return [(todo["text"], todo["status"]) for todo in listed]


def call(session, name, **fields):
    session.ask(f"tool {name} {json.dumps(fields)}")
    return todos(session)


@pytest.mark.slow
def test_the_real_clis_keep_their_to_do_lists(site):
    with (site.home / ".codex/config.toml").open("a") as config:
        config.write("\n[tools.update_plan]\nenabled = true\n")
    tasks = {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}
    session = site.start().session("claude", settings={"env": tasks})
    assert todos(session) == []
    call(session, "TaskCreate", subject="Read", description="all of it")
    call(session, "TaskCreate", subject="Write", description="some of it")
    both = [("Read", "in_progress"), ("Write", "pending")]
    assert call(session, "TaskUpdate", taskId="1", status="in_progress") == both
    assert call(session, "TaskUpdate", taskId="7", status="completed") == both
    assert call(session, "TodoWrite", todos=[]) == both  # The CLI refuses it.
    call(session, "TaskUpdate", taskId="2", status="deleted")
    assert call(session, "TaskUpdate", taskId="1", status="completed") == [("Read", "completed")]
    assert call(session, "TaskCreate", subject="Next", description="a") == [("Next", "pending")]
    session.post("reset")
    assert todos(session) == []

    session = site.session("claude", settings={"env": tasks | {"CLAUDE_CODE_ENABLE_TASKS": "0"}})
    step = {"content": "Read", "status": "in_progress", "activeForm": "Reading"}
    assert call(session, "TodoWrite", todos=[step]) == both[:1]

    plan = [{"step": text, "status": status} for text, status in both]
    assert call(site.session("codex"), "update_plan", plan=plan) == both


def test_acp_plans_odd_lists_and_a_session_that_takes_an_old_name(site):
    def store(name, *events):
        with Store(Layout(site.state), name, agent_name="main", provider="acp/any") as opened:
            for event in (*events, Done()):
                opened.apply(event)
        return Session(site, name)

    def used(name, fields):
        return ToolUse("1", name, json.dumps(fields)), ToolResult("1", "")

    steps = [("Read\nit all", "completed"), ("Write", "in_progress"), ("Rest", "pending")]
    plan = used("plan", plan_fields([{"content": text, "status": s} for text, s in steps]))
    odd = [{"content": "x" * 2000, "status": ["?"]}, {"content": 3}, 4] + [{"content": "y"}] * 5000
    planned, cleared = store("planned", *plan), store("cleared", *plan, ConversationCleared())
    long = store("long", *used("todowrite", {"input": {"todos": odd}}))
    site.start()
    assert (todos(planned), todos(cleared)) == (steps, [])
    assert todos(long) == [("x" * 1000, "pending")] + [("y", "pending")] * 199
    site.cli("rm", "planned")
    again = site.session(id="planned")
    again.ask("count 900")
    assert todos(again) == []


def test_a_stop_that_names_its_target_ends_nothing_else(site):
    session = site.start().session()
    first, second = session.send("gate /never"), session.send("gate /never")
    snapshot = session.until(lambda snapshot: snapshot["partial_text"] and snapshot)
    assert snapshot["message_id"] == first
    assert session.post("interrupt", turn_id=snapshot["turn_id"])["stopped"]
    session.until(lambda now: now["message_id"] == second and now["partial_text"])
    for target in ("turn_id", "message_id"):
        assert not session.post("interrupt", **{target: snapshot[target]})["stopped"]
    assert session.status(second) == "running"
    assert session.try_post("interrupt", turn_id="a", all=True).status_code == 400
