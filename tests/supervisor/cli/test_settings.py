"""A session's settings, the agents' offers and the daemon's environment, from the command line."""

import json
import sys

import pytest

from longwatch.supervisor.config.session_settings import DEFAULTS
from tests.support.site import QUICK, SCRIPTED_ACP, Session
from tests.support.terminal import Terminal

SECRET = "hush-1234"
# It is the quick agent, but for a background command that it reports as it starts.
BUSY = """
import json, runpy
task = {"task_id": "1", "task_type": "local_bash", "description": "sleep 9000"}
line = {"type": "system", "subtype": "background_tasks_changed", "tasks": [task]}
print(json.dumps(line), flush=True)
runpy.run_path(%r)
"""


def only(site, *names):
    site.settings["providers"] = {name: site.settings["providers"][name] for name in names}
    return site.configure()


@pytest.mark.slow
def test_ask_gives_settings_before_its_message_or_does_nothing(site):
    site.scripted_acp().start()
    refused = site.cli("ask", "--provider", "acp", "--model", "huge", "hi", ok=False)
    assert "small, large" in refused.stderr and site.get("/sessions")["sessions"] == []

    site.cli("ask", "-s", "s", "--approvals", "deny", "--env", "A=1", "hi")
    session = Session(site, "s")
    switch = ("ask", "-s", "s", "--provider", "acp")
    refused = site.cli(*switch, "--permission-mode", "nope", "state", ok=False)
    assert "now talks" not in refused.stderr
    assert session.get()["agent"] == "quick" and len(session.turns("user")) == 1

    asked = site.cli(*switch, "--id", "m", "--model", "large", "--permission-mode", "plan", "state")
    assert '"large"' in asked.stdout and '"plan"' in asked.stdout
    assert (
        "changes no settings" in site.cli(*switch, "--id", "m", "--model", "small", "state").stderr
    )
    assert session.get()["settings"] == json.loads(json.dumps(DEFAULTS)) | {
        "confine": False,
        "model": "large",
        "permission_mode": "plan",
        "approvals": "deny",
        "sandbox": None,
        "env": ["A"],
    }
    assert "acp cannot hand off" in site.cli("handoff", "s", ok=False).stderr


@pytest.mark.slow
def test_set_changes_and_unsets_and_never_shows_a_value(site):
    session = site.start().session(id="s")
    (site.home / "moved").mkdir()
    flags = ("--model", "m", "--env", "MINE", "--env", f"B={SECRET}", "--cwd", "~/moved")
    changed = site.cli("set", "s", *flags, env=site.env | {"MINE": SECRET + "=x"})
    assert "next turn" in changed.stderr and "B, MINE" in changed.stdout
    stored = json.loads((session.directory / "meta.json").read_text())
    assert stored["env"] == {"MINE": SECRET + "=x", "B": SECRET}
    assert stored["cwd"] == str(site.home / "moved")

    outputs = [changed]
    for wrong, complaint in [
        (["--env", "MISSING"], "MISSING is not set"),
        (["--env", SECRET], "letters, digits"),
        (["--env", f"B={SECRET}\udcff"], "B is not UTF-8"),
        (["--unset-env", f"B={SECRET}"], "letters, digits"),
        (["--env", f"B={SECRET}", "--unset-env", "B"], "both set and unset"),
        (["--model", "other", "--sandbox", "x"], "no choice of sandbox"),
    ]:
        outputs.append(site.cli("set", "s", "--json", *wrong, ok=False))
        assert complaint in outputs[-1].stderr
    assert (
        "model: m · approvals: ask · recover: provider · env: B, MINE"
        in site.cli("show", "s").stdout
    )

    unset = site.cli("set", "s", "--unset", "model", "--unset-env", "B", "--cwd", ".", "--json")
    now = json.loads(unset.stdout)
    assert (now["settings"]["model"], now["settings"]["env"]) == (None, ["MINE"])
    assert now["cwd"] == str(site.work) and site.cli("set", "s").stderr == ""
    site.shut_down()
    outputs.append(site.cli("show", "s"))
    assert "env: MINE" in outputs[-1].stdout
    assert not [output for output in outputs if SECRET in output.stdout + output.stderr]


def test_handoff_passes_the_sessions_variables_on(site):
    screen = site.root / "agent"
    script = f'case "$*" in *stream-json*) exec {" ".join(QUICK)} "$@";; esac; echo "A is $A"'
    screen.write_text(f"#!/bin/sh\n{script}\n")
    screen.chmod(0o755)
    site.provider("quick", command=[str(screen)]).start()
    site.session(id="s", settings={"env": {"A": "ours"}}).ask("hi")
    assert site.cli("handoff", "s", env=site.env | {"A": "the shell's"}).stdout == "A is ours\n"


