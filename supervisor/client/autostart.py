"""Starts a daemon in the background when a client needs one."""

import contextlib
import math
import os
import time
from collections.abc import Collection
from pathlib import Path

from ..config.locations import AUTOSTARTED, DAEMON_PID, own_command
from ..errors import LongwatchError
from .transport import ApiError, DisconnectedError, Json, Transport

START_SECONDS = 60
PATIENCE_SECONDS = 120.0  # A caller with no time limit waits this long for a daemon to come back.
WAITING = "waiting for the daemon to come back; nothing that it accepted is lost"
ENVIRONMENT = (
    "agents get this shell's paths and their own login, and no other secret; "
    "--env or pass_env gives them more"
)
ALREADY_RUNNING = 3  # the exit status of a `serve` that lost the race for the lock
# The daemon itself needs these to start, and to find its files and the agents.
_NEEDED = ("PATH", "HOME", "LANG", "TMPDIR")
_NEEDED_PREFIXES = ("XDG_", "LC_", "LD_", "PYTHON", "LONGWATCH_", "SLACK_")
# Started by an agent of another daemon, ours must not pass for one of that agent's strays.
_OF_A_RUN = ("LONGWATCH_RUN", "LONGWATCH_RUN_DIRECTORY", "LONGWATCH_SESSION")


def ensure_daemon(
    client: Transport, *, check_config: bool = True, withheld: Collection[str] = ()
) -> Json:
    """Returns what the daemon says of itself.

    `withheld` names variables that are for one session. No daemon that this client starts,
    now or after a crash, gets them.
    """
    client.withheld.update(withheld)
    if not may_start(client):
        return _await_return(client, check_config)
    deadline = time.monotonic() + START_SECONDS
    while (ready := _ready(client, check_config)) is None:
        if time.monotonic() > deadline:
            raise LongwatchError(f"no daemon came up within {START_SECONDS} s")
        if not client.is_running():
            _start(client, deadline, is_a_revival=not check_config)
        time.sleep(0.02)
    return ready


def may_start(client: Transport) -> bool:
    """An agent's environment must not become its daemon's. The service has one of its own."""
    if not client.is_an_agents:
        return True
    from . import systemd_units

    return systemd_units.serves(client.config_file.state_dir)


def is_unattended(client: Transport) -> bool:
    """Whether a client started the last daemon, so that no supervisor will bring it back."""
    return os.path.exists(client.config_file.state_dir / AUTOSTARTED)


def _await_return(client: Transport, check_config: bool) -> Json:
    """A daemon that has crashed may be brought back by someone else. One that shut down is not."""
    give_up = time.monotonic() + (PATIENCE_SECONDS if client.deadline == math.inf else math.inf)
    has_told = False
    while (ready := _ready(client, check_config)) is None:
        if not client.socket.exists():
            time.sleep(0.1)  # A daemon that starts replaces the socket.
        if time.monotonic() > give_up or not client.socket.exists():
            raise client.not_running()
        if not has_told:
            client.tell(f"{WAITING}; an agent's own process does not start one")
            has_told = True
        time.sleep(0.1)
    return ready


def _ready(client: Transport, check_config: bool) -> Json | None:
    """A daemon that is on its way out still has its socket."""
    try:
        ready = client.get("/v1/ready")
    except DisconnectedError:
        return None
    except ApiError as error:
        return None if error.status == 503 else {}
    if check_config and (warning := client.config_warning(ready)):
        client.tell(warning)
    return ready


def _start(client: Transport, deadline: float, *, is_a_revival: bool) -> None:
    import subprocess
    import tempfile

    from . import systemd_units

    if systemd_units.serves(client.config_file.state_dir):
        # A daemon of our own would lock the service out.
        systemd_units.systemctl("start", systemd_units.UNIT)
        client.has_started_daemon = True
        client.tell("started the service; agents get its environment, and not this shell's")
        return
    log = client.config_file.state_dir / "daemon.log"
    left_out = {
        k for k in client.withheld if k not in _NEEDED and not k.startswith(_NEEDED_PREFIXES)
    }
    environment = {k: v for k, v in os.environ.items() if k not in {*left_out, *_OF_A_RUN}}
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
            # Two clients may each start one. The loser must be gone, or it could follow a shutdown.
            if client.is_running() and _lock_holder(log.parent) in (daemon.pid, None):
                with contextlib.suppress(OSError):
                    (log.parent / AUTOSTARTED).touch(0o600)
                client.has_started_daemon = True
                client.tell(f"started the daemon; its log is {log}")
                if not is_a_revival:  # An answer may be half printed then.
                    client.tell(ENVIRONMENT)
                return
            time.sleep(0.01)
        if daemon.returncode not in (None, ALREADY_RUNNING):
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().removeprefix("Error: ")
            raise LongwatchError(reason or f"the daemon exited with status {daemon.returncode}")


def _lock_holder(state_dir: Path) -> int | None:
    """It is None if the daemon could not write that down, as on a full disk."""
    with contextlib.suppress(OSError, ValueError):
        return int((state_dir / DAEMON_PID).read_bytes())
    return None
