"""`longwatch land` and `longwatch queue`: work becomes a commit on its base, or a pull request."""

import sys

import click

from ...client import landings, own_run
from ...client.autostart import ensure_daemon
from ...client.operations import who
from ...client.reconnect import read
from ...client.transport import Json, host_path, session_path
from ...client.work import Work
from ...config.host_names import qualified, split
from ...errors import LongwatchError
from ...wording.text import one_line
from ..connection import Client
from ..conversation import exchange, landing
from ..failures import fail
from ..group import client_command, complete_session, json_option, sessions_argument
from ..inputs import read_stdin, typed_text
from ..options.script_options import MAX_ROUNDS
from ..options.worktree_options import is_elsewhere
from ..output import landing_text
from ..output.printer import Printer
from ..output.terminal import age, ending, note, print_json, print_table, say


@client_command()
@sessions_argument
@click.option(
    "-m",
    "--message",
    "paragraphs",
    multiple=True,
    help="Each is a paragraph of the commit message, and - reads stdin.",
)
@click.option("--merge", is_flag=True, help="Keep the agent's commits, under a merge commit.")
@click.option("--resolve", is_flag=True, help="If there is a conflict, have the agent resolve it.")
@click.option("--pr", is_flag=True, help="Push the branch, open a pull request, and follow that.")
@click.option("--draft", is_flag=True, help="With --pr, a new pull request is a draft.")
@click.option("--onto", metavar="BRANCH", help="Land on this branch, and not on the base.")
@click.option(
    "--keep",
    "choices",
    metavar="PATH=SIDE",
    multiple=True,
    help="For a conflict with no markers, keep the `session` or the `base` side of this file.",
)
@click.option("--force", is_flag=True, help="Land work that is failed, unchecked or unfinished.")
@click.option(
    "--rounds",
    metavar="N",
    type=click.IntRange(0, MAX_ROUNDS),
    help="How often work that cannot land may go back to its agent. Default: 5, or 0 for one "
    "session that has no check.",
)
@click.option("--detach", is_flag=True, help="Join the queue, and do not wait.")
@json_option
def land(
    client: Client,
    /,
    sessions: tuple[str, ...],
    paragraphs: tuple[str, ...],
    choices: tuple[str, ...],
    as_json: bool,
    **request: str | int | None,
) -> None:
    """Put sessions into the merge queue, which checks their work and commits it on their base.

    A conflict, a red check or a refusing hook goes back to the agent. Your own uncommitted work is
    never touched.
    """
    if request["onto"] == "":
        raise click.UsageError("--onto is empty")
    keep = dict(choice.rpartition("=")[::2] for choice in choices)
    if "" in keep or not {"session", "base"}.issuperset(keep.values()):
        raise click.UsageError("--keep takes PATH=session or PATH=base")
    if len(sessions) > 1 and (paragraphs or keep or request["resolve"]):
        raise click.UsageError("--message, --keep and --resolve are for one session at a time")
    texts = [read_stdin("the message") if each == "-" else typed_text(each) for each in paragraphs]
    fields: Json = {**request, "keep": keep, "message": "\n\n".join(texts) if texts else None}
    names = [*dict.fromkeys(map(client.resolve_to_change, sessions))]
    try:
        if len(sessions) > 1:
            return _land_several(client, names, fields, as_json)
        _land_one(client, names[0], fields, as_json)
    except KeyboardInterrupt:
        how = "`longwatch queue` shows that, and can cancel it"
        note(f"the daemon goes on with it; {'a push is not cancelled' if request['pr'] else how}")
        raise


def _land_one(client: Client, session: str, request: Json, as_json: bool) -> None:
    result = _join(client, session, request)
    if not _leaves(client, request):
        result = landing.see_through(client, session, result)
    if as_json:
        print_json(result)
    if result["outcome"] == "conflict":
        fail(landing_text.conflict(session, request["onto"], result))
    if result["outcome"] == "resolving":
        _await_agent(client, session, result, None if as_json else Printer())
    elif not as_json:
        say(landing_text.success(result))


