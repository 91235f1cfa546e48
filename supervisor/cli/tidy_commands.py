"""Commands that put sessions away."""

import math
import sys
from collections.abc import Callable

import click

from ..client.autostart import ensure_daemon
from ..errors import LongwatchError
from ..host_names import by_host, qualified
from ..quantities import Duration
from ..text import show_controls
from .client import ApiError, Client, Json, host_path, session_path
from .group import complete_session, exact_option, json_option, sessions_argument
from .naming import Caution
from .terminal import note, print_json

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


@click.command()
@sessions_argument
@click.option(
    "--force",
    is_flag=True,
    help="Discard what cannot be kept, such as a nested repository or a merge in progress.",
)
@json_option
@click.pass_obj
def archive(client: Client, sessions: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Hide sessions and free their worktrees. History and work are kept, but ignored files go."""

    def words(session: Json, changed: bool) -> str:
        name = session["id"]
        if not changed:
            return f"session {name} is archived already"
        freed = "; its work is kept, and its ignored files are gone" if session["branch"] else ""
        return f"archived session {name}{freed}; `longwatch unarchive {name}` brings it back"

    _post_to_each(client, sessions, "archive", {"force": force}, words, as_json)


@click.command()
@sessions_argument
@json_option
@click.pass_obj
def unarchive(client: Client, sessions: tuple[str, ...], as_json: bool) -> None:
    """List sessions again, and remake their worktrees, also if they were deleted by hand."""

    def words(session: Json, changed: bool) -> str:
        if not changed:
            return f"session {session['id']} is not archived"
        where = f", in {session['cwd']}" if session["branch"] else ""
        return f"session {session['id']} is back{where}"

    _post_to_each(client, sessions, "unarchive", {}, words, as_json)


@click.command()
@click.argument("sessions", metavar="[SESSION]...", nargs=-1, shell_complete=complete_session)
@exact_option
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_parse_age,
    help="Remove all that were last active longer ago, such as 30d, and are not busy.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and change nothing.")
@click.option(
    "--force", is_flag=True, help="Discard uncommitted and unmerged work in their worktrees."
)
@json_option
@click.pass_obj
def rm(
    client: Client,
    sessions: tuple[str, ...],
    older_than: Duration | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """End sessions' agents, and delete the sessions with their worktrees and branches."""
    if bool(sessions) == bool(older_than):
        raise click.UsageError("give either sessions or --older-than")
    ensure_daemon(client)
    names, results = _resolve(client, sessions)
    if older_than:
        results += _remove(client, "", older_than=older_than, force=force, dry_run=dry_run)
    for host, own in by_host(names).items():
        for start in range(0, len(own), SESSIONS_PER_REQUEST):
            some = own[start : start + SESSIONS_PER_REQUEST]
            results += _remove(client, host, sessions=some, force=force, dry_run=dry_run)
    if not results:
        note(f"no session is older than {older_than}")
    for result in results:
        if result["outcome"] == "removed":
            note("; ".join(filter(None, (f"removed session {result['id']}", result["detail"]))))
        elif result["outcome"] == "in_use":
            note(f"{result['detail']}, and is kept")
        elif result["outcome"] == "would_remove" and not as_json:
            print(f"would remove session {result['id']}")
    _finish(results, as_json)


def _remove(client: Client, host: str, /, **request: object) -> list[Json]:
    try:
        path = host_path(host, "remove")
        return list(client.patient(is_quiet=True).post(path, **request)["results"])
    except ApiError as error:
        names = request.get("sessions")
        if host and isinstance(names, list):
            return [_refusal(qualified(host, name), error) for name in names]
        if error.code != "no_route" or request["dry_run"] or not isinstance(names, list):
            raise
    # A daemon that has not been restarted since an upgrade removes only one at a time.
    results = []
    for name in names:
        try:
            client.call("DELETE", session_path(name), force=int(bool(request["force"])))
            results.append({"id": name, "outcome": "removed", "detail": "", "code": ""})
        except ApiError as error:
            results.append(_refusal(name, error))
    return results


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
            if answer["detail"]:
                note(answer["detail"])
            results.append({"id": name, "outcome": f"{action}d"} | answer)
    _finish(results, as_json)


def _resolve(client: Client, typed: tuple[str, ...]) -> tuple[list[str], list[Json]]:
    """The ids, and a refusal for each other name. No removal may change what a name means."""
    names: dict[str, None] = {}
    refusals = []
    for name in dict.fromkeys(typed):
        try:
            names[client.resolve(name, Caution.STRICT)] = None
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


COMMANDS = (archive, unarchive, rm)
