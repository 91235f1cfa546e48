"""A session's own settings: their flags, and how they read. No variable's value is ever shown."""

import os
import re
from collections.abc import Sequence

import click

from ...client.autostart import ensure_daemon
from ...client.transport import Json, session_path
from ...config.session_settings import SETTINGS, Setting
from ..connection import Client
from ..group import Decorator, Take, gathered, warn_if_empty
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


def _option(setting: Setting) -> Decorator:
    flag = setting.name.replace("_", "-")
    if setting.kind is bool:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=setting.help)
    if setting.choices:
        return click.option(f"--{flag}", type=click.Choice(setting.choices), help=setting.help)
    return click.option(
        f"--{flag}", metavar=setting.metavar, callback=warn_if_empty, help=setting.help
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


def change(client: Client, before: Json, wanted: Json, cwd: str | None = None) -> Json:
    """The session as it is afterwards. `before` is its snapshot."""
    after = client.patient().patch(session_path(before["id"]), settings=wanted, cwd=cwd)
    # The snapshot has no values of variables, so any that is given may be new.
    is_changed = "env" in wanted or any(after[key] != before[key] for key in ("settings", "cwd"))
    if is_changed:
        running = "; the running one keeps what it has" * (after["state"] in ("running", "waiting"))
        note(f"session {after['id']} is changed from its next turn{running}")
    if is_changed and (work := summary_text.background(after)):
        note(f"warning: if the agent must be restarted for that, its background work ends: {work}")
    return after
