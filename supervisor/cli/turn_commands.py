"""Commands that talk to an agent."""

import math
import os
import sys

import click

from ..errors import BadRequestError, LongwatchError, MissingError
from ..text import plural
from . import asking, deciding, listing, logins, opening, request_text, settings
from .client import Client, Json, session_path
from .failures import print_failure
from .group import (
    as_text,
    cwd_option,
    json_option,
    project_option,
    provider_option,
    session_argument,
    session_option,
    warn_if_empty,
)
from .inputs import read_prompt, typed_text
from .naming import Caution
from .printer import Printer
from .reconnect import follow
from .terminal import ending, note, print_json

INTERRUPTED = 130


@click.command()
@click.argument("text", nargs=-1)
@session_option
@provider_option
@cwd_option
@project_option
@settings.options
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
@click.option("--detach", is_flag=True, help="Print the session's id, and do not wait.")
@json_option
@click.pass_obj
def ask(
    client: Client,
    text: tuple[str, ...],
    session: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    wanted: Json,
    attach: tuple[str, ...],
    steer: bool,
    message_id: str | None,
    detach: bool,
    as_json: bool,
) -> None:
    """Send a message and print the answer. A TEXT of - is read from stdin.

    It starts the daemon if none is running. Ctrl-C stops the turn.
    """
    prompt = read_prompt(text, attach)
    if not prompt.strip() and not attach:
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    ready = settings.ensure_daemon_for(client, wanted)
    if session is None and message_id:
        own = opening.session_for_message(message_id)
        opened = opening.find_or_make(client, own, provider, cwd, project, wanted, Caution.EXACT)
    else:
        opened = opening.find_or_make(client, session, provider, cwd, project, wanted)
    snapshot, name = opened.snapshot, opened.snapshot["id"]
    earlier = asking.earlier_receipt(client, name, message_id) if message_id else None
    message_id, printer = message_id or os.urandom(8).hex(), Printer()
    try:
        try:
            if earlier:
                receipt = asking.replay(client, name, earlier, prompt)
            else:
                attachments = asking.upload(client, name, attach)
                snapshot = opening.adjusted(client, opened, provider, wanted)
                mode = "steer" if steer else "queue"
                receipt = asking.send(
                    client, name, message_id, text=prompt, mode=mode, attachments=attachments
                )
        except LongwatchError:
            opening.remove_if_unused(client, opened)
            raise
        if session is None and not detach:
            note(f"session {name}")
        if receipt["replayed"]:
            asking.explain_replay(receipt)
        else:
            logins.warn_of_differences(client, ready, snapshot)
        if earlier and wanted:
            note("a replay changes no settings")
        if detach:
            print_json({"session": name, **receipt}) if as_json else print(name)
            return
        if not receipt["replayed"]:
            asking.explain_wait(client, snapshot, steer=steer)
        if earlier and receipt["turn_id"]:
            turn = asking.find_turn(client, name, receipt["turn_id"])
        else:
            live = None if as_json or earlier else printer
            is_taken = bool(earlier) and receipt["status"] == "running"
            turn = asking.wait_for_turn(client, snapshot, message_id, live, is_taken=is_taken)
    except KeyboardInterrupt:
        printer.end_line()
        asking.call_off(client, name, message_id)
        opening.remove_if_unused(client, opened)
        if as_json:
            print_failure("interrupted", "stopped with Ctrl-C")
        note("stopped")
        sys.exit(INTERRUPTED)
    if as_json:
        print_json(
            {"session": name, **turn} | {k: receipt[k] for k in ("replayed", "text_differs")}
        )
    elif earlier and turn["role"] == "assistant":
        printer.text(turn["text"])
    printer.end_line()
    if problem := ending(turn):
        # It is shown and not raised, because with --json the turn is the only document.
        click.ClickException(problem).show()
        sys.exit(1)


@click.command()
@click.argument("named", metavar="[SESSION]", required=False)
@session_option
@provider_option
@cwd_option
@project_option
@settings.options
@click.pass_obj
def chat(
    client: Client,
    named: str | None,
    session: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    wanted: Json,
) -> None:
    """Talk with an agent. Esc stops the turn; Ctrl-D leaves it running."""
    if None not in (named, session) and named != session:
        raise click.UsageError(f"give one session, not both {named!r} and {session!r}")
    if not (os.isatty(0) and os.isatty(1)):
        raise BadRequestError("chat needs a terminal; in a script, use `longwatch ask`")
    from .chat import Chat

    ready = settings.ensure_daemon_for(client, wanted)
    opened = opening.find_or_make(client, named or session, provider, cwd, project, wanted)
    snapshot = opening.adjusted(client, opened, provider, wanted)
    logins.warn_of_differences(client, ready, snapshot)
    Chat(client, snapshot, is_new=opened.is_new).run()


