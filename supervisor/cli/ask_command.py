"""`longwatch ask`: one message, from the choice of its session to its exit status."""

import shlex
import sys
from typing import NamedTuple, NoReturn

import click

from .. import check_facts
from ..client import operations
from ..client.placement import Placement
from ..client.reconnect import await_daemon, revive
from ..client.transport import TimedOutError
from ..client.work import CalledOff, PersonNeededError, Work, call_off, refuse_own_session
from ..errors import LongwatchError, MissingError
from ..quantities import Duration
from . import asking, deciding, logins, opening, settings
from .client import Client, Json
from .failures import INTERRUPTED, NEEDS_PERSON, TIMED_OUT, print_failure
from .group import (
    cwd_option,
    json_option,
    project_option,
    provider_option,
    session_option,
    warn_if_empty,
)
from .inputs import read_prompt
from .naming import Caution
from .printer import Printer
from .script_options import check_options, no_input_option, timeout_option
from .terminal import ending, note, print_json
from .worktree_options import introduction, worktree_options

# To call its work off, `ask` waits this long for a sign of life, and then this long for the end.
CONTACT_SECONDS, CALL_OFF_SECONDS = 3, 20


@click.command()
@click.argument("text", nargs=-1)
@session_option
@provider_option
@cwd_option
@project_option
@worktree_options
@settings.options
@click.option(
    "-a",
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a file. May be repeated.",
)
@click.option("--steer", is_flag=True, help="Put the message into the running turn.")
@click.option(
    "--id",
    "message_id",
    callback=warn_if_empty,
    help="The message's id. Sent again, it does not run again, and its answer is replayed.",
)
@check_options
@timeout_option
@no_input_option
@click.option("--detach", is_flag=True, help="Print the session's id, and do not wait.")
@json_option
@click.pass_obj
def ask(
    client: Client,
    text: tuple[str, ...],
    session: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    placement: Placement,
    wanted: Json,
    attach: tuple[str, ...],
    steer: bool,
    message_id: str | None,
    until: Json | None,
    timeout: Duration | None,
    no_input: bool,
    detach: bool,
    as_json: bool,
) -> None:
    """Send a message and print the answer. A TEXT of - is read from stdin.

    It starts the daemon if none is running. Ctrl-C and --timeout stop the turn.
    """
    if detach and timeout:
        raise click.UsageError("with --detach, nothing stays to keep a --timeout")
    if steer and until:
        raise click.UsageError("a message that steers a turn cannot have a check")
    if detach and no_input:
        note("warning: --no-input is ignored, because of --detach; `longwatch wait` takes it")
    prompt = read_prompt(text, attach)
    if not prompt.strip() and not attach:
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    client, printer, sent = client.within(timeout), Printer(), None
    client.teller = printer.aside
    try:
        ready = settings.ensure_daemon_for(client, wanted)
        name, caution = session, Caution.STRICT
        if session is None and message_id:
            name, caution = opening.session_for_message(message_id), Caution.EXACT
        opened = opening.find_or_make(
            client, name, provider, cwd, project, wanted, placement, caution
        )
        snapshot, name = opened.snapshot, str(opened.snapshot["id"])
        earlier = asking.earlier_receipt(client, name, message_id) if message_id else None
        if not (detach or earlier):
            refuse_own_session(client, name, "; nothing was sent, so use --detach")
        sent = _Sent(opened, message_id or operations.new_message_id())
        try:
            if earlier:
                receipt = asking.replay(client, name, earlier, prompt)
            else:
                attachments = asking.upload(client, name, attach)
                snapshot = opening.adjusted(client, opened, provider, wanted)
                message = {"text": prompt, "attachments": attachments, "until": until}
                mode = "steer" if steer else "queue"
                receipt = operations.send(client, name, sent.message_id, mode=mode, **message)
        except LongwatchError:
            opening.remove_if_unused(client, opened)
            raise
        if session is None and not detach:
            note(f"session {name}")
        for line in introduction(client, snapshot) if opened.is_new else ():
            note(line)
        if receipt["replayed"]:
            asking.explain_replay(receipt)
        else:
            logins.warn_of_differences(client, ready, snapshot)
        if earlier and wanted:
            note("a replay changes no settings")
        if detach:
            print_json({"session": name, **receipt}) if as_json else print(name)
            return
        work = Work(client, name, sent.message_id)
        if no_input and not earlier and snapshot["approvals"]:
            work.refuse_to_wait()
        if not receipt["replayed"]:
            asking.explain_wait(client, snapshot, steer=steer)
        events = work.events() if earlier else work.events_after(snapshot["cursor"])
        live = None if as_json or earlier else printer
        asking.see_through(client, work, events, live, no_input=no_input)
    except KeyboardInterrupt:
        if not sent:
            raise
        printer.end_line()
        outcome = sent.call_off(client, is_timeout=False)
        if as_json:
            print_failure("interrupted", "stopped with Ctrl-C")
        note(outcome)
        sent.mention_children(client, outcome)
        sys.exit(INTERRUPTED)
    except TimedOutError:
        printer.end_line()
        outcome = sent.call_off(client, is_timeout=True) if sent else "nothing was sent"
        problem = f"timed out after {timeout}; {outcome}"
        if as_json:
            print_failure(TimedOutError.code, problem, **(sent.names if sent else {}))
        note(problem)
        if sent:
            sent.mention_children(client, outcome)
        sys.exit(TIMED_OUT)
    except PersonNeededError as needed:
        assert sent
        printer.end_line()
        _leave_waiting(client.within(None), sent, needed, as_json)
    if as_json:
        replay = {key: receipt[key] for key in ("replayed", "text_differs")}
        replay["check_differs"] = bool(_other_check(work, until))
        print_json({"session": name} | _document(work, until) | replay)
    elif earlier and work.answer:
        printer.text(work.answer["text"])
    printer.end_line()
    if failure := ending(_ending(work, until)):
        # It is shown and not raised, because with --json the turn is the only document.
        click.ClickException(failure).show()
        sys.exit(1)


