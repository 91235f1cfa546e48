"""A session's own settings: their flags, and how they read. No variable's value is ever shown."""

import os
import re
from collections.abc import Sequence

import click

from ...client.autostart import ensure_daemon
from ...client.transport import Json, session_path
from ...config.session_settings import SETTINGS, Setting
from ..connection import Client
from ..group import Decorator, Take, complete_provider, gathered, warn_if_empty
from ..output import summary_text
from ..output.terminal import note

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def variable_name(name: str, flag: str) -> str:
    """A bad name is not quoted, since it may be a value that was put in the wrong place."""
    if not _VARIABLE.fullmatch(name):
        raise click.UsageError(f"{flag}: a variable's name must be letters, digits and underscores")
    return name


def _variables(ctx: click.Context, _: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for item in () if ctx.resilient_parsing else given:
        name, has_value, value = item.partition("=")
        variable_name(name, "--env")
        if not has_value and name not in os.environ:
            raise click.UsageError(
                f"--env: {name} is not set here; export it, or give {name}=VALUE"
            )
        variables[name] = value if has_value else os.environ[name]
        try:
            variables[name].encode()
        except UnicodeEncodeError:
            raise click.UsageError(f"--env: the value of {name} is not UTF-8") from None
    return variables


def _whole_paths(_: click.Context, __: click.Parameter, given: Sequence[str]) -> list[str]:
    """A `~` is left for the session's own host."""
    return [path if path.startswith("~") else os.path.abspath(path) for path in given]


def _option(setting: Setting) -> Decorator:
    flag = setting.name.replace("_", "-")
    if setting.effect:
        names = dict.fromkeys((f"--{setting.entry}", f"--{flag}"))
        return click.option(
            *names,
            setting.name,
            metavar=setting.metavar,
            multiple=True,
            callback=_whole_paths if setting.metavar == "PATH" else None,
            help=f"{setting.help} May be repeated.",
        )
    if setting.is_switch:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=setting.help)
    if setting.choices:
        return click.option(f"--{flag}", type=click.Choice(setting.choices), help=setting.help)
    return click.option(
        f"--{flag}",
        metavar=setting.metavar,
        shell_complete=complete_provider if setting.metavar == "PROVIDER" else None,
        callback=warn_if_empty,
        help=setting.help,
    )


def _wanted(take: Take) -> Json:
    """The settings that were given, in the API's form."""
    return {name: value for name in (*SETTINGS, "env") if (value := take(name)) or value is False}


options = gathered(
    "wanted",
    _wanted,
    *map(_option, SETTINGS.values()),
    click.option(
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        callback=_variables,
        help="A variable for this session only. A bare NAME takes your value. May be repeated.",
    ),
)


def ensure_daemon_for(client: Client, wanted: Json) -> Json:
    """As `ensure_daemon`, for a command that is about to give a session these settings."""
    return ensure_daemon(client, withheld=wanted.get("env") or ())


def _from_when(wanted: Json, after: Json, cwd: str | None) -> str:
    if after["state"] not in ("running", "waiting"):
        return " from its next turn"
    settings = after["settings"]
    if (
        settings["approvals"] == "allow"
        and settings["confine"] is not False
        and not after["confined"]
    ):
        return (
            " from its next turn; the running one is not confined, and so goes on as it began "
            "unless you add --no-confine"
        )
    if not cwd and all(name in SETTINGS and SETTINGS[name].decides for name in wanted):
        return ", in its running turn too"
    return " from its next turn; the running one keeps what it has, but for its approvals"


def change(client: Client, before: Json, wanted: Json, cwd: str | None = None) -> Json:
    """The session as it is afterwards. `before` is its snapshot."""
    after = client.patient().patch(session_path(before["id"]), settings=wanted, cwd=cwd)
    # The snapshot has no values of variables, so any that is given may be new.
    is_changed = "env" in wanted or any(after[key] != before[key] for key in ("settings", "cwd"))
    if is_changed:
        note(f"session {after['id']} is changed{_from_when(wanted, after, cwd)}")
    if is_changed and (work := summary_text.background(after)):
        note(f"warning: if the agent must be restarted for that, its background work ends: {work}")
    return after
