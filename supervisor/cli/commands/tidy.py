"""Commands that put sessions away."""

import math
import sys
from collections.abc import Callable
from datetime import datetime

import click

from ...client.autostart import ensure_daemon
from ...client.transport import ApiError, Json, host_path, session_path
from ...config.host_names import by_host, qualified
from ...config.quantities import Duration, Size
from ...errors import LongwatchError
from ...wording.text import exact_line, show_controls
from ..connection import Client
from ..group import client_command, complete_session, exact_option, json_option, sessions_argument
from ..output.terminal import note, print_json
from ..session_names import Caution

SESSIONS_PER_REQUEST = 1000


def _parse_age(_: click.Context, __: click.Parameter, text: str | None) -> Duration | None:
    if text is None:
        return None
    try:
        if (age := Duration.parse(text)) < math.inf:
            return age
    except ValueError:
        pass
    raise click.BadParameter(f"{text[:40]!r} is not an age such as 12h or 30d")


@client_command()
@sessions_argument
@click.option(
    "--force",
    is_flag=True,
    help="Go on despite background work, a merge in progress or a full trash.",
)
@json_option
def archive(client: Client, sessions: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Hide sessions, and put their worktrees away. Ignored files go to the trash."""

    def words(session: Json, changed: bool) -> str:
        name = session["id"]
        if not changed:
            return f"session {name} is archived already"
        return f"archived session {name}; `longwatch unarchive {name}` brings it back"

    _post_to_each(client, sessions, "archive", {"force": force}, words, as_json)


@client_command()
@sessions_argument
@json_option
def unarchive(client: Client, sessions: tuple[str, ...], as_json: bool) -> None:
    """List sessions again, and remake their worktrees, also if they were deleted by hand."""

    def words(session: Json, changed: bool) -> str:
        if not changed:
            return f"session {session['id']} is not archived"
        where = f", in {session['cwd']}" if session["branch"] else ""
        return f"session {session['id']} is back{where}"

    _post_to_each(client, sessions, "unarchive", {}, words, as_json)


@client_command()
@click.argument("sessions", metavar="[SESSION]...", nargs=-1, shell_complete=complete_session)
@exact_option
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_parse_age,
    help="Remove all that were last active longer ago, such as 30d, and are not busy.",
)
@click.option("--landed", is_flag=True, help="Remove all whose work has landed.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and change nothing.")
@click.option(
    "--force", is_flag=True, help="Go on despite unmerged work, background work or a full trash."
)
@json_option
def rm(
    client: Client,
    sessions: tuple[str, ...],
    older_than: Duration | None,
    landed: bool,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """End sessions' agents, delete the sessions, and move their worktrees to the trash."""
    if bool(sessions) == bool(older_than or landed):
        raise click.UsageError("give either sessions, or --older-than or --landed")
    ensure_daemon(client)
    names, results = _resolve(client, sessions)
    if not sessions:
        results += _remove(
            client, "", older_than=older_than, landed=landed, force=force, dry_run=dry_run
        )
    for host, own in by_host(names).items():
        for start in range(0, len(own), SESSIONS_PER_REQUEST):
            some = own[start : start + SESSIONS_PER_REQUEST]
            results += _remove(client, host, sessions=some, force=force, dry_run=dry_run)
    if not results:
        note("no such session has landed" if landed else f"no session is older than {older_than}")
    for result in results:
        if result["outcome"] == "removed":
            note(f"removed session {result['id']}")
            _note_detail(result)
        elif result["outcome"] == "in_use":
            note(f"{result['detail']}, and is kept")
        elif result["outcome"] == "would_remove" and not as_json:
            print(f"would remove session {result['id']}", flush=True)
            _note_detail(result)
    _finish(results, as_json)


def _remove(client: Client, host: str, /, **request: object) -> list[Json]:
    try:
        path = host_path(host, "remove")
        return list(client.patient(is_quiet=True).post(path, **request)["results"])
    except ApiError as error:
        names = request.get("sessions")
        if host and isinstance(names, list):
            return [_refusal(qualified(host, name), error) for name in names]
        raise


def _note_detail(result: Json) -> None:
    if result["detail"]:
        note(f"  {result['detail']}")


@client_command()
@click.argument("sessions", metavar="[SESSION]...", nargs=-1)
@click.option("--empty", is_flag=True, help="Delete what is listed for good, after asking.")
@click.option("--force", is_flag=True, help="With --empty, do not ask.")
@json_option
def trash(
    client: Client, sessions: tuple[str, ...], empty: bool, force: bool, as_json: bool
) -> None:
    """List what archive and rm have moved to the trash, of all sessions or of some."""
    ensure_daemon(client)
    listing = client.patient(is_quiet=True).get("/v1/trash")
    entries = [
        e for e in listing["entries"] if not sessions or {e["session"], e["name"]} & {*sessions}
    ]
    if unknown := {*sessions} - {entry[key] for entry in entries for key in ("session", "name")}:
        raise LongwatchError(f"the trash has nothing of {min(unknown)}")
    if as_json:
        print_json(entries)
    else:
        for entry in entries:
            _print_entry(entry)
    size = Size(sum(entry["size"] for entry in entries))
    if not entries:
        note("the trash is empty")
    elif not empty:
        note(f"{size} in all; trash.max_size is {Size(listing['max_size'])}")
    else:
        if not force and any(entry["only_here"] for entry in entries):
            if not sys.stdin.isatty():
                raise LongwatchError("those files have no other copy; --force deletes them")
            click.confirm("Delete these for good?", abort=True, err=True)
        client.patient(is_quiet=True).post("/v1/trash/empty", entries=[e["name"] for e in entries])
        note(f"deleted {size}")


def _print_entry(entry: Json) -> None:
    due = entry["deleted_at"] and datetime.fromisoformat(entry["deleted_at"]).astimezone()
    until = f"{due:%Y-%m-%d %H:%M}" if due else "the trash is emptied"
    print(exact_line(f"{entry['path']}  {Size(entry['size'])}, kept until {until}"))
    for name in entry["only_here"]:
        print(exact_line(f"  only copy of {name}"), flush=True)


def _post_to_each(
    client: Client,
    typed: tuple[str, ...],
    action: str,
    body: Json,
    words: Callable[[Json, bool], str],
    as_json: bool,
) -> None:
    ensure_daemon(client)
    names, results = _resolve(client, typed)
    for name in names:
        try:
            answer = client.patient(is_quiet=True).post(session_path(name, action), **body)
        except ApiError as error:
            results.append(_refusal(name, error))
        else:
            note(words(answer["session"], answer["changed"]))
            _note_detail(answer)
            results.append({"id": name, "outcome": f"{action}d"} | answer)
    _finish(results, as_json)


def _resolve(client: Client, typed: tuple[str, ...]) -> tuple[list[str], list[Json]]:
    """The ids, and a refusal for each other name. No removal may change what a name means."""
    names: dict[str, None] = {}
    refusals = []
    for name in dict.fromkeys(typed):
        try:
            names[client.resolve(name, Caution.CHANGING)] = None
        except LongwatchError as error:
            refusals.append(_refusal(name, error))
    return [*names], refusals


def _refusal(name: str, error: LongwatchError) -> Json:
    return {"id": name, "outcome": "refused", "detail": str(error), "code": error.code}


def _finish(results: list[Json], as_json: bool) -> None:
    refusals = [result["detail"] for result in results if result["outcome"] == "refused"]
    for detail in refusals:
        click.ClickException(show_controls(detail)).show()
    if as_json:
        print_json(results)
    sys.exit(1 if refusals else 0)
