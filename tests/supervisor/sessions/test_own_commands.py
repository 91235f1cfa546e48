"""Commands, background work and the order of steered messages."""

import json

import pytest

from tests.supervisor.sessions.asking import choose, chosen, refusal
from tests.support.site import eventually, is_alive


def test_a_command_waits_its_turn_needs_no_agent_and_runs_once(site):
    session = site.start().session(settings={"permission_mode": "acceptEdits"})
    assert "large, small, or any other" in session.ask("/model")["text"]
    assert session.ask("/plan", id="first")["source"] == "longwatch"
    assert session.get()["pid"] is None

    session.send(f"gate {site.root / 'open'}")
    session.until_text("before")
    texts = ["chosen", "/model small", " /plan  off\n", "chosen"]
    sent = [session.send(text, mode="steer" if "model" in text else "queue") for text in texts]
    site.crash_and_start()
    (site.root / "open").touch()
    assert [session.answer(message)["text"] for message in sent] == [
        '["default", "plan"]',
        "The model is now `small`.",
        "Plan mode is off. The mode is `acceptEdits`.",
        '["small", "acceptEdits"]',
    ]
    assert session.get()["title"].startswith("gate")
    session.send("/plan", id="first")
    assert chosen(session) == ["small", "acceptEdits"]
    assert not [prompt for prompt in site.prompts_run(session) if prompt.lstrip()[0] == "/"]


def test_plan_off_leaves_a_plan_mode_that_the_config_chose(site):
    session = site.provider("quick", permission_mode="plan").start().session()
    assert session.ask("/plan off")["status"] == "answered"
    assert chosen(session)[1] in ("default", "manual")
    for text in ("/plan the release", "/model a b"):
        assert "takes" in refusal(session.try_post("messages", text=text))[1]
    assert session.ask("/modelling is hard")["text"] == "You said: /modelling is hard"


def test_clear_just_after_a_stop_carries_nothing_into_the_new_conversation(site, cli):
    session = site.start().session(cli)
    session.send("count 1000 30")
    session.until_text("1 2 3")
    session.post("interrupt")
    assert session.ask("/clear", author="Ada")["text"] == "The conversation starts afresh."
    recalled = session.ask("recall")["text"]
    assert "count 1000" not in recalled and "Ada" not in recalled


@pytest.mark.slow
def test_what_an_agent_missed_is_told_with_the_next_message_that_is_no_command(site):
    session = site.start().session()
    session.ask("the password is plum")
    session.post("agent", name="claude")
    assert session.ask("/cost")["status"] == "answered"
    session.ask("/model")
    session.ask("say hello")
    *_, recap, message, _ = json.loads(session.ask("recall")["text"])
    assert "plum" in recap and "/model" not in recap and message == "user: say hello"


@pytest.mark.slow
def test_background_work_is_shown_and_only_stop_all_ends_it(site):
    session = site.configure(pool={"idle_timeout": 0.05}).start().session()
    session.ask("work sleep 9000")
    site.crash_and_start()
    work = [{"kind": "command", "subject": "sleep 9000"}]
    assert session.get()["background"] == site.get("/sessions")["sessions"][0]["background"] == work
    pid = session.get()["pid"]
    assert session.post("interrupt") == {"stopped": False, "cancelled": []}
    choose(session, model="small")
    assert chosen(session) == ["small", "default"] and session.get()["pid"] == pid

    stopped = session.post("interrupt", all=True, by="Ada")
    assert stopped == {"stopped": True, "cancelled": [], "ended": work}
    eventually(lambda: not is_alive(pid))
    (notice,) = session.turns("system")
    assert notice["text"] == "Background work was ended (stopped by Ada): command: sleep 9000"
    assert session.get()["background"] == []


def test_work_that_claude_reports_as_over_when_it_is_ended_is_still_told_as_lost(site):
    session = site.provider("claude", approvals="allow").start().session("claude")
    session.ask("background sleep 9000")
    assert session.post("interrupt", all=True)["ended"]
    assert [turn["notice"] for turn in session.turns("system")] == ["work_ended"]
    session.ask("say next")
    assert "Background work was ended" in session.ask("recall")["text"]


@pytest.mark.slow
def test_a_steering_message_that_a_stop_gives_back_runs_before_the_queue(site):
    session = site.start().session("claude")
    session.send("count 1000 30")
    session.until_text("1 2 3")
    queued = session.send("say A")
    session.send("say B", mode="steer")
    session.send("say C", mode="steer")
    session.until(lambda snapshot: len(snapshot["sent"]) == 2)
    site.crash_and_start()
    session.post("interrupt")
    session.answer(queued)
    assert [turn["text"] for turn in session.turns("assistant")[1:]] == ["B", "C", "A"]
