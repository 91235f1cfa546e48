"""`longwatch ask`: one message, from the choice of its session to its exit status."""

import contextlib

import click

from ...client import operations
from ...client.transport import Json
from ...config.host_names import ANY_HOST, qualified, split
from ...errors import LongwatchError
from ..connection import Client
from ..conversation import contest, exchange, issues, kept_messages, session_choice
from ..conversation.attendant import attending
from ..group import client_command, complete_session, warn_if_empty
from ..inputs import read_prompt
from ..options.script_options import Attendance, aim_options, attendance_options, check_options
from ..output.terminal import note
from ..session_names import Caution, NoSuchSessionError


@client_command()
@click.argument("text", nargs=-1)
@session_choice.options
@click.option(
    "-a",
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a file. May be repeated.",
)
@click.option(
    "--after",
    metavar="SESSION",
    multiple=True,
    shell_complete=complete_session,
    help="Begin once that session's work has passed, and from its files. May be repeated.",
)
@click.option(
    "--issue",
    metavar="N",
    type=click.IntRange(1, 2**31 - 1),
    help="Work on this issue of the repository's forge, and open a pull request for it.",
)
@click.option("--draft", is_flag=True, help="With --issue, the pull request is a draft.")
@click.option("--steer", is_flag=True, help="Put the message into the running turn.")
@click.option(
    "--id",
    "message_id",
    callback=warn_if_empty,
    help="The message's id. Sent again, it does not run again, and its answer is replayed.",
)
@check_options
@aim_options
@attendance_options
def ask(
    client: Client,
    text: tuple[str, ...],
    choice: session_choice.Choice,
    attach: tuple[str, ...],
    after: tuple[str, ...],
    issue: int | None,
    draft: bool,
    steer: bool,
    message_id: str | None,
    until: Json | None,
    aims: Json,
    attendance: Attendance,
) -> None:
    """Send a message and print the answer. A TEXT of - is read from stdin.

    It starts the daemon if none is running. Ctrl-C and --timeout stop the turn. With several
    providers, as in --provider claude,codex, each does the task in a worktree of its own.
    """
    if steer and until:
        raise click.UsageError("a message that steers a turn cannot have a check")
    choice = choice._replace(lands="land" in aims)
    prompt = read_prompt(text, attach)
    if issue:
        others = attach or after or steer or aims or "," in (choice.provider or "")
        if others or choice.placement.worktree is False or choice.host == ANY_HOST:
            raise click.UsageError(
                "--issue takes TEXT, a check, settings and a place with a worktree, and no more"
            )
        request = {"number": issue, "text": prompt, "until": until, "draft": draft}
        with attending(client, attendance, choice.wanted) as attendant:
            return issues.take(attendant, choice, message_id, request)
    if draft:
        raise click.UsageError("--draft needs --issue; `land --pr` has it too")
    if not prompt.strip() and not attach:
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    message: Json = {"text": prompt, "mode": "steer" if steer else "queue", "until": until}
    message |= aims | {"attended": attendance.is_attended}
    with attending(client, attendance, choice.wanted) as attendant:
        client = attendant.client
        name, caution = choice.session, Caution.CHANGING
        if name is None and message_id:
            name, caution = session_choice.session_for_message(message_id), Caution.EXACT
        name = choice.on_host(name)
        choice = choice._replace(after=tuple(_whole_name(client, one, name) for one in after))
        if "," in (choice.provider or ""):
            task = contest.Task(name, message_id, message, attach)
            return contest.run(client, choice, task, attendance)
        attendant.lands, attendant.schema = "land" in aims, aims.get("schema")
        if name and name.startswith(f"{ANY_HOST}:") and choice.host is None:
            name = client.resolve(name)  # It is a task that was sent before.
        if name and kept_messages.is_needed(client, name):
            name += operations.new_session_id() * name.endswith(":")
            message["id"] = message_id or operations.new_message_id()
            return kept_messages.post(attendant, name, choice, message, attach)
        opened = session_choice.find_or_make(client, name, choice, caution)
        snapshot, name = opened.snapshot, str(opened.snapshot["id"])
        sent = attendant.prepare(opened, message_id)
        try:
            if sent.earlier:
                receipt = exchange.replay(client, name, sent.earlier, prompt)
            else:
                message["attachments"] = exchange.upload(client, name, attach)
                snapshot = session_choice.adjusted(client, opened, choice.provider, choice.wanted)
                receipt = operations.send(client, name, sent.message_id, **message)
        except LongwatchError:
            session_choice.remove_if_unused(client, opened)
            raise
        if choice.session is None and not attendance.detach:
            note(f"session {name}")
        session_choice.introduce(client, opened)
        attendant.see_to(snapshot, receipt, steer=steer, until=until)


def _whole_name(client: Client, typed: str, session: str | None) -> str:
    """A name with no host is of the session's own. The daemon refuses one that is unknown."""
    if not typed:
        raise click.UsageError("--after is empty")
    name = typed if split(typed)[0] else qualified(split(session or "")[0], typed)
    if split(name)[0] == ANY_HOST:
        raise click.UsageError("--after needs the host that the other session is on, and not `any`")
    with contextlib.suppress(NoSuchSessionError):
        return client.resolve(name, Caution.CHANGING)
    return name
