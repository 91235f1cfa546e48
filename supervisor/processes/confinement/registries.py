"""The user's own mirrors of the package registries, which a confined session may reach."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from ...gate.hosts import Target
from ..installations import read_small

_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "GOPROXY", "PIP_TRUSTED_HOST"),
)
# These files may also hold tokens, so a variable passes on just the address.
_PIP_FILES = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
_IN_FILES = {
    "PIP_INDEX_URL": ("index[-_]url", "PIP_CONFIG_FILE", _PIP_FILES),
    "PIP_EXTRA_INDEX_URL": ("extra[-_]index[-_]url", "PIP_CONFIG_FILE", _PIP_FILES),
    "PIP_TRUSTED_HOST": ("trusted[-_]host", "PIP_CONFIG_FILE", _PIP_FILES),
    # Without these, a machine that is set up to be offline would turn to the public registries.
    "PIP_NO_INDEX": ("no[-_]index", "PIP_CONFIG_FILE", _PIP_FILES),
    "PIP_FIND_LINKS": ("find[-_]links", "PIP_CONFIG_FILE", _PIP_FILES),
    "NPM_CONFIG_OFFLINE": ("offline", "NPM_CONFIG_USERCONFIG", ("~/.npmrc",)),
    "NPM_CONFIG_REGISTRY": ("registry", "NPM_CONFIG_USERCONFIG", ("~/.npmrc",)),
}


def mirrors(environment: Mapping[str, str], home: str) -> dict[str, str]:
    """The variables that name a mirror. One with a password in its address is left out."""
    found = {}
    for name, (key, chooser, usual) in _IN_FILES.items():
        for path in (*usual, environment.get(chooser, "")):
            text = read_small(re.sub(r"^~", lambda _: home, path))
            if line := re.search(rf"(?m)^\s*{key}\s*[=:]\s*([^\s@?]+)\s*$", text):
                found[name] = line[1]
    if "npm_config_registry" in environment:
        found.pop("NPM_CONFIG_REGISTRY", None)
    return found | {name: environment[name] for name in _VARIABLES if name in environment}


def hosts_in(texts: Iterable[str]) -> list[str]:
    """The host and port of each URL."""
    found = []
    for address in re.findall(r"(?:http|ws)s?://[^\s,|]+", " ".join(texts)):
        with contextlib.suppress(ValueError):
            url = urlsplit(address)
            usual = 443 if url.scheme.endswith("s") else 80
            if (target := Target.parse(url.netloc.rpartition("@")[2], usual)).is_plain:
                found.append(str(target))
    return found
