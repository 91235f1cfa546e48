"""A session's own settings, from the request to the agent's process."""

import json
import os

import pytest

from longwatch.supervisor.config.session_settings import DEFAULTS
from tests.supervisor.sessions.asking import choose, chosen, patch, refusal
from tests.support.site import eventually, trace

SECRET = "swordfish-4711"
USE_BASH = 'use Bash {"command": "make"}'


def test_the_session_comes_before_the_project_and_that_before_the_provider(site):
    site.provider("quick", model="provider's", permission_mode="acceptEdits", approvals="deny")
    site.configure(projects={"app": {"cwd": str(site.work), "model": "project's"}}).start()
    session = site.session(project="app", cwd=None, settings={"permission_mode": "plan"})
    assert session.get()["settings"] == json.loads(json.dumps(DEFAULTS)) | {
        "confine": False,
        "model": "project's",
        "permission_mode": "plan",
        "approvals": "deny",
        "sandbox": None,
        "env": [],
    }
    assert chosen(session) == ["project's", "plan"]
    pid = session.get()["pid"]
    choose(session, model="session's", permission_mode=None)
    assert chosen(session) == ["session's", "acceptEdits"]
    assert session.get()["pid"] == pid
    assert session.turns()[-1]["model"] == "session's"
    assert session.turns()[-1]["cli_version"] == "9.0.0"

    session.post("agent", name="second", provider="quick")
    assert chosen(session) == ["project's", "acceptEdits"]
    session.post("agent", name="quick")
    site.crash_and_start()
    assert chosen(session) == ["session's", "acceptEdits"]


@pytest.mark.slow
def test_a_change_keeps_the_conversation_and_reaches_the_model(site, cli, model_server_log):
    session = site.start().session(cli, settings={"model": "first-model"})
    session.ask("say remember me")
    assert model_server_log()[-1]["model"] == "first-model"
    choose(session, model="second-model")
    assert "assistant: remember me" in json.loads(session.ask("recall")["text"])
    assert model_server_log()[-1]["model"] == "second-model"
    assert session.ask("/model reset")["status"] == "answered"
    turn = session.ask("recall")
    assert model_server_log()[-1]["model"] not in ("first-model", "second-model")
    assert turn["model"] == model_server_log()[-1]["model"] and turn["cli_version"]
    assert "[longwatch]" not in turn["text"] and "/model reset" not in turn["text"]


def test_a_change_of_approvals_reaches_the_running_turn_also_after_a_kill(site):
    session = site.start().session()
    message = session.send(USE_BASH)
    session.approval()
    site.crash_and_start()
    choose(session, approvals="allow")
    assert session.answer(message)["text"] == '"allow"'
    choose(session, approvals=None)
    session.send(USE_BASH)
    assert session.approval()


def test_a_change_inside_the_cli_outlasts_its_process_and_is_not_replayed_over_a_later_one(site):
    session = site.start().session(settings={"permission_mode": "plan"})
    session.ask("work a server")
    pid = session.get()["pid"]
    turn = session.ask("mode acceptEdits")
    assert [(e["tool_name"], e["text"]) for e in trace(turn, "choice_changed")] == [
        ("permission_mode", "acceptEdits")
    ]
    assert chosen(session) == ["default", "acceptEdits"] and session.get()["pid"] == pid
    session.kill_agent()
    assert chosen(session) == ["default", "acceptEdits"]

    session.ask("mode auto")
    choose(session, permission_mode="plan")
    site.crash_and_start()
    assert chosen(session) == ["default", "plan"]


def test_a_mode_reaches_an_idle_agent_before_it_can_begin_a_turn_by_itself(site):
    session = site.scripted_acp().start().session("acp", settings={"permission_mode": "yolo"})
    session.ask("hello")
    session.ask("/plan")
    eventually(lambda: '"modeId":"plan"' in (site.root / "acp.log").read_text().replace(" ", ""))

    stubborn = site.session()
    stubborn.ask("work a server")
    choose(stubborn, permission_mode="bypassPermissions", env={"A": "1"})
    assert eventually(lambda: stubborn.turns("system"))[0]["notice"] == "work_ended"


@pytest.mark.slow
def test_what_a_live_agent_will_not_take_up_a_new_process_does(site):
    session = site.start().session()
    session.ask("work a server")
    before = session.get()
    choose(session, model="unswitchable")
    assert chosen(session) == ["unswitchable", "default"]
    after = session.get()
    assert after["pid"] != before["pid"]
    assert after["agents"] == [before["agents"][0] | {"model": "unswitchable"}]
    (notice,) = session.turns("system")
    assert notice["notice"] == "work_ended" and "a server" in notice["text"]