class _Sent(NamedTuple):
    """A message that the daemon has, or may have."""

    opened: opening.Opened
    message_id: str

    @property
    def session(self) -> str:
        return str(self.opened.snapshot["id"])

    @property
    def names(self) -> Json:
        return {"session": self.session, "message_id": self.message_id}

    def call_off(self, client: Client, *, is_timeout: bool) -> str:
        """End its work, and say how that went."""
        try:
            try:
                await_daemon(client.within(CONTACT_SECONDS))
            except TimedOutError:
                if not client.within(CONTACT_SECONDS).has_crashed:
                    raise
                revive(client.within(CALL_OFF_SECONDS))  # The agent has outlived the daemon.
            client = client.within(CALL_OFF_SECONDS)
            by = ("the time limit of " if is_timeout else "") + operations.who(client)
            return call_off(
                client, self.session, self.message_id, by=by, even_if_joined=not is_timeout
            ).value
        except LongwatchError as error:
            if error.code == MissingError.code:
                opening.remove_if_unused(client, self.opened)
                return "stopped"
            why = "the daemon does not answer" if isinstance(error, TimedOutError) else error
            return (
                f"the work may go on, since it could not be stopped: {why}; "
                f"`longwatch stop {self.session}` ends it"
            )

    def mention_children(self, client: Client, outcome: str) -> None:
        if outcome == CalledOff.STOPPED.value:
            asking.mention_children(client.within(CONTACT_SECONDS), self.session)


def _leave_waiting(
    client: Client, sent: _Sent, needed: PersonNeededError, as_json: bool
) -> NoReturn:
    approvals = operations.waiting_requests(client, sent.session)
    receipt = asking.earlier_receipt(client, sent.session, sent.message_id)
    is_queued = bool(receipt and receipt["status"] == "queued")
    if as_json:
        print_failure(needed.code, str(needed), **sent.names, approvals=approvals, queued=is_queued)
    for approval in approvals:
        print(deciding.how_to_decide(sent.session, approval, sys.stderr), file=sys.stderr)
    wait = f"`longwatch wait {sent.session}`"
    if is_queued:
        cancel = f"longwatch stop {sent.session} --message {shlex.quote(sent.message_id)}"
        note("another message's turn waits for a person; this one stays queued, and runs after it")
        note(f"{wait} awaits both, and `{cancel}` cancels this one")
    else:
        note(f"the turn waits for a person; after that, {wait} awaits its end")
    sys.exit(NEEDS_PERSON)


def _other_check(work: Work, until: Json | None) -> str:
    """What a replayed message has in place of the check that is asked for now. It may be empty."""
    if not until:
        return ""
    if not work.check:
        return "no check" if work.turn["status"] == "answered" else ""
    return "another check" if work.check["until"]["command"] != until["command"] else ""


def _ending(work: Work, until: Json | None) -> Json:
    status, error = work.ending
    if other := _other_check(work, until):
        status = "failed"
        error = f"the message was first sent with {other}, so this one was not run; "
        error += "give it another --id"
    return {"status": status} | ({"error": error} if error else {})


def _document(work: Work, until: Json | None) -> Json:
    """The last answer, with the status of the work as a whole, and its last check."""
    answer = {key: value for key, value in (work.answer or work.turn).items() if key != "ending"}
    document = work.turn if not (until or work.check) else answer | _ending(work, until)
    if not work.check or _other_check(work, until):
        return document
    facts = {key: work.check["check"][key] for key in ("outcome", "exit_code", "seconds")}
    output = check_facts.parts(work.check)[1]
    return document | {"check": facts | {"round": work.check["until"]["round"], "output": output}}


COMMANDS = (ask,)
