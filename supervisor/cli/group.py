"""The root command, and what its subcommands share."""

import contextlib
import functools
import gc
import io
import sys
from collections.abc import Callable, Iterable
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

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Take = Callable[[str], Any]  # It gives a flag's value, which the command then does not get.
Completer = Callable[[click.Context, click.Parameter, str], list[str]]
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


def _completer(names_of: Callable[[Client], Iterable[str]]) -> Completer:
    """It starts no daemon. Where several names are given with commas, it completes the last."""

    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        earlier, comma, last = typed.rpartition(",")
        with contextlib.suppress(LongwatchError, OSError):
            names = names_of(Client(ctx.find_root().params.get("config")))
            return sorted(earlier + comma + name for name in names if name.startswith(last))
        return []

    return complete


complete_provider = _completer(lambda client: client.load_config().providers)
complete_project = _completer(lambda client: client.load_config().projects)
complete_schedule = _completer(
    lambda client: (path.stem for path in client.config_file.state_dir.glob("schedules/*.json"))
)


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


def together(*options: Decorator) -> Decorator:
    """Several options as one. `--help` lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def gathered(name: str, gather: Callable[[Take], object], *options: Decorator) -> Decorator:
    """Options that the command gets as the one argument `name`, which `gather` makes of them."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **flags: Any) -> None:
            flags[name] = gather(flags.pop)
            command(*arguments, **flags)

        return together(*options)(run)

    return decorate


exact_option = click.option(
    "--exact",
    is_flag=True,
    expose_value=False,
    callback=_set_exact,
    help="Take ids as they are typed, and never as short for longer ones.",
)
session_argument = together(
    click.argument("session", shell_complete=complete_session, callback=reachable), exact_option
)
optional_session_argument = together(
    click.argument("session", required=False, shell_complete=complete_session, callback=reachable),
    exact_option,
)
sessions_argument = together(
    click.argument(
        "sessions",
        metavar="SESSION...",
        nargs=-1,
        required=True,
        shell_complete=complete_session,
        callback=reachable,
    ),
    exact_option,
)
family_option = click.option(
    "--family",
    metavar="SESSION",
    shell_complete=complete_session,
    callback=reachable,
    help="Only this session, the sessions below it, and their reviewers.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
provider_option = click.option(
    "--provider",
    metavar="NAME",
    shell_complete=complete_provider,
    callback=warn_if_empty,
    help="An agent that `longwatch providers` lists.",
)
project_filter_option = click.option(
    "-p",
    "--project",
    metavar="NAME",
    help="As named in the config.",
    shell_complete=complete_project,
    callback=as_text,
)
cwd_option = click.option(
    "--cwd",
    metavar="DIR",
    shell_complete=complete_directory,
    callback=warn_if_empty,
    help="Where a new session works. Default: the current directory.",
)


def client_command(name: str | None = None, *, of: Any = click, **options: Any) -> Decorator:
    """Makes a command, which is given the client before its arguments. `of` is its group."""
    return together(of.command(name, **options), click.pass_obj)
