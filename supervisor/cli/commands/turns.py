"""Commands that talk to an agent."""

import os
import sys

import click

from ...client import letters, operations
from ...client.autostart import ensure_daemon
from ...client.reconnect import follow
from ...client.transport import Json, session_path
from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ...policy import rules
from ...wording.text import one_line, plural
from ..connection import Client
from ..conversation import decisions, exchange, session_choice
from ..doctor import logins
from ..group import as_text, client_command, optional_session_argument, session_argument
from ..inputs import typed_text
from ..options import setting_options
from ..output import request_text, summary_text
from ..output.printer import Printer
from ..output.terminal import ending, note, print_json
from ..session_names import SHORTEST_GENERATED_PREFIX


@client_command()
@click.argument("named", metavar="[SESSION]", required=False)
@session_choice.options
def chat(client: Client, named: str | None, choice: session_choice.Choice) -> None:
    """Talk with an agent. Esc stops the turn; Ctrl-D leaves it running."""
    if None not in (named, choice.session) and named != choice.session:
        raise click.UsageError(f"give one session, not both {named!r} and {choice.session!r}")
    if not (os.isatty(0) and os.isatty(1)):
        raise BadRequestError("chat needs a terminal; in a script, use `longwatch ask`")
    from ..chat.screen import Chat

    ready = setting_options.ensure_daemon_for(client, choice.wanted)
    opened = session_choice.find_or_make(client, choice.on_host(named or choice.session), choice)
    snapshot = session_choice.adjusted(client, opened, choice.provider, choice.wanted)
    session_choice.introduce(client, opened)
    if not split(snapshot["id"])[0]:
        logins.warn_of_differences(client, ready, snapshot)
    Chat(client, snapshot, is_new=opened.is_new).run()


@client_command()
@session_argument
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def tail(client: Client, session: str, as_json: bool) -> None:
    """Follow a session live, from the start of its open turn."""
    snapshot, printer = client.get(session_path(client.resolve(session))), Printer()
    client.teller = printer.aside
    start_of_turn = snapshot["cursor"].partition("-")[0]
    note(f"following session {snapshot['id']}; Ctrl-C leaves it running")
    try:
        for event in follow(client, snapshot["id"], start_of_turn, is_onlooker=True):
            if as_json:
                print_json(event)
            elif event["type"] == "message":
                printer.message(event["turn"])
            elif event["type"] == "turn":
                printer.end_line()
                if problem := ending(event["turn"]):
                    note(problem)
            elif event["type"] == "approval_request":
                asked = {"questions": (), "id": event["approval_id"]} | event
                printer.make_way()
                decisions.print_advice(snapshot["id"], [asked])
            else:
                printer.show(event)
    except KeyboardInterrupt:
        printer.end_line()


@client_command()
@session_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also cancel the queue, and end background work."
)
@click.option(
    "--children/--no-children",
    default=None,
    help="Whether to end all work of the sessions that it started. With --all, a terminal asks.",
)
@click.option("--message", metavar="ID", help="Only cancel this queued message.")
def stop(
    client: Client, session: str, everything: bool, children: bool | None, message: str | None
) -> None:
    """Stop the running turn. Its text so far and the conversation are kept."""
    if message == "":
        raise click.UsageError("--message is empty; without it, the running turn is stopped")
    session = client.resolve_at_work(session)
    if message:
        for flag in ["--all"] * everything + ["--children"] * bool(children):
            note(f"warning: {flag} is ignored, because of --message")
        client.call("DELETE", session_path(session, "messages", message))
        note(f"cancelled message {message}")
        return
    if _cancel_kept(client, session, everything):
        return
    result = operations.stop(client, session, everything=everything, children=bool(children))
    cancelled = f"; cancelled {', '.join(result['cancelled'])}" if result["cancelled"] else ""
    cancelled += "; it is no longer in the merge queue" * ("left_queue" in result)
    if ended := summary_text.work_text(result.get("ended", ())):
        note(f"stopped{cancelled}; ended the background work: {ended}")
    elif left := exchange.work_left(client, session):
        note(f"stopped{cancelled}" if result["stopped"] else "no turn was running")
        note(left)
    else:
        note(f"stopped{cancelled}" if result["stopped"] else "nothing was running")
    busy = [] if children else exchange.busy_children(client, session)
    may_ask = busy and everything and children is None and exchange.has_person()
    if may_ask and click.confirm(f"It started {', '.join(busy)}. End that work too?", err=True):
        result, busy = operations.stop(client, session, children=True), []
    if ended_too := result.get("children"):
        note(f"stopped the sessions that it started: {', '.join(ended_too)}")
    exchange.mention_children(session, busy)


@client_command()
@optional_session_argument
def resume(client: Client, session: str | None) -> None:
    """Try paused work at once, and let a session's held messages run.

    Without SESSION, all paused work tries at once, and held messages stay held.
    """
    if session == "":
        raise click.UsageError("SESSION is empty; without it, all paused work tries at once")
    if session is None:
        ensure_daemon(client)
    resumed = operations.resume(client, session and client.resolve_at_work(session))
    if released := resumed["released"]:
        note(f"released {plural(len(released), 'message')}")
    if hurried := resumed["hurried"]:
        note(f"trying again now, for {plural(hurried, 'session')}")
    if remains := resumed["remains"]:
        note(f"work stays paused, because {remains}")
    elif not (released or hurried):
        note("no message was held" if session else "no work was waiting for a reset or a try")


