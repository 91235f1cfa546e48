"""The real codex under a real model's name, which gets other tools than the scripted one."""

import json
import subprocess

import pytest

from tests.parsers.codex.real_model import MODEL, call, script
from tests.supervisor.sessions.asking import patch
from tests.support import mcp_server
from tests.support.site import eventually, trace


@pytest.fixture
def site(site):
    config = site.home / ".codex/config.toml"
    config.write_text(config.read_text().replace('model = "scripted"', f'model = "{MODEL}"'))
    return site


def allowed(session, text):
    message = session.send(text)
    session.decide(approval := session.approval())
    assert session.answer(message)["status"] == "answered"
    return approval


def work(session):
    return sorted(item["kind"] for item in session.get()["background"])


@pytest.mark.slow
def test_what_is_allowed_works_in_a_new_repository(site):
    del site.settings["providers"]["codex"]["sandbox"]
    subprocess.run([site.bin / "git", "init", "-q"], cwd=site.work, env=site.env, check=True)
    program, *arguments = mcp_server.COMMAND
    config = site.home / ".codex/config.toml"
    server = f"[mcp_servers.notes]\ncommand = {json.dumps(program)}\nargs = {json.dumps(arguments)}"
    config.write_text(f"{config.read_text()}\n{server}\n")
    session = site.configure().start().session("codex")

    allowed(session, call("exec_command", {"cmd": "echo old >made"}))
    assert (site.work / "made").read_text() == "old\n" and "trust" not in config.read_text()
    edit = "*** Begin Patch\n*** Add File: made\n+new\n*** End Patch"
    assert "-old\n+new" in allowed(session, call("apply_patch", edit))["detail"]
    assert (site.work / "made").read_text() == "new\n"

    note = {"path": str(site.work / "note"), "text": "pears"}
    assert "pears" in allowed(session, call("mcp__notes__write_note", note))["detail"]
    assert (site.work / "note").read_text() == "pears"
    message = session.send(call("mcp__notes__pick_colour", {}))
    session.decide(session.approval())
    form = session.until(lambda s: s["approvals"] and s["approvals"][0]["questions"])["approvals"][
        0
    ]
    session.decide(form, answers={form["questions"][0]["text"]: "blue"})
    assert "blue" in trace(session.answer(message), "tool_result")[0]["text"]


@pytest.mark.slow
def test_work_is_shown_and_a_stop_ends_it(site):
    session = site.provider("codex", permission_mode="never").start().session("codex")
    session.ask(call("exec_command", {"cmd": "sleep 9001", "yield_time_ms": 250}))
    task = {"task_name": "kid", "message": "hang", "fork_turns": "none"}
    message = session.send(f"tool collaboration.spawn_agent {json.dumps(task)}")
    spawned = session.until_text("Result")  # The turn stays open while its sub-agent works.
    assert trace(spawned, "tool_use")[0]["description"]["subject"] == "/root/kid started"
    pid = session.get()["pid"]

    def stop(message, kinds):
        eventually(lambda: work(session) == kinds)
        session.post("interrupt")
        assert session.answer(message)["status"] == "interrupted"
        eventually(lambda: not work(session) and ["sleep", "9001"] not in site.commands().values())

    stop(message, ["command", "sub-agent"])
    wait = "await new Promise(done => setTimeout(done, 9e6))"
    goal = script(f"await tools.create_goal({{objective: 'go on'}}); {wait}")
    stop(session.send(goal), ["goal", "script"])
    assert session.get()["pid"] == pid


@pytest.mark.slow
def test_commands_and_settings_that_are_taken_back(site, model_server_log):
    del site.settings["providers"]["codex"]["sandbox"]
    chosen = {"model": "gpt-6-sol", "permission_mode": "plan", "sandbox": "danger-full-access"}
    session = site.configure().start().session("codex", settings=chosen)
    assert session.ask("say one")["model"] == "gpt-6-sol"
    assert session.ask("/compact")["text"] == "The conversation was compacted."
    assert session.ask("/review say Looks fine")["text"] == "Looks fine"
    assert "/diff works only on codex's own screen" in session.ask("/diff")["error"]

    (moved := site.root / "moved").mkdir()
    assert patch(session, settings=dict.fromkeys(chosen), cwd=str(moved)).is_success
    assert session.ask("say two")["model"] == MODEL
    sent = model_server_log()[-1]
    told = json.dumps(sent["input"])
    assert sent["model"] == MODEL and f"<cwd>{moved}</cwd>" in told
    assert told.rfind("Collaboration Mode: Default") > told.rfind("# Plan Mode")
    assert told.rfind("is `workspace-write`") > told.rfind("is `danger-full-access`")

    pid = session.get()["pid"]
    assert patch(session, settings={"model": "gpt-6-luna"}).is_success
    session.ask("say three")
    assert (model_server_log()[-1]["model"], session.get()["pid"]) == ("gpt-6-luna", pid)
