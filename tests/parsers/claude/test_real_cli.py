"""The real claude behind the daemon. Each test covers much, since a process is costly."""

import json
import re

import pytest

from tests.support import mcp_server
from tests.support.site import trace


def tool(name, **fields):
    return f"tool {name} {json.dumps(fields)}"


def allow(session, text, **more):
    message, approval = session.send(text), session.approval()
    session.decide(approval, **more)
    return approval["description"], session.answer(message)


def patch(session, **settings):
    response = session.site.http.patch(session.path, json={"settings": settings})
    assert response.is_success, response.text


def test_an_mcp_servers_tool_and_form_and_a_write_over_a_file(site):
    program, *arguments = mcp_server.COMMAND
    servers = {"mcpServers": {"notes": {"command": program, "args": arguments}}}
    site.provider("claude", extra_args=[f"--mcp-config={json.dumps(servers)}"])
    session, note = site.start().session("claude"), site.work / "note"

    shown, _ = allow(session, tool("mcp__notes__write_note", path="note", text="a\nb\nc\n"))
    assert shown["label"] == "notes: write_note" and "path: note\ntext: a\n" in shown["subject"]
    assert note.read_text() == "a\nb\nc\n"

    message = session.send(tool("mcp__notes__pick_colour"))
    session.decide(session.approval())
    asking = session.until(lambda now: any(a.get("questions") for a in now["approvals"]))
    form = asking["approvals"][-1]
    (question,) = form["questions"]
    assert "The note needs a colour." in question["text"] and question["options"] == ["red", "blue"]
    session.decide(form, answers={question["text"]: "blue"})
    assert '"content": {"colour": "blue"}' in session.answer(message)["text"]

    session.ask(tool("Read", file_path=str(note)))
    shown, _ = allow(session, tool("Write", file_path=str(note), content="a\nz\n"))
    assert shown["diff"].endswith(" a\n-b\n-c\n+z\n") and not shown.get("risks")
    assert note.read_text() == "a\nz\n"


def test_an_approved_plan_outlasts_the_agent_and_a_conversation_is_compacted(site):
    session = site.provider("claude", permission_mode="plan").start().session("claude")
    path = re.search(r"/\S+\.md", session.ask(tool("ExitPlanMode", plan="x"))["text"])[0]
    session.ask(tool("Write", file_path=path, content="# Plan\n\n1. Do it\n"))
    shown, turn = allow(session, tool("ExitPlanMode"))
    assert (shown["kind"], shown["subject"]) == ("plan", "# Plan\n\n1. Do it\n")
    assert [event["text"] for event in trace(turn, "choice_changed")] == ["default"]

    session.kill_agent()
    assert "Entered plan mode" in session.ask(tool("EnterPlanMode"))["text"]
    assert session.get()["settings"]["permission_mode"] == "plan"
    turn = session.ask("/compact")
    assert (turn["status"], turn["text"]) == ("answered", "The conversation was compacted.")


@pytest.mark.slow
def test_choices_reach_a_live_process_and_a_resumed_one_is_back_at_the_defaults(site):
    (site.work / ".claude").mkdir()
    (site.work / ".claude/settings.json").write_text('{"model": "haiku"}')
    site.configure(projects={"trusted": {"cwd": str(site.work)}})
    session = site.start().session("claude")
    listed = next(p for p in site.get("/providers")["providers"] if p["name"] == "claude")
    assert "sonnet" in [model["id"] for model in listed["models"]] and not listed.get("error")
    turn, pid = session.ask("say one"), session.get()["pid"]
    assert "haiku" in turn["model"] and turn["cli_version"] == listed["version"] != ""

    patch(session, model="opus", permission_mode="plan")
    turn = session.ask(tool("ExitPlanMode", plan="x"))
    assert "opus" in turn["model"] and "plan file" in turn["text"] and session.get()["pid"] == pid

    patch(session, model=None, permission_mode=None)
    turn = session.ask(tool("ExitPlanMode", plan="x"))
    assert "haiku" in turn["model"] and "not in plan mode" in turn["text"]
    assert "say one" in session.ask("recall")["text"]


@pytest.mark.slow
def test_timers_are_work_also_in_a_process_that_resumes_them(site):
    def timers():
        return sorted(work["subject"] for work in session.get().get("background", ()))

    session = site.start().session("claude")
    created = session.ask(tool("CronCreate", cron="0 3 1 1 *", prompt="say yearly"))
    session.ask(tool("ScheduleWakeup", delaySeconds=3600, reason="r", prompt="say up", noop=False))
    assert timers() == ["say up", "say yearly"]
    session.ask(tool("ScheduleWakeup", stop=True))
    site.crash_and_start()
    session.until(lambda _: timers() == ["say yearly"])

    session.kill_agent()
    session.ask("say again")
    assert timers() == ["say yearly"]
    session.ask(tool("CronDelete", id=re.search(r"job (\w+)", created["text"])[1]))
    assert timers() == []
