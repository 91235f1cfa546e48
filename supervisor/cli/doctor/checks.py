"""`longwatch doctor`: each check with its remedy."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...client import systemd_units
from ...client.transport import Json, OutdatedDaemonError
from ...config.keys import Config
from ...config.loader import load_config
from ...config.locations import MEMBERSHIP
from ...config.secrets import read_secret
from ...errors import ConfigError, LongwatchError
from ...processes import resources
from ...wording.findings import Check
from ..connection import Client
from ..offline import stored_schedules
from . import agent_checks, logins, secret_files, service_environment


def examine(client: Client) -> Iterator[Check]:
    if os.environ.get("LONGWATCH_CONFINED"):
        yield Check("doctor", "failed", "a confined session sees too little", "run it outside")
        return
    try:
        config = load_config(client.config_name)
    except ConfigError as error:
        yield Check("config", "failed", str(error), "correct the file; see docs/configuration.md")
        return
    yield Check("config", "ok", str(config.path or "none; using the defaults"))
    yield from _state_directory(config)
    try:
        status = client.get("/v1/status") if client.is_running() else None
        yield Check("daemon", "ok", f"running, pid {status['pid']}" if status else "not running")
    except OutdatedDaemonError:
        yield Check("daemon", "failed", "it is older than this command", "run `longwatch restart`")
        return
    if status and client.has_stale_config(client.get("/v1/ready")):
        fault = "the daemon runs on an older config than the one checked here"
        yield Check("daemon's config", "warning", fault, "run `longwatch restart`")
    for session, fault in status["faults"].items() if status else ():
        yield Check(f"session {session}", "failed", fault, "run `longwatch fsck`")

    environment, whose = dict(os.environ), "this shell's"
    if running := logins.environment_of(status["pid"]) if status else None:
        environment, whose = running, "the running daemon's"
    is_service = False
    if systemd_units.serves(Path(config.state_dir)):
        try:
            if is_service := not (status and running) or status["pid"] == systemd_units.main_pid():
                environment, whose = running or systemd_units.environment(), "the service's"
        except LongwatchError as error:
            yield Check(
                "service", "failed", str(error), "log in as this user, or use `machinectl shell`"
            )
        if not systemd_units.lingers():
            remedy = "run `loginctl enable-linger`"
            yield Check("service", "warning", "it stops when you log out", remedy)
    yield Check("environment", "ok", f"{whose}; PATH is {environment.get('PATH', 'not set')}")
    yield from service_environment.compare(config, environment, whose, is_service=is_service)
    are_listed = bool(client.config_file.table.get("providers"))
    yield from agent_checks.examine(config, environment, are_listed=are_listed)
    for provider in config.providers.values():
        for source in provider.env_files.values():
            yield from secret_files.examine("secret", source, read_secret)
    yield agent_checks.confinement(config, environment)
    yield from _projects(config, environment)
    if any(project.forge for project in config.projects.values()):
        from . import forge_checks

        yield from forge_checks.examine(config)
    yield from stored_schedules.examine(config)
    health = {part["name"]: part for part in status["health"]} if status else {}
    checks = [*_fleet(client, config, health.get("fleet"))]
    if config.notify:
        from . import notify_checks

        checks += notify_checks.examine(config, environment)
    yield from _with_faults(checks, health.values())


def _with_faults(checks: list[Check], parts: Iterable[Json]) -> list[Check]:
    """The running daemon's faults. Where a check of that name has failed, it has the cause."""
    explained = {check.name for check in checks if check.result == "failed"}
    faults = [
        Check(name, fault["level"], fault["text"], fault["remedy"])
        for part in parts
        for fault in part["faults"]
        if (name := f"{part['name']} {fault['subject']}".strip()) not in explained
        if fault["level"] != "note"
    ]
    faulty, places = {fault.name for fault in faults}, {c.name: i for i, c in enumerate(checks)}
    kept = (check for check in checks if check.result != "ok" or check.name not in faulty)
    return sorted([*faults, *kept], key=lambda check: places.get(check.name, len(checks)))


def _fleet(client: Client, config: Config, part: Json | None) -> Iterator[Check]:
    if not Path(config.state_dir, MEMBERSHIP).exists():
        return
    if not part:
        remedy = "start it, and keep it running with `longwatch service install`"
        yield Check("fleet", "warning", "no host can reach this one without its daemon", remedy)
        return
    if part["faults"]:
        return
    if not (me := client.get("/v1/host"))["is_connected"]:
        yield Check("fleet", "failed", "it is not known to the fleet yet", "try again in a moment")
        return
    yield Check("fleet", "ok", part["state"])
    for host in client.get("/v1/hosts")["hosts"] if me["is_control"] else ():
        if host["error"]:
            remedy = "run `longwatch doctor` there"
            yield Check(f"host {host['name']}", "warning", host["error"], remedy)
        if host["rival"] is not None:
            fault = f"a second machine, {host['rival']}, has the same membership and is refused"
            remedy = "run `longwatch fleet leave` there, and invite it under its own name"
            yield Check(f"host {host['name']}", "warning", fault, remedy)


def _state_directory(config: Config) -> Iterator[Check]:
    name, path = "state directory", Path(config.state_dir)
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        remedy = "make it yours, or choose another state_dir"
        yield Check(name, "failed", f"{nearest} is not a directory that you can write to", remedy)
    elif shortage := resources.shortage(config.limits, str(nearest)):
        yield Check(name, "failed", shortage, "free some, or lower the limit; no agent starts now")
    elif nearest == path and stat.S_IMODE(path.stat().st_mode) & 0o077:
        yield Check(name, "warning", f"{path} is open to other users", f"run `chmod 700 {path}`")
    else:
        yield Check(name, "ok", str(path) + ("" if nearest == path else " (not made yet)"))


def _projects(config: Config, environment: dict[str, str]) -> Iterator[Check]:
    for name, project in config.projects.items():
        title, git = f"project {name}", shutil.which("git", path=environment.get("PATH", ""))
        head = [git or "", "-C", project.cwd, "rev-parse", "HEAD"]
        if not os.path.isdir(project.cwd):
            yield Check(title, "failed", f"{project.cwd} does not exist", "correct its cwd")
        elif project.worktree and not git:
            yield Check(
                title, "failed", "worktrees need git, which is not on that PATH", "install git"
            )
        elif project.worktree and subprocess.run(head, capture_output=True).returncode:
            detail = f"{project.cwd} is not a git repository with a commit"
            yield Check(title, "failed", detail, "commit something, or turn `worktree` off")
        else:
            yield Check(title, "ok", project.cwd)
