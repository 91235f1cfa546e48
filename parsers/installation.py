"""What a parser is told of its CLI's installation, to find the login and the trusted folders."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from . import wire
from .wire import Json

_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[}\]])')


class Installation(NamedTuple):
    name: str  # of the provider
    command: tuple[str, ...]
    environment: Mapping[str, str]
    read: Callable[[str], str]  # It gives a file's text, or nothing if that cannot be read.

    def path(self, variable: str, usual: str, *below: str) -> str:
        """A path below the folder that a variable names, or else below `usual` in the home."""
        home = self.environment.get("HOME", "/")
        return posixpath.join(self.environment.get(variable) or posixpath.join(home, usual), *below)

    def json(self, path: str) -> Json:
        return lenient_json(self.read(path))

    def toml(self, path: str) -> Json:
        return lenient_toml(self.read(path))


def lenient_toml(text: str) -> Json:
    """It is empty if the text is not TOML."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def lenient_json(text: str) -> Json:
    """Several CLIs allow comments and a last comma. It is empty if the text is no object."""
    if (found := wire.decode_text(text)) is None:
        found = wire.decode_text(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
    return found or {}


def is_on(value: object) -> bool:
    return str(value or "").lower() not in ("", "0", "false", "no", "off")


AWS = ("AWS_*",)
GOOGLE_CLOUD = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GCLOUD_PROJECT", "CLOUDSDK_*")
AZURE = ("AZURE_CONFIG_DIR", "AZURE_TENANT_ID", "AZURE_CLIENT_*", "AZURE_FEDERATED_TOKEN_FILE")
