"""`longwatch land`: a session's work becomes a commit on its base, or a pull request."""

import shlex

import click

from ...client.operations import new_message_id
from ...client.reconnect import read, retrying
from ...client.transport import Json, session_path
from ...client.work import Work
from ...config.host_names import qualified, split
from ...wording.text import exact_line, plural, show_controls
from ..connection import Client
from ..conversation import exchange
from ..failures import fail
from ..group import client_command, json_option, session_argument
from ..inputs import read_stdin, typed_text
from ..options.worktree_options import is_elsewhere
from ..output.diff_text import totals_text
from ..output.printer import Printer
from ..output.terminal import ending, note, print_json, say


@client_command()
@session_argument
@click.option(
    "-m",
    "--message",
    "paragraphs",
    multiple=True,
    help="Each is a paragraph of the commit message, and - reads stdin. Default: the title.",
)
@click.option("--merge", is_flag=True, help="Keep the agent's commits, under a merge commit.")
@click.option("--resolve", is_flag=True, help="If there is a conflict, have the agent resolve it.")
@click.option("--pr", is_flag=True, help="Push the branch, and open a pull request with gh.")
@click.option("--onto", metavar="BRANCH", help="Land on this branch, and not on the base.")
@click.option(
    "--keep",
    "choices",
    metavar="PATH=SIDE",
    multiple=True,
    help="For a conflict with no markers, keep the `session` or the `base` side of this file.",
)
@click.option("--force", is_flag=True, help="Land work that is failed, unchecked or unfinished.")
@json_option
def land(
    client: Client,
    session: str,
    paragraphs: tuple[str, ...],
    merge: bool,
    resolve: bool,
    pr: bool,
    onto: str | None,
    choices: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Squash a session's work onto its base branch, with your git identity and hooks.

    Nothing changes if the work failed or is unfinished, if there is a conflict, if a hook fails, or
    if your own uncommitted work is in the way.
    """
    if onto == "":
        raise click.UsageError("--onto is empty")
    keep = dict(choice.rpartition("=")[::2] for choice in choices)
    if "" in keep or not {"session", "base"}.issuperset(keep.values()):
        raise click.UsageError("--keep takes PATH=session or PATH=base")
    texts = [read_stdin("the message") if each == "-" else typed_text(each) for each in paragraphs]
    message = "\n\n".join(texts) if texts else None
    session = client.resolve_to_change(session)
    summary, host = read(client, session_path(session)), split(session)[0]
    if summary["branch"] and (host or is_elsewhere(summary)):
        note(f"session {session} is of the repository {qualified(host, summary['repository'])}")
    if not pr and (base := onto or summary["base"] or "").startswith("longwatch/"):
        note(f"{base} is another session's branch, so this waits until that session is idle")
    request: Json = {"message": message, "merge": merge, "resolve": resolve, "pr": pr, "onto": onto}
    request |= {"keep": keep, "force": force, "id": new_message_id()}
    patient, path = client.patient(is_quiet=True), session_path(session, "land")
    try:
        result = retrying(client, lambda: patient.post(path, **request))
    except KeyboardInterrupt:
        note(f"the daemon goes on with it; `longwatch land {session}` tells how it ended")
        raise
    if as_json:
        print_json(result)
    for remark in result["notes"]:
        note(remark)
    if result["outcome"] == "conflict":
        fail(_conflict(session, request, result))
    if result["outcome"] == "resolving":
        _await_agent(client, session, result, None if as_json else Printer())
    elif not as_json:
        say(_success(result))


def _success(result: Json) -> str:
    branch = result["branch"]
    if result["outcome"] == "nothing":
        return f"nothing to land: the session has no change that {branch} lacks"
    commit, counts = result["commit"][:12], totals_text(result["changes"])
    if result["outcome"] == "pushed":
        verb = "opened" if result["is_new_pull_request"] else "updated"
        return f"{verb} {result['pull_request']} ({counts})"
    if result["outcome"] == "already_landed":
        return f"already landed on {branch} as {commit}; there is nothing new"
    return f"landed on {branch} as {commit} ({counts})"


def _conflict(session: str, request: Json, result: Json) -> str:
    branch, count = result["branch"], plural(len(result["conflicts"]), "file")
    onto = f" --onto {shlex.quote(request['onto'])}" if request["onto"] else ""
    command, choices = f"longwatch land {session} --resolve{onto}", result["choices"]
    problem = f"the session conflicts with {branch} in {count}, so nothing has changed"
    advice = f"`{command}` hands the conflict to the agent"
    if result["has_markers"]:
        problem = f"the conflict with {branch} is not yet resolved in {count}"
        advice = f"edit them in `longwatch path {session}`, or ask the agent again with `{command}`"
    elif len(choices) == len(result["conflicts"]):
        example = shlex.quote(f"{choices[0]['path']}=session")
        advice = (
            "no markers can show that, so one side is lost; choose it for each file, by landing "
            f"again with --keep PATH=session or --keep PATH=base, such as --keep {example}"
        )
    return show_controls(f"{problem}:\n{_listed(result)}\n{advice}")


def _listed(result: Json) -> str:
    sides = {choice["path"]: _sides(choice, result["branch"]) for choice in result["choices"]}
    return "\n".join(f"  {exact_line(path)}{sides.get(path, '')}" for path in result["conflicts"])


def _sides(choice: Json, branch: str) -> str:
    if choice["in_session"] and choice["in_base"]:
        return " (both changed it)"
    if choice["in_session"] or choice["in_base"]:
        return f" (only {'the session' if choice['in_session'] else branch} has it)"
    return " (neither has it any more)"


def _await_agent(client: Client, session: str, result: Json, printer: Printer | None) -> None:
    note(f"asked the agent to resolve the conflict with {result['branch']} in:\n{_listed(result)}")
    work = Work(client, session, result["message_id"])
    try:
        exchange.see_through(client, work, exchange.as_if_live(work), printer, no_input=False)
    except KeyboardInterrupt:
        note(f"\nthe agent goes on; `longwatch stop {session}` stops it")
        raise
    status, error = work.ending
    if failure := ending({"status": status, "error": error}):
        fail(failure)
    note(f"not landed yet: look at `longwatch diff {session}`, then `longwatch land {session}`")
