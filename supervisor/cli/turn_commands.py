"""Commands that talk to an agent."""

import math
import os
import sys

import click

from ..errors import BadRequestError, LongwatchError, MissingError, TooLargeError
from . import asking, deciding
from .autostart import ensure_daemon
from .client import ApiError, Client, Json, session_path
from .group import (
    cwd_option,
    json_option,
    project_option,
    provider_option,
    session_argument,
    session_option,
)
from .printer import Printer
from .reconnect import follow
from .terminal import ending, note, print_json

MAX_STDIN_BYTES = 64 * 1024 * 1024  # the daemon's own limit is far lower, unless it was raised
INTERRUPTED = 130


@click.command()
@click.argument("text", nargs=-1)
@session_option
@provider_option
@cwd_option
@project_option
@click.option(
    "-a",
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a file. May be repeated.",
)
@click.option("--steer", is_flag=True, help="Put the message into the running turn.")
@click.option("--id", "message_id", help="The message's id. Sent again, it does not run again.")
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
    attach: tuple[str, ...],
    steer: bool,
    message_id: str | None,
    detach: bool,
    as_json: bool,
) -> None:
    """Send a message and print the answer. A TEXT of - is read from stdin.

    It starts the daemon if none is running. Ctrl-C stops the turn.
    """
    prompt = "\n\n".join(_read_parts(text))
    if not prompt.strip() and not attach:
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    ensure_daemon(client)
    snapshot = asking.open_session(client, session, provider, cwd, project)
    name = snapshot["id"]
    receipt = _earlier_receipt(client, name, message_id) if message_id else None
    is_repeat, message_id = receipt is not None, message_id or os.urandom(8).hex()
    printer = Printer()
    try:
        try:
            attachments = () if receipt else asking.upload(client, name, attach)
            mode = "steer" if steer else "queue"
            receipt = receipt or asking.send(
                client, name, message_id, text=prompt, mode=mode, attachments=attachments
            )
        except (ApiError, BadRequestError):
            if session is None:  # nobody knows of it, and it is empty
                client.call("DELETE", session_path(name))
            raise
        if detach:
            print_json({"session": name, **receipt}) if as_json else print(name)
            return
        if name != session:
            note(f"session {name}")
        if snapshot["state"] != "idle" and not steer and not is_repeat:
            note("queued behind the session's other work")
        elif snapshot["handed_off"]:
            note("queued until the CLI's own screen is closed")
        elif not snapshot["pid"] and not is_repeat:
            asking.explain_delay(client, name)
        if is_repeat and receipt["turn_id"]:
            turn = asking.find_turn(client, name, receipt["turn_id"])
        else:
            live = None if as_json or is_repeat else printer
            turn = asking.wait_for_turn(client, snapshot, message_id, live, is_taken=is_repeat)
    except KeyboardInterrupt:
        printer.end_line()
        asking.call_off(client, name, message_id)
        note("stopped")
        sys.exit(INTERRUPTED)
    if as_json:
        print_json({"session": name, **turn})
    elif is_repeat and turn["role"] == "assistant":
        printer.text(turn["text"])
    printer.end_line()
    if problem := ending(turn):
        raise LongwatchError(problem)


def _read_parts(words: tuple[str, ...]) -> list[str]:
    typed = " ".join(word for word in words if word != "-")
    if "-" not in words:
        return [typed]
    if len(data := sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)) > MAX_STDIN_BYTES:
        raise TooLargeError("stdin is far over the limit for a message; use --attach")
    try:
        piped = data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise BadRequestError(f"stdin is not UTF-8 at byte {error.start}; use --attach") from None
    return [typed, piped] if typed else [piped]


def _earlier_receipt(client: Client, session: str, message_id: str) -> Json | None:
    try:
        return client.get(session_path(session, "messages", message_id))
    except ApiError as error:
        if error.status != MissingError.status:
            raise
        return None


@click.command()
@click.argument("named", metavar="[SESSION]", required=False)
@session_option
@provider_option
@cwd_option
@project_option
@click.pass_obj
def chat(
    client: Client,
    named: str | None,
    session: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
) -> None:
    """Talk with an agent. Ctrl-C stops the turn; Ctrl-D leaves it running."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadRequestError("chat needs a terminal; in a script, use `longwatch ask`")
    from .chat import Chat

    ensure_daemon(client)
    Chat(client, asking.open_session(client, named or session, provider, cwd, project)).run()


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
                asked = {"id": event["approval_id"], "detail": event.get("text", "")}
                printer.aside(
                    deciding.how_to_decide(snapshot["id"], {"questions": ()} | event | asked)
                )
            else:
                printer.show(event)
    except KeyboardInterrupt:
        printer.end_line()


@click.command()
@session_argument
@click.option("--all", "everything", is_flag=True, help="Cancel the queued messages too.")
@click.option("--message", metavar="ID", help="Only cancel this queued message.")
@click.pass_obj
def stop(client: Client, session: str, everything: bool, message: str | None) -> None:
    """Stop the running turn. Its text so far and the conversation are kept."""
    session = client.resolve(session)
    if message:
        client.call("DELETE", session_path(session, "messages", message))
        note(f"cancelled message {message}")
        return
    result = client.post(session_path(session, "interrupt"), all=everything, by=deciding.who())
    cancelled = f"; cancelled {', '.join(result['cancelled'])}" if result["cancelled"] else ""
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
    session = client.resolve(session)
    pending = _pending(client, session, approval)
    questions = pending["questions"]
    if len(answer) != len(questions):
        wanted = f"give --answer {len(questions)} time(s), not {len(answer)}"
        raise BadRequestError(f"{wanted}, for:\n{deciding.describe(pending)}")
    answers = {q["text"]: deciding.choose(q, a) for q, a in zip(questions, answer, strict=True)}
    decision = "allow_session" if always else "allow"
    deciding.decide(client, session, pending["id"], decision=decision, answers=answers)
    note(f"{'answered' if questions else 'allowed'}: {pending['detail']}")


@click.command()
@session_argument
@click.argument("approval", required=False)
@click.option("--reason", help="What to tell the agent.")
@click.pass_obj
def deny(client: Client, session: str, approval: str | None, reason: str | None) -> None:
    """Refuse what an agent asks to do. Its turn goes on."""
    session = client.resolve(session)
    pending = _pending(client, session, approval)
    deciding.decide(client, session, pending["id"], decision="deny", reason=reason)
    note(f"denied: {pending['detail']}")


def _pending(client: Client, session: str, prefix: str | None) -> Json:
    approvals: list[Json] = client.get(session_path(session))["approvals"]
    matches = [item for item in approvals if item["id"].startswith(prefix or "")]
    if not matches:
        which = f"approval {prefix}" if prefix else "an approval"
        raise MissingError(f"session {session} is not waiting for {which}")
    if len(matches) > 1:
        listed = "\n".join(f"{item['id']}  {deciding.describe(item)}" for item in matches)
        raise BadRequestError(f"several are waiting; name one:\n{listed}")
    return matches[0]


COMMANDS = (ask, chat, tail, stop, approve, deny)
