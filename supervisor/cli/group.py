"""The root command, and what its subcommands share."""

import contextlib
import gc
import io
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Any, TypeVar

import click

from ..client.autostart import ensure_daemon
from ..config.host_names import split
from ..errors import LongwatchError
from .connection import Client
from .contents import Commands, write_sections
from .failures import reported
from .inputs import typed_text
from .output.terminal import note

Command = TypeVar("Command", bound=Callable[..., None])
Names = TypeVar("Names", str, tuple[str, ...], None)


# These complete a path in the shell, and leave checking it to whoever uses it.
complete_file = click.Path().shell_complete
complete_directory = click.Path(file_okay=False).shell_complete


class _Group(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.freeze()  # Collecting the imports at exit would slow every short command.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # A usage error comes before the options are known, so the flag is looked for here.
        ctx.meta["as_json"] = "--json" in takewhile(lambda word: word != "--", args)
        with reported(ctx.meta["as_json"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reported(ctx.meta["as_json"]):
            return super().invoke(ctx)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help" and not ctx.resilient_parsing:  # People try it, as with git.
            if args[1:] in ([], ["help"]):
                click.echo(ctx.get_help())
                ctx.exit()
            args = [*args[1:], "--help"]
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order in which a newcomer needs them

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_sections(self, formatter)


@click.group(
    cls=_Group,
    commands=Commands(),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`longwatch COMMAND --help` has a command's options, and an example.",
)
@click.option(
    "--config",
    metavar="FILE",
    shell_complete=complete_file,
    help="The config file. None is needed.",
)
@click.version_option(package_name="longwatch", message="longwatch %(version)s")
@click.pass_context
def main(ctx: click.Context, config: str | None) -> None:
    """Run coding agents in the background, and never lose a message or a turn.

    Start with: longwatch ask "your question"
    """
    ctx.obj = Client(config)


def complete_session(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with contextlib.suppress(LongwatchError):
        return Client(ctx.find_root().params.get("config")).session_ids(typed, 200)
    return []


def reachable(ctx: click.Context, _: click.Parameter, given: Names) -> Names:
    """What is stored here can be read with no daemon, but another host is reached only by one."""
    names = given if isinstance(given, tuple) else (given or "",)
    if not ctx.resilient_parsing and any(split(name)[0] for name in names):
        ensure_daemon(ctx.obj, check_config=False)
    return given


def _set_exact(ctx: click.Context, _: click.Parameter, exact: bool) -> None:
    if exact and not ctx.resilient_parsing:
        ctx.obj.exact = True


def warn_if_empty(_: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """An empty value is most often a shell variable that was never set."""
    if value == "":
        note(f"warning: {option.opts[-1]} is empty, and is ignored")
    return value or None


def as_text(_: click.Context, option: click.Parameter, value: str | None) -> str | None:
    return value and typed_text(value, option.opts[-1])


exact_option = click.option(
    "--exact",
    is_flag=True,
    expose_value=False,
    callback=_set_exact,
    help="Take ids as they are typed, and never as short for longer ones.",
)


def session_argument(command: Command) -> Command:
    argument = click.argument("session", shell_complete=complete_session, callback=reachable)
    return argument(exact_option(command))


def sessions_argument(command: Command) -> Command:
    several = click.argument(
        "sessions",
        metavar="SESSION...",
        nargs=-1,
        required=True,
        shell_complete=complete_session,
        callback=reachable,
    )
    return several(exact_option(command))


def session_option(command: Command) -> Command:
    return click.option(
        "-s",
        "--session",
        metavar="SESSION",
        shell_complete=complete_session,
        help="Go on with this session, or make it. It may be abbreviated.",
    )(exact_option(command))


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
provider_option = click.option(
    "--provider",
    metavar="NAME",
    callback=warn_if_empty,
    help="An agent that `longwatch providers` lists.",
)
project_option = click.option(
    "-p", "--project", metavar="NAME", callback=warn_if_empty, help="As named in the config."
)
cwd_option = click.option(
    "--cwd",
    metavar="DIR",
    shell_complete=complete_directory,
    callback=warn_if_empty,
    help="Where a new session works. Default: the current directory.",
)
host_option = click.option(
    "--host",
    metavar="NAME",
    help="The host of the fleet that the session is on, or `any` for one that has room.",
)


def on_host(host: str | None, session: str | None) -> str | None:
    """The session's name with its host. With no session it is `HOST:`, which asks for a new one."""
    if host == "":  # An unset shell variable must not start the work here.
        raise click.UsageError("--host is empty")
    if host is None:
        return session
    named, own = split(session or "")
    if named not in ("", host):
        raise click.UsageError(f"the session is on {named}, and not on --host {host}")
    return f"{host}:{own}"
