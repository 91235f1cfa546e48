"""Sorts environment variables by name. Each parser adds the names that only its CLI reads.

Some are the daemon's or systemd's, and are kept from agents. Others decide where an agent logs in
and how it gets there. A service does not inherit those from a shell, so they must be passed on.
"""

import functools
import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, TypedDict

# setting: known to hold no secret, so it may be written and shown
# secret:  its value is never written or shown
# unknown: it is of an agent's or a cloud's family, and might be either
Kind = Literal["setting", "secret", "unknown"]

_PRIVATE_PREFIXES = ("LISTEN_", "WATCHDOG_", "MEMORY_PRESSURE_", "LONGWATCH_INHERITED")
_PRIVATE = frozenset(
    {
        "SLACK_BOT_TOKEN",
        "SLACK_APP_TOKEN",
        "CREDENTIALS_DIRECTORY",
        "INVOCATION_ID",
        "JOURNAL_STREAM",
        "MAINPID",
        "MANAGERPID",
        "NOTIFY_SOCKET",
        "SYSTEMD_EXEC_PID",
        "STATE_DIRECTORY",
        "RUNTIME_DIRECTORY",
    }
)

_SETTINGS = (
    # Where things are
    *("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"),
    # The network
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("SSH_AUTH_SOCK", "GNUPGHOME"),
    # Which cloud account
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ENDPOINT_URL*", "AWS_ROLE_*"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SDK_LOAD_CONFIG"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*PROJECT"),
    *("GOOGLE_CLOUD_LOCATION", "GCLOUD_PROJECT", "CLOUDSDK_CONFIG"),
    *("AZURE_CONFIG_DIR", "AZURE_TENANT_ID", "AZURE_CLIENT_ID"),
)
_FAMILIES = (
    *("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_"),
    *("NODE_OPTIONS", "NODE_TLS_", "GIT_SSH"),
)
# A shell's prompt may set a *_SESSION_KEY, which is no secret and differs in every terminal.
_SECRET_NAME = re.compile(
    r"(^|_)((?<!SESSION_)KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS|HEADERS)(_|$)"
)
_ADDRESS_NAME = re.compile(r"PROXY|URL|ENDPOINT", re.IGNORECASE)


class AgentVariables(TypedDict):
    """The names that the parsers declare, all together. `Variables` describes the three lists."""

    settings: list[str]
    prefixes: list[str]
    private: list[str]


@functools.cache
def agent_variables() -> AgentVariables:
    from longwatch.parsers import PARSERS  # A quick command gets the result from the daemon.

    declared = [parser.variables for parser in PARSERS.values()]
    return AgentVariables(
        settings=[pattern for own in declared for pattern in own.settings],
        prefixes=[prefix for own in declared for prefix in own.prefixes],
        private=[name for own in declared for name in own.private],
    )


def agent_environment(*additions: Mapping[str, str]) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if not _is_private(k, agent_variables())}
    for addition in additions:
        environment.update(addition)
    return environment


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


def is_proxy(name: str) -> bool:
    """These matter to the daemon's own connections too."""
    return name.upper().endswith("_PROXY")


def _kind(name: str, value: str, declared: AgentVariables) -> Kind | None:
    if _is_private(name, declared) or not value or not re.fullmatch(r"(?a)(?!\d)\w+", name):
        return None
    settings, families = [*_SETTINGS, *declared["settings"]], (*_FAMILIES, *declared["prefixes"])
    if _SECRET_NAME.search(name) and name not in settings:  # some name the file that holds one
        return "secret"
    if name in settings or any("*" in item and fnmatchcase(name, item) for item in settings):
        # An address can carry a password before its host, or a key in its query.
        is_address = _ADDRESS_NAME.search(name) or "://" in value
        is_inline_file = "\n" in value or value.lstrip().startswith(("{", "-----"))
        return "secret" if is_inline_file or (is_address and {*"@?"} & {*value}) else "setting"
    return "unknown" if name.startswith(families) else None


def _is_private(name: str, declared: AgentVariables) -> bool:
    return name in declared["private"] or name in _PRIVATE or name.startswith(_PRIVATE_PREFIXES)
