"""A message with `until` is worked on until a command passes."""

import os
import signal

import pytest

from tests.supervisor.automation.stream import told
from tests.support.as_an_agent import as_its_agent, statuses
from tests.support.checks import GATED, THIRD_TIME, checks, outcomes, sleepers
from tests.support.site import eventually, trace


def is_adoptable(session):
    """A check that has begun, but whose process is not on record yet, is run again at a boot."""
    records = session.directory.glob("checks/*/run.json")
    is_recorded = any('"pid"' in record.read_text() for record in records)
    return is_recorded and (session.site.work / "began").exists()


def finish(session):
    (summary,) = session.site.post("/wait", sessions=[session.id])["sessions"]
    assert summary["state"] == "idle"
    return summary


def test_rounds_go_before_the_queue_and_only_the_last_event_is_final(site):
    session = site.start().session(settings={"env": {"OWN": "mine"}})
    session.send("fix it", until={"command": f"{THIRD_TIME} && echo $OWN ${{QUICK_LOG-none}}"})
    session.send("next task")
    assert finish(session)["last_status"] == "answered"
    assert outcomes(session) == ["failed", "failed", "passed"]
    assert checks(session)[-1]["text"].endswith("passed.\n\nrun 3\nmine none")
    first, second, third, last = site.prompts_run(session)
    assert (first, last) == ("fix it", "next task")
    assert second.endswith("failed with exit status 1.\n\nrun 1") and third.endswith("run 2")
    assert [(e["type"][:4], e["status"]) for _, e in told(site) if e["final"]] == [
        ("chec", "answered"),
        ("turn", "answered"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_turn_whose_command_met_a_full_disk_gets_another_round(site, cli):
    site.provider(cli, approvals="allow")
    session = site.start().session(cli)
    session.send("run echo No space left on device", until={"command": "true"}), finish(session)
    assert outcomes(session) == ["passed"]
    session.send("run echo words > /dev/full", until={"command": "true"})
    assert finish(session)["last_status"] == "answered"
    assert outcomes(session) == ["passed", "failed", "passed"]
    assert "may be cut short" in session.turns("user")[-1]["text"]


@pytest.mark.slow
def test_a_full_disk_is_remembered_through_a_recovery(site):
    site.provider("claude", approvals="allow", recover="all")
    session = site.start().session("claude")
    session.send("parallel echo words > /dev/full ;; sleep 300", until={"command": "true"})
    running = session.until(lambda snapshot: trace(snapshot, "tool_result"))
    os.kill(running["pid"], signal.SIGKILL)
    assert finish(session)["last_status"] == "answered"
    assert outcomes(session) == ["failed", "passed"]


def test_a_check_that_dies_of_a_signal_says_so(site):
    session = site.start().session()
    session.send("fix it", until={"command": "kill -SEGV $$", "rounds": 1})
    assert finish(session)["last_status"] == "failed"
    assert "Segmentation fault" in checks(session)[-1]["text"]


def test_a_message_that_steered_a_checked_turn_ends_with_that_turn(site):
    site.provider("claude", approvals="allow")
    session = site.start().session("claude")
    session.send(f"run until [ -e {site.work}/go ]; do sleep 0.05; done", until={"command": "true"})
    session.until(lambda snapshot: trace(snapshot, "approval_closed"))
    steering = session.send("also this", mode="steer")
    session.until(lambda snapshot: snapshot["sent"])
    (site.work / "go").touch()
    assert finish(session)["last_status"] == "answered" and len(session.turns("assistant")) == 1
    assert site.get(f"{session.path}/progress", message=steering)["status"] == "answered"


@pytest.mark.slow
def test_a_check_outlives_the_daemon_and_the_rounds_are_limited(site):
    session = site.start().session()
    session.send("fix it", until={"command": GATED, "rounds": 2})
    eventually(lambda: is_adoptable(session))
    site.crash_and_start()
    assert (session.get()["state"], session.get()["checking"]["round"]) == ("running", 1)
    site.kill()
    (site.work / "go").touch()
    site.start()
    summary = finish(session)
    assert summary["last_status"] == "failed" and "exit status 7" in summary["last_error"]
    assert outcomes(session) == ["failed", "failed"]
    assert (site.work / "runs").read_text() == "\n\n" and len(site.prompts_run(session)) == 2
    assert [e["status"] for _, e in told(site) if e["final"]] == ["failed"]
    assert not list((session.directory / "checks").iterdir())


@pytest.mark.slow
def test_a_round_that_a_crash_kept_from_the_inbox_is_sent_at_the_next_boot(site):
    session = site.configure(pool={"max_agents": 1}).start().session()
    session.send("fix it", until={"command": GATED, "rounds": 2})
    eventually((site.work / "began").exists)
    site.session().send(f"gate {site.root / 'open'}")
    session.until(lambda snapshot: not snapshot["pid"])
    before = {
        name: (session.directory / name).read_bytes() for name in ("inbox.jsonl", "seal.json")
    }
    (site.work / "go").touch()
    session.until(lambda snapshot: snapshot["queue"])
    site.kill()
    for name, data in before.items():
        (session.directory / name).write_bytes(data)
    (site.root / "open").touch()
    site.start()
    finish(session)
    assert outcomes(session) == ["failed", "failed"] and len(site.prompts_run(session)) == 2


@pytest.mark.parametrize("end", ["stop", "timeout", "remove", "shutdown"])
def test_a_check_that_is_ended_leaves_no_process(site, end):
    session = site.start().session()
    until = {"command": "echo so far; setsid sleep 905 & sleep 905", "rounds": 1}
    session.send("fix it", until=until | ({"timeout": 1} if end == "timeout" else {}))
    if end != "timeout":
        eventually(lambda: len(sleepers(site)) == 2)
    if end == "stop":
        assert session.post("interrupt", by="Ada")["stopped"]
        assert checks(session)[0]["text"].endswith("was ended: stopped by Ada.\n\nso far")
        assert finish(session)["last_status"] == "interrupted"
    elif end == "timeout":
        finish(session)
        assert outcomes(session) == ["timed_out"]
    elif end == "remove":
        assert site.http.delete(session.path).is_success
    else:
        site.shut_down()
    assert not sleepers(site)
    if end == "shutdown":
        site.start()
        eventually(lambda: len(sleepers(site)) == 2)


@pytest.mark.slow
def test_a_check_is_still_owed_after_a_late_steering_message_and_a_kill(site):
    session = site.start().session()
    session.send(f"gate {site.root / 'open'}", until={"command": GATED, "rounds": 1})
    session.until_text("before")
    steering = session.send("also this", mode="steer")
    session.until(lambda snapshot: snapshot["sent"])
    (site.root / "open").touch()
    session.answer(steering)
    eventually(lambda: is_adoptable(session))
    site.crash_and_start()
    (site.work / "go").touch()
    assert finish(session)["last_status"] == "failed" and outcomes(session) == ["failed"]


def test_a_loop_that_is_stopped_between_rounds_has_a_final_event(site):
    session = site.configure(pool={"max_agents": 1}).start().session()
    session.send("fix it", until={"command": GATED})
    eventually((site.work / "began").exists)
    site.session().send(f"gate {site.root / 'never'}")
    session.until(lambda snapshot: not snapshot["pid"])
    (site.work / "go").touch()
    session.until(lambda snapshot: snapshot["queue"])
    assert session.post("interrupt")["cancelled"]
    assert [e["status"] for _, e in told(site) if e["final"]] == ["interrupted"]
    assert finish(session)["last_status"] == "interrupted"


def test_a_stop_that_names_a_message_ends_no_other_work(site):
    session = site.start().session()
    over = session.ask("hello")["message_ids"][0]
    checked = session.send(f"gate {site.root / 'open'}", until={"command": GATED})
    first, second = session.send("say first"), session.send("say second")
    session.until_text("before")
    assert session.post("interrupt", message_id=over) == {"stopped": False, "cancelled": []}
    assert session.post("interrupt", message_id=second)["cancelled"] == [second]
    (site.root / "open").touch()
    eventually((site.work / "began").exists)
    assert not session.post("interrupt", message_id=over)["stopped"]
    assert session.post("interrupt", message_id=checked) == {"stopped": True, "cancelled": []}
    assert session.answer(first)["status"] == "answered" and outcomes(session) == ["stopped"]


def test_a_turn_that_is_not_answered_ends_the_loop(site):
    session = site.start().session()
    session.send("die 1", until={"command": "touch ran"})
    assert finish(session)["last_status"] == "interrupted"
    assert not checks(session) and not (site.work / "ran").exists()
    assert [e["final"] for _, e in told(site)] == [True]


def test_an_agent_cannot_run_by_a_check_what_it_would_have_to_ask_for(site):
    own = site.start().session()
    own.ask("hello")
    request = ("POST", f"{own.path}/messages", {"text": "x", "until": {"command": "touch ran"}})
    assert statuses(as_its_agent(own, request)) == [403]
    site.http.patch(own.path, json={"settings": {"approvals": "allow"}})
    assert statuses(as_its_agent(own, request)) == [202]
