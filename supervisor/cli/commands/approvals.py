"""The requests that wait for a person, of all sessions on all hosts."""

import sys

import click

from ...client import operations
from ...client.autostart import ensure_daemon
from ...client.transport import ApiError, Json
from ...errors import MissingError
from ...wording.text import one_line, plural
from ..connection import Client
from ..conversation import decisions, exchange
from ..group import client_command, json_option
from ..output.summary_text import PAGE
from ..output.terminal import age, note, print_json
from .hosts import mention_silence


@client_command()
@click.option("--list", "only_list", is_flag=True, help="Only list them, even on a terminal.")
@json_option
def approvals(client: Client, only_list: bool, as_json: bool) -> None:
    """Go through the requests that wait for you, on every host.

    The oldest comes first. Without a terminal, they are listed.
    """
    ensure_daemon(client)  # An agent that waits may have outlived the daemon.
    requests, silent = _waiting(client)
    if as_json:
        print_json(requests)
    elif requests and (only_list or not exchange.has_person()):
        shown = (
            f"{_heading(one)}\n{decisions.how_to_decide(one['session'], one, sys.stdout)}"
            for one in requests
        )
        print("\n\n".join(shown), flush=True)
    else:
        if requests:
            requests, silent = _step_through(client, requests)
        note(f"left waiting: {plural(len(requests), 'request')}" if requests else "nothing waits")
    mention_silence({"silent": silent})


def _waiting(client: Client) -> tuple[list[Json], dict[str, str]]:
    """The requests, each with its `session`, and why any host or session could not be asked."""
    sessions, silent, after = list[str](), dict[str, str](), None
    while True:
        page = client.get("/v1/sessions", state="waiting", all_hosts=True, limit=PAGE, after=after)
        silent |= page.get("silent", {})
        sessions += [summary["id"] for summary in page["sessions"]]
        if not (after := page["next"]):
            break
    requests: list[Json] = []
    for session in sessions:
        try:
            asked = operations.waiting_requests(client, session)
            requests += [{"session": session} | one for one in asked]
        except ApiError as error:
            if error.code != MissingError.code:
                silent[session] = str(error)
    return sorted(requests, key=lambda one: one["at"] or ""), silent


def _step_through(client: Client, requests: list[Json]) -> tuple[list[Json], dict[str, str]]:
    """Puts each request once, also those that come meanwhile. It returns what waits after that."""
    note("Enter skips a request, and Ctrl-D leaves the rest waiting.")
    seen, silent = set[tuple[str, str]](), dict[str, str]()
    while unseen := [one for one in requests if (one["session"], one["id"]) not in seen]:
        for request in unseen:
            seen.add((session := request["session"], request["id"]))
            try:
                if not exchange.put_to_person(
                    client, session, request["id"], heading=f"\n{_heading(request)}", may_skip=True
                ):
                    return _waiting(client)
            except ApiError as error:  # A session or a host that has gone must not stop the rest.
                note(f"\nskipped a request of session {session}: {error}")
        requests, silent = _waiting(client)
    return requests, silent


def _heading(request: Json) -> str:
    return one_line(f"session {request['session']} asked {age(request['at'])}", 200)
