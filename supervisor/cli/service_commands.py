"""Commands for the person who installs longwatch and then forgets it."""

import os
import shutil
import signal
import sys
import time

import click

from ..errors import LongwatchError
from ..locations import own_command
from .client import Client
from .group import json_option
from .terminal import inert, note, print_json

LEAVE_SECONDS = 30
LINGER_ADVICE = "To start it at boot, and keep it after you log out, run: loginctl enable-linger"


@click.group()
def service() -> None:
    """Run the daemon as a systemd user service."""


@service.command()
@click.option("--no-start", is_flag=True, help="Only write the units.")
@click.pass_obj
def install(client: Client, no_start: bool) -> None:
    """Write the units with this machine's paths, then enable and start them.

    Run it again after moving longwatch, a CLI or node. Running turns go on.
    """
    from ..config import find_command, load_config
    from . import units

    config = load_config(client.config_name)
    programs = [*map(find_command, config.providers.values()), shutil.which("node")]
    directories = [*os.get_exec_path(), *(os.path.dirname(p) for p in programs if p)]
    path = dict.fromkeys(d for d in [*directories, *os.defpath.split(":")] if os.path.isabs(d))
    environment = {"PATH": ":".join(path)}
    # Where things are, and nothing else: other variables may be secrets.
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        environment |= {name: os.environ[name]} if name in os.environ else {}
    state_dir = client.config_file.state_dir
    try:
        units.unit_path().parent.mkdir(parents=True, exist_ok=True)
        for name in units.UNITS:
            text = units.render(name, own_command(config.path), environment, state_dir)
            units.unit_path(name).write_text(text)
            note(f"wrote {units.unit_path(name)}")
    except OSError as error:
        raise LongwatchError(f"cannot write {error.filename}: {error.strerror}") from None
    if not no_start:
        units.systemctl("daemon-reload")
        units.systemctl("enable", units.UNIT)
        _make_room(client, int(units.systemctl("show", "--value", "-p", "MainPID", units.UNIT)))
        units.systemctl("restart", units.UNIT)
        note("the service is running; its log: journalctl --user -u longwatch")
    if not units.lingers():
        note(LINGER_ADVICE)


def _make_room(client: Client, service_pid: int) -> None:
    """A daemon that was started by hand leaves, and the service adopts its agents."""
    if client.is_running() and (pid := client.get("/v1/status")["pid"]) != service_pid:
        os.kill(pid, signal.SIGUSR2)
        deadline = time.monotonic() + LEAVE_SECONDS
        while client.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)


@service.command()
def uninstall() -> None:
    """Stop the service and its agents, and remove the units. Sessions are kept."""
    from . import units

    if not units.unit_path().exists():
        raise LongwatchError("the service is not installed")
    units.systemctl("disable", "--now", units.UNIT)
    units.systemctl("stop", *units.UNITS[1:])
    for name in units.UNITS:
        units.unit_path(name).unlink(missing_ok=True)
    units.systemctl("daemon-reload")
    note("removed the service")


@service.command()
@json_option
def status(as_json: bool) -> None:
    """Show the service's state. The exit status is 0 if it is running."""
    from . import units

    if not units.unit_path().exists():
        raise LongwatchError("the service is not installed; run `longwatch service install`")
    wanted = "ActiveState,UnitFileState,MainPID,StatusText,NRestarts"
    shown = units.systemctl("show", f"--property={wanted}", units.UNIT)
    facts = dict(line.partition("=")[::2] for line in shown.splitlines())
    report = {
        "state": facts["ActiveState"],
        "enabled": facts["UnitFileState"] == "enabled",
        "pid": int(facts["MainPID"]) or None,
        "status": facts["StatusText"],
        "restarts": int(facts["NRestarts"]),
        "lingering": units.lingers(),
    }
    if as_json:
        print_json(report)
    else:
        print("\n".join(f"{name + ':':11}{inert(str(value))}" for name, value in report.items()))
        if not report["lingering"]:
            note(LINGER_ADVICE)
    sys.exit(report["state"] != "active")


@click.command()
@json_option
@click.pass_obj
def doctor(client: Client, as_json: bool) -> None:
    """Check the config, the state directory and each CLI, as the daemon would find them."""
    from .doctor import examine

    checks = list(examine(client))
    if as_json:
        print_json([check._asdict() for check in checks])
    for check in () if as_json else checks:
        remedy = f"\n{'':9}remedy: {check.remedy}" if check.remedy else ""
        print(inert(f"{check.result:9}{check.name}: {check.detail}{remedy}"))
    sys.exit(any(check.result == "failed" for check in checks))


COMMANDS = (service, doctor)