def _land_several(client: Client, sessions: list[str], request: Json, as_json: bool) -> None:
    """All join before any is waited for, and one that is refused stops no other."""
    results: dict[str, Json] = {}

    def refuse(session: str, error: LongwatchError) -> None:
        results[session] = {"outcome": "refused", "code": error.code, "detail": str(error)}
        note(f"{session}: {error}")

    for session in sessions:
        try:
            results[session] = _join(client, session, request | {"detach": not request["pr"]})
        except LongwatchError as error:
            refuse(session, error)
    for session in [name for name in sessions if results[name]["outcome"] != "refused"]:
        try:
            if not _leaves(client, request):
                last = results[session]
                results[session] = landing.see_through(client, session, last, prefix=f"{session}: ")
            landing.refuse_a_conflict(session, results[session], request["onto"])
        except LongwatchError as error:
            refuse(session, error)
        else:
            if not as_json:
                say(f"{session}: {landing_text.success(results[session])}")
    if as_json:
        print_json([{"session": session} | results[session] for session in sessions])
    sys.exit(any(result["outcome"] == "refused" for result in results.values()))


def _join(client: Client, session: str, request: Json) -> Json:
    summary, host = read(client, session_path(session)), split(session)[0]
    if summary["branch"] and (host or is_elsewhere(summary)):
        note(f"session {session} is of the repository {qualified(host, summary['repository'])}")
    return landings.join(client.patient(is_quiet=True), session, **request)


def _leaves(client: Client, request: Json) -> bool:
    """An agent's children land once its turn has ended, so it cannot wait for that."""
    return bool(request["detach"] or own_run.session_in(client.config_file.state_dir))


@client_command()
@click.option(
    "--cancel",
    metavar="SESSION",
    multiple=True,
    shell_complete=complete_session,
    help="Take this session out of the queue. May be repeated.",
)
@click.option("--host", metavar="NAME", default="", help="Show the queues of this host.")
@json_option
def queue(client: Client, cancel: tuple[str, ...], host: str, as_json: bool) -> None:
    """Show what waits to land, in its order."""
    ensure_daemon(client)
    for session in [client.resolve_to_change(name) for name in cancel]:
        client.call("DELETE", session_path(session, "landing"), by=who(client))
        note(f"session {session} is no longer in the queue")
    entries = client.get(host_path(host, "queue"))["entries"]
    if as_json:
        print_json(entries)
    elif entries and not cancel:
        heading = ("PLACE", "SESSION", "ONTO", "STAGE", "SINCE", "DETAIL")
        print_table(heading, [*map(_row, entries)])
    elif not cancel:
        note("nothing waits to land")


def _row(entry: Json) -> tuple[str, ...]:
    found, place = entry["landing"], str(entry["place"] or "")
    facts = found["branch"], entry["stage"], age(found["since"]), one_line(found["detail"], 1000)
    return place, entry["session"], *facts


def _await_agent(client: Client, session: str, result: Json, printer: Printer | None) -> None:
    paths = landing_text.listed(result)
    note(f"asked the agent to resolve the conflict with {result['branch']} in:\n{paths}")
    work = Work(client, session, result["message_id"])
    try:
        exchange.see_through(client, work, exchange.as_if_live(work), printer, no_input=False)
    except KeyboardInterrupt:
        note(f"\nthe agent goes on; `longwatch stop {session}` stops it")
        raise
    status, error = work.ending
    if failure := ending({"status": status, "error": error}):
        fail(failure)
    if (pull := read(client, session_path(session))["pull_request"]) and pull["issue"]:
        return note(f"it is pushed now, as all work for an issue is; see {pull['url']}")
    again = f"longwatch land {session}" + " --pr" * bool(result["pull_request"])
    note(f"not landed yet: look at `longwatch diff {session}`, then `{again}`")
