"""Reads the config file, fills in its defaults, and names what is wrong in it."""

import contextlib
import difflib
import math
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from longwatch.parsers import PARSERS, NotSupportedError
from longwatch.parsers.registry import KNOWN_AGENTS
from longwatch.store.layout import is_id

from ..errors import BadRequestError, ConfigError
from .entries import check_entries
from .host_names import ANY_HOST, check_host_name
from .keys import (
    HOST,
    PUBLIC_URL,
    Config,
    ForgeSettings,
    HttpSettings,
    Project,
    Provider,
    Settings,
    SlackSettings,
    SlackTarget,
)
from .locations import ConfigFile, read_config_file, socket_path
from .notify_settings import check_named, complete_targets
from .quantities import Duration, Size
from .session_settings import SETTINGS, chosen_in

Target = TypeVar("Target", bound=SlackTarget)

_BRANCH_PREFIX = r"(?!.*(\.\.|\.lock/))(\w[\w.+-]*/)*(\w[\w.+-]*)?"

DEMO = Provider(
    type="claude",
    command=(sys.executable, "-P", str(Path(__file__).parents[1] / "processes/demo_agent.py")),
)


def is_demo(provider: Provider) -> bool:
    return provider.command == DEMO.command


def load_config(named: str | None) -> Config:
    file = read_config_file(named)
    socket_path(file.state_dir)
    try:
        check_named(file.table.get("notify"))
        settings: Settings = _convert(file.table, Settings, "")
        written = settings.providers or _default_providers()
        providers = {name: _complete(name, written[name], file) for name in written}
        for name, provider in providers.items():
            providers[name] = replace(provider, pass_env=(*settings.pass_env, *provider.pass_env))
        installed = [name for name in providers if find_command(providers[name])]
        if not installed and not file.path:
            providers["demo"], installed = DEMO, ["demo"]
        default = settings.default_provider or [*installed, *providers][0]
        _expect_one_of(default, providers, "default_provider")
        for name, provider in providers.items():
            _check_other_providers(provider, providers, f"providers.{name}")
        projects = {
            name: _complete_project(name, project, providers, default, file)
            for name, project in settings.projects.items()
        }
        notify = complete_targets(settings.notify, file, projects, has_slack=bool(settings.slack))
        settings = replace(settings, providers=providers, projects=projects, notify=notify)
        _check_http(settings.http)
        slack = settings.slack and _complete_slack(settings.slack, settings, file)
    except ConfigError as error:
        raise ConfigError(f"{file.path}: {error}") from None
    settings = replace(
        settings, state_dir=str(file.state_dir), default_provider=default, slack=slack
    )
    return Config(**msgspec.structs.asdict(settings), path=file.path)


def load_projects(running: Config, path: Path) -> dict[str, Project]:
    """The file's projects, for a daemon that goes on with the providers that it has."""
    if not load_config(str(path)).path:
        raise ConfigError(f"{path}: the file is gone")
    file, providers, default = (
        read_config_file(str(path)),
        running.providers,
        running.default_provider,
    )
    try:
        written = _convert(file.table.get("projects", {}), dict[str, Project], "projects")
        return {k: _complete_project(k, v, providers, default, file) for k, v in written.items()}
    except ConfigError as error:
        advice = "the providers have changed too, which takes `longwatch restart`"
        raise ConfigError(f"{path}: {error}; {advice}") from None


