"""Which of the daemon's variables a child gets. docs/configuration.md has the same table.

The daemon has the environment of whichever shell started it, with that shell's secrets. So whatever
may run an agent's code gets only what is listed here, and what the config passes on.
"""

import functools
import os
import re
from collections.abc import Collection, Iterable
from fnmatch import translate
from typing import TypedDict

from .activation import Activation, is_activating

_PRIVATE = (
    *("LISTEN_*", "WATCHDOG_*", "MEMORY_PRESSURE_*", "LONGWATCH_INHERITED*"),
    *("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "CREDENTIALS_DIRECTORY", "INVOCATION_ID"),
    *("JOURNAL_STREAM", "MAINPID", "MANAGERPID", "NOTIFY_SOCKET", "SYSTEMD_EXEC_PID"),
    *("STATE_DIRECTORY", "RUNTIME_DIRECTORY"),
)
_BASICS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TMP", "TEMP", "XDG_*_HOME", "XDG_*_DIR*"),
    *("LANG", "LANGUAGE", "LC_*", "LOCALE_ARCHIVE", "TZ", "TZDIR", "__CF_USER_TEXT_ENCODING"),
    *("TERM", "COLORTERM", "NO_COLOR", "EDITOR", "VISUAL", "PAGER", "CI", "DO_NOT_TRACK"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GNUPGHOME"),
    "LONGWATCH_CONFIG",
)
NETWORK = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"),
    *("NIX_SSL_CERT_FILE", "PIP_CERT", "CARGO_HTTP_CAINFO", "UV_NATIVE_TLS", "NODE_USE_ENV_PROXY"),
)
# Each holds a path, or a list of them.
TOOLCHAINS = (
    *("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CC", "CXX", "CCACHE_DIR", "VCPKG_ROOT", "CUDA_HOME"),
    *("SDKROOT", "DEVELOPER_DIR", "HOMEBREW_PREFIX", "HOMEBREW_CELLAR", "HOMEBREW_REPOSITORY"),
    *("PYENV_ROOT", "PIPX_HOME", "PIPX_BIN_DIR", "POETRY_HOME", "PIP_CONFIG_FILE", "PIP_CACHE_DIR"),
    *("UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR", "MAMBA_ROOT_PREFIX"),
    *("NVM_DIR", "FNM_DIR", "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "DENO_DIR", "COREPACK_HOME"),
    *("NPM_CONFIG_PREFIX", "NPM_CONFIG_CACHE", "NPM_CONFIG_USERCONFIG", "PLAYWRIGHT_BROWSERS_PATH"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOROOT", "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE"),
    *("JAVA_HOME", "GRADLE_USER_HOME", "MAVEN_HOME", "M2_HOME", "SDKMAN_DIR", "DOTNET_ROOT"),
    *("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME", "FLUTTER_ROOT", "PUB_CACHE"),
    *("RBENV_ROOT", "GEM_HOME", "GEM_PATH", "COMPOSER_HOME", "MIX_HOME", "OPAMROOT", "STACK_ROOT"),
    *("ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "NIX_PATH", "GIT_EXEC_PATH"),
)
# These say where packages come from. One with a password in its address is a secret.
_MIRRORS = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "UV_INDEX_URL"),
    *("UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "npm_config_registry"),
    *("GOPROXY", "GOPRIVATE", "GONOSUMDB", "GOSUMDB"),
)
# With these git finds its settings, signs, and reaches a keyring or a prompt for a passphrase.
_OF_GIT = (
    *("GIT_*", "SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_ASKPASS*", "SSH_SK_PROVIDER", "GCM_*"),
    *("GPG_TTY", "GPG_AGENT_INFO", "PINENTRY_USER_DATA", "GITSIGN_*", "GH_CONFIG_DIR"),
    *("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
    *("HUSKY", "SKIP", "LEFTHOOK", "PRE_COMMIT_HOME"),
)
# We and the agents need these, wherever they are installed.
PROGRAMS = ("longwatch", "git", "git-lfs", "gh", "node")
SECRET_NAME = re.compile(
    # A shell's prompt may set a *_SESSION_KEY, which is no secret and differs in every terminal.
    r"(^|_)((?<!SESSION_)KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS|HEADERS)(_|$)"
)

_passed_to_git: list[str] = []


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


def work_environment(
    passed: Collection[str] = (), *, checkout: str = "", programs: Iterable[str] = ()
) -> dict[str, str]:
    """For an agent, a check or a setup. It blocks.

    `passed` has the names and patterns of more variables. A pattern passes on no activation.
    `checkout` is the user's own, if the work is in a worktree. `programs` must stay on the PATH.
    """
    shell = daemon_environment()
    activation, chosen = Activation(shell, checkout), {}
    for name, value in shell.items():
        if name in passed or matches(name, (*_BASICS, *NETWORK)):
            chosen[name] = value
        elif name in TOOLCHAINS:
            if kept := activation.without(name):
                chosen[name] = kept
        elif (name in _MIRRORS and not {*"@?"} & {*value}) or (
            matches(name, passed) and not is_activating(name)
        ):
            chosen[name] = value
    return chosen | {"PATH": activation.search_path(dict.fromkeys((*PROGRAMS, *programs)))}


def git_environment() -> dict[str, str]:
    """For git in a checkout or a worktree, whose hooks an agent may have written. It blocks."""
    return work_environment([*filter(_is_gits_own, os.environ), *_passed_to_git])


def _is_gits_own(name: str) -> bool:
    """GIT_CONFIG_KEY_0 is the name of a setting, but GIT_TOKEN is someone's own secret."""
    return name.startswith("GIT_CONFIG_") or (
        matches(name, _OF_GIT) and not SECRET_NAME.search(name)
    )


def push_environment() -> dict[str, str]:
    """What `git push` and `gh` get on top of that. A credential helper may read any variable."""
    whole = work_environment(["*", *_passed_to_git])
    return {name: value for name, value in whole.items() if not _is_gits_own(name)}


def daemon_environment() -> dict[str, str]:
    """For a program that the user named in the config, and that runs no agent's code."""
    private = agent_variables()["private"]
    return {name: value for name, value in os.environ.items() if not is_private(name, private)}


def pass_to_git(patterns: Iterable[str]) -> None:
    """The daemon says this once. git is run from many places that have no config."""
    _passed_to_git[:] = patterns


def is_private(name: str, declared: Collection[str]) -> bool:
    """These are the daemon's or systemd's, and no child inherits them."""
    return name in declared or matches(name, _PRIVATE)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return bool(_compiled(tuple(patterns)).match(name))


@functools.lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")
