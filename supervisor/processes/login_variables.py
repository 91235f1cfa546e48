"""Sorts the variables that decide where an agent or git logs in, and how it gets there.

A service does not inherit those from a shell, so they must be passed on. Each parser adds the names
that only its CLI reads.
"""

import re
from collections.abc import Mapping
from typing import Literal

from .environment import NETWORK, SECRET_NAME, AgentVariables, agent_variables, is_private, matches

# setting: known to hold no secret, so it may be written and shown
# secret:  its value is never written or shown
# unknown: it is of an agent's or a cloud's family, and might be either
Kind = Literal["setting", "secret", "unknown"]

_SETTINGS = (
    # Where things are
    *("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"),
    *NETWORK,
    *("SSH_AUTH_SOCK", "GNUPGHOME"),
    # Which cloud account
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ENDPOINT_URL*", "AWS_ROLE_*"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SDK_LOAD_CONFIG"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*PROJECT"),
    *("GOOGLE_CLOUD_LOCATION", "GCLOUD_PROJECT", "CLOUDSDK_CONFIG"),
    *("AZURE_CONFIG_DIR", "AZURE_TENANT_ID", "AZURE_CLIENT_ID"),
)
_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_")
_FAMILIES = (*_CLOUDS, "NODE_OPTIONS", "NODE_TLS_", "GIT_SSH")
_NAME = re.compile(r"(?a)(?!\d)\w+")
_ADDRESS_NAME = re.compile(r"PROXY|URL|ENDPOINT", re.IGNORECASE)


def login_variables(environment: Mapping[str, str]) -> dict[str, Kind]:
    """Those that bear on how an agent logs in or reaches the network, sorted by name."""
    kinds = {
        name: _kind(name, environment[name], agent_variables()) for name in sorted(environment)
    }
    return {name: kind for name, kind in kinds.items() if kind}


def login_differences(
    shell: Mapping[str, str],
    daemon: Mapping[str, str],
    declared: AgentVariables,
    *,
    is_service: bool,
) -> dict[str, Kind]:
    """The login variables in which the two differ, sorted by name. A kind holds for both values."""
    differences: dict[str, Kind] = {}
    for name in sorted({name for name, _ in shell.items() ^ daemon.items()}):
        kinds = {_kind(name, side.get(name, ""), declared) for side in (shell, daemon)} - {None}
        # A secret that only the service has was given to it on purpose.
        is_meant = is_service and "secret" in kinds and not shell.get(name)
        if kinds and "unknown" not in kinds and not is_meant:
            differences[name] = "secret" if "secret" in kinds else "setting"
    return differences


def is_for_agents(name: str, declared: AgentVariables) -> bool:
    """Whether some agent gets it unasked. Any other secret reaches only a push."""
    prefixes = (*_CLOUDS, *declared["prefixes"])
    known = (*_SETTINGS, *declared["settings"], *(f"{prefix}*" for prefix in prefixes))
    return name != "SSH_AUTH_SOCK" and matches(name, known)


def is_proxy(name: str) -> bool:
    """These matter to the daemon's own connections too."""
    return name.upper().endswith("_PROXY")


def _kind(name: str, value: str, declared: AgentVariables) -> Kind | None:
    if is_private(name, declared["private"]) or not (value and _NAME.fullmatch(name)):
        return None
    settings, families = [*_SETTINGS, *declared["settings"]], (*_FAMILIES, *declared["prefixes"])
    if SECRET_NAME.search(name) and name not in settings:  # some name the file that holds one
        return "secret"
    if matches(name, settings):
        # An address can carry a password before its host, or a key in its query.
        is_address = _ADDRESS_NAME.search(name) or "://" in value
        is_inline_file = "\n" in value or value.lstrip().startswith(("{", "-----"))
        return "secret" if is_inline_file or (is_address and {*"@?"} & {*value}) else "setting"
    return "unknown" if name.startswith(families) else None
