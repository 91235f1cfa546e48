"""`longwatch retry`."""

import sys

import click

from ...client import operations
from ...client.reconnect import read
from ...client.transport import ApiError, Json, session_path
from ...wording.text import one_line, plural
from ..connection import Client
from ..conversation import exchange, session_choice
from ..conversation.attendant import attending
from ..group import client_command, optional_session_argument, provider_option, warn_if_empty
from ..options import setting_options
from ..options.script_options import Attendance, attendance_options
from ..output import summary_text
from ..output.terminal import note, print_json
from ..session_names import Caution


@client_command()
@optional_session_argument
@click.option(
    "--message", "failed_id", metavar="ID", help="The message to send again. Default: the last one."
)
@click.option(
    "--id",
    "message_id",
    callback=warn_if_empty,
    help="The new message's id. Given again, nothing runs again, and the answer is replayed.",
)
@click.option(
    "--failed",
    "retries_all",
    is_flag=True,
    help="Retry every session that failed, oldest first. It prints their ids, and does not wait.",
)
@click.option("--dry-run", is_flag=True, help="With --failed, only say which would be retried.")
@provider_option
@setting_options.options
@attendance_options
def retry(
    client: Client,
    session: str | None,
    failed_id: str | None,
    message_id: str | None,
    retries_all: bool,
    dry_run: bool,
    provider: str | None,
    wanted: Json,
    attendance: Attendance,
) -> None:
    """Send the last message again, if it failed or was interrupted, and print the answer.

    Its attachments and its check go with it. Ctrl-C and --timeout stop the turn.
    """
    if failed_id == "":  # An unset shell variable must not send another message.
        raise click.UsageError("--message is empty; give the id of the message to send again")
    if retries_all:
        if session is not None or failed_id or message_id or attendance.timeout:
            raise click.UsageError("--failed takes no SESSION, --message, --id or --timeout")
        return _retry_all(client, provider, wanted, dry_run=dry_run, as_json=attendance.as_json)
    if session is None:
        raise click.UsageError("give a SESSION, or --failed for all that failed")
    if dry_run:
        raise click.UsageError("--dry-run needs --failed")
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
            receipt = operations.retry(
                client, session, sent.message_id, failed_id, attended=attendance.is_attended
            )
        if "retried" in receipt:
            note(f"sending message {receipt['retried']} again, as {receipt['id']}")
        attendant.see_to(snapshot, receipt)


def _retry_all(
    client: Client, provider: str | None, wanted: Json, *, dry_run: bool, as_json: bool
) -> None:
    """One session that is refused holds up no other."""
    setting_options.ensure_daemon_for(client, wanted)
    listed = client.pages(
        "/v1/sessions", "sessions", failed=True, state="idle", limit=summary_text.PAGE
    )
    retried: list[Json] = []
    refused: list[Json] = []
    for summary in sorted(listed, key=lambda summary: summary["last_active"] or ""):
        name = summary["id"]
        if summary["was_stopped"]:
            note(f"session {name} is left out, since a person stopped it")
            continue
        if not summary["agent"]:
            note(f"session {name} is left out, with no agent: {summary_text.problem(summary)}")
            continue
        try:
            receipt = operations.retry(client, name, None, None, dry_run=True)
            failed_id = receipt["id"]
            if not dry_run:
                opened = session_choice.Opened(read(client, session_path(name)), is_new=False)
                session_choice.adjusted(client, opened, provider, wanted)
                receipt = operations.retry(client, name, operations.new_message_id(), failed_id)
        except ApiError as error:
            note(f"session {name} was not retried: {error}")
            refused.append({"session": name, "error": str(error)})
            continue
        retried.append(
            {"session": name, "retried": failed_id, "id": None if dry_run else receipt["id"]}
        )
        if not as_json:
            print(name, flush=True)
            if dry_run:
                note(f"  {one_line(summary['title'], 60)}: {summary_text.problem(summary)}")
    if as_json:
        print_json({"retried": retried, "refused": refused})
    note(f"{'would retry' if dry_run else 'retrying'} {plural(len(retried), 'session')}")
    sys.exit(1 if refused else 0)
