"""Sends one message and follows it to its end."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...client import operations
from ...client.reconnect import read
from ...client.transport import ApiError, Json, session_path
from ...client.work import Work
from ...errors import BadRequestError, LongwatchError, MissingError
from ...wording import check_facts, pause_facts
from ...wording.text import one_line, show_controls
from ..connection import Client
from ..inputs import typed_text
from ..output import summary_text
from ..output.printer import Printer
from ..output.terminal import ending, note, prose
from . import decisions, keyboard

POLL_SECONDS = 0.5
FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.02, 0.25


def upload(client: Client, session: str | None, files: Sequence[str]) -> list[str]:
    """With no session, the files are staged on this host."""
    stored: list[str] = []
    for name in files:
        try:
            file = Path(os.path.expanduser(name)).open("rb")  # noqa: SIM115
        except OSError as error:
            raise BadRequestError(f"cannot attach {name}: {error.strerror}") from None
        with file:
            path = session_path(session, "uploads") if session else "/v1/uploads"
            label = typed_text(Path(name).name, "a file's name")
            stored.append(client.call("POST", path, file, name=label)["stored_name"])
    return stored


def earlier_receipt(client: Client, session: str, message_id: str) -> Json | None:
    try:
        return read(client, session_path(session, "messages", message_id))
    except ApiError as error:
        if error.status != MissingError.status:
            raise
        return None


def replay(client: Client, session: str, earlier: Json, text: str) -> Json:
    """The receipt of a known id. Sending it again changes nothing, and compares the texts."""
    receipt = earlier
    if text.strip():
        receipt = operations.send(client, session, earlier["id"], text=text)
    return {"text_differs": False} | receipt | {"replayed": True}


def explain_replay(receipt: Json) -> None:
    note(f"message {receipt['id']} was sent before; this is a replay, and it does not run again")


def explain_wait(client: Client, before: Json, *, steer: bool) -> None:
    """Say why a new message does not start at once. `before` is the session without it."""
    if before["state"] != "idle" and not steer:
        note("queued behind the session's other work")
        mention_pause(before)
    elif before["handed_off"]:
        note("queued until the CLI's own screen is closed")
    elif not before["pid"]:
        for delay in delays(client, before["id"]):
            note(delay)
    else:
        mention_pause(read(client, session_path(before["id"])))
    for approval in before["approvals"]:
        note(f"the running turn waits for you: {decisions.how_to_decide(before['id'], approval)}")


def mention_pause(session: Json) -> None:
    if session["paused"]:
        note(pause_text(session))


def pause_text(session: Json) -> str:
    return (
        f"waiting, because {session['blocked']}. {pause_facts.advice(session['paused']['cause'])}"
    )


def delays(client: Client, session: str) -> Iterator[str]:
    """Each reason why the session's agent has not started, once.

    No event tells of a worktree's setup, so a session that has a worktree is watched until then.
    """
    told: set[str | None] = {None}
    earlier, pause = None, FIRST_LOOK_SECONDS
    while not (now := read(client, session_path(session)))["place"]:
        if now["paused"]:
            yield pause_text(now)
            return
        is_watched = now["branch"] and now["state"] == "queued" and not now["pid"]
        # A step that is over by the next look is not worth a line.
        if (reason := now["blocked"]) not in told and (reason == earlier or not now["branch"]):
            told.add(reason)
            yield f"waiting, because {reason}"
        if not is_watched:
            return
        time.sleep(client.time_left(pause))
        earlier, pause = reason, min(1.5 * pause, LONGEST_LOOK_SECONDS)
    yield f"every agent is busy; number {now['place']} in line"


def as_if_live(work: Work) -> Iterator[Json]:
    """A quick agent may have answered before we looked, and that answer is shown too."""
    return (event | {"is_stored": False} for event in work.events())


def see_through(
    client: Client, work: Work, events: Iterator[Json], printer: Printer | None, *, no_input: bool
) -> None:
    """Follow the work to its end. Without a printer, its answers are not printed."""
    for event in events:
        if event.get("is_stored"):
            continue
        turn = event.get("turn", {})
        if turn.get("check"):
            if event["is_ours"]:
                print_check(turn)
        elif turn.get("notice"):
            client.tell(turn["text"])
        elif event["is_ours"] and printer:
            printer.end_line() if event["type"] == "turn" else printer.show(event)
        if event["is_ours"] and "next_try" in turn:
            note(ending(turn) or "")
        if "work" in turn and not (work.is_over or work.is_being_checked):
            mention_pause(read(client, session_path(work.session)))
        if "next_step" in turn and event["is_ours"] and work.is_being_checked:
            step = check_facts.step_name(turn["until"], turn["next_step"])
            note(f"checking: {one_line(step, 200)}")
        elif event["type"] == "approval_request":
            if no_input:
                work.refuse_to_wait()
            elif event["is_ours"]:
                if printer:
                    printer.make_way()
                put_to_person(client, work.session, event["approval_id"])


def print_check(turn: Json) -> None:
    headline, output = check_facts.parts(turn)
    if output:
        print(prose(output), file=sys.stderr, flush=True)
    note(headline)  # It comes last, where a person looks.


def work_left(client: Client, session: str) -> str:
    """What a stop has left running, and how to end it. It may be empty."""
    try:
        work = summary_text.background(client.get(session_path(session)))
    except LongwatchError:  # A session can be stopped though it cannot be read.
        return ""
    return work and f"background work goes on: {work}\n`longwatch stop {session} --all` ends it"


def mention_what_is_left(client: Client, work: Work) -> None:
    """The work has ended, but messages may be held behind it, and a command may run on."""
    with contextlib.suppress(LongwatchError):  # The work's own outcome matters more.
        summary = client.within(operations.ANSWER_SECONDS).get(session_path(work.session))
        if held := summary_text.held_text(summary):
            note(held)
        if running := summary_text.background(summary):
            note(f"background work goes on: {running}")


def busy_children(client: Client, session: str) -> list[str]:
    """A stop leaves alone the sessions that the stopped agent started, and theirs."""
    with contextlib.suppress(LongwatchError):  # The stop itself has worked.
        below = (each for each in operations.family(client, session) if each["id"] != session)
        at_work = (each for each in below if each["state"] != "idle" or each["background"])
        return sorted(each["id"] for each in at_work if each["parent"])
    return []


def mention_children(session: str, busy: Sequence[str]) -> None:
    if busy:
        remedy = f"`longwatch stop {session} --children` ends them"
        note(f"sessions that it started go on: {', '.join(busy)}; {remedy}")


def has_person() -> bool:
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def put_to_person(
    client: Client, session: str, approval_id: str, *, heading: str = "", may_skip: bool = False
) -> bool:
    """Shows a request, if it still waits, and sends the decision. False if nobody will answer.

    With `may_skip`, an empty line leaves the request waiting.
    """

    def pending() -> Json | None:
        return operations.waiting_request(client, session, approval_id)

    if not (approval := pending()):
        return True  # A rule or another person has decided it.
    if not has_person():
        note(decisions.how_to_decide(session, approval))
        return False
    if typed_ahead := keyboard.discard_typing(decisions.PAUSE_SECONDS):
        print(file=sys.stderr)  # The terminal has echoed it.
    if heading:
        note(heading)
    if not approval["questions"]:
        print(decisions.describe(approval, sys.stderr), file=sys.stderr, flush=True)
    if keyboard.discard_typing(0) or typed_ahead:
        note("what you typed before this request is no answer to it, and was discarded")
    dialogue, decision = decisions.Dialogue(approval), None
    while not decision:
        print(dialogue.prompt, end="", file=sys.stderr, flush=True)
        while not keyboard.has_input(POLL_SECONDS):
            if not pending():
                note("\nthat request is no longer waiting")
                return True
        if not (line := keyboard.read_line()):
            note("\n" + decisions.how_to_decide(session, approval))
            return False
        if may_skip and line.isspace():
            return True
        try:
            decision = dialogue.take(line)
        except LongwatchError as error:
            print(show_controls(str(error)), file=sys.stderr)
    try:
        operations.decide(client, session, approval_id, **decision)
    except ApiError as error:
        note(str(error))
    return True
