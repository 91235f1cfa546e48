"""Commands that try something again: in a new session, or as a new message."""

import click

from ...client import operations
from ...client.reconnect import read
from ...client.transport import Json, session_path
from ..connection import Client
from ..conversation import exchange, session_choice
from ..conversation.attendant import attending
from ..group import client_command, json_option, provider_option, session_argument, warn_if_empty
from ..options import setting_options
from ..options.script_options import Attendance, attendance_options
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


@client_command()
@session_argument
@click.option(
    "--message", "failed_id", metavar="ID", help="The message to send again. Default: the last one."
)
@click.option(
    "--id",
    "message_id",
    callback=warn_if_empty,
    help="The new message's id. Given again, nothing runs again, and the answer is replayed.",
)
@provider_option
@setting_options.options
@attendance_options
def retry(
    client: Client,
    session: str,
    failed_id: str | None,
    message_id: str | None,
    provider: str | None,
    wanted: Json,
    attendance: Attendance,
) -> None:
    """Send the last message again, if it failed or was interrupted, and print the answer.

    Its attachments and its check go with it. Ctrl-C and --timeout stop the turn.
    """
    if failed_id == "":  # An unset shell variable must not send another message.
        raise click.UsageError("--message is empty; give the id of the message to send again")
    with attending(client, attendance, wanted) as attendant:
        client = attendant.client
        session = client.resolve(session, Caution.CHANGING)
        opened = session_choice.Opened(read(client, session_path(session)), is_new=False)
        sent = attendant.prepare(opened, message_id)
        snapshot = opened.snapshot
        if sent.earlier:
            receipt = exchange.replay(client, session, sent.earlier, "")
        else:
            if provider or wanted:  # A retry that is refused must change nothing.
                operations.retry(client, session, None, failed_id, dry_run=True)
                snapshot = session_choice.adjusted(client, opened, provider, wanted)
            receipt = operations.retry(client, session, sent.message_id, failed_id)
        if "retried" in receipt:
            note(f"sending message {receipt['retried']} again, as {receipt['id']}")
        attendant.see_to(snapshot, receipt)
