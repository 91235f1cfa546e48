"""Second opinions: `longwatch review` and `longwatch compare`."""

import sys

import click

from ...client import operations, reviews
from ...client.autostart import ensure_daemon
from ...client.reconnect import read
from ...client.transport import Json, TimedOutError, session_path
from ...config.quantities import Duration
from ...errors import LongwatchError, MissingError
from ...wording import review_facts
from ..connection import Client
from ..conversation.attendant import CALL_OFF_SECONDS
from ..failures import INTERRUPTED, TIMED_OUT, print_failure
from ..group import (
    client_command,
    json_option,
    provider_option,
    session_argument,
    sessions_argument,
    warn_if_empty,
)
from ..inputs import read_prompt
from ..options.script_options import timeout_option
from ..output.scorecard_text import print_scorecards
from ..output.terminal import note, print_json, say
from .diff import show_changes


@client_command()
@session_argument
@click.argument("text", nargs=-1)
@provider_option
@click.option("--fix", is_flag=True, help="If it asks for changes, send the author its findings.")
@click.option("--last", is_flag=True, help="Print the last review, or an objection that stands.")
@click.option(
    "--id",
    "review_id",
    callback=warn_if_empty,
    help="The review's id. Given again, nothing runs again, and the verdict is replayed.",
)
@timeout_option
@json_option
def review(
    client: Client,
    session: str,
    text: tuple[str, ...],
    provider: str | None,
    fix: bool,
    last: bool,
    review_id: str | None,
    timeout: Duration | None,
    as_json: bool,
) -> None:
    """Have a fresh agent review a session's changes.

    TEXT says what to look at. The exit status is 0 only if the files as they are have approval.
    Ctrl-C and --timeout stop the review.
    """
    if last and (text or provider or fix or review_id or timeout):
        raise click.UsageError("--last starts no review, so it takes only --json")
    focus = read_prompt(text, ())
    session = client.resolve_to_change(session)
    if last:
        found = _last(client, session)
    else:
        wanted = {"provider": provider, "focus": focus, "fix": fix, "attended": sys.stderr.isatty()}
        review_id = review_id or operations.new_message_id()
        found = _see_through(client.within(timeout), session, review_id, wanted, as_json)
    if last or found.get("replayed"):
        found["is_current"] = _is_current(client, session, found)
    if as_json:
        print_json(found)
    else:
        say("\n\n".join(filter(None, (review_facts.details(found), review_facts.headline(found)))))
    if found["fix_message_id"] and not last:
        note(f"its author has the findings; `longwatch wait {session}` awaits the answer")
    is_approved = found["verdict"] == "approved" and found.get("is_current") is not False
    if is_approved and (read(client, session_path(session))["review"] or {}).get("objects"):
        note("an earlier review's objection stands until the files change; --last prints it")
        is_approved = False
    sys.exit(not is_approved)


def _last(client: Client, session: str) -> Json:
    """An objection that stands matters more than a later review."""
    if not (every := reviews.newest_first(client, session)):
        raise MissingError(f"session {session} has had no review")
    stands = (read(client, session_path(session))["review"] or {}).get("objects")
    objections = [each for each in every if stands and each["verdict"] == "changes_requested"]
    return (objections or every)[0]


def _see_through(client: Client, session: str, review_id: str, wanted: Json, as_json: bool) -> Json:
    told = {None, ""}

    def say_what_waits() -> None:
        if (reason := read(client, session_path(session))["blocked"]) not in told:
            told.add(reason)
            note(f"waiting, because {reason}")

    try:
        begun = reviews.start(client, session, review_id, **wanted)
        if begun["verdict"] != "running":
            note(f"review {review_id} was asked for before, and does not run again")
            return begun | {"replayed": True}
        note(f"{begun['provider']} is reviewing; `longwatch tail {begun['reviewer']}` follows it")
        return reviews.follow(client, session, begun, say_what_waits)
    except (KeyboardInterrupt, TimedOutError) as error:
        is_late = isinstance(error, TimedOutError)
        problem = "timed out; " * is_late + _call_off(client, session, review_id)
        if as_json:
            print_failure(TimedOutError.code if is_late else "interrupted", problem)
        note(problem)
        sys.exit(TIMED_OUT if is_late else INTERRUPTED)


def _call_off(client: Client, session: str, review_id: str) -> str:
    try:
        ended = reviews.call_off(client.within(CALL_OFF_SECONDS), session, review_id)
    except LongwatchError as error:
        if error.code == MissingError.code:
            return "no review had begun"
        return f"the review may go on: {error}; `longwatch stop {session}` ends it"
    return f"the review {review_facts.verdict(ended)}"


def _is_current(client: Client, session: str, review: Json) -> bool | None:
    if not review["tree"]:
        return None
    files = client.patient(is_quiet=True).get(session_path(session, "changes"), stat=1)
    return bool(files["tree"] == review["tree"])


@client_command()
@sessions_argument
@click.option("--diff", "has_diff", is_flag=True, help="Also show how the second's files differ.")
@json_option
def compare(client: Client, sessions: tuple[str, ...], has_diff: bool, as_json: bool) -> None:
    """Show sessions' checks, reviews, lines, time and cost side by side."""
    if has_diff and (len(sessions) != 2 or as_json):
        raise click.UsageError(
            "--diff needs two sessions, and no --json; `diff --against` has that"
        )
    ensure_daemon(client)
    names = [*map(client.resolve, sessions)]
    against = operations.beside(names[1], names[0]) if has_diff else None
    cards = [read(client, session_path(name, "scorecard")) for name in names]
    print_json(cards) if as_json else print_scorecards(cards)
    if has_diff:
        print(flush=True)
        path = session_path(names[1], "changes")
        show_changes(changes := client.patient(is_quiet=True).get(path, against=against), False)
        if not changes["files"]:
            note("their files are the same")