@pytest.mark.slow
def test_background_work_is_named_wherever_it_matters(site):
    site.provider("quick", command=[sys.executable, "-IS", "-c", BUSY % QUICK[-1]]).start()
    site.session(id="s").ask("hi")
    work = "command: sleep 9000"
    listed = site.cli("ls").stdout
    assert work in listed and "idle" not in listed
    Terminal(site, "ls").sees("background").sees(work)
    assert work in site.cli("show", "s").stdout
    assert work in site.cli("set", "s", "--env", "A=1").stderr
    stopped = site.cli("stop", "s").stderr
    assert f"goes on: {work}" in stopped and "longwatch stop s --all" in stopped
    assert f"ended the background work: {work}" in site.cli("stop", "s", "--all").stderr
    assert "idle" in site.cli("ls").stdout


@pytest.mark.slow
def test_providers_waits_for_a_slow_agent_and_fits_80_columns(site):
    gate = site.root / "go"
    slow = ["sh", "-c", f'until [ -e {gate} ]; do sleep 0.05; done; exec "$@"', "-", *SCRIPTED_ACP]
    only(site.scripted_acp().provider("acp", command=slow), "quick", "acp")
    site.provider("gone", type="acp", command=["no-such-agent"]).start()
    waiting = Terminal(site, "providers", COLUMNS="80").sees("can take a minute")
    gate.touch()
    assert waiting.sees("small, large").sees("not installed").exit_status() == 0
    in_full = site.cli("providers", "quick").stdout
    assert "/compact" in in_full and "yolo" not in in_full
    assert max(map(len, [*in_full.splitlines(), *waiting.screen.splitlines()])) <= 80
    (listed,) = json.loads(site.cli("providers", "acp", "--json").stdout)
    (again,) = json.loads(site.cli("providers", "acp", "--json", "--refresh").stdout)
    assert again["checked_at"] > listed["checked_at"]
    for command in (["providers", "gemini"], ["ask", "--provider", "gemini", "hi"]):
        assert "add `[providers.gemini]`" in site.cli(*command, ok=False).stderr


def test_doctor_checks_every_kind_of_agent(site):
    only(site, "quick").scripted_acp().scripted_acp("needs-login", name="out")
    site.provider("old", type="claude", command=["sh", "-c", "echo '2.0.99 (Claude Code)'"])
    site.configure(limits={"session_cost_usd": 5})
    keyed = ["sh", "-c", '[ "$SHELLS_KEY" ] && exec "$@"', "-", *SCRIPTED_ACP]
    site.scripted_acp(name="keyed").provider(
        "keyed", command=keyed, pass_env=["SHELLS_KEY"]
    ).start()
    site.env["SHELLS_KEY"] = SECRET
    (site.bin / "qwen").symlink_to(site.bin / "cat")
    found = json.loads(site.cli("doctor", "--json", ok=False).stdout)
    checks = {check["name"]: f"{check['result']}: {check['detail']}" for check in found}
    assert checks["provider acp"].startswith("ok") and checks["provider quick"].startswith("ok")
    assert checks["provider out"].startswith("failed") and "logged in" in checks["provider out"]
    assert checks["provider old"].startswith("failed") and "2.0.99" in checks["provider old"]
    assert checks["provider keyed"].startswith("failed")
    assert "leave it out" in checks["provider qwen"]
    assert [name for name in checks if name.startswith("cost of")] == ["cost of acp"]


def test_one_jobs_environment_does_not_reach_the_next_unannounced(site):
    site.provider("quick", env={"AWS_PROFILE": "configured"})
    first = site.env | {"JOB_TOKEN": SECRET, "OLD_TOKEN": SECRET, "ANTHROPIC_API_KEY": SECRET}
    first["OPENAI_API_KEY"] = SECRET
    started = site.cli("ask", "--env", "JOB_TOKEN", "hi", env=first).stderr
    assert "and no other secret" in started and "warning" not in started
    assert SECRET not in site.http.get("/ready").text

    changes = {"ANTHROPIC_API_KEY": SECRET + "5", "CODEX_HOME": "/x", "AWS_PROFILE": "me", "A": "1"}
    warned = site.cli("ask", "hi", env=site.env | changes).stderr
    assert "(set only here: CODEX_HOME; set only in the daemon: OPENAI_API_KEY; " in warned
    assert "different: ANTHROPIC_API_KEY)" in warned and SECRET not in warned
    covered = ("--env", "ANTHROPIC_API_KEY", "--env", "CODEX_HOME", "--env", "OPENAI_API_KEY=")
    assert "warning" not in site.cli("ask", *covered, "hi", env=site.env | changes).stderr
    from_an_agent = site.env | changes | {"LONGWATCH_RUN": "r"}
    assert "warning" not in site.cli("ask", "hi", env=from_an_agent).stderr
