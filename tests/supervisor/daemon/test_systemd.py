"""The shipped units, under a real user manager."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import chiefly, need, need_bubblewrap
from tests.support.places import PROJECT
from tests.support.site import LONGWATCH, NEWER_LONGWATCH, Session, eventually, trace
from tests.support.user_manager import user_manager

UNITS = PROJECT / "systemd"
# The first has no marker and no parent, so only its cgroup can give it away.
UNTIL_GO = (
    'run (env -i HOME="$HOME" setsid sleep 904 >/dev/null 2>&1 &); '
    "while [ ! -e go ]; do sleep 0.05; done; echo went"
)


@pytest.fixture
def manager(site):
    with user_manager(site) as manager:
        yield manager


def drop_in(site, text):
    (directory := site.home / ".config/systemd/user/longwatch.service.d").mkdir(parents=True)
    (directory / "test.conf").write_text(f"[Service]\n{text}\n")


def of_the_service(site):
    def cgroup(process):
        try:
            return Path(f"/proc/{process.pid}/cgroup").read_text()
        except OSError:
            return ""

    return [process for process in site.processes() if "/longwatch.service" in cgroup(process)]


def until_restarted(manager, times):
    eventually(lambda: (manager.show("NRestarts"), manager.show("SubState")) == (times, "running"))


@pytest.mark.slow
@chiefly("claude")
def test_a_turn_lives_through_restart_reload_and_crash_and_stop_leaves_nothing(site, manager, cli):
    need_bubblewrap()
    site.provider(cli, approvals="allow", confine=True)
    drop_in(site, "RestartSec=100ms")
    assert "enable-linger" in manager.longwatch("service", "install").stderr
    session = site.session(cli)  # it is ready when systemd says so
    message = session.send(UNTIL_GO)
    pid = session.until(lambda snapshot: trace(snapshot, "approval_closed"))["pid"]

    instances = [site.get("/ready")["instance"]]
    for action in ("restart", "reload"):
        manager.systemctl(action, "longwatch")
        instances.append(site.get("/ready")["instance"])
    manager.systemctl("kill", "--kill-who=main", "--signal=KILL", "longwatch")
    until_restarted(manager, "1")
    assert len({*instances, site.get("/ready")["instance"]}) == 4 and session.get()["pid"] == pid
    report = json.loads(manager.longwatch("service", "status", "--json").stdout)
    assert report["enabled"] and report["status"] == "1 agent, 1 running, 0 waiting, 0 queued"
    (site.work / "go").touch()
    assert "went" in session.answer(message)["text"]

    cut = session.send("count 1000 30")
    session.until_text("1 2")
    manager.systemctl("stop", "longwatch")
    eventually(lambda: not of_the_service(site))
    assert manager.show("Result") == "success"
    assert "started the service" in manager.longwatch("ask", "-s", session.id, "say hi").stderr
    assert "shut down" in session.answer(cut)["error"]

    journal = manager.run(shutil.which("journalctl"), "-t", "longwatch", "-o", "json").stdout
    entries = [json.loads(line) for line in journal.splitlines()]
    priorities = {
        (json.loads(e["MESSAGE"])["event"], e["PRIORITY"])
        for e in entries
        if e["MESSAGE"][0] == "{"
    }
    assert {("ready", "6"), ("repair", "4")} <= priorities

    manager.longwatch("service", "uninstall")
    eventually(lambda: not of_the_service(site))
    assert not list(site.home.glob(".config/systemd/user/**/longwatch*.service"))


def test_stop_leaves_nothing_even_when_the_daemon_is_dead(site, manager):
    drop_in(site, "RestartSec=1h")
    manager.longwatch("service", "install")
    site.session().ask("hi")
    manager.systemctl("kill", "--kill-who=main", "--signal=KILL", "longwatch")
    eventually(lambda: manager.show("SubState") == "auto-restart")
    assert len(of_the_service(site)) == 1
    manager.systemctl("stop", "longwatch")
    eventually(lambda: not of_the_service(site))


@pytest.mark.slow
def test_the_watchdog_restarts_a_daemon_that_hangs_and_only_such_a_one(site, manager):
    drop_in(site, "WatchdogSec=3\nWatchdogSignal=SIGKILL\nRestartSec=100ms")
    manager.longwatch("service", "install")
    session = site.session()
    assert session.ask("count 40 100")["status"] == "answered" and manager.show("NRestarts") == "0"
    pid = session.get()["pid"]
    manager.systemctl("kill", "--kill-who=main", "--signal=STOP", "longwatch")
    until_restarted(manager, "1")
    assert session.get()["pid"] == pid


@pytest.mark.slow
def test_install_takes_over_from_an_older_installation(site, manager):
    manager.longwatch("start")
    (session := site.session()).ask("hi")
    pid = session.get()["pid"]
    manager.run(*NEWER_LONGWATCH, "service", "install")
    assert site.get("/ready")["pid"] == int(manager.show("MainPID")) and session.get()["pid"] == pid


@pytest.mark.slow
def test_install_takes_over_from_a_daemon_with_odd_paths_and_credentials(site, manager):
    odd = site.root / 'a "b" 100% $HOME\\n é.toml'
    site.config = site.config.rename(odd)
    site.env |= {"LONGWATCH_CONFIG": str(odd), "SOME_TOKEN": "from-the-shell"}
    site.configure()
    manager.longwatch("ask", "-s", "s", "--detach", f"gate {site.work}/go")
    session = Session(site, "s")
    pid = session.until_text("before")["pid"]

    (site.root / "key").write_text("the-secret\n")
    drop_in(site, f"LoadCredential=key:{site.root}/key")
    site.provider("quick", env_files={"API_KEY": "credential:key"})
    manager.longwatch("service", "install")
    assert session.get()["pid"] == pid and site.get("/status")["config"] == str(odd)
    assert (
        "from-the-shell" not in (site.home / ".config/systemd/user/longwatch.service").read_text()
    )
    (site.work / "go").touch()
    assert not session.ask("next").get("error")
    environments = [p.environ() for p in of_the_service(site) if "LONGWATCH_RUN" in p.environ()]
    assert [environment["API_KEY"] for environment in environments] == ["the-secret"]
    assert not environments[0].keys() & {"CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_USEC"}

    site.config.write_text(site.config.read_text() + "nonsense = 1")
    manager.run("systemctl", "--user", "reload", "longwatch", ok=False)
    assert session.ask("still here")["status"] == "answered"


@pytest.mark.slow
def test_doctor_looks_with_the_services_environment(site, manager):
    site.provider("quick", command=["late-cli"])
    manager.longwatch("service", "install")
    (later := site.root / "later").mkdir()
    (later / "late-cli").symlink_to(shutil.which("true"))
    site.env["PATH"] += f":{later}"
    assert "service install` again" in manager.longwatch("doctor", ok=False).stdout
    manager.longwatch("service", "install")
    assert "the service's" in manager.longwatch("doctor").stdout


@pytest.mark.slow
def test_agents_of_the_service_get_the_shells_settings_and_doctor_sees_a_change(site, manager):
    settings = {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "AWS_PROFILE": "a \"b\" 'c' 100% %h $HOME ${HOME} `d` \\n é\t\x01\x7f\\",
        "NO_PROXY": "localhost, 127.0.0.1",
        "SSH_AUTH_SOCK": str(site.config),
    }
    site.env |= settings | {"AWS_SESSION_TOKEN": "hush"}
    manager.systemctl("set-environment", "AWS_REGION=it's \\ $odd\t")
    site.env["AWS_REGION"] = "it's \\ $odd\t"
    site.configure(pass_env=["SSH_AUTH_SOCK"])
    manager.longwatch("service", "install")
    session = site.session()
    session.ask("hi")
    (agent,) = [p.environ() for p in of_the_service(site) if "LONGWATCH_RUN" in p.environ()]
    assert settings.items() <= agent.items() and "AWS_SESSION_TOKEN" not in agent

    def differences():
        checks = json.loads(manager.longwatch("doctor", "--json").stdout)
        return {c["name"]: c["detail"] for c in checks if c["name"].startswith("variable")}

    assert list(differences()) == ["variable AWS_SESSION_TOKEN"]
    (site.root / "secrets").write_text("AWS_SESSION_TOKEN=hush\n")
    drop_in(site, f"EnvironmentFile={site.root}/secrets")
    region = site.env.pop("AWS_REGION")  # from now on the service has it only from the manager
    manager.longwatch("service", "install")
    site.env["AWS_REGION"] = region
    assert differences() == {}

    manager.systemctl("stop", "longwatch")
    del site.env["AWS_SESSION_TOKEN"], site.env["CLAUDE_CODE_USE_BEDROCK"]
    assert differences() == {
        "variable CLAUDE_CODE_USE_BEDROCK": "this shell's is not set, and the service's is '1'"
    }


@pytest.mark.parametrize("kind", ["user", "system"])
def test_systemd_finds_nothing_wrong_with_the_units(site, kind):
    need(analyze := shutil.which("systemd-analyze"), "systemd-analyze")
    for unit in (UNITS / kind).iterdir():
        text = unit.read_text().replace("%h/.local/bin/longwatch", LONGWATCH)
        (site.work / unit.name).write_text(text.replace("/usr/local/bin/longwatch", LONGWATCH))
    environment = site.env | {"XDG_RUNTIME_DIR": str(site.root)}
    command = [analyze, f"--{kind}", "verify", "--man=no", *site.work.iterdir()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "longwatch" not in result.stderr, result.stderr


def test_the_system_unit_has_the_lifecycle_that_was_tested_in_the_user_unit():
    def settings(kind, name):
        lines = (UNITS / kind / name).read_text().replace(" --user", "").splitlines()
        kept = {line.removesuffix(" network-online.target") for line in lines if "=" in line}
        return {line for line in kept if not line.startswith(("#", "WantedBy")) and "/" not in line}

    for name in ("longwatch.service", "longwatch-agents.service"):
        assert settings("user", name) <= settings("system", name)


def test_with_no_manager_nothing_is_installed_and_what_was_written_can_be_removed(site):
    (fake := site.bin / "systemctl").write_text("#!/bin/sh\necho no bus >&2; exit 1\n")
    fake.chmod(0o700)
    units = site.home / ".config/systemd/user"
    assert "no bus" in site.cli("service", "install", ok=False).stderr and not units.exists()
    site.cli("service", "install", "--no-start")
    assert "nothing is stopped" in site.cli("service", "uninstall").stderr
    assert not [*units.iterdir()]