def explain_unknown(config: Config, kind: Literal["project", "provider"], name: str) -> str:
    """Why a running daemon does not know a name. The file may have changed since it was read."""
    written = None
    with contextlib.suppress(ConfigError):
        written = read_config_file(str(config.path or "")).table.get(f"{kind}s")
        if isinstance(written, dict) and name in written:
            if kind == "project":
                return f"the project {name!r} could not be loaded; `longwatch status` says why"
            return (
                f"the {kind} {name!r} was added to the config after the daemon read it; "
                "run `longwatch restart`, which keeps the agents running"
            )
    known = ", ".join(config.projects if kind == "project" else config.providers) or "none"
    having = "the config has" if kind == "project" else "there are"
    unknown = f"no {kind} is named {name[:140]!r}; {having} {known}"
    if kind == "project" or not (program := known_programs().get(name)):
        return unknown
    if written:
        return (
            f"{unknown}. A config that lists providers gets no others, so add "
            f"`[providers.{name}]` to {config.path} and run `longwatch restart`"
        )
    return (
        f"{unknown}. The daemon did not find {program} on its PATH when it started. Install it and "
        "run `longwatch restart`; if only your shell's PATH has it, run `longwatch shutdown` "
        "between turns, and start the daemon or install the service from that shell"
    )


def known_programs() -> dict[str, str]:
    """The program of each provider that needs nothing but its name."""
    own = {name: parser.command[0] for name, parser in PARSERS.items() if parser.command}
    return own | {name: command[0] for name, (_, command) in KNOWN_AGENTS.items()}


def find_command(provider: Provider) -> str | None:
    found = shutil.which(provider.command[0], path=provider.env.get("PATH"))
    return found and os.path.abspath(found)


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(rf"({HOST}):([0-9]{{1,5}})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise ConfigError(
            f'http.listen: expected an address like "127.0.0.1:7878", got {address!r}'
        )
    return match[1], int(match[2])


def _check_http(http: HttpSettings) -> None:
    if http.listen:
        split_address(http.listen)
    if http.public_url and not re.fullmatch(PUBLIC_URL, http.public_url):
        raise ConfigError(
            'http.public_url: expected an address with no path, like "https://watch.example.org"'
        )
    for host in http.hosts:
        if not re.fullmatch(HOST, host):
            raise ConfigError(f"http.hosts: expected names with no scheme or port, got {host!r}")


def _default_providers() -> dict[str, Provider]:
    """The agents that have a parser of their own, and each other known one that is installed."""
    installed = [name for name, (_, command) in KNOWN_AGENTS.items() if shutil.which(command[0])]
    own = [name for name, parser in PARSERS.items() if parser.command]
    return {name: Provider() for name in (*own, *installed)}


def _complete(name: str, provider: Provider, file: ConfigFile) -> Provider:
    known_kind, known_command = KNOWN_AGENTS.get(name, (name, ()))
    key, kind = f"providers.{name}", provider.type or known_kind
    if not is_id(name):
        raise ConfigError(f"{key}: expected a name of letters, digits, dots and dashes")
    _expect_one_of(kind, PARSERS, f"{key}.type")
    for variable in [*provider.env, *provider.env_files]:
        if not variable or "=" in variable or "\0" in variable:
            raise ConfigError(f"{key}.env: {variable!r} cannot be the name of a variable")
    provider = replace(provider, **_complete_lists(provider, key, file))
    _check_options(replace(provider, type=kind), key)
    command = provider.command or (kind == known_kind and known_command) or PARSERS[kind].command
    if not command:
        raise ConfigError(f"{key}.command: expected the agent's whole command line, as a list")
    secrets = {name: file.locate_secret(source) for name, source in provider.env_files.items()}
    return replace(provider, type=kind, command=file.locate_program(command), env_files=secrets)


def _complete_project(
    name: str, project: Project, providers: dict[str, Provider], default: str, file: ConfigFile
) -> Project:
    key, provider = f"projects.{name}", project.provider or default
    if not project.cwd:
        raise ConfigError(f"{key}.cwd: expected the project's directory")
    _expect_one_of(provider, providers, f"{key}.provider")
    _check_other_providers(project, providers, key)
    check_copy(project.copy, f"{key}.copy")
    if not re.fullmatch(_BRANCH_PREFIX, project.branch_prefix):
        raise ConfigError(
            f'{key}.branch_prefix: expected the start of a branch\'s name, like "ana/"; '
            f"got {project.branch_prefix!r}"
        )
    project = replace(project, **_complete_lists(project, key, file))
    _check_options(project.adjust(providers[provider], is_its_own=True), key)
    forge = project.forge and _complete_forge(project.forge, f"{key}.forge", file)
    return replace(project, cwd=str(file.resolve(project.cwd)), provider=provider, forge=forge)