@pytest.mark.slow
def test_variables_reach_only_their_session_and_are_never_given_back(site):
    site.configure(log_level="debug", record_raw=True).start()
    session = site.session(settings={"env": {"TOKEN": SECRET, "OTHER": "1"}})
    session.ask("work a server")
    assert choose(session, env={"OTHER": None, "THIRD": "3"})["env"] == ["THIRD", "TOKEN"]
    assert [session.ask(f"env {name}")["text"] for name in ("OTHER", "THIRD")] == ["unset", "3"]
    assert "its settings changed" in session.turns("system")[0]["text"]
    (process,) = (p for p in site.processes() if p.pid == session.get()["pid"])
    assert process.environ()["TOKEN"] == SECRET
    assert site.session().ask("env TOKEN")["text"] == "unset"

    bad = [{f"TOKEN={SECRET}": ""}, {"A": f"{SECRET}\0"}, {"A": SECRET * 9000}, {"A": [SECRET]}]
    bad += [{"LONGWATCH_RUN": SECRET}]
    said = [refusal(patch(session, settings={"env": env})) for env in bad]
    said += [session.get(), site.get("/sessions"), site.get("/status"), site.get("/providers")]
    said += [site.cli("export", session.id, "--format", f).stdout for f in ("json", "md", "html")]
    said += [session.post("handoff", pid=os.getpid()), site.log_file.read_text()]
    assert SECRET not in repr(said)
    files = [path for path in site.state.rglob("*") if path.is_file()]
    (holder,) = (path for path in files if SECRET.encode() in path.read_bytes())
    assert holder.name == "meta.json" and holder.stat().st_mode & 0o077 == 0


def test_a_moved_directory_is_named_with_its_remedy_and_can_be_followed(site):
    (old := site.work / "old").mkdir()
    session = site.start().session(cwd=str(old))
    session.send(USE_BASH)
    session.decide(session.approval(), "allow_session")
    session.until(lambda snapshot: snapshot["state"] == "idle")
    session.kill_agent()
    new = old.rename(site.work / "new")
    assert f"longwatch set {session.id} --cwd" in session.ask("cwd")["error"]
    assert "does not exist" in refusal(patch(session, cwd=str(old)))[1]
    assert patch(session, cwd=str(new)).json()["cwd"] == str(new)
    assert session.ask("cwd")["text"] == str(new)
    patch(session, cwd=str(site.work))
    assert session.ask("cwd")["text"] == str(site.work)
    session.send(USE_BASH)
    assert session.approval()


def test_an_acp_agent_follows_a_move_in_a_new_conversation_that_is_told_the_old(site):
    session = site.scripted_acp().start().session("acp")
    session.ask("the password is plum")
    patch(session, cwd=str(site.home))
    assert session.ask("hello")["status"] == "answered"
    sent = [json.loads(line) for line in (site.root / "acp.log").read_text().splitlines()]
    opened = [(m["method"], m["params"]["cwd"]) for m in sent if "cwd" in m.get("params", ())]
    assert opened == [("session/new", str(site.work)), ("session/new", str(site.home))]
    assert "plum" in repr([m for m in sent if m.get("method") == "session/prompt"][-1])
    assert [turn["notice"] for turn in session.turns("system")] == ["conversation_lost"]
    assert refusal(session.try_post("handoff", pid=os.getpid()))[0] == "not_supported"


def test_a_bad_value_is_refused_with_the_choices_and_changes_nothing(site):
    session = site.start().session()
    code, detail = refusal(patch(session, title="x", settings={"permission_mode": "plna"}))
    assert code == "bad_request" and "'plna'" in detail and "acceptEdits" in detail
    assert refusal(patch(session, settings={"model": "m", "sandbox": "read-only"})) == (
        "not_supported",
        "not supported: quick has no choice of sandbox",
    )
    assert "ask, allow, deny" in refusal(patch(session, settings={"approvals": "yes"}))[1]
    assert "nothing to change" in refusal(patch(session))[1]
    assert (session.get()["title"], session.get()["settings"]["model"]) == ("", None)
    body = {"provider": "codex", "settings": {"sandbox": "none"}}
    assert "workspace-write" in refusal(site.http.post("/sessions", json=body))[1]
    assert len(site.get("/sessions")["sessions"]) == 1


@pytest.mark.slow
def test_providers_are_asked_once_and_leave_no_process(site):
    site.provider("absent", type="claude", command=["no-such-agent"])
    site.provider("broken", type="claude", command=["sh", "-c", "echo out of order >&2"])
    site.provider("mute", type="claude", command=["sh", "-c", "sleep 904"], start_timeout=0.3)
    listed = {entry["name"]: entry for entry in site.start().get("/providers")["providers"]}
    assert [process.pid for process in site.processes()] == [site.daemon.pid]
    assert not listed["absent"]["installed"] and "not found" in listed["absent"]["error"]
    assert "out of order" in listed["broken"]["error"]
    assert "did not respond" in listed["mute"]["error"]
    for name in ("claude", "codex", "quick"):
        entry = listed[name]
        assert entry["version"] and entry["models"] and not entry["error"], entry
        assert entry["plan_mode"] in [mode["id"] for mode in entry["modes"]]
        assert entry["capabilities"]["steers"] and entry["is_default"] == (name == "quick")

    site.provider("quick", env={"NEW": "1"}).crash_and_start()
    again = {entry["name"]: entry for entry in site.get("/providers")["providers"]}
    assert [again[name] == listed[name] for name in ("claude", "codex", "quick")] == [1, 1, 0]


def test_a_limit_on_cost_says_once_that_it_cannot_count(site):
    session = site.configure(limits={"session_cost_usd": 5.0}).start().session()
    for _ in range(3):
        session.ask("hello")
    (notice,) = session.turns("system")
    assert "claude/quick reported no cost" in notice["text"]
