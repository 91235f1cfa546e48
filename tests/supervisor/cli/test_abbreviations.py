"""Which session a typed name means, in every command that takes one."""

import json

import pytest

from longwatch.supervisor.cli.session_names import Caution, choose_session
from longwatch.supervisor.errors import MissingError
from tests.support.site import Session
from tests.support.terminal import CTRL_D, Terminal

GENERATED = "4f20a9c3be71"


def ids(site):
    return [session["id"] for session in site.get("/sessions")["sessions"]]


@pytest.mark.parametrize(
    ("typed", "whole", "enough_for"),
    [
        ("bui", "build", "LOOKING WAITING"),
        ("p", "payments", "LOOKING WAITING"),
        ("auth", "authz", "LOOKING WAITING"),
        ("iss", "issue-42", "LOOKING WAITING"),
        ("issue-4", "issue-42", "LOOKING"),
        ("issue-", "issue-42", "LOOKING"),
        ("job", "job7", "LOOKING"),
        ("v1", "v1.2", "LOOKING"),
        ("2030-01", "2030-01-31", "LOOKING"),
        ("20300131", "203001311200", "LOOKING"),
        ("fix", "fix-login", "LOOKING WAITING"),
        ("fix_", "fix_login", "LOOKING WAITING"),
        ("app", "app.old", "LOOKING WAITING"),
        ("4f2", GENERATED, "LOOKING WAITING"),
        ("4f20", GENERATED, "LOOKING WAITING CHANGING"),
        ("4f20a", GENERATED, "LOOKING WAITING CHANGING"),
        ("slack-C1-17", "slack-C1-1700000000.000100", "LOOKING WAITING CHANGING"),
        ("4f20a9c3", "4f20a9c3-be71-4000-8000-0123456789ab", "LOOKING WAITING CHANGING"),
        ("issue-4", "issue-4", "LOOKING WAITING CHANGING EXACT"),
    ],
)
def test_the_rule(typed, whole, enough_for):
    for caution in Caution:
        if caution.name in enough_for:
            assert choose_session(typed, [whole], caution) == whole
        else:
            with pytest.raises(MissingError):
                choose_session(typed, [whole], caution)


@pytest.mark.slow
def test_no_command_changes_a_session_whose_number_only_starts_the_same(site):
    session = site.start().session(id="issue-42")
    session.ask("hi")
    before = session.get()
    for command, *more in map(
        str.split, ["rm", "stop", "approve", "deny", "reset", "handoff", "title x", "agent codex"]
    ):
        refusal = site.cli(command, "issue-4", *more, ok=False).stderr
        assert "there is no session issue-4; if you mean issue-42" in refusal, command
    asked = site.cli("ask", "-s", "issue-4", "hello")
    assert "issue-4 is a new session; if you meant issue-42" in asked.stderr
    chat = Terminal(site, "chat", "issue").sees("session issue ·").sees(">").type(CTRL_D)
    assert chat.exit_status() == 0 and ids(site) == ["issue", "issue-4", "issue-42"]
    assert site.prompts_run(session) == ["hi"]
    assert all(session.get()[key] == before[key] for key in ("cursor", "title", "agents", "pid"))


@pytest.mark.slow
def test_an_expansion_is_said_and_exact_turns_it_off(site):
    site.start().session(id="build").ask("hi")
    site.session(id="fix-login"), site.session(id=GENERATED)
    assert "bui is short for session build" in site.cli("wait", "bui").stderr
    assert "there is no session fix" in site.cli("title", "fix", "x", ok=False).stderr
    assert "short for session 4f20" in site.cli("stop", "4f20").stderr
    for arguments in ("bui", "4f2", "4f20 --exact"):
        assert "there is no session" in site.cli("rm", *arguments.split(), ok=False).stderr
    assert "there is no session" in site.cli("tail", "--exact", "bui", ok=False).stderr
    assert site.cli("ask", "--detach", "-s", "bu", "x").stdout == "bu\n"
    assert f"4f20 is short for session {GENERATED}" in site.cli("rm", "4f20").stderr
    assert ids(site) == ["bu", "build", "fix-login"]


def test_a_name_that_could_mean_several_means_none(site):
    site.start()
    for name in [*(f"job{n}" for n in range(10, 18)), "jobless"]:
        site.session(id=name)
    # Only the last is a true expansion, but whoever types this may mean any of them.
    assert "could mean job10" in site.cli("wait", "job", ok=False).stderr
    assert "if you mean job10" in site.cli("rm", "job", ok=False).stderr
    assert site.cli("ask", "--detach", "-s", "job1", "x").stdout == "job1\n"
    assert len(ids(site)) == 10


@pytest.mark.slow
@pytest.mark.parametrize("daemon", [True, False])
def test_commands_that_only_look_expand_with_or_without_a_daemon(site, daemon):
    site.start().session(id="issue-42").ask("needle")
    if not daemon:
        site.shut_down()
    for command in ("show", "export"):
        result = site.cli(command, "issue-4")
        assert (
            "needle" in result.stdout and "issue-4 is short for session issue-42" in result.stderr
        )
        assert "no session issue-4;" in site.cli(command, "issue-4", "--exact", ok=False).stderr
    assert "issue-42" in site.cli("search", "needle", "-s", "iss").stdout
    for arguments in (["issue-5"], ["iss", "--exact"]):
        report = site.cli("usage", "--json", "-s", *arguments)
        assert json.loads(report.stdout) == [] and "there is no session" in report.stderr


@pytest.mark.slow
def test_an_empty_or_partial_id_never_stands_for_something_else_unsaid(site):
    site.start().session("claude", id="s").send("run touch made")
    session = Session(site, "s")
    approval = session.approval()["id"]
    for arguments, cause in [
        (["approve", "s", ""], "APPROVAL is empty"),
        (["approve", "s", approval[:3]], "not waiting for approval"),
        (["approve", "s", approval[:4], "--exact"], "not waiting for approval"),
        (["stop", "s", "--message", ""], "--message is empty"),
        (["chat", "s", "-s", "t"], "give one session"),
    ]:
        assert cause in site.cli(*arguments, ok=False).stderr
    assert session.get()["state"] == "waiting"
    denied = site.cli("deny", "s", approval[:4], "--reason", "caf\udce9").stderr
    assert f"is short for approval {approval}" in denied and "not UTF-8" in denied