def _cancel_kept(client: Client, session: str, everything: bool) -> bool:
    """It returns True if the session is on no host, so that there is no more to stop."""
    kept = [letter for letter in letters.of_session(client, session) if letter["status"] == "kept"]
    is_unplaced = split(session)[0] == ANY_HOST
    if kept and not (everything or is_unplaced):
        note(
            f"{plural(len(kept), 'message')} kept for its host will still run, unless you add --all"
        )
        return False
    for letter in kept:
        doubt = client.call("DELETE", f"{letters.OUTBOX}/{letter['id']}")["detail"]
        note(
            f"cancelled the kept message {one_line(letter['text'])!r}"
            + (doubt and f", but {doubt}")
        )
    return bool(kept) and is_unplaced


def _as_pattern(ctx: click.Context, option: click.Parameter, pattern: str | None) -> str | None:
    if pattern is not None and not ctx.resilient_parsing:
        try:
            rules.check_pattern(pattern)
        except ValueError as error:
            raise click.BadParameter(str(error), param=option) from None
    return pattern


@client_command()
@session_argument
@click.argument("approval", required=False)
@click.option("--always", is_flag=True, help="Allow the same again for the rest of the session.")
@click.option(
    "--keep",
    metavar="PATTERN",
    callback=_as_pattern,
    help='Also allow commands that match it, such as "pytest *", for the rest of the session.',
)
@click.option("--answer", multiple=True, help="One for each question: a number, or text.")
def approve(
    client: Client,
    session: str,
    approval: str | None,
    always: bool,
    keep: str | None,
    answer: tuple[str, ...],
) -> None:
    """Allow what an agent asks to do, or answer its questions."""
    if always and keep:
        raise click.UsageError("give --always for this very request, or --keep for a pattern")
    session = client.resolve_at_work(session)
    pending = _pending(client, session, approval)
    questions, about = pending["questions"], pending.get("description") or {}
    if keep and about.get("kind") != "run":
        raise BadRequestError(
            f"--keep is for commands, so nothing was decided of:\n{decisions.describe(pending)}"
        )
    if len(answer) != len(questions):
        wanted = f"give --answer {plural(len(questions), 'time')}, not {len(answer)}"
        raise BadRequestError(f"{wanted}, for:\n{decisions.describe(pending)}")
    answers = {
        q["text"]: decisions.choose(q, typed_text(a, "--answer"))
        for q, a in zip(questions, answer, strict=True)
    }
    if always and questions:
        note("warning: --always is ignored, because a question is asked anew each time")
    verdict = {"decision": "allow_session" if always else "allow", "answers": answers}
    kept = {"pattern": keep} if keep else {}
    try:
        operations.decide(client, session, pending["id"], **verdict, **kept)
    except LongwatchError as error:
        if error.code == ConflictError.code:  # It may have been asked anew, with another diff.
            decisions.print_advice(session, operations.waiting_requests(client, session))
        raise
    _say_decided("answered" if questions else "allowed", pending)
    if keep:
        note(f'session {session} keeps allowing "{keep}"')
        if about.get("leaves_sandbox"):
            note("warning: no pattern covers a command that may leave the sandbox, as this one may")


@client_command()
@session_argument
@click.argument("approval", required=False)
@click.option("--reason", callback=as_text, help="What to tell the agent.")
def deny(client: Client, session: str, approval: str | None, reason: str | None) -> None:
    """Refuse what an agent asks to do. Its turn goes on."""
    session = client.resolve_at_work(session)
    pending = _pending(client, session, approval)
    operations.decide(client, session, pending["id"], decision="deny", reason=reason)
    _say_decided("denied", pending)


def _say_decided(verdict: str, approval: Json) -> None:
    print(request_text.draw(approval, sys.stderr, verdict), file=sys.stderr)


def _pending(client: Client, session: str, prefix: str | None) -> Json:
    if prefix == "":
        raise click.UsageError("APPROVAL is empty; leave it out to mean the one that is waiting")
    approvals: list[Json] = client.get(session_path(session))["approvals"]
    matches = [item for item in approvals if item["id"].startswith(prefix or "")]
    if prefix and (client.exact or len(prefix) < SHORTEST_GENERATED_PREFIX):
        matches = [item for item in matches if item["id"] == prefix]
    if not matches:
        which = f"approval {prefix}" if prefix else "an approval"
        raise MissingError(f"session {session} is not waiting for {which}")
    if len(matches) > 1:
        listed = "\n".join(f"{item['id']}  {decisions.describe(item)}" for item in matches)
        raise BadRequestError(f"several are waiting; name one:\n{listed}")
    if prefix and prefix != matches[0]["id"]:
        note(f"{prefix} is short for approval {matches[0]['id']}")
    return matches[0]