@click.command()
@session_argument
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@click.pass_obj
def tail(client: Client, session: str, as_json: bool) -> None:
    """Follow a session live, from the start of its open turn."""
    snapshot, printer = client.get(session_path(client.resolve(session))), Printer()
    start_of_turn = snapshot["cursor"].partition("-")[0]
    note(f"following session {snapshot['id']}; Ctrl-C leaves it running")
    try:
        for event in follow(client, snapshot["id"], start_of_turn, patience=math.inf):
            if as_json:
                print_json(event)
            elif event["type"] == "message":
                printer.message(event["turn"])
            elif event["type"] == "turn":
                printer.end_line()
                if problem := ending(event["turn"]):
                    note(problem)
            elif event["type"] == "approval_request":
                asked = {"questions": (), "id": event["approval_id"]} | event
                printer.make_way()
                advice = deciding.how_to_decide(snapshot["id"], asked, sys.stderr)
                print(advice, file=sys.stderr, flush=True)
            else:
                printer.show(event)
    except KeyboardInterrupt:
        printer.end_line()


@click.command()
@session_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also cancel the queue, and end background work."
)
@click.option("--message", metavar="ID", help="Only cancel this queued message.")
@click.pass_obj
def stop(client: Client, session: str, everything: bool, message: str | None) -> None:
    """Stop the running turn. Its text so far and the conversation are kept."""
    if message == "":
        raise click.UsageError("--message is empty; without it, the running turn is stopped")
    session = client.resolve(session, Caution.CHANGING)
    if message:
        if everything:
            note("warning: --all is ignored, because of --message")
        client.call("DELETE", session_path(session, "messages", message))
        note(f"cancelled message {message}")
        return
    result = client.post(session_path(session, "interrupt"), all=everything, by=deciding.who())
    cancelled = f"; cancelled {', '.join(result['cancelled'])}" if result["cancelled"] else ""
    if ended := listing.work_text(result.get("ended", ())):
        note(f"stopped{cancelled}; ended the background work: {ended}")
    elif left := asking.work_left(client, session):
        note(f"stopped{cancelled}" if result["stopped"] else "no turn was running")
        note(left)
    else:
        note(f"stopped{cancelled}" if result["stopped"] else "nothing was running")


@click.command()
@session_argument
@click.argument("approval", required=False)
@click.option("--always", is_flag=True, help="Allow the same again for the rest of the session.")
@click.option("--answer", multiple=True, help="One for each question: a number, or text.")
@click.pass_obj
def approve(
    client: Client, session: str, approval: str | None, always: bool, answer: tuple[str, ...]
) -> None:
    """Allow what an agent asks to do, or answer its questions."""
    session = client.resolve(session, Caution.CHANGING)
    pending = _pending(client, session, approval)
    questions = pending["questions"]
    if len(answer) != len(questions):
        wanted = f"give --answer {plural(len(questions), 'time')}, not {len(answer)}"
        raise BadRequestError(f"{wanted}, for:\n{deciding.describe(pending)}")
    answers = {
        q["text"]: deciding.choose(q, typed_text(a, "--answer"))
        for q, a in zip(questions, answer, strict=True)
    }
    if always and questions:
        note("warning: --always is ignored, because a question is asked anew each time")
    decision = "allow_session" if always else "allow"
    deciding.decide(client, session, pending["id"], decision=decision, answers=answers)
    _say_decided("answered" if questions else "allowed", pending)


@click.command()
@session_argument
@click.argument("approval", required=False)
@click.option("--reason", callback=as_text, help="What to tell the agent.")
@click.pass_obj
def deny(client: Client, session: str, approval: str | None, reason: str | None) -> None:
    """Refuse what an agent asks to do. Its turn goes on."""
    session = client.resolve(session, Caution.CHANGING)
    pending = _pending(client, session, approval)
    deciding.decide(client, session, pending["id"], decision="deny", reason=reason)
    _say_decided("denied", pending)


def _say_decided(verdict: str, approval: Json) -> None:
    print(request_text.draw(approval, sys.stderr, verdict), file=sys.stderr)


def _pending(client: Client, session: str, prefix: str | None) -> Json:
    if prefix == "":
        raise click.UsageError("APPROVAL is empty; leave it out to mean the one that is waiting")
    approvals: list[Json] = client.get(session_path(session))["approvals"]
    matches = [item for item in approvals if item["id"].startswith(prefix or "")]
    if prefix and client.exact:
        matches = [item for item in matches if item["id"] == prefix]
    if not matches:
        which = f"approval {prefix}" if prefix else "an approval"
        raise MissingError(f"session {session} is not waiting for {which}")
    if len(matches) > 1:
        listed = "\n".join(f"{item['id']}  {deciding.describe(item)}" for item in matches)
        raise BadRequestError(f"several are waiting; name one:\n{listed}")
    if prefix and prefix != matches[0]["id"]:
        note(f"{prefix} is short for approval {matches[0]['id']}")
    return matches[0]


COMMANDS = (ask, chat, tail, stop, approve, deny)
