"""`longwatch wait`."""

import math
import sys
import time
from collections.abc import Sequence
from functools import partial

import click

from ...client import operations
from ...client.autostart import ensure_daemon
from ...client.reconnect import retrying
from ...client.transport import Json, TimedOutError
from ...config.host_names import split
from ...config.quantities import Duration
from ..connection import Client
from ..conversation import decisions, exchange
from ..failures import NEEDS_PERSON, TIMED_OUT
from ..group import client_command, json_option, sessions_argument
from ..options.script_options import no_input_option, timeout_option
from ..output import summary_text
from ..output.terminal import note, print_json
from ..session_names import Caution


@client_command()
@sessions_argument
@click.option("--any", "any_one", is_flag=True, help="Wait only for the first, and print its id.")
@timeout_option
@no_input_option
@json_option
def wait(
    client: Client,
    sessions: tuple[str, ...],
    any_one: bool,
    timeout: Duration | None,
    no_input: bool,
    as_json: bool,
) -> None:
    """Wait until sessions have finished. It stops nothing.

    The exit status is 0 if the last work of each was answered, passed its check, and landed
    if it was to.
    """
    until = time.monotonic() + (timeout or math.inf)
    client = client.within(timeout and timeout + operations.ANSWER_SECONDS)
    try:
        waited = _finished_on_disk(client, sessions, any_one) or _wait(
            client, _whole_ids(client, sessions), any_one, no_input, until
        )
    except TimedOutError:
        waited = {"outcome": "timeout", "sessions": []}
    finished = [session for session in waited["sessions"] if _is_over(session)]
    counted = finished[:1] if any_one else finished
    if as_json:
        print_json(waited | ({"session": counted[0]["id"]} if any_one and counted else {}))
    elif any_one and counted:
        print(counted[0]["id"])
    failed = [
        session
        for session in counted
        if session["last_status"] != "answered" or session["is_stuck"]
    ]
    for session in failed:
        how = "blocked" if session["is_stuck"] else session["last_status"] or "it has had no turn"
        problem = summary_text.problem(session)
        note(f"session {session['id']}: {how}" + (f": {problem}" if problem else ""))
    for session in counted:
        if held := summary_text.held_text(session):
            note(f"session {session['id']}: {held}")
        if work := summary_text.background(session):
            note(f"session {session['id']}: background work goes on: {work}")
    if waited["outcome"] == "timeout":
        busy = [_not_finished(s) for s in waited["sessions"] if not _is_over(s)]
        note(f"timed out after {timeout}; {', '.join(busy) or 'the daemon does not answer'}")
        sys.exit(TIMED_OUT)
    if waited["outcome"] == "waiting":
        _say_who_waits(client.within(None), waited["sessions"])
        sys.exit(NEEDS_PERSON)
    in_need = [s for s in counted if s["stage"] == "needs you" and s["pull_request"]]
    for session in (session for session in in_need if session not in failed):
        note(f"session {session['id']}: {session['pull_request']['detail']}")
    sys.exit(1 if failed else NEEDS_PERSON if in_need else 0)


def _is_over(session: Json) -> bool:
    """One that depends on failed work would keep us waiting all night."""
    return bool(session["state"] == "idle" or session["is_stuck"])


def _not_finished(session: Json) -> str:
    if session["error"] and split(session["id"])[0]:
        return f"the state of {session['id']} is not known: {session['error']}"
    return f"{session['id']} is {'paused' if session['paused'] else session['state']}"


def _wait(client: Client, ids: list[str], any_one: bool, no_input: bool, until: float) -> Json:
    """The first time that a session needs a person, it says so, since it would look like a hang."""
    told: set[str] = set()

    def say_what_waits(waited: Json) -> None:
        """A pause holds many sessions, and is told once."""
        for session in waited["sessions"]:
            problem = session["error"] or session["blocked"]
            if session["paused"] and problem not in told:
                told.add(problem)
                exchange.mention_pause(session)
            elif (
                problem not in told
                and problem
                and split(session["id"])[0]
                and session["state"] != "idle"
            ):
                told.add(problem)
                note(f"session {session['id']}: {problem}")

    look = partial(operations.wait, client, ids, any_one=any_one, on_look=say_what_waits)
    waited = look(no_input=True, until=until)
    if waited["outcome"] != "waiting" or no_input:
        return waited
    _say_who_waits(client, waited["sessions"])
    return look(no_input=False, until=until)


def _whole_ids(client: Client, typed: Sequence[str]) -> list[str]:
    def resolve(name: str) -> str:
        return retrying(client, lambda: client.resolve(name, Caution.WAITING))

    return [*map(resolve, dict.fromkeys(typed))]


def _finished_on_disk(client: Client, typed: Sequence[str], any_one: bool) -> Json | None:
    """With no daemon, finished work needs none. Other work cannot end without one."""
    if client.is_running():
        return None
    stored = [client.stored.summary(name, Caution.WAITING) for name in dict.fromkeys(typed)]
    for session in stored:
        if session.get("unfinished"):
            session["state"] = "queued"
    if (any if any_one else all)(session["state"] == "idle" for session in stored):
        return {"outcome": "finished", "sessions": stored}
    if not client.has_crashed:  # After a crash, whoever runs the daemon gets time to restart it.
        ensure_daemon(client)
    return None


def _say_who_waits(client: Client, sessions: list[Json]) -> None:
    for session in sessions:
        if (name := session["id"]) and session["state"] == "waiting":
            note(f"session {name} waits for a person")
            decisions.print_advice(name, operations.waiting_requests(client, name))
        elif session["state"] != "idle" and session["stage"] == "needs you":
            note(f"session {name} waits to land: {session['blocked']}")
