"""Finds the config file and the state directory.

Every client command needs this much, so it uses only the standard library, which loads quickly.
"""

import os
import sys
import tomllib
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ConfigError
from .secrets import CREDENTIAL

MAX_CONFIG_BYTES = 1024 * 1024
MAX_SOCKET_PATH_BYTES = 107 if sys.platform == "linux" else 103
MEMBERSHIP = "fleet.json"  # A state directory has this if its host is in a fleet.
AUTOSTARTED = "daemon.autostarted"  # A client makes it for the daemon that it has started.
UNUSABLE = "unusable"  # A daemon gives this for its config's digest while the file is broken.
DAEMON_PID = "daemon.pid"
UNSENT_NOTICES = "notify/unsent.txt"  # In the state directory: what the last shutdown left.


class ConfigFile(NamedTuple):
    path: Path | None
    table: dict[str, Any]

    def resolve(self, value: str) -> Path:
        """A path in the file is relative to the file."""
        base = self.path.parent if self.path else Path.cwd()
        return Path(os.path.normpath(base / os.path.expanduser(value)))

    def locate_secret(self, source: str) -> str:
        return source if not source or source.startswith(CREDENTIAL) else str(self.resolve(source))

    def locate_program(self, command: tuple[str, ...]) -> tuple[str, ...]:
        """A bare name is left to be looked for on the PATH."""
        is_path = command and "/" in command[0]
        return (str(self.resolve(command[0])), *command[1:]) if is_path else command

    @property
    def digest(self) -> str:
        """It changes with the settings that need a restart, and not with comments or layout."""
        fixed = {key: value for key, value in self.table.items() if key != "projects"}
        return f"{zlib.crc32(repr(fixed).encode()):08x}"

    @property
    def state_dir(self) -> Path:
        value = self.table.get("state_dir")
        if value is None:
            return _xdg("XDG_STATE_HOME", ".local/state") / "longwatch"
        if not isinstance(value, str) or not value or "\0" in value:
            raise ConfigError(f"{self.path}: state_dir: expected a path, got {value!r}")
        return self.resolve(value)


def config_home() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def default_config_path() -> Path:
    return (config_home() / "longwatch/config.toml").absolute()


def read_config_file(named: str | None) -> ConfigFile:
    named = named or os.environ.get("LONGWATCH_CONFIG")
    default = default_config_path()
    path = Path(named or default).expanduser().absolute()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path}: a config file may have at most {MAX_CONFIG_BYTES:,} bytes")
        return ConfigFile(path, tomllib.loads(data.decode("utf-8-sig")))
    except OSError as error:
        # We name the default file ourselves, to a restarted daemon, to the service and to agents.
        if isinstance(error, FileNotFoundError) and path == default:
            return ConfigFile(None, {})
        raise ConfigError(f"{path}: cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def socket_path(state_dir: Path) -> Path:
    path = state_dir / "daemon.sock"
    if (length := len(os.fsencode(path))) > MAX_SOCKET_PATH_BYTES:
        raise ConfigError(
            f"the state directory's path is too long for a unix socket: {path} has {length} "
            f"bytes and the limit is {MAX_SOCKET_PATH_BYTES}; choose a shorter state_dir"
        )
    return path


def own_command(config: Path | None, *arguments: str) -> list[str]:
    # -P: a file in the working directory must not be imported in place of a library.
    named = ["--config", str(config)] if config else []
    return [sys.executable, "-P", "-m", "longwatch.supervisor", *named, *arguments]


def _xdg(variable: str, fallback: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / fallback
