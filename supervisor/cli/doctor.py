"""`longwatch doctor`: each check with its remedy.

It runs a CLI only for its version. Asking one about its login can lose a token that it refreshes.
"""

import contextlib
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import psutil

from longwatch.parsers import PARSERS

from ..checks import Check
from ..config import Config, Provider, load_config
from ..errors import ConfigError, LongwatchError
from ..processes import resources
from ..secrets import CREDENTIAL, read_secret
from . import service_environment, systemd_units
from .client import Client, Json

VERSION_SECONDS = 20


def examine(client: Client) -> Iterator[Check]:
    try:
        config = load_config(client.config_name)
    except ConfigError as error:
        yield Check("config", "failed", str(error), "correct the file; see docs/configuration.md")
        return
    yield Check("config", "ok", str(config.path or "none; using the defaults"))
    yield from _state_directory(config)
    status = client.get("/v1/status") if client.is_running() else None
    yield Check("daemon", "ok", f"running, pid {status['pid']}" if status else "not running")
    if status and client.has_stale_config(client.get("/v1/ready")):
        fault = "the daemon runs on an older config than the one checked here"
        yield Check("daemon's config", "warning", fault, "run `longwatch restart`")
    for session, fault in status["faults"].items() if status else ():
        yield Check(f"session {session}", "failed", fault, "run `longwatch fsck`")

    environment, whose = dict(os.environ), "this shell's"
    if running := _environment_of(status):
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
    for name, provider in config.providers.items():
        is_optional = (
            name != config.default_provider and "providers" not in client.config_file.table
        )
        yield _provider(name, provider, environment, is_optional)
    yield from _secrets(config)
    yield from _projects(config, environment)


def _environment_of(status: Json | None) -> dict[str, str] | None:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(status["pid"]).environ() if status else None
    return None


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


def _provider(name: str, provider: Provider, environment: dict[str, str], optional: bool) -> Check:
    title, environment = f"provider {name}", environment | provider.env
    new_path = (
        "run `longwatch service install` again, or restart the daemon, from a shell that has it"
    )
    if name == "demo" and provider.command[-1].endswith("demo_agent.py"):
        remedy = f"install {' or '.join(PARSERS)}"
        return Check(title, "warning", "only the demo agent can answer", remedy)
    if not (program := shutil.which(provider.command[0], path=environment.get("PATH", ""))):
        remedy = f"install it, or set providers.{name}.command to its full path"
        if shutil.which(provider.command[0]):
            remedy = new_path
        result: Literal["warning", "failed"] = "warning" if optional else "failed"
        return Check(title, result, f"{provider.command[0]} is not on that PATH", remedy)
    asking = PARSERS[provider.type].version_arguments
    try:
        run = subprocess.run(
            [program, *provider.command[1:], *asking],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=VERSION_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Check(title, "failed", f"{program} does not run: {error}", "install it again")
    if run.returncode:
        remedy = f"it needs node; {new_path}" if "node" in run.stderr else "install it again"
        detail = f"{program} {' '.join(asking)}: {run.stderr.strip()[-500:]}"
        return Check(title, "failed", detail, remedy)
    return Check(title, "ok", f"{run.stdout.strip()[:100]} at {program}")


def _secrets(config: Config) -> Iterator[Check]:
    for source in (
        s for provider in config.providers.values() for s in provider.env_files.values()
    ):
        if not source.startswith(CREDENTIAL):  # only the service can see those
            try:
                read_secret(source)
            except ConfigError as error:
                yield Check("secret", "failed", str(error), "put the secret in that file")
            else:
                if os.stat(source).st_mode & 0o077:
                    remedy = f"run `chmod 600 {source}`"
                    yield Check("secret", "warning", f"{source} is open to other users", remedy)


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
