"""The root command, and what its subcommands share."""

import contextlib
import io
import sys
from typing import Any

import click

from ..errors import LongwatchError
from ..text import inert
from .client import Client


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LongwatchError as error:
            raise click.ClickException(inert(str(error))) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order in which a newcomer needs them


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config", metavar="FILE", help="The config file. None is needed.")
@click.version_option(package_name="longwatch", message="longwatch %(version)s")
@click.pass_context
def main(ctx: click.Context, config: str | None) -> None:
    """Run claude and codex in the background, and never lose a message or a turn.

    Start with: longwatch ask "your question"
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    ctx.obj = Client(config)


def _complete_session(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with contextlib.suppress(LongwatchError):
        return Client(ctx.find_root().params.get("config")).session_ids(typed, 200)
    return []


session_argument = click.argument("session", shell_complete=_complete_session)
session_option = click.option(
    "-s",
    "--session",
    metavar="SESSION",
    shell_complete=_complete_session,
    help="Go on with this session, or make it. A unique prefix will do.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
provider_option = click.option("--provider", metavar="NAME", help="As named in the config.")
project_option = click.option("-p", "--project", metavar="NAME", help="As named in the config.")
cwd_option = click.option(
    "--cwd", metavar="DIR", help="Where a new session works. Default: the current directory."
)
