"""`ask` with several providers: each does the same task, in a worktree of its own."""

import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import click

from ...client import operations
from ...client.reconnect import read
from ...client.transport import Json, TimedOutError, session_path
from ...client.work import OTHER_TEXT
from ...config.host_names import ANY_HOST, split
from ...errors import ConflictError, LongwatchError
from ..connection import Client
from ..failures import INTERRUPTED, NEEDS_PERSON, TIMED_OUT, print_failure
from ..options.script_options import Attendance
from ..output.scorecard_text import print_scorecards
from ..output.terminal import note, print_json
from . import decisions, exchange, session_choice
from .attendant import ID_ADVICE, Sent
from .session_choice import Choice

MAX_PROVIDERS = 8
LOOK_SECONDS = 0.5


class Task(NamedTuple):
    name: str | None  # Each session's name is this, followed by its provider's.
    message_id: str | None
    message: Json
    attach: Sequence[str]


def run(client: Client, choice: Choice, task: Task, attendance: Attendance) -> None:
    """The task goes to all of them or to none."""
    providers, sent = _providers(choice, task), list[Sent]()
    try:
        _send(client, choice, task, providers, sent)
        names = [each.session for each in sent]
        if attendance.detach:
            return (
                print_json({"sessions": names}) if attendance.as_json else print(*names, sep="\n")
            )
        note(f"sessions {', '.join(names)}")
        needs_person = not _await_all(client, names, no_input=attendance.no_input)
    except (KeyboardInterrupt, TimedOutError) as error:
        is_late = isinstance(error, TimedOutError)
        for each in sent:
            note(f"session {each.session}: {each.call_off(client, is_timeout=is_late)}")
        problem = f"timed out after {attendance.timeout}" if is_late else "stopped with Ctrl-C"
        if attendance.as_json:
            print_failure(TimedOutError.code if is_late else "interrupted", problem)
        note(problem)
        sys.exit(TIMED_OUT if is_late else INTERRUPTED)
    cards = [read(client.within(None), session_path(name, "scorecard")) for name in names]
    print_json(cards) if attendance.as_json else print_scorecards(cards)
    if needs_person:
        sys.exit(NEEDS_PERSON)
    note(f"`longwatch compare {names[0]} {names[1]} --diff` shows how their files differ")
    ended = (card["session"] for card in cards)
    sys.exit(any(each["last_status"] != "answered" or each["is_stuck"] for each in ended))


def _providers(choice: Choice, task: Task) -> list[str]:
    names = [name.strip() for name in (choice.provider or "").split(",")]
    if not all(names) or len({*names}) != len(names) or len(names) > MAX_PROVIDERS:
        raise click.UsageError(f"--provider takes up to {MAX_PROVIDERS} names, each once")
    refused = {
        "--land": choice.lands,
        "--branch": choice.placement.branch,
        "--no-worktree": choice.placement.worktree is False,
        "--steer": task.message["mode"] == "steer",
        "--schema": "schema" in task.message,
        "--host any": split(task.name or "")[0] == ANY_HOST,
    }
    if flag := next((flag for flag, is_given in refused.items() if is_given), None):
        raise click.UsageError(f"{flag} is for one provider's work, and not for several")
    return names


def _send(
    client: Client, choice: Choice, task: Task, providers: list[str], sent: list[Sent]
) -> None:
    """All sessions are made first, so that a refusal finds no agent at work."""
    stem = task.name or ""
    stem += operations.new_session_id() * (not split(stem)[1])
    message_id = task.message_id or operations.new_message_id()
    placed = choice._replace(placement=choice.placement._replace(worktree=True))
    try:
        for provider in providers:
            own = placed._replace(provider=provider)
            opened = session_choice.find_or_make(client, f"{stem}-{provider}", own)
            earlier = exchange.earlier_receipt(client, opened.snapshot["id"], message_id)
            sent.append(Sent(opened, message_id, earlier))
        for provider, each in zip(providers, sent, strict=True):
            if each.earlier:
                receipt = exchange.replay(client, each.session, each.earlier, task.message["text"])
                if receipt["text_differs"]:
                    raise ConflictError(f"{OTHER_TEXT}; {ID_ADVICE}")
                exchange.explain_replay(receipt)
                continue
            session_choice.adjusted(client, each.opened, provider, choice.wanted)
            files = exchange.upload(client, each.session, task.attach)
            operations.send(client, each.session, message_id, **task.message, attachments=files)
            session_choice.introduce(client, each.opened)
    except TimedOutError:
        raise
    except LongwatchError:
        for each in sent:
            if not each.earlier:
                each.call_off(client, is_timeout=False)
        raise


def _await_all(client: Client, names: list[str], *, no_input: bool) -> bool:
    """It returns False if a person is needed, and is not to be waited for."""
    told: set[object] = set()

    def say_what_waits(waited: Json) -> None:
        for session in waited["sessions"]:
            if session["paused"] and session["blocked"] not in told:
                told.add(session["blocked"])
                note(f"session {session['id']}: {exchange.pause_text(session)}")

    def look(until: float, *, stops_for_person: bool) -> Json:
        return operations.wait(
            client,
            names,
            any_one=False,
            no_input=stops_for_person,
            until=until,
            on_look=say_what_waits,
        )

    while (waited := look(client.deadline, stops_for_person=True))["outcome"] == "waiting":
        for name in (each["id"] for each in waited["sessions"] if each["state"] == "waiting"):
            for request in operations.waiting_requests(client, name):
                if (name, request["id"]) in told:
                    continue
                told.add((name, request["id"]))
                if no_input:
                    decisions.print_advice(name, [request])
                else:
                    exchange.put_to_person(client, name, request["id"], heading=f"session {name}")
        if no_input:
            return False
        look(time.monotonic() + client.time_left(LOOK_SECONDS), stops_for_person=False)
    if waited["outcome"] == "timeout":
        raise TimedOutError("the time limit has passed")
    return True
