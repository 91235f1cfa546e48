"""Nothing is called done, or built upon, while it has failed, is blocked or is unfinished."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from longwatch.client import Client, Message
from tests.support.sessions import queue_behind
from tests.support.site import LONGWATCH, eventually


def held(session):
    return [message["id"] for message in session.get()["queue"] if message["held"]]


def test_messages_behind_a_failure_are_held_until_work_is_answered(site):
    site.start()
    session, waiting = queue_behind(site, "kill $PPID")
    asking = site.spawn("ask", "-s", session.id, "--json", "fourth")
    session.until(lambda snapshot: snapshot["queued"] == 3)
    (site.work / "go").touch()

    out, _ = asking.communicate()
    assert (asking.returncode, json.loads(out)["status"]) == (1, "held")
    waited = site.cli("wait", session.id, ok=False)
    assert "interrupted: the agent" in waited.stderr and "3 messages held" in waited.stderr
    assert site.cli("ls", "--failed").stdout.splitlines()[1].split()[:2] == [session.id, "held"]
    assert f"held {waiting[0]}: second" in site.cli("show", session.id).stdout
    assert site.get(f"{session.path}/messages/{waiting[0]}")["held"]

    # Neither a crash, a command of ours, a stop nor another failure lets them run.
    site.crash_and_start()
    assert session.ask("/model small")["status"] == "answered"
    assert session.ask("/compact")["status"] == "answered"
    assert session.get()["last_status"] == "interrupted"
    assert not session.post("interrupt")["stopped"]
    assert session.ask("fail")["status"] == "failed"
    site.cli("stop", session.id, "--message", waiting[1])
    assert len(held(session)) == 2 and len(site.prompts_run(session)) == 3

    session.ask("mended")
    site.cli("wait", session.id)
    assert site.prompts_run(session)[3:] == ["mended", "second", "fourth"]


def test_a_failed_check_holds_and_resume_releases(site):
    site.start()
    session, waiting = queue_behind(site, "true", until={"command": "test -e ok", "rounds": 2})
    (site.work / "go").touch()
    assert "Check 2 of 2" in site.cli("wait", session.id, ok=False).stderr
    assert held(session) == waiting
    client = Client(site.config)
    assert client.result(Message(session.id, waiting[0])).status == "held"
    assert client.get(session.id).held == 2

    site.cli("retry", session.id, ok=False)  # Its answers release nothing, since its check fails.
    assert held(session) == waiting
    assert "released 2 messages" in site.cli("resume", session.id).stderr
    site.cli("wait", session.id)
    assert site.prompts_run(session)[-2:] == ["second", "third"]
    assert client.resume(session.id) == []


def test_only_a_persons_own_stop_and_on_failure_let_the_queue_go_on(site):
    site.provider("loose", **site.settings["providers"]["quick"], on_failure="continue").start()
    stopped, waiting = queue_behind(site, "true")
    site.cli("stop", stopped.id)
    assert stopped.answer(waiting[1])["status"] == "answered"

    unrelated = site.session("loose")
    unrelated.send(f"gate {site.work}/open")
    unrelated.send("fail")
    last = unrelated.send("next")
    (site.work / "open").touch()
    assert unrelated.answer(last)["status"] == "answered"

    timed = site.session()
    asking = site.spawn("ask", "-s", timed.id, "--timeout", "3s", "gate never")
    timed.until_text("before")
    behind = timed.send("next")
    assert asking.wait() == 124
    assert held(timed) == [behind]


def test_a_time_limit_on_a_queued_message_holds_those_behind_it(site):
    site.start()
    session, _ = queue_behind(site, "true")
    asking = site.spawn("ask", "-s", session.id, "--timeout", "4s", "step 1")
    session.until(lambda snapshot: snapshot["queued"] == 3)
    behind = session.send("step 2")
    assert asking.wait() == 124
    (site.work / "go").touch()
    assert "stopped by the time limit" in site.cli("wait", session.id, ok=False).stderr
    assert held(session) == [behind] and site.prompts_run(session)[1:] == ["second", "third"]


def test_an_agent_cannot_get_its_own_queue_past_a_failure(site):
    site.start()
    session = site.session()
    session.send(f"sh while ! test -e go; do sleep 0.02; done; {LONGWATCH} stop {session.id}")
    behind = session.send("next")
    (site.work / "go").touch()
    assert "stopped by an agent" in site.cli("wait", session.id, ok=False).stderr
    assert held(session) == [behind]

    later = (
        f"while ! test -e again; do sleep 0.02; done; {LONGWATCH} ask --detach -s {session.id} hi"
    )
    session.send(f"sh ({later}) >/dev/null 2>&1 &", until={"command": "false", "rounds": 1})
    site.cli("wait", session.id, ok=False)
    (site.work / "again").touch()
    eventually(lambda: "hi" in site.prompts_run(session))
    site.cli("wait", session.id, ok=False)
    assert held(session) == [behind]


def test_a_shutdown_in_mid_turn_holds_the_queue(site):
    session, waiting = queue_behind(site.start(), "true")
    site.shut_down()
    site.start()
    assert "the daemon was shut down" in site.cli("wait", session.id, ok=False).stderr
    assert held(session) == waiting


def test_a_request_that_nobody_answers_fails_the_work(site):
    site.provider("quick", approval_timeout="0.2s").start()
    asked = site.cli("ask", "--until", "touch ran", 'use Bash {"command": "make ship"}', ok=False)
    assert "failed: nobody answered its request in time: Bash: make ship" in asked.stderr
    assert not (site.work / "ran").exists()


def test_a_turn_waits_for_its_sub_agents_and_names_a_background_command(site):
    site.start()
    session, made = site.session(), site.work / "made"
    message = session.send(f"delegate {made}", until={"command": "test -e made", "rounds": 1})
    session.until(lambda snapshot: snapshot["background"] and snapshot["partial_text"])
    os.kill(pid := session.get()["pid"], signal.SIGSTOP)  # So it cannot take up what steers it.
    steering = session.send("count 1", mode="steer")
    session.until(lambda snapshot: snapshot["sent"])
    site.crash_and_start()
    os.kill(pid, signal.SIGCONT)
    session.until_text("1")
    assert site.cli("wait", session.id, "--timeout", "0.3s", ok=False).returncode == 124
    made.touch()
    assert session.answer(message)["text"] == "delegated\n\n1\n\n1 2"
    assert session.status(steering) == "answered"
    site.cli("wait", session.id)

    message = session.send("delegate never")
    session.until(lambda snapshot: snapshot["background"] and snapshot["partial_text"])
    pid = session.get()["pid"]
    site.cli("stop", session.id)
    assert (session.status(message), session.get()["pid"]) == ("interrupted", pid)

    asked = site.cli("ask", "-s", session.id, "--until", "true", "work npm start")
    assert "passed. Background work was still running (command: npm start)" in asked.stderr
    assert "background work goes on: command: npm start" in site.cli("wait", session.id).stderr


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["claude", "codex"])
def test_a_check_waits_for_a_real_sub_agent(site, provider):
    site.start()
    session = site.session(provider, settings={"approvals": "allow"})
    task = "agent run touch began; while ! test -e go; do sleep 0.1; done; touch made"
    message = session.send(task, until={"command": "test -e made", "rounds": 1})
    eventually((site.work / "began").exists)
    session.until(lambda snapshot: snapshot["partial_text"])
    (site.work / "go").touch()
    site.cli("wait", session.id)
    assert session.answer(message)["usage"]["output_tokens"] >= 20
    assert len(session.turns("assistant")) == 1


def test_messages_that_come_together_keep_to_the_limit_of_the_line(site):
    site.configure(pool={"max_agents": 1, "max_waiting": 3}).start()
    sessions = [site.session() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        sent = pool.map(lambda session: session.try_post("messages", text="gate never"), sessions)
    assert sorted(response.status_code for response in sent) == [202] * 4 + [429] * 4
