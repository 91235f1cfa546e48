"""`longwatch ask`: one message, from the choice of its session to its exit status."""

import click

from ...client import operations
from ...client.placement import Placement
from ...client.transport import Json
from ...config.host_names import ANY_HOST
from ...config.quantities import Duration
from ...errors import LongwatchError
from ..connection import Client
from ..conversation import exchange, kept_messages, session_choice
from ..conversation.attendant import Sent, attending
from ..group import (
    cwd_option,
    host_option,
    json_option,
    on_host,
    project_option,
    provider_option,
    session_option,
    warn_if_empty,
)
from ..inputs import read_prompt
from ..options import setting_options
from ..options.script_options import (
    check_detach,
    check_options,
    detach_option,
    no_input_option,
    timeout_option,
)
from ..options.worktree_options import introduction, worktree_options
from ..output.terminal import note
from ..session_names import Caution


@click.command()
@click.argument("text", nargs=-1)
@session_option
@host_option
@provider_option
@cwd_option
@project_option
@worktree_options
@setting_options.options
@click.option(
    "-a",
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a file. May be repeated.",
)
@click.option("--steer", is_flag=True, help="Put the message into the running turn.")
@click.option(
    "--id",
    "message_id",
    callback=warn_if_empty,
    help="The message's id. Sent again, it does not run again, and its answer is replayed.",
)
@check_options
@timeout_option
@no_input_option
@detach_option
@json_option
@click.pass_obj
def ask(
    client: Client,
    text: tuple[str, ...],
    session: str | None,
    host: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    placement: Placement,
    wanted: Json,
    attach: tuple[str, ...],
    steer: bool,
    message_id: str | None,
    until: Json | None,
    timeout: Duration | None,
    no_input: bool,
    detach: bool,
    as_json: bool,
) -> None:
    """Send a message and print the answer. A TEXT of - is read from stdin.

    It starts the daemon if none is running. Ctrl-C and --timeout stop the turn.
    """
    check_detach(detach, timeout, no_input)
    if steer and until:
        raise click.UsageError("a message that steers a turn cannot have a check")
    prompt = read_prompt(text, attach)
    if not prompt.strip() and not attach:
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    with attending(client, timeout, no_input=no_input, detach=detach, as_json=as_json) as attendant:
        client = attendant.client
        ready = setting_options.ensure_daemon_for(client, wanted)
        name, caution = session, Caution.CHANGING
        if session is None and message_id:
            name, caution = session_choice.session_for_message(message_id), Caution.EXACT
        name, mode = on_host(host, name), "steer" if steer else "queue"
        if name and name.startswith(f"{ANY_HOST}:") and host is None:
            name = client.resolve(name)  # It is a task that was sent before.
        if name and kept_messages.is_needed(client, name):
            letter = {"id": message_id or operations.new_message_id(), "text": prompt}
            return kept_messages.post(
                attendant,
                name + operations.new_session_id() * name.endswith(":"),
                letter | {"mode": mode, "until": until},
                attach,
                provider=provider,
                cwd=cwd,
                project=project,
                placement=placement,
                wanted=wanted,
                is_new=session is None,
            )
        opened = session_choice.find_or_make(
            client, name, provider, cwd, project, wanted, placement, caution
        )
        snapshot, name = opened.snapshot, str(opened.snapshot["id"])
        earlier = attendant.earlier_receipt(name, message_id)
        sent = attendant.sent = Sent(opened, message_id or operations.new_message_id())
        try:
            if earlier:
                receipt = exchange.replay(client, name, earlier, prompt)
            else:
                attachments = exchange.upload(client, name, attach)
                snapshot = session_choice.adjusted(client, opened, provider, wanted)
                message = {"text": prompt, "attachments": attachments, "until": until}
                receipt = operations.send(client, name, sent.message_id, mode=mode, **message)
        except LongwatchError:
            session_choice.remove_if_unused(client, opened)
            raise
        if session is None and not detach:
            note(f"session {name}")
        for line in introduction(client, snapshot) if opened.is_new else ():
            note(line)
        attendant.see_to(
            ready,
            snapshot,
            receipt,
            is_earlier=bool(earlier),
            wanted=wanted,
            steer=steer,
            until=until,
        )
