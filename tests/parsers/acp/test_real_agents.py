"""The real Gemini CLI and opencode, against the scripted model.

Each start costs seconds of CPU, so one test goes through many things with one process.
"""

import base64
import json
import select

import httpx2
import psutil
import pytest

from tests.support import mcp_server
from tests.support import site as sites
from tests.support.site import counted, eventually, trace

pytestmark = pytest.mark.timeout(400)

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
NOTE_TOOL = {"gemini": "mcp_notes_write_note", "opencode": "notes_write_note"}
OPENCODE_RULES = {"bash": {"touch never*": "deny", "touch always*": "allow"}}


@pytest.fixture(params=["gemini", "opencode"])
def agent(request, site, monkeypatch):
    """Its own config names an MCP server."""
    monkeypatch.setattr(sites, "PATIENCE", 120)  # On a busy machine opencode needs 40 s to start.
    site.real_acp(request.param)
    if request.param == "gemini":
        path = site.home / ".gemini/settings.json"
        server = {"command": mcp_server.COMMAND[0], "args": mcp_server.COMMAND[1:]}
        config = json.loads(path.read_text()) | {"mcpServers": {"notes": server}}
    else:
        (path := site.home / ".config/opencode/opencode.json").parent.mkdir(parents=True)
        server = {"type": "local", "command": mcp_server.COMMAND}
        config = {"mcp": {"notes": server}, "permission": OPENCODE_RULES}
    path.write_text(json.dumps(config))
    return request.param


def edit(agent, path, old, new):
    if agent == "opencode":
        return "tool edit " + json.dumps({"filePath": path, "oldString": old, "newString": new})
    fields = {"file_path": path, "old_string": old, "new_string": new, "instruction": "Change it."}
    return "tool replace " + json.dumps(fields)


@pytest.mark.slow
def test_a_whole_session_with_the_daemon_killed_twice(site, agent):
    session = site.start().session(agent)
    turn = session.ask("think")
    assert turn["text"] == "Thought done." and "Let me think." in trace(turn, "thinking")[0]["text"]
    assert (turn["usage"]["input_tokens"], turn["usage"]["output_tokens"]) == (100, 10)
    assert (turn["usage"].get("cost_usd") is None) == (agent == "gemini")
    pid = session.get()["pid"]

    asking = site.spawn("ask", "--session", session.id, "count 60 50")
    assert select.select([asking.stdout], [], [], sites.PATIENCE)[0]
    site.kill()
    assert len(session.directory.joinpath("conversation.jsonl").read_text().splitlines()) == 4
    site.start()
    assert asking.communicate(timeout=sites.PATIENCE)[0].decode() == counted(60) + "\n"

    (notes := site.work / "notes.txt").write_text("one\ntwo\n")
    message = session.send(edit(agent, str(notes), "two", "three"))
    approval = session.approval()
    assert approval["description"]["diff"].endswith("@@ -1,2 +1,2 @@\n one\n-two\n+three\n")
    site.crash_and_start()
    assert session.approval()["id"] == approval["id"] and notes.read_text() == "one\ntwo\n"
    session.decide(approval)
    [call] = trace(session.answer(message), "tool_use")
    assert call["description"]["diff"] == approval["description"]["diff"]
    assert notes.read_text() == "one\nthree\n"

    message = session.send("run touch denied")
    assert session.approval()["description"]["subject"] == "touch denied"
    session.decide(session.approval(), "deny")
    assert trace(session.answer(message), "tool_result")[0]["is_error"]

    message = session.send(f'tool {NOTE_TOOL[agent]} {{"path": "{notes}", "text": "zebra"}}')
    assert "zebra" in session.approval()["description"]["subject"]
    session.decide(session.approval())
    assert session.answer(message)["status"] == "answered" and notes.read_text() == "zebra"

    message = session.send("run touch stopped")
    session.approval()
    session.post("interrupt")
    assert session.answer(message)["status"] == "interrupted"
    assert sorted(path.name for path in site.work.iterdir()) == ["notes.txt"]

    upload = site.http.post(f"{session.path}/uploads", params={"name": "a.png"}, content=PNG)
    assert session.ask("say seen", attachments=[upload.json()])["text"] == "seen"
    assert "[image]" in session.ask("recall")["text"]
    if agent == "opencode":
        check_opencode_is_guarded(session, pid)
    assert session.get()["pid"] == pid

    session.kill_agent()
    before = len(session.turns())
    turn = session.ask("recall")
    assert "assistant: Thought done." in turn["text"] and not turn.get("events")
    assert len(session.turns()) == before + 2
    turn = session.ask("fail 401")
    assert turn["error_kind"] == "login" and "Run `" in turn["error"]
    eventually(lambda: [process.pid for process in site.processes()] == [site.daemon.pid])


def check_opencode_is_guarded(session, pid):
    """The user's own rules hold, no sub-agent hangs, and its port wants a password."""
    explore = {"description": "Look", "prompt": "run touch sub", "subagent_type": "explore"}
    for task in (explore, explore | {"subagent_type": "general"}):
        assert session.ask(f"tool task {json.dumps(task)}")["status"] == "answered"
    for name in ("never", "always"):
        assert not trace(session.ask(f"run touch {name}"), "approval_request")
    assert sorted(path.name for path in session.site.work.iterdir()) == ["always", "notes.txt"]
    sockets = psutil.Process(pid).net_connections("tcp")
    [port] = (socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN)
    assert httpx2.get(f"http://127.0.0.1:{port}/session", trust_env=False).status_code == 401


@pytest.mark.torture
def test_modes_models_and_commands(site, agent):
    site.provider(agent, approvals="allow").start()
    session = site.session(agent, settings={"permission_mode": "plan"})
    (notes := site.work / "notes.txt").write_text("one\n")
    session.ask(edit(agent, str(notes), "one", "two"))
    session.kill_agent()
    session.ask(edit(agent, str(notes), "one", "two"))
    assert notes.read_text() == "one\n"
    pid, model = session.get()["pid"], {"gemini": "auto", "opencode": "scripted/other"}[agent]
    session.ask("/plan off")
    turn = session.ask(edit(agent, str(notes), "one", "two"))
    assert notes.read_text() == "two\n" and "MODE" not in turn["text"]
    assert "-one" in trace(turn, "tool_use")[0]["description"]["diff"]

    message = session.send("run touch started; sleep 600")
    eventually((site.work / "started").exists)
    session.post("interrupt")
    assert session.answer(message)["status"] == "interrupted"
    eventually(lambda: ["sleep", "600"] not in site.commands().values())

    assert "no command /nope" in session.ask("/nope")["error"]
    assert session.ask("/compact")["status"] == ("failed" if agent == "gemini" else "answered")
    session.ask(f"/model {model}")
    assert session.ask("/about" if agent == "gemini" else "say it")["model"] == model
    assert session.get()["pid"] == pid


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["gemini", pytest.param("opencode", marks=pytest.mark.torture)], indirect=True
)
def test_with_no_login_the_first_message_fails_with_the_remedy(site, agent):
    no_provider = '{"enabled_providers":[],"autoupdate":false}'
    site.provider(agent, env={"GEMINI_API_KEY": "", "OPENCODE_CONFIG_CONTENT": no_provider})
    turn = site.start().session(agent).ask("say hello")
    assert turn["error_kind"] == "login" and "Run `" in turn["error"]
    assert len(site.logs("agent started")) == 1
