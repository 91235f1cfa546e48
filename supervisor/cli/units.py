"""The systemd user units: where they go, what is in them, and `systemctl`."""

import os
import re
import shlex
import subprocess
from importlib.resources import files
from pathlib import Path

from ..errors import LongwatchError
from ..locations import config_home

UNIT = "longwatch.service"
UNITS = (UNIT, "longwatch-agents.service")
_STATE_DIR = "X-StateDir="  # systemd ignores keys that start with X-


def unit_path(name: str = UNIT) -> Path:
    return config_home() / "systemd/user" / name


def render(name: str, command: list[str], environment: dict[str, str], state_dir: Path) -> str:
    """The shipped unit, with this machine's paths."""
    text = files("longwatch.systemd").joinpath("user", name).read_text()
    # The program's own path is not searched for variables, and so must not be escaped for them.
    run = " ".join([_quote(command[0]), *(_quote(w.replace("$", "$$")) for w in command[1:])])
    settings = "\n".join(f"Environment={_quote(f'{k}={v}')}" for k, v in environment.items())
    lines = {
        "ExecStart": f"ExecStart={run} serve",
        "ExecReload": f"ExecReload={run} restart",
        "Environment": f"{settings}\n{_STATE_DIR}{_quote(str(state_dir))}",
    }
    return re.sub(rf"^({'|'.join(lines)})=.*", lambda m: lines[m[1]], text, flags=re.MULTILINE)


def serves(state_dir: Path) -> bool:
    """Whether a unit is installed for this state directory."""
    path = unit_path()
    return path.is_file() and f"\n{_STATE_DIR}{_quote(str(state_dir))}\n" in path.read_text()


def environment() -> dict[str, str]:
    """What the service gets: the manager's variables, and the unit's, with any drop-ins."""
    manager = systemctl("show-environment").splitlines()
    own = shlex.split(systemctl("show", "--value", "--property=Environment", UNIT))
    return dict(entry.partition("=")[::2] for entry in [*manager, *own])


def lingers() -> bool:
    import pwd

    return Path("/var/lib/systemd/linger", pwd.getpwuid(os.getuid()).pw_name).exists()


def systemctl(*arguments: str) -> str:
    try:
        result = subprocess.run(
            ["systemctl", "--user", *arguments], capture_output=True, errors="replace"
        )
    except OSError:
        raise LongwatchError("there is no systemctl here; run `longwatch serve` instead") from None
    if result.returncode:
        raise LongwatchError(f"systemctl --user {' '.join(arguments)}: {result.stderr.strip()}")
    return result.stdout


def _quote(word: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'
