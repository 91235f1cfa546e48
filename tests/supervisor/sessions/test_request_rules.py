"""Patterns and allow_edits, as a session applies them."""

import json

import pytest

from tests.support.site import trace


def use(tool, **fields):
    return f"use {tool} {json.dumps(fields)}"


def decisions(turn):
    return [(event["decision"], event["by"]) for event in trace(turn, "approval_decision")]


def test_a_rule_decides_and_is_named_and_a_pattern_can_be_kept(site):
    site.provider("quick", allow_commands=["pytest *"], deny_commands=["git push *"])
    site.configure(projects={"app": {"cwd": str(site.work), "allow_edits": True}})
    session = site.start().session()
    for text, expected in (
        (use("Bash", command="pytest -q"), ("allow", 'allow_commands "pytest *"')),
        (use("Bash", command="pytest && git push"), ("deny", 'deny_commands "git push *"')),
        (use("Write", file_path=f"{site.work}/new", content="x"), ("allow", "allow_edits")),
    ):
        assert decisions(session.ask(text)) == [expected]
    for text in (use("Bash", command="pytest >x"), use("Write", file_path=".mcp.json", content="")):
        message = session.send(text)
        session.decide(session.approval(), "deny")
        assert decisions(session.answer(message)) == [("deny", "api")]

    message = session.send(use("Bash", command="make test"))
    session.approval()
    site.cli("approve", session.id, "--keep", "make *")
    session.answer(message)
    site.crash_and_start()
    again = session.ask(use("Bash", command="make lint"))
    assert decisions(again) == [("allow", 'allow_commands "make *"')]

    message = session.send(use("Bash", command="ls"))
    session.approval()
    site.cli("set", session.id, "--approvals", "allow")
    assert decisions(session.answer(message)) == [("allow", "config")]
    assert decisions(session.ask(use("Bash", command="git push")))[0][0] == "deny"


@pytest.mark.torture
@pytest.mark.parametrize("approvals", ["ask", "allow"])
@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_patterns_mean_the_same_with_every_real_agent(walled, name, approvals):
    site = walled.real_acp(name) if name in ("gemini", "opencode") else walled
    rules = {"allow_commands": ["touch *"], "deny_commands": ["mkdir *"], "confine": True}
    session = site.start().session(name, settings=rules | {"approvals": approvals})
    session.ask("run touch made")
    assert decisions(session.ask("run mkdir no")) == [("deny", 'deny_commands "mkdir *"')]
    assert [path.name for path in site.work.iterdir()] == ["made"]