def _complete_forge(forge: ForgeSettings, key: str, file: ConfigFile) -> ForgeSettings:
    url, repo = forge.url.strip().rstrip("/"), forge.repo.strip().strip("/").removesuffix(".git")
    if url and not re.fullmatch(rf"https?://({HOST})(:[0-9]{{1,5}})?(/[\w./~-]*)?", url):
        raise ConfigError(f'{key}.url: expected an address like "https://git.example.org"')
    if repo and not re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", repo):
        raise ConfigError(f"{key}.repo: expected OWNER/NAME, got {forge.repo!r}")
    if forge.type == "gitea" and not forge.token_file:
        raise ConfigError(f"{key}.token_file: expected a file with a token, since gh has none")
    if "," in forge.label:
        raise ConfigError(f"{key}.label: expected one label, with no comma")
    if forge.poll_interval == math.inf:
        raise ConfigError(f'{key}.poll_interval: expected a duration such as "60s"')
    token_file = file.locate_secret(forge.token_file)
    return replace(forge, url=url, repo=repo, token_file=token_file, label=forge.label.strip())


def check_copy(patterns: Iterable[str], key: str) -> None:
    for pattern in patterns:
        parts = Path(pattern).parts
        is_malformed = any("**" in part and part != "**" for part in parts)
        if not parts or is_malformed or pattern.startswith(("/", "~")) or {"..", ".git"} & {*parts}:
            raise ConfigError(
                f"{key}: expected paths or patterns within the project, got {pattern!r}"
            )


def _check_other_providers(
    holder: Provider | Project, providers: dict[str, Provider], key: str
) -> None:
    for name, value in chosen_in(holder).items():
        if SETTINGS[name].metavar == "PROVIDER" and value is not None:
            _expect_one_of(value, providers, f"{key}.{name}")


def _complete_lists(holder: Provider | Project, key: str, file: ConfigFile) -> dict[str, Any]:
    lists = {k: v for k, v in chosen_in(holder).items() if v and SETTINGS[k].effect}
    for name, entries in lists.items():
        if (kind := SETTINGS[name].metavar) == "PATH":
            lists[name] = tuple(str(file.resolve(path)) for path in entries)
        try:
            check_entries(kind, lists[name])
        except ValueError as error:
            raise ConfigError(f"{key}.{name}: {error}") from None
    return lists


def _complete_slack(slack: SlackSettings, settings: Settings, file: ConfigFile) -> SlackSettings:
    def complete(target: Target, key: str) -> Target:
        if target.cwd and target.project:
            raise ConfigError(f"{key}: expected a cwd or a project, not both")
        if target.host:
            _check_remote(target, key)
            return target
        if target.project:
            _expect_one_of(target.project, settings.projects, f"{key}.project")
        if target.provider and (target.project or target.cwd or not slack.host):
            _expect_one_of(target.provider, settings.providers, f"{key}.provider")
        return replace(target, cwd=target.cwd and str(file.resolve(target.cwd)))

    for user in slack.allow_users:
        if not re.fullmatch(r"[UW][A-Z0-9_]+", user):
            raise ConfigError(f'slack.allow_users: expected ids like "U012AB3CD", got {user!r}')
    for channel in slack.channels:
        if not re.fullmatch(r"[CDG][A-Z0-9_]+", channel):
            raise ConfigError(f'slack.channels: expected ids like "C012AB3CD", got {channel!r}')
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[!-~]*)?", slack.api_url, re.ASCII):
        raise ConfigError(f"slack.api_url: expected an http or https URL, got {slack.api_url!r}")
    return replace(
        complete(slack, "slack"),
        channels={
            k: complete(target, f"slack.channels.{k}") for k, target in slack.channels.items()
        },
        bot_token_file=file.locate_secret(slack.bot_token_file),
        app_token_file=file.locate_secret(slack.app_token_file),
    )


