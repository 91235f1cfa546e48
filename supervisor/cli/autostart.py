"""Starts a daemon in the background when a command needs one."""

import os
import time
from pathlib import Path

from ..errors import LongwatchError
from ..locations import own_command
from .client import STALE_CONFIG, ApiError, Client, DisconnectedError
from .terminal import note

START_SECONDS = 60
ALREADY_RUNNING = 3  # the exit status of a `serve` that lost the race for the lock


def ensure_daemon(client: Client, *, check_config: bool = True) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not _answers(client, check_config):
        if time.monotonic() > deadline:
            raise LongwatchError(f"no daemon came up within {START_SECONDS} s")
        if not client.is_running():
            _start(client, deadline)
        time.sleep(0.02)


def _answers(client: Client, check_config: bool) -> bool:
    """A daemon that is on its way out still has its socket."""
    try:
        ready = client.get("/v1/ready")
    except DisconnectedError:
        return False
    except ApiError as error:
        return error.status != 503
    if check_config and client.has_stale_config(ready):
        note(STALE_CONFIG)
    return True


def _start(client: Client, deadline: float) -> None:
    import subprocess
    import tempfile

    from . import systemd_units

    if systemd_units.serves(client.config_file.state_dir):
        # A daemon of our own would lock the service out.
        systemd_units.systemctl("start", systemd_units.UNIT)
        note("started the service")
        return
    log = client.config_file.state_dir / "daemon.log"
    # Started from an agent's shell, the daemon must not pass for one of that agent's strays.
    environment = {k: v for k, v in os.environ.items() if k != "LONGWATCH_RUN"}
    with tempfile.TemporaryFile() as errors:
        daemon = subprocess.Popen(
            own_command(client.config_file.path, "serve", "--log-file", str(log)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd=Path.home() if Path.home().is_dir() else "/",
            env=environment,
            start_new_session=True,
        )
        while daemon.poll() is None and time.monotonic() < deadline:
            if client.is_running():
                note(f"started the daemon; its log is {log}")
                return
            time.sleep(0.01)
        if daemon.returncode not in (None, ALREADY_RUNNING):
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().removeprefix("Error: ")
            raise LongwatchError(reason or f"the daemon exited with status {daemon.returncode}")
