"""Sends one message and follows it to its end."""

import contextlib
import os
import select
import sys
import termios
from collections.abc import Sequence
from pathlib import Path

from ..errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ..text import inert
from . import deciding
from .client import ApiError, Client, Json, session_path
from .printer import Printer
from .reconnect import follow, retrying
from .terminal import note

POLL_SECONDS = 0.5


def open_session(
    client: Client, name: str | None, provider: str | None, cwd: str | None, project: str | None
) -> Json:
    """The named session, made if need be, or a new one."""
    directory = os.path.abspath(os.path.expanduser(cwd or "."))
    try:
        existing = None if name is None else client.resolve(name)
    except MissingError:
        existing = None
    if not existing:
        try:
            where = directory if cwd or not project else None
            return client.post(
                "/v1/sessions", id=name, provider=provider, cwd=where, project=project
            )
        except ApiError as error:
            if (
                not name
                or error.code != ConflictError.code
                or name not in client.session_ids(name, 1)
            ):
                raise
            existing = name  # someone else made it meanwhile
    session = client.get(session_path(existing))
    if cwd and os.path.realpath(directory) != os.path.realpath(session["cwd"]):
        raise BadRequestError(f"session {existing} works in {session['cwd']}, not in {directory}")
    if project and project != session["project"]:
        raise BadRequestError(f"session {existing} is not of the project {project}")
    if provider and provider != session["provider"].partition("/")[2]:
        session = client.post(session_path(existing, "agent"), name=provider, provider=provider)
    return session


def upload(client: Client, session: str, files: Sequence[str]) -> list[str]:
    stored: list[str] = []
    for name in files:
        try:
            file = Path(name).expanduser().open("rb")
        except OSError as error:
            raise BadRequestError(f"cannot attach {name}: {error.strerror}") from None
        with file:
            path = session_path(session, "uploads")
            stored.append(client.call("POST", path, file, name=Path(name).name)["stored_name"])
    return stored


def send(client: Client, session: str, message_id: str, **message: object) -> Json:
    """With its id fixed here, it can be sent again until the daemon has it."""
    path = session_path(session, "messages")
    return retrying(client, lambda: client.post(path, id=message_id, source="cli", **message))


def explain_delay(client: Client, session: str) -> None:
    snapshot = retrying(client, lambda: client.get(session_path(session)))
    if snapshot["place"]:
        note(f"every agent is busy; number {snapshot['place']} in line")
    elif snapshot["blocked"]:
        note(f"waiting, because {snapshot['blocked']}")


def wait_for_turn(
    client: Client, session: Json, message_id: str, printer: Printer | None, *, is_taken: bool
) -> Json:
    """The turn that ends the message. Only that turn's events are printed."""
    for event in follow(client, session["id"], session["cursor"]):
        turn = event.get("turn", {})
        is_ours = message_id in turn.get("message_ids", ())
        if is_ours and turn.get("status"):
            return dict(turn)
        is_taken = is_taken or is_ours
        if turn.get("notice"):
            note(turn["text"])
        elif is_taken and printer:
            printer.show(event)
        if is_taken and event["type"] == "approval_request":
            if printer:
                printer.make_way()
            _put_to_person(client, session["id"], event["approval_id"])
    raise AssertionError("the stream never ends")


def find_turn(client: Client, session: str, turn_id: str) -> Json:
    for turn in client.pages(session_path(session, "turns"), "turns", order="newest"):
        if turn["id"] == turn_id:
            return turn
    raise MissingError(f"session {session} no longer has turn {turn_id}")


def call_off(client: Client, session: str, message_id: str) -> None:
    """Cancel the message, or stop its turn. Someone else's turn is left alone."""
    path = session_path(session, "messages", message_id)
    with contextlib.suppress(ApiError):
        client.call("DELETE", path)
    with contextlib.suppress(ApiError):
        if client.get(path)["status"] == "running":
            client.post(session_path(session, "interrupt"), by=deciding.who())


def _put_to_person(client: Client, session: str, approval_id: str) -> None:
    def pending() -> Json | None:
        approvals = retrying(client, lambda: client.get(session_path(session)))["approvals"]
        return next((item for item in approvals if item["id"] == approval_id), None)

    if not (approval := pending()):
        return  # the config decided
    if not all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        note(deciding.how_to_decide(session, approval))
        return
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before is no answer to this
    if not approval["questions"]:
        print(deciding.describe(approval), file=sys.stderr)
    dialogue, decision = deciding.Dialogue(approval), None
    while not decision:
        print(dialogue.prompt, end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if not pending():
                print(file=sys.stderr)
                return
        if not (line := sys.stdin.readline()):
            note("\n" + deciding.how_to_decide(session, approval))
            return
        try:
            decision = dialogue.take(line)
        except LongwatchError as error:
            print(inert(str(error)), file=sys.stderr)
    try:
        retrying(client, lambda: deciding.decide(client, session, approval_id, **decision))
    except ApiError as error:
        note(str(error))
