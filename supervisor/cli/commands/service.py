"""Commands for the person who installs longwatch and then forgets it."""

import json
import os
import signal
import sys

import click

from ...config.locations import own_command
from ...errors import LongwatchError
from ...wording.findings import Check
from ..connection import Client
from ..group import client_command, json_option
from ..output.terminal import note, print_json, say
from .daemon import wait_until

LINGER_ADVICE = "To start it at boot, and keep it after you log out, run: loginctl enable-linger"


@click.group()
def service() -> None:
    """Run the daemon as a systemd user service."""


@client_command(of=service)
@click.option("--no-start", is_flag=True, help="Only write the units.")
def install(client: Client, no_start: bool) -> None:
    """Write the units with this shell's paths and settings, then enable and start them.

    Run it again after changing those, or moving longwatch, a CLI or node. Running turns go on.
    """
    from ...client import systemd_units
    from ..doctor import service_environment

    if client.is_an_agents:
        raise LongwatchError(
            "an agent's own process (LONGWATCH_RUN is set) cannot install the service, since every "
            "session would get its paths and login settings; run this in your own shell"
        )
    config = client.load_config()
    if not no_start:  # A unit that nothing can start would keep every command from starting one.
        systemd_units.systemctl("daemon-reload")
    environment = service_environment.from_shell(config)
    command, state_dir = own_command(config.path), client.config_file.state_dir
    texts = {
        name: systemd_units.render(name, command, environment, state_dir)
        for name in systemd_units.UNITS
    }
    try:
        before = systemd_units.written_variables()
        systemd_units.unit_path().parent.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            systemd_units.unit_path(name).write_text(text, "utf-8")
            note(f"wrote {systemd_units.unit_path(name)}")
    except OSError as error:
        raise LongwatchError(f"cannot write {error.filename}: {error.strerror}") from None
    for line in service_environment.account(config, environment, before):
        note(line)
    if not no_start:
        systemd_units.systemctl("daemon-reload")
        systemd_units.systemctl("enable", systemd_units.UNIT)
        _make_room(client, systemd_units.main_pid())
        systemd_units.systemctl("restart", systemd_units.UNIT)
        note("the service is running; its log: journalctl --user -u longwatch")
    if config.slack and not (config.slack.bot_token_file and config.slack.app_token_file):
        note("The service gets no tokens from your shell: name their files under [slack].")
    if not systemd_units.lingers():
        note(LINGER_ADVICE)


def _make_room(client: Client, service_pid: int) -> None:
    """A daemon that was started by hand leaves, and the service adopts its agents."""
    client.checks_level = False  # It may be of an older installation, which no restart upgrades.
    if client.is_running() and (pid := client.get("/v1/status")["pid"]) != service_pid:
        os.kill(pid, signal.SIGUSR2)
        wait_until(lambda: not client.is_running(), "made way for the service")


@service.command()
def uninstall() -> None:
    """Stop the service and its agents, and remove the units. Sessions are kept."""
    from ...client import systemd_units

    if not systemd_units.unit_path().exists():
        raise LongwatchError("the service is not installed")
    try:
        systemd_units.systemctl("daemon-reload")
    except LongwatchError as error:
        note(f"nothing is stopped, since systemd cannot be reached: {error}")
        return _remove_units()
    systemd_units.systemctl("disable", "--now", systemd_units.UNIT)
    systemd_units.systemctl("stop", *systemd_units.UNITS[1:])
    _remove_units()
    systemd_units.systemctl("daemon-reload")


def _remove_units() -> None:
    from ...client import systemd_units

    for name in systemd_units.UNITS:
        systemd_units.unit_path(name).unlink(missing_ok=True)
    note("removed the service")


@service.command()
@json_option
def status(as_json: bool) -> None:
    """Show the service's state. The exit status is 0 if it is running."""
    from ...client import systemd_units

    if not systemd_units.unit_path().exists():
        raise LongwatchError("the service is not installed; run `longwatch service install`")
    wanted = "ActiveState,UnitFileState,MainPID,StatusText,NRestarts"
    shown = systemd_units.systemctl("show", f"--property={wanted}", systemd_units.UNIT)
    facts = dict(line.partition("=")[::2] for line in shown.splitlines())
    report = {
        "state": facts["ActiveState"],
        "enabled": facts["UnitFileState"] == "enabled",
        "pid": int(facts["MainPID"]) or None,
        "status": facts["StatusText"],
        "restarts": int(facts["NRestarts"]),
        "lingering": systemd_units.lingers(),
    }
    if as_json:
        print_json(report)
    else:
        say(*(f"{name + ':':11}{value!s}" for name, value in report.items()))
        if not report["lingering"]:
            note(LINGER_ADVICE)
    sys.exit(report["state"] != "active")


@client_command()
@json_option
def doctor(client: Client, as_json: bool) -> None:
    """Check the config, the state directory and each CLI, as the daemon would find them."""
    from ..doctor.checks import examine

    report_checks(list(examine(client)), as_json)


@click.group()
def slack() -> None:
    """Set up the Slack connector."""


@slack.command()
@click.option("--name", default="longwatch", help="What the bot is called.")
@click.option("--plain", is_flag=True, help="For a workspace that has no agent features.")
def manifest(name: str, plain: bool) -> None:
    """Print the manifest from which to create the Slack app."""
    from ...slack import setup

    print(json.dumps(setup.manifest(name, as_agent=not plain), indent=2))


@client_command(of=slack)
@json_option
def check(client: Client, as_json: bool) -> None:
    """Test the tokens and scopes, and name what is missing."""
    import trio

    from ...slack import setup

    if not (settings := client.load_config().slack):
        raise LongwatchError("the config has no [slack] table; see docs/slack.md")

    async def collect() -> list[Check]:
        return [found async for found in setup.check(settings)]

    report_checks(trio.run(collect), as_json)


def report_checks(checks: list[Check], as_json: bool) -> None:
    if as_json:
        print_json([found._asdict() for found in checks])
    for found in () if as_json else checks:
        remedy = f"\n{'':9}remedy: {found.remedy}" if found.remedy else ""
        say(f"{found.result:9}{found.name}: {found.detail}{remedy}")
    sys.exit(any(found.result == "failed" for found in checks))
