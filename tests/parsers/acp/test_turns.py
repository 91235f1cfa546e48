"""The daemon with a scripted ACP agent: turns, approvals and stops, through kills."""

import json
import os
import select
import signal

import pytest

from tests.support.site import PATIENCE, counted, eventually, trace

MANNERS = [(), ("silent",), ("late",), ("one-at-a-time",)]
each_manner = pytest.mark.parametrize("manner", MANNERS, ids=lambda switches: "".join(switches))


@pytest.mark.slow
@each_manner
def test_a_turn_and_an_approval_outlive_the_daemon(site, manner):
    session = site.scripted_acp(*manner).start().session("acp")
    gate = site.work / "gate"
    first, second = session.send(f"gate {gate}"), session.send("ask")
    pid = session.until_text("before")["pid"]
    site.crash_and_start()
    gate.touch()
    assert session.answer(first)["text"] == "before after"

    approval = session.approval()
    site.crash_and_start()
    assert session.approval()["id"] == approval["id"]
    assert approval["description"]["subject"] == "make"
    session.decide(approval)
    assert session.answer(second)["text"] == "id-allow_once"
    assert session.ask("count 3")["text"] == counted(3)
    assert session.get()["pid"] == pid
    assert site.prompts_run(session) == [f"gate {gate}", "ask", "count 3"]
    assert [turn["role"] for turn in session.turns()] == ["user", "assistant"] * 3


@each_manner
def test_a_prompt_that_may_have_begun_is_not_sent_again(site, manner):
    session = site.scripted_acp(*manner).start().session("acp")
    assert session.ask("die")["status"] == "interrupted"
    assert session.ask("count 2")["text"] == counted(2)
    assert site.prompts_run(session) == ["die", "count 2"]


def send_to_a_frozen_agent(site, *switches, **settings):
    """The daemon is then killed, while the prompt lies in the agent's FIFO."""
    session = site.scripted_acp(*switches, **settings).start().session("acp")
    session.ask("count 1")
    os.kill(pid := session.get()["pid"], signal.SIGSTOP)
    message = session.send("count 2")
    [fifo] = session.directory.glob("runs/*/stdin")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    assert select.select([reader], [], [], PATIENCE)[0]
    site.kill()
    return session, message, pid, reader


@pytest.mark.slow
@pytest.mark.parametrize("has_arrived", [True, False])
def test_an_adopted_agent_gets_a_prompt_exactly_once(site, has_arrived):
    session, message, pid, reader = send_to_a_frozen_agent(site)
    if not has_arrived:
        assert b"count 2" in os.read(reader, 65536)
    os.close(reader)
    site.start()
    os.kill(pid, signal.SIGCONT)
    assert session.answer(message)["text"] == counted(2)
    assert session.ask("count 3")["text"] == counted(3)
    assert site.prompts_run(session) == ["count 1", "count 2", "count 3"]
    assert any("sending it again" in repair for repair in site.repairs()) != has_arrived


def test_a_lost_prompt_ends_in_doubt_if_the_agent_cannot_be_asked(site):
    session, message, pid, reader = send_to_a_frozen_agent(site, "silent")
    os.read(reader, 65536)
    os.close(reader)
    os.kill(pid, signal.SIGCONT)
    site.provider("acp", start_timeout="0.5s").start()
    assert session.answer(message)["status"] == "interrupted"
    assert site.prompts_run(session) == ["count 1"]


@pytest.mark.parametrize("manner", ["silent", "one-at-a-time"])
def test_an_agent_that_cannot_be_asked_is_not_taken_for_stalled(site, manner):
    site.scripted_acp(manner, stall_timeout="0.3s", approval_timeout="1.5s").start()
    session = site.session("acp")
    session.ask("count 1")
    # The approval's timeout is the clock that shows when several stall times have passed.
    other, message = site.session("acp"), session.send(f"work {site.work}/done")
    eventually(lambda: trace(session.get(), "tool_use"))
    assert other.ask("ask")["text"] == "id-reject_once"
    (site.work / "done").touch()
    assert session.answer(message)["status"] == "answered"


@pytest.mark.slow
def test_a_frozen_agent_is_found_out_during_a_tool_call(site):
    session = site.scripted_acp(stall_timeout="1s").start().session("acp")
    message = session.send(f"work {site.work}/never")
    os.kill(session.until(lambda now: trace(now, "tool_use"))["pid"], signal.SIGSTOP)
    assert "stalled" in session.answer(message)["error"]


def test_a_decision_selects_the_option_that_does_least(site):
    session = site.scripted_acp().start().session("acp")
    for kinds, decision, outcome, risk in [
        ("", "deny", "id-reject_once", ""),
        ("allow_always reject_once", "allow", "id-allow_always", "cannot allow it just once"),
        ("allow_once reject_always", "deny", "id-reject_always", "will remember a denial"),
        ("allow_once", "deny", "cancelled", ""),
        ("reject_once", "allow", "cancelled", "no way to allow"),
        ("", "allow_session", "id-allow_once", ""),
    ]:
        message = session.send(f"ask {kinds}")
        risks = (approval := session.approval())["description"].get("risks", [])
        assert [risk in text for text in risks] == [True] * bool(risk)
        session.decide(approval, decision, reason="not now" if decision == "deny" else None)
        turn = session.answer(message)
        assert turn["text"] == outcome
        warnings = ["reason for a denial" in event["text"] for event in trace(turn, "warning")]
        assert warnings == [True] * (decision == "deny")
    assert session.ask("ask")["text"] == "id-allow_once"  # The grant is ours, and not the agent's.


def test_a_stop_cancels_requests_and_never_looks_like_a_whole_answer(site):
    session = site.scripted_acp("hides-stops").start().session("acp")
    message = session.send("ask")
    session.approval()
    pid = session.get()["pid"]
    session.post("interrupt")
    turn = session.answer(message)
    assert (turn["status"], turn["text"]) == ("interrupted", "cancelled")
    assert session.ask("count 2")["status"] == "answered"
    assert session.get()["pid"] == pid


def test_every_ending_and_text_outside_a_turn(site):
    session = site.scripted_acp().start().session("acp")
    for reason, status, error in [
        ("max_tokens", "failed", "limit of tokens"),
        ("max_turn_requests", "failed", "limit of model requests"),
        ("refusal", "failed", "refused"),
        ("cancelled", "interrupted", ""),
        ("from_the_future", "answered", ""),
    ]:
        turn = session.ask(f"stop {reason}")
        assert (turn["status"], turn["text"]) == (status, "partial")
        assert error in turn.get("error", "")
    assert "from_the_future" in json.dumps(trace(turn, "warning"))

    session.ask(f"aside {site.work}/now")
    (site.work / "now").touch()
    eventually(lambda: session.turns()[-1]["text"] == "By the way.")
    assert not session.turns()[-1].get("message_ids")
    assert session.ask("count 2")["text"] == counted(2)


def test_ask_streams_from_an_agent_that_never_names_the_message_until_the_end(site):
    site.scripted_acp("silent").start()
    asking = site.spawn("ask", "--provider", "acp", f"gate {site.work}/gate")
    assert select.select([asking.stdout], [], [], PATIENCE)[0]
    (site.work / "gate").touch()
    assert asking.communicate(timeout=PATIENCE)[0] == b"before after\n"