def _check_remote(target: SlackTarget, key: str) -> None:
    if target.host == ANY_HOST:
        if not target.project:
            raise ConfigError(f'{key}: expected a project, since the host is "{ANY_HOST}"')
        return
    try:
        check_host_name(target.host)
    except BadRequestError as error:
        raise ConfigError(f"{key}.host: {error}") from None
    if not (target.project or target.cwd.startswith(("/", "~"))):
        raise ConfigError(f"{key}: expected a project, or a cwd with its whole path on that host")


def _check_patterns(patterns: object, key: str) -> None:
    """A mistyped NAME=VALUE may hold a secret, so the error does not quote it."""
    is_a_pattern = re.compile(r"[\w*?]+").fullmatch
    if not isinstance(patterns, list) or not all(is_a_pattern(str(each)) for each in patterns):
        raise ConfigError(
            f'{key}: expected a list of names or patterns, like ["DATABASE_URL", "MYAPP_*"]; '
            "a value goes in a provider's env"
        )


def _check_options(provider: Provider, key: str) -> None:
    try:
        PARSERS[provider.type](provider.options()).arguments()
    except NotSupportedError as error:
        raise ConfigError(f"{key}: not supported: {error}") from None


def _expect_one_of(value: str, known: dict[str, Any] | tuple[str, ...], key: str) -> None:
    if value not in known:
        raise ConfigError(f"{key}: expected one of {', '.join(known) or 'none'}; got {value!r}")


def _advice(name: str, prefix: str, known: Collection[str]) -> str:
    """A key may be misspelt, or be in the wrong table."""
    if homes := [key for key in _keys_of(Settings, "") if key.rpartition(".")[2] == name]:
        return f"there is {' or '.join(homes[:3])}"
    if nearest := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7):
        return f"the nearest is {prefix}{nearest[0]}"
    return f"the keys there are {', '.join(known)}"


def _keys_of(kind: Any, prefix: str) -> Iterator[str]:
    if get_origin(kind) is dict:
        yield from _keys_of(get_args(kind)[1], f"{prefix}NAME.")
    elif NoneType in get_args(kind):
        yield from _keys_of(get_args(kind)[0], prefix)
    elif isinstance(kind, type) and issubclass(kind, Struct):
        for entry in msgspec.structs.fields(kind):
            yield prefix + entry.name
            yield from _keys_of(entry.type, f"{prefix}{entry.name}.")


def _convert(value: object, kind: Any, key: str) -> Any:
    """Like `msgspec.convert`, with errors that name the key as it is written in the file."""
    if NoneType in get_args(kind):
        kind = get_args(kind)[0]  # TOML has no null
    is_struct = isinstance(kind, type) and issubclass(kind, Struct)
    if is_struct or get_origin(kind) is dict:
        if not isinstance(value, dict):
            raise ConfigError(f"{key}: expected a table")
        prefix = f"{key}." if key else ""
        if not is_struct:
            return {name: _convert(value[name], get_args(kind)[1], prefix + name) for name in value}
        known = {entry.name: entry.type for entry in msgspec.structs.fields(kind)}
        for name in value:
            if name not in known:
                raise ConfigError(f"unknown key {prefix}{name}; {_advice(name, prefix, known)}")
        return kind(**{name: _convert(value[name], known[name], prefix + name) for name in value})
    if key.rpartition(".")[2] == "pass_env" and get_origin(kind) is tuple:
        _check_patterns(value, key)
    if get_origin(kind) is Literal:
        if isinstance(value, str) and value.lower() in get_args(kind):
            return value.lower()
        _expect_one_of(str(value), get_args(kind), key)
    try:
        return kind.parse(value) if kind in (Duration, Size) else msgspec.convert(value, kind)
    except (ValueError, msgspec.ValidationError) as error:
        reason = str(error)
        raise ConfigError(f"{key}: {reason[0].lower()}{reason[1:]}") from None
