"""A running turn outlives the daemon."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.needs import chiefly
from tests.support.site import LONGWATCH, Session, Site, counted, eventually, is_alive, trace

WAIT_FOR_GO = "run while [ ! -e go ]; do sleep 0.05; done; echo went"
PORTABLE = (
    sys.executable,
    "-c",
    "from longwatch.supervisor.processes import platform; platform.LINUX = False\n"
    "from longwatch.supervisor.cli import main; main()",
)


def essence(turn):
    """A turn without its ids and times."""
    keep = ("type", "text_offset", "tool_name", "tool_input", "is_error", "decision", "by")
    events = [{key: event.get(key) for key in keep} for event in turn.get("events", ())]
    outcome = [turn.get(key) for key in ("status", "truncated", "usage", "provider", "error")]
    return [event["text"] for event in trace(turn, "warning")], outcome, events


def spool(session):
    (path,) = session.directory.glob("runs/*/stdout")
    return path.read_bytes()


@pytest.mark.slow
def test_killed_mid_text(site, cli):
    calm, session = site.start().session(cli), site.session(cli)
    for warmed in (calm, session):  # A process's first turn has its start-up warnings.
        warmed.ask("say hi")
    expected = calm.ask("count 100 30")
    message = session.send("count 100 30")
    pid = session.until_text("1 2 3")["pid"]
    site.crash_and_start()
    turn = session.answer(message)
    assert turn["text"] == counted(100) and essence(turn) == essence(expected)
    assert session.get()["pid"] == pid and len(session.turns()) == 4
    assert f"agent process {pid} had no daemon; adopted it" in site.repairs()


def test_a_quiet_stream_gets_keepalives_while_spools_are_polled(site):
    impatient = (
        "from longwatch.supervisor.service.history import follower\n"
        "follower.KEEPALIVE_SECONDS = .2\n"
    )
    session = site.start((*PORTABLE[:2], impatient + PORTABLE[2])).session()
    session.ask("hi")
    with site.http.stream("GET", f"{session.path}/events") as response:
        chunks = response.iter_bytes()
        assert next(chunks) and next(chunks) == b":\n\n"


@pytest.mark.slow
def test_killed_mid_tool(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    message = session.send(WAIT_FOR_GO)
    pid = session.until(lambda snapshot: trace(snapshot, "approval_closed"))["pid"]
    site.crash_and_start()
    (site.work / "go").touch()
    turn = session.answer(message)
    assert "went" in turn["text"] and session.get()["pid"] == pid
    assert essence(turn) == essence(site.session(cli).ask(WAIT_FOR_GO))


@pytest.mark.slow
def test_killed_between_turns(site, cli):
    session = site.start().session(cli)
    session.ask("say one")
    pid = session.get()["pid"]
    site.crash_and_start()
    assert json.loads(session.ask("recall")["text"]) == ["user: say one", "assistant: one"]
    assert session.get()["pid"] == pid and len(session.turns()) == 4


@pytest.mark.slow
@pytest.mark.parametrize("agent_dies_afterwards", [False, True])
def test_a_turn_that_finished_with_no_daemon_is_stored_whole(site, cli, agent_dies_afterwards):
    session = site.start().session(cli)
    message = session.send("count 30 30")
    pid = session.until_text("1")["pid"]
    site.kill()
    eventually(lambda: b'"type":"result"' in spool(session) or b"turn/completed" in spool(session))
    if agent_dies_afterwards:
        os.kill(pid, signal.SIGKILL)
    site.start()
    (turn,) = session.turns("assistant")
    assert (turn["text"], turn["status"], session.status(message)) == (
        counted(30),
        *["answered"] * 2,
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["command", "SIGHUP"])
@chiefly("codex")
def test_restart_loads_the_new_config_and_the_turn_goes_on(site, cli, how):
    session = site.start().session(cli)
    message = session.send("count 100 30")
    pid, before = session.until_text("1 2")["pid"], site.get("/status")
    site.configure(default_provider=cli)
    if how == "command":
        site.cli("restart")
    else:
        site.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: len(site.logs("ready")) == 2)
    after = site.get("/status")
    assert after["default_provider"] == cli and after["instance"] != before["instance"]
    assert session.answer(message)["text"] == counted(100) and session.get()["pid"] == pid


@pytest.mark.slow
def test_a_bad_config_is_refused_and_the_old_daemon_runs_on(site):
    session, instance = site.start().session(), site.get("/ready")
    good = site.config.read_text()
    site.config.write_text(good + "recrod_raw = true\n")
    assert "recrod_raw" in site.cli("restart", ok=False).stderr
    site.config.write_text(good.replace("/state", "/elsewhere"))
    site.daemon.send_signal(signal.SIGHUP)
    assert "state_dir" in eventually(lambda: site.logs("restart refused"))[0]["error"]
    assert session.ask("hi")["text"] == "You said: hi" and site.get("/ready") == instance


@pytest.mark.slow
@chiefly("claude")
def test_a_restart_from_inside_a_turn_is_refused(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    assert "an agent's own process cannot" in session.ask(f"run {LONGWATCH} restart")["text"]
    assert len(site.logs("ready")) == 1 and not site.logs("restart")


@pytest.mark.slow
def test_changed_provider_settings_apply_from_the_next_turn(site):
    session = site.start().session()
    session.ask("one")
    old = session.get()["pid"]
    site.provider("quick", model="new").cli("restart")
    session.ask("two")
    assert "new" in psutil.Process(session.get()["pid"]).cmdline()
    assert not psutil.pid_exists(old)  # not even as a zombie


@pytest.mark.slow
def test_a_second_daemon_says_who_holds_the_directory(site):
    site.start()
    assert f"pid {site.daemon.pid}" in site.cli("serve", ok=False).stderr
    assert site.get("/status")["pid"] == site.daemon.pid


@pytest.mark.slow
def test_clients_that_start_a_daemon_together_get_one(site):
    clients = [site.spawn("ask", f"number {n}") for n in range(4)]
    answers = [client.communicate()[0] for client in clients]
    assert answers == [f"You said: number {n}\n".encode() for n in range(4)]
    eventually(lambda: sum("serve" in argv for argv in site.commands().values()) == 1)


@pytest.mark.slow
def test_a_copy_of_a_live_state_directory_leaves_the_originals_agents_alone(site, model):
    session = site.start().session()
    session.ask("one")
    message = session.send(f"gate {site.work}/go")
    pid = session.until_text("before")["pid"]
    backup = Site(f"http://127.0.0.1:{model.server_port}")
    try:
        subprocess.run(["cp", "-a", site.state, backup.state], check=True)
        copied = Session(backup.start(), session.id)
        assert [t["text"] for t in copied.turns("assistant")] == ["You said: one", "before"]
        assert copied.get()["pid"] is None and copied.status(message) == "interrupted"
        backup.shut_down()
        backup.cli("fsck")
    finally:
        backup.close()
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after" and session.get()["pid"] == pid


@pytest.mark.slow
def test_a_reused_pid_is_neither_adopted_nor_signalled(site):
    session = site.start().session()
    session.ask("one")
    pid = session.get()["pid"]
    site.kill()
    os.kill(pid, signal.SIGKILL)
    bystander = site.spawn("600", command=["sleep"])
    (path,) = session.directory.glob("runs/*/run.json")
    record = json.loads(path.read_text())
    record["process"]["pid"] = bystander.pid
    path.write_text(json.dumps(record))
    site.start()
    assert session.get()["pid"] is None
    site.shut_down()
    assert is_alive(bystander.pid)


@pytest.mark.slow
def test_the_spool_gives_its_space_back_and_is_still_adopted(site):
    session = site.start().session()
    for _ in range(4):
        session.ask("count 30000")
    (path,) = session.directory.glob("runs/*/stdout")
    assert path.stat().st_size > 10_000_000
    eventually(lambda: path.stat().st_blocks * 512 < 2_500_000)
    site.crash_and_start()
    assert session.ask("again")["text"] == "You said: again" and len(session.turns()) == 10


@pytest.mark.slow
def test_without_linuxs_own_calls_it_still_streams_adopts_and_notices_a_death(site):
    session = site.start(PORTABLE).session()
    message = session.send(f"gate {site.work}/go")
    pid = session.until_text("before")["pid"]
    site.kill()
    site.start(PORTABLE)
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after" and session.get()["pid"] == pid
    assert session.ask("die 1")["status"] == "interrupted"
