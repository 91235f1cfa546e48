import json
import os
import signal
import time

import pytest

from tests.support.site import eventually, trace


def stop(session, **body):
    started = time.monotonic()
    result = session.post("interrupt", **body)
    assert time.monotonic() - started < 5
    return result


def sleepers(site):
    return [pid for pid, argv in site.commands().items() if argv == ["sleep", "903"]]


@pytest.mark.slow
@pytest.mark.parametrize("state", ["streaming", "in a tool", "waiting", "silent", "frozen"])
def test_stop_ends_the_turn_and_keeps_the_text_and_the_conversation(site, cli, state):
    site.provider(cli, approvals="allow" if state == "in a tool" else "ask")
    session = site.start().session(cli)
    session.ask("say first")
    pid = session.get()["pid"]
    prompts = {"in a tool": "run sleep 903; touch x", "waiting": "run touch x", "silent": "hang"}
    message = session.send(prompts.get(state, "count 1000 30"))
    if state == "in a tool":
        eventually(lambda: sleepers(site))
    elif state == "waiting":
        session.approval()
    elif state == "silent":
        eventually(lambda: len(session.turns("user")) == 2)
    else:
        session.until_text("1 2 3")
    if state == "frozen":
        os.kill(pid, signal.SIGSTOP)

    assert stop(session, by="tester")["stopped"]
    snapshot, turn = session.get(), session.turns()[-1]
    assert (snapshot["state"], snapshot["approvals"]) == ("idle", [])
    assert snapshot["pid"] == (None if state == "frozen" else pid)
    assert (turn["status"], turn["error"]) == ("interrupted", "stopped by tester")
    assert turn["message_ids"] == [message]
    assert turn["text"].startswith("1 2 3" if state in ("streaming", "frozen") else "")
    eventually(lambda: not sleepers(site))
    assert json.loads(session.ask("recall")["text"])[:2] == ["user: say first", "assistant: first"]
    assert not (site.work / "x").exists()


def test_stop_while_the_agent_starts(site, cli):
    session = site.start().session(cli)
    message = session.send("count 1000 30")
    assert stop(session)["stopped"] and session.get()["state"] == "idle"
    assert session.status(message) in ("cancelled", "interrupted")
    assert session.ask("say next")["text"] == "next"


@pytest.mark.slow
def test_stop_ends_an_agent_that_ignores_interrupts_and_sigterm(site):
    session = site.start().session()
    session.send("deaf")
    session.until_text("going deaf")
    assert stop(session)["stopped"] and session.turns()[-1]["text"] == "going deaf"
    assert session.ask("next")["status"] == "answered"


def test_stop_with_nothing_running_changes_nothing(site):
    session = site.start().session()
    assert stop(session) == {"stopped": False, "cancelled": []} and session.turns() == []


def test_stop_leaves_the_queue_unless_asked_and_one_message_can_be_cancelled(site):
    session = site.start().session()
    first, second, third, fourth = (session.send(f"gate /never/{n}") for n in range(4))
    session.until_text("before")
    site.cli("stop", session.id, "--message", third)
    assert (
        "this one is running" in site.cli("stop", session.id, "--message", first, ok=False).stderr
    )
    stop(session)
    session.until_text("before")
    assert stop(session, all=True)["cancelled"] == [fourth]
    statuses = [session.status(message) for message in (first, second, third, fourth)]
    assert statuses == ["interrupted", "interrupted", "cancelled", "cancelled"]
    assert site.prompts_run(session) == ["gate /never/0", "gate /never/1"]


def test_a_steering_message_joins_the_running_turn(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    first = session.send("run while [ ! -e go ]; do sleep 0.05; done")
    session.until(lambda snapshot: trace(snapshot, "approval_closed"))
    later, steering = session.send("say later"), session.send("say steered", mode="steer")
    (spool,) = session.directory.glob("runs/*/stdout")
    eventually(
        lambda: spool.read_text().count('"state":"queued"') == 2 or '"steer:' in spool.read_text()
    )
    site.crash_and_start()
    (site.work / "go").touch()
    turn = session.answer(steering)
    assert turn["message_ids"] == [first, steering] and turn["text"].endswith("steered")
    assert session.answer(later)["text"] == "later"
    assert len(session.turns("user")) == 3


def test_a_steering_message_that_a_stop_overtakes_is_answered_afterwards(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    first = session.send("run sleep 903")
    eventually(lambda: sleepers(site))
    steering = session.send("say steered", mode="steer")
    eventually(lambda: session.status(steering) == "running")
    stop(session)
    assert session.answer(first)["message_ids"] == [first]
    assert session.answer(steering)["text"] == "steered"


def test_steering_an_idle_session_is_an_ordinary_turn(site, cli):
    assert site.start().session(cli).ask("say hi", mode="steer")["text"] == "hi"


@pytest.mark.slow
def test_a_stall_is_reported_and_ended_and_the_session_resumes(site, cli):
    session = site.provider(cli, stall_timeout="2s").start().session(cli)
    turn = session.ask("hang")
    assert turn["status"] == "failed" and "silent for 2s" in turn["error"]
    assert any("stalled" in repair for repair in site.repairs())
    assert session.ask("say next")["text"] == "next"


@pytest.mark.slow
def test_a_long_approval_and_a_long_tool_call_are_no_stall(site, cli):
    session = site.provider(cli, stall_timeout="1500ms").start().session(cli)
    message, approval = session.send("run sleep 4; touch done"), session.approval()
    (spool,) = session.directory.glob("runs/*/stdout")
    eventually(lambda: spool.read_text().count("probe:alive") >= 2)
    session.decide(approval)
    assert session.answer(message)["status"] == "answered" and (site.work / "done").exists()


@pytest.mark.slow
def test_a_cli_that_freezes_in_a_tool_call_is_a_stall(site, cli):
    session = site.provider(cli, stall_timeout="1500ms", approvals="allow").start().session(cli)
    message = session.send("run sleep 903")
    eventually(lambda: sleepers(site))
    os.kill(session.get()["pid"], signal.SIGSTOP)
    assert "stalled" in session.answer(message)["error"] and not sleepers(site)
