"""The systemd user units: where they go, what is in them, and `systemctl`."""

import os
import re
import subprocess
from importlib.resources import files
from pathlib import Path

from ..config.locations import config_home
from ..errors import LongwatchError

UNIT = "longwatch.service"
UNITS = (UNIT, "longwatch-agents.service")
_STATE_DIR = "X-StateDir="  # systemd ignores keys that start with X-
_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\S+')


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
    return can_hold(str(state_dir)) and f"\n{_STATE_DIR}{_quote(str(state_dir))}\n" in _installed()


def written_variables() -> set[str]:
    """The names that the installed unit sets, without its drop-ins."""
    return set(re.findall(r'^Environment="(\w+)=', _installed(), flags=re.MULTILINE))


def can_hold(value: str) -> bool:
    """systemd reads a unit as UTF-8, and ignores a line that is not."""
    return not re.search("[\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]", value)


def main_pid() -> int:
    """0 if the service is not running."""
    return int(systemctl("show", "--value", "--property=MainPID", UNIT))


def environment() -> dict[str, str]:
    """What the service would get: the manager's variables, and the unit's, with any drop-ins.

    systemd does not show those of an `EnvironmentFile=`.
    """
    found = {}
    for line in systemctl("show-environment").removesuffix("\n").split("\n"):
        name, _, value = line.partition("=")
        found[name] = _unescape(value[2:-1]) if value.startswith("$'") else value
    for word in _WORD.findall(systemctl("show", "--value", "--property=Environment", UNIT)):
        name, _, value = (_unescape(word[1:-1]) if word.startswith('"') else word).partition("=")
        found[name] = value
    return found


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


def _installed() -> str:
    return unit_path().read_text("utf-8", errors="replace") if unit_path().is_file() else ""


def _unescape(text: str) -> str:
    """systemctl prints values with the escapes of C and of the shell."""

    def meaning(match: re.Match[str]) -> str:
        letters = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
        return chr(int(match[1], 8)) if len(match[1]) == 3 else letters.get(match[1], match[1])

    return re.sub(r"\\([0-7]{3}|.)", meaning, text)


def _quote(word: str) -> str:
    if not can_hold(word):
        raise LongwatchError(f"a systemd unit cannot hold {word!a}, which is not UTF-8")
    escaped = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'
