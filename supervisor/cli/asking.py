"""Sends one message and follows it to its end."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import BadRequestError, LongwatchError, MissingError
from ..text import show_controls
from . import deciding, keyboard, listing
from .client import ApiError, Client, Json, session_path
from .inputs import typed_text
from .printer import Printer
from .reconnect import follow, retrying
from .terminal import note

POLL_SECONDS = 0.5


def upload(client: Client, session: str, files: Sequence[str]) -> list[str]:
    stored: list[str] = []
    for name in files:
        try:
            file = Path(os.path.expanduser(name)).open("rb")  # noqa: SIM115
        except OSError as error:
            raise BadRequestError(f"cannot attach {name}: {error.strerror}") from None
        with file:
            path = session_path(session, "uploads")
            label = typed_text(Path(name).name, "a file's name")
            stored.append(client.call("POST", path, file, name=label)["stored_name"])
    return stored


def send(client: Client, session: str, message_id: str, **message: object) -> Json:
    """With its id fixed here, it can be sent again until the daemon has it."""
    path, attempts = session_path(session, "messages"), 0
    is_command = str(message["text"]).lstrip().startswith("/")  # It may have to be checked.
    sender = client.patient() if is_command else client

    def attempt() -> Json:
        nonlocal attempts
        attempts += 1
        return sender.post(f"{path}?compare=true", id=message_id, source="cli", **message)

    # A daemon that has not been restarted since an upgrade gives neither of these fields.
    receipt = {"replayed": False, "text_differs": False} | retrying(client, attempt)
    if attempts > 1 and not receipt["text_differs"]:
        receipt["replayed"] = False  # What the daemon knew may be our own first attempt.
    return receipt


def earlier_receipt(client: Client, session: str, message_id: str) -> Json | None:
    try:
        return client.get(session_path(session, "messages", message_id))
    except ApiError as error:
        if error.status != MissingError.status:
            raise
        return None


def replay(client: Client, session: str, earlier: Json, text: str) -> Json:
    """The receipt of a known id. Sending it again changes nothing, and compares the texts."""
    receipt = send(client, session, earlier["id"], text=text) if text.strip() else earlier
    return {"text_differs": False} | receipt | {"replayed": True}


def explain_replay(receipt: Json) -> None:
    note(f"message {receipt['id']} was sent before; this is a replay, and it does not run again")
    if receipt["text_differs"]:
        note("warning: the text differs from the first, and was not sent; give it another --id")


def explain_wait(client: Client, before: Json, *, steer: bool) -> None:
    """Say why a new message does not start at once. `before` is the session without it."""
    if before["state"] != "idle" and not steer:
        note("queued behind the session's other work")
    elif before["handed_off"]:
        note("queued until the CLI's own screen is closed")
    elif not before["pid"]:
        explain_delay(client, before["id"])
    for approval in before["approvals"]:
        note(f"the running turn waits for you: {deciding.how_to_decide(before['id'], approval)}")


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
    # A turn that took the message earlier may be waiting for an approval already.
    cursor = session["cursor"].partition("-")[0] if is_taken else session["cursor"]
    for event in follow(client, session["id"], cursor):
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
    raise MissingError(
        f"the message has ended, but its turn {turn_id} was cut from session {session}; "
        "use another id to run it again"
    )


def call_off(client: Client, session: str, message_id: str) -> None:
    """Cancel the message, or stop its turn. Someone else's turn is left alone."""
    path = session_path(session, "messages", message_id)
    with contextlib.suppress(ApiError):
        client.call("DELETE", path)
    with contextlib.suppress(ApiError):
        if client.get(path)["status"] == "running":
            client.post(session_path(session, "interrupt"), by=deciding.who())


def work_left(client: Client, session: str) -> str:
    """What a stop has left running, and how to end it. It may be empty."""
    try:
        work = listing.background(client.get(session_path(session)))
    except LongwatchError:  # A session can be stopped though it cannot be read.
        return ""
    return work and f"background work goes on: {work}\n`longwatch stop {session} --all` ends it"


def _put_to_person(client: Client, session: str, approval_id: str) -> None:
    def pending() -> Json | None:
        approvals = retrying(client, lambda: client.get(session_path(session)))["approvals"]
        return next((item for item in approvals if item["id"] == approval_id), None)

    if not (approval := pending()):
        return  # the config decided
    if not all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        note(deciding.how_to_decide(session, approval))
        return
    if typed_ahead := keyboard.discard_typing(deciding.PAUSE_SECONDS):
        print(file=sys.stderr)  # The terminal has echoed it.
    if not approval["questions"]:
        print(deciding.describe(approval, sys.stderr), file=sys.stderr, flush=True)
    if keyboard.discard_typing(0) or typed_ahead:
        note("what you typed before this request is no answer to it, and was discarded")
    dialogue, decision = deciding.Dialogue(approval), None
    while not decision:
        print(dialogue.prompt, end="", file=sys.stderr, flush=True)
        while not keyboard.has_input(POLL_SECONDS):
            if not pending():
                note("\nthat request is no longer waiting")
                return
        if not (line := keyboard.read_line()):
            note("\n" + deciding.how_to_decide(session, approval))
            return
        try:
            decision = dialogue.take(line)
        except LongwatchError as error:
            print(show_controls(str(error)), file=sys.stderr)
    try:
        retrying(client, lambda: deciding.decide(client, session, approval_id, **decision))
    except ApiError as error:
        note(str(error))
