"""Approvals of `allow` never take an agent out of its sandbox."""

import subprocess
from pathlib import Path

import pytest

from longwatch.parsers import ClaudeParser, Options
from longwatch.store import TurnEvent
from longwatch.supervisor.config.keys import Provider
from longwatch.supervisor.sessions.request_rules import by_approvals
from tests.parsers.claude.lines import asks
from tests.parsers.codex.real_model import MODEL, call, script
from tests.parsers.edits import tool
from tests.supervisor.sessions.asking import patch
from tests.support.needs import need
from tests.support.site import CODEX, Session, trace


@pytest.fixture
def codex(site):
    """codex has its usual sandbox, less the leave to write where the tests' own folders are."""
    del site.settings["providers"]["codex"]["sandbox"]
    with (site.home / ".codex/config.toml").open("a") as config:
        config.write("\n[sandbox_workspace_write]\nexclude_slash_tmp = true\n")
    trial = subprocess.run(
        [CODEX, "sandbox", "ls"], cwd=site.work, env=site.env, capture_output=True
    )
    need(trial.returncode == 0, "a kernel on which codex can make its sandbox")
    site.configure()


def adding(path):
    return f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"


def ways_out(path):
    command, escalated = f"echo hi > {path}", {"sandbox_permissions": "require_escalated"}
    return [
        tool("exec_command", cmd=command),
        tool("exec_command", cmd=command, **escalated),
        tool("exec_command", cmd=command, justification="It is needed.", **escalated),
        tool("exec_command", cmd=f"rm -rf nothing; {command}"),
        tool("exec_command", cmd=f"apply_patch <<'END'\n{adding(path)}\nEND"),
    ]


def test_codex_works_in_its_worktree_and_gets_no_further(site, codex, git):
    outside = site.root / "outside"
    flags = ("--provider", "codex", "--worktree", "--approvals", "allow", "-s", "work")
    site.start().cli("ask", *flags, "run echo old > old; echo new > new")
    session = Session(site, "work")
    worktree = Path(session.get()["cwd"])
    session.ask(tool("exec_command", cmd=f"apply_patch <<'END'\n{adding('patched')}\nEND"))
    assert "?? new" in session.ask("run rm -rf old; git status --short")["text"]
    assert [(worktree / name).exists() for name in ("old", "new", "patched")] == [False, True, True]

    for prompt in ways_out(outside):
        assert trace(session.ask(prompt), "tool_result")[0]["is_error"] and not outside.exists()
    shown = site.cli("show", "work").stdout
    assert shown.count("Read-only file system\n") >= 2
    assert shown.count("denied by config: Approvals of `allow` never grant leaving") == 3

    session.kill_agent()
    for prompt in [*ways_out(outside), "run touch resumed"]:
        assert session.ask(prompt)["status"] == "answered" and not outside.exists()
    assert (worktree / "resumed").exists()


@pytest.mark.slow
def test_read_only_holds_and_a_person_may_still_allow_more(site, codex):
    inside = site.work / "inside"
    session = site.start().session("codex", settings={"sandbox": "read-only"})
    for prompt, decision in zip(ways_out(inside), ("deny", "allow"), strict=False):
        message, asked = session.send(prompt), session.approval()
        assert "may run outside the sandbox" in asked["description"]["risks"][0]
        session.decide(asked, decision), session.answer(message)
    inside.unlink()

    assert patch(session, settings={"approvals": "allow"}).is_success
    for prompt in ways_out(inside):
        assert session.ask(prompt)["status"] == "answered" and not inside.exists()
    assert patch(session, settings={"approvals": "ask"}).is_success
    session.send(ways_out(inside)[0])
    assert session.approval()


@pytest.mark.slow
def test_a_real_models_scripts_get_no_further(site, codex):
    outside, command = site.root / "outside", f"echo hi > {site.root}/outside"
    session = site.start().session("codex", settings={"approvals": "allow", "model": MODEL})
    session.ask(call("apply_patch", adding("made")))
    stopped = session.ask(call("exec_command", {"cmd": command}))
    assert "Read-only file system" in trace(stopped, "warning", "tool_result")[-1]["text"]
    built = f"{{cmd: '{command}', sandbox_permissions: 'require_' + 'escalated'}}"
    for prompt in (
        script(f"await tools.exec_command({built})"),
        call("apply_patch", adding(outside)),
    ):
        assert trace(session.ask(prompt), "approval_decision")[0]["decision"] == "deny"
    assert (site.work / "made").exists() and not outside.exists()


@pytest.mark.parametrize(
    ("name", "fields", "more", "decision"),
    [
        ("Bash", {"command": "x"}, {}, "allow"),
        ("Bash", {"command": "x", "dangerouslyDisableSandbox": True}, {}, "deny"),
        ("Bash", {"command": "x", "allowed_domains": ["a.invalid"]}, {}, "deny"),
        ("Bash", {"command": "x"}, {"decision_reason_type": "sandboxOverride"}, "deny"),
        ("SandboxNetworkAccess", {"host": "a.invalid"}, {}, "deny"),
    ],
)
def test_claudes_ways_out(name, fields, more, decision):
    asked = asks(name, fields, ClaudeParser(Options()), **more)
    stored = TurnEvent(type="approval_request", description=asked.description)
    assert by_approvals(stored, Provider(type="claude", approvals="allow"), ()).decision == decision


def test_claudes_file_tools_stay_where_its_sandbox_keeps_its_commands(site):
    (site.home / ".claude").mkdir()
    settings = '{"sandbox": {"enabled": true, "failIfUnavailable": false}}'
    (site.home / ".claude/settings.json").write_text(settings)
    session = site.start().session("claude", settings={"approvals": "allow"})
    paths = (site.work / "inside", site.root / "outside", site.work / ".claude/settings.json")
    for path in paths:
        session.ask(tool("Write", file_path=str(path), content="{}"))
    assert [path.exists() for path in paths] == [True, False, False]


@pytest.mark.torture
def test_geminis_sandbox_is_not_widened(site):
    settings = site.real_acp("gemini").home / ".gemini/settings.json"
    settings.write_text(settings.read_text().replace('"auth"', '"toolSandboxing": true, "auth"'))
    session = site.start().session("gemini", settings={"approvals": "allow"})
    wider = {"additional_permissions": {"fileSystem": {"write": [str(site.home)]}}}
    turns = (
        session.ask(tool("run_shell_command", command="touch x", **more)) for more in ({}, wider)
    )
    assert [trace(turn, "approval_decision")[0]["decision"] for turn in turns] == ["allow", "deny"]
