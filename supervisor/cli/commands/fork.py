"""`longwatch fork`."""

import click

from ...client import operations
from ...client.reconnect import read
from ...client.transport import Json, session_path
from ..connection import Client
from ..group import client_command, json_option, provider_option, session_argument
from ..options import setting_options
from ..output.terminal import note, print_json
from ..session_names import Caution


@client_command()
@session_argument
@click.argument("new")
@click.option(
    "--at",
    metavar="N",
    type=click.IntRange(0, 2**31 - 1),
    help="Copy only the first N turns, and take the files as they were then. 0 is the start.",
)
@provider_option
@setting_options.options
@json_option
def fork(
    client: Client,
    session: str,
    new: str,
    at: int | None,
    provider: str | None,
    wanted: Json,
    as_json: bool,
) -> None:
    """Make the session NEW from SESSION's finished turns.

    If SESSION has a worktree, NEW gets its own, with the same files.
    """
    setting_options.ensure_daemon_for(client, wanted)
    session = client.resolve(session, Caution.CHANGING)
    is_busy = at is None and read(client, session_path(session))["state"] != "idle"
    made = operations.fork(client, session, new, at=at, provider=provider, settings=wanted or None)
    if as_json:
        print_json(made)
    new = made["id"]
    moment = "" if at is None else f" at turn {at}" if at else " at its start"
    note(f"forked {session}{moment} as {new}; `longwatch ask -s {new} TEXT` goes on from there")
    if is_busy:
        note(f"{session} is still at work, and the fork has only its finished turns")
    if made["branch"]:
        note(f"it has its own worktree, on the branch {made['branch']}")
    else:
        note(f"{session} has no worktree, so both work on the same files, in {made['cwd']}")
