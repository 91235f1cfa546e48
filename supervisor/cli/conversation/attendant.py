"""Stays with a message that a command sends, until its work ends or is called off."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, NoReturn

from ...client import letters, operations, own_run
from ...client.landings import QUEUED
from ...client.reconnect import await_daemon, revive
from ...client.transport import ApiError, Json, TimedOutError, session_path
from ...client.work import (
    OTHER_TEXT,
    CalledOff,
    PersonNeededError,
    Work,
    call_off,
    refuse_own_session,
)
from ...config.host_names import ANY_HOST, split
from ...errors import ConflictError, LongwatchError, MissingError
from ...wording import check_facts, pull_facts
from ..connection import Client
from ..doctor import logins
from ..failures import INTERRUPTED, NEEDS_PERSON, TIMED_OUT, fail, print_failure
from ..options import setting_options
from ..options.script_options import Attendance
from ..output import landing_text
from ..output.printer import Printer
from ..output.terminal import ending, note, print_json
from . import decisions, exchange, landing, session_choice

# To call work off, we wait this long for a sign of life, and then this long for the end.
CONTACT_SECONDS, CALL_OFF_SECONDS = 3, 20
OUTBOX_ADVICE = "`longwatch outbox` shows it, and can cancel it"
ID_ADVICE = "give it another --id"


class Sent(NamedTuple):
    """A message that the daemon has, or may have."""

    opened: session_choice.Opened
    message_id: str
    earlier: Json | None = None  # This is its receipt, if its id was used before.
    lands: bool = False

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
            outcome = call_off(
                client, self.session, self.message_id, by=by, even_if_joined=not is_timeout
            )
            if outcome is CalledOff.ALREADY_OVER and self.lands:
                path = session_path(self.session, "interrupt")
                if client.post(path, by=by, message_id=self.message_id).get("left_queue"):
                    return "the work had passed, and was taken out of the merge queue"
            if outcome is CalledOff.STOPPED and not is_timeout:  # One's own Ctrl-C is no news.
                with contextlib.suppress(LongwatchError):
                    (work := Work(client, self.session, self.message_id)).catch_up()
                    operations.mark_seen(client, self.session, work.last_turn)
            return outcome.value
        except LongwatchError as error:
            if error.code == MissingError.code:
                session_choice.remove_if_unused(client, self.opened)
                return "stopped"
            why = "the daemon does not answer" if isinstance(error, TimedOutError) else error
            return (
                f"the work may go on, since it could not be stopped: {why}; "
                f"`longwatch stop {self.session}` ends it"
            )

    def mention_children(self, client: Client, outcome: str) -> None:
        if outcome == CalledOff.STOPPED.value:
            busy = exchange.busy_children(client.within(CONTACT_SECONDS), self.session)
            exchange.mention_children(self.session, busy)


class Attendant:
    """Owns what a command prints of one message, and its exit status."""

    def __init__(self, client: Client, attendance: Attendance, wanted: Json) -> None:
        self.client, self.printer = client, Printer()
        self.sent: Sent | None = None  # This is set just before the command sends.
        self.ready: Json = {}  # This is what the daemon says of itself.
        self.lands = False  # The work is to land, and has not ended until it has.
        self.pushes = False  # The same goes for its pull request.
        self.schema: Json | None = None  # Only a value that fits this is printed.
        self._wanted = wanted
        _, self._no_input, self._detach, self._as_json = attendance
        client.teller = self.printer.aside

    def prepare(self, opened: session_choice.Opened, message_id: str | None) -> Sent:
        """It refuses a new message that nobody could wait for."""
        session = opened.snapshot["id"]
        earlier = exchange.earlier_receipt(self.client, session, message_id) if message_id else None
        if not (self._detach or earlier):
            refuse_own_session(self.client, session, "; nothing was sent, so use --detach")
        self.sent = Sent(opened, message_id or operations.new_message_id(), earlier, self.lands)
        return self.sent

    def see_to(
        self, before: Json, receipt: Json, *, steer: bool = False, until: Json | None = None
    ) -> None:
        """Follow the accepted message. `before` is its session's snapshot without it."""
        assert self.sent
        client, session, is_earlier = self.client, before["id"], bool(self.sent.earlier)
        if receipt["replayed"]:
            exchange.explain_replay(receipt)
        elif receipt["status"] == "kept" and self._detach:
            note(f"it is kept for {split(session)[0]}; {OUTBOX_ADVICE}")
        elif not split(session)[0]:
            logins.warn_of_differences(client, self.ready, before)
        if is_earlier and self._wanted:
            note("a replay changes no settings")
        if not self.lands and (entry := before["landing"]) and entry["stands"]:
            self.lands = True
            note(f"once this has passed it lands; `longwatch queue --cancel {session}` stops that")
        self.pushes |= bool(
            (pull := before["pull_request"])
            and pull["issue"]
            and pull["state"] in ("working", "open")
        )
        if self._detach:
            return self._leave(session, receipt)
        work = Work(client, session, receipt["id"], text_differs=receipt["text_differs"])
        if self._no_input and not is_earlier and before["approvals"]:
            work.refuse_to_wait()
        if not receipt["replayed"] and receipt["status"] != "kept":
            exchange.explain_wait(client, before, steer=steer)
        events = work.events() if is_earlier else work.events_after(before["cursor"])
        self._follow(work, events, receipt, until, is_earlier=is_earlier)

    def see_to_letter(self, letter: Json, until: Json | None) -> None:
        """Follow a message that has gone to the fleet's server, and not yet to its session."""
        client, is_earlier = self.client, letter["replayed"]
        receipt = {key: letter[key] for key in ("status", "replayed", "text_differs")}
        receipt["id"] = letter["message_id"]
        if is_earlier:
            exchange.explain_replay(receipt)
        if self._detach:
            if letter["status"] not in ("accepted", *letters.UNDER_WAY):
                raise LongwatchError(letters.outcome_text(letter))
            if letter["status"] == "kept" and split(letter["session"])[0] != ANY_HOST:
                note(f"{letter['detail']}; {OUTBOX_ADVICE}")
            return self._leave(letter["session"], receipt)
        work = Work(client, letter["session"], receipt["id"], text_differs=receipt["text_differs"])
        work.await_arrival()
        note(f"session {work.session}")
        self._follow(work, exchange.as_if_live(work), receipt, until, is_earlier=False)

    def _leave(self, session: str, receipt: Json) -> None:
        print_json({"session": session, **receipt}) if self._as_json else print(session)
        if receipt["text_differs"]:
            fail(f"{OTHER_TEXT}; {ID_ADVICE}")

    def _follow(
        self,
        work: Work,
        events: Iterator[Json],
        receipt: Json,
        until: Json | None,
        *,
        is_earlier: bool,
    ) -> None:
        has_prose = not self._as_json and self.schema is None
        live = self.printer if has_prose and not is_earlier else None
        exchange.see_through(self.client, work, events, live, no_input=self._no_input)
        other = _other_check(work, until, self.schema)
        outcome, landed = _ending(work, receipt, other), Json()
        if (self.lands or self.pushes) and outcome["status"] == "answered":
            if is_earlier and work.answer and has_prose:
                self.printer.text(work.answer["text"])
            self.printer.end_line()
            outcome, landed = (self._see_to_landing if self.lands else self._see_to_push)(
                work.session
            )
        self.sent = None  # Nothing is left to call off.
        if self._as_json:
            replay = {key: receipt[key] for key in ("replayed", "text_differs")}
            replay["check_differs"] = bool(other)
            replay |= outcome | landed if landed else {}
            print_json({"session": work.session} | _document(work, receipt, until, other) | replay)
        elif self.schema is not None:
            if outcome["status"] == "answered":
                print_json(work.last_turn["value"])
        elif is_earlier and work.answer and not landed:
            self.printer.text(work.answer["text"])
        self.printer.end_line()
        # A script has taken its answer, but only on a terminal does anyone learn of a failure.
        if outcome["status"] == "answered" or sys.stderr.isatty():
            operations.mark_seen(self.client, work.session, work.last_turn)
        if not is_earlier and work.last_turn:
            exchange.mention_what_is_left(self.client, work)
        if failure := ending(outcome):
            fail(failure)

    def _see_to_push(self, session: str) -> tuple[Json, Json]:
        look = partial(operations.wait, self.client, [session], any_one=False, no_input=False)
        waited = look(until=self.client.deadline)
        if waited["outcome"] == "timeout":
            raise TimedOutError("the time limit has passed")
        summary = waited["sessions"][0]
        if summary["last_status"] != "answered":
            outcome = {"status": "failed", "error": summary["last_error"] or summary["last_status"]}
            return outcome, {"pull_request": summary["pull_request"]}
        note(pull_facts.line(summary["pull_request"]) if summary["pull_request"] else "")
        return {"status": "answered"}, {"pull_request": summary["pull_request"]}

    def _see_to_landing(self, session: str) -> tuple[Json, Json]:
        """It returns how the work has ended as a whole, and what `--json` says of the landing."""
        if own_run.session_in(self.client.config_file.state_dir):
            note(f"session {session} lands once your turn has ended")
            return {"status": "answered"}, {"landing": None}
        try:
            result = landing.see_through(self.client, session, QUEUED, no_input=self._no_input)
            landing.refuse_a_conflict(session, result)
        except (ApiError, ConflictError) as error:
            return {"status": "failed", "error": str(error)}, {"landing": None}
        note(landing_text.success(result))
        return {"status": "answered"}, {"landing": result}


@contextlib.contextmanager
def attending(client: Client, attendance: Attendance, wanted: Json) -> Iterator[Attendant]:
    """Within this there is a daemon, and Ctrl-C and the time limit call off the message."""
    client, as_json = client.within(attendance.timeout), attendance.as_json
    attendant = Attendant(client, attendance, wanted)
    try:
        attendant.ready = setting_options.ensure_daemon_for(client, wanted)
        yield attendant
    except KeyboardInterrupt:
        if not (sent := attendant.sent):
            raise
        attendant.printer.end_line()
        outcome = sent.call_off(client, is_timeout=False)
        if as_json:
            print_failure("interrupted", "stopped with Ctrl-C")
        note(outcome)
        sent.mention_children(client, outcome)
        sys.exit(INTERRUPTED)
    except TimedOutError:
        attendant.printer.end_line()
        sent = attendant.sent
        outcome = sent.call_off(client, is_timeout=True) if sent else "nothing was sent"
        problem = f"timed out after {attendance.timeout}; {outcome}"
        if as_json:
            print_failure(TimedOutError.code, problem, **(sent.names if sent else {}))
        note(problem)
        if sent:
            sent.mention_children(client, outcome)
        sys.exit(TIMED_OUT)
    except PersonNeededError as needed:
        assert attendant.sent
        attendant.printer.end_line()
        _leave_waiting(client.within(None), attendant.sent, needed, as_json)


def _leave_waiting(
    client: Client, sent: Sent, needed: PersonNeededError, as_json: bool
) -> NoReturn:
    approvals = operations.waiting_requests(client, sent.session)
    receipt = exchange.earlier_receipt(client, sent.session, sent.message_id)
    is_queued = bool(receipt and receipt["status"] == "queued")
    if as_json:
        print_failure(needed.code, str(needed), **sent.names, approvals=approvals, queued=is_queued)
    decisions.print_advice(sent.session, approvals)
    wait = f"`longwatch wait {sent.session}`"
    if is_queued:
        cancel = f"longwatch stop {sent.session} --message {shlex.quote(sent.message_id)}"
        note("another message's turn waits for a person; this one stays queued, and runs after it")
        note(f"{wait} awaits both, and `{cancel}` cancels this one")
    elif not approvals:
        note(f"the landing waits for a person; after that, {wait} awaits its end")
    else:
        note(f"the turn waits for a person; after that, {wait} awaits its end")
    sys.exit(NEEDS_PERSON)


def _other_check(work: Work, until: Json | None, schema: Json | None) -> str:
    """What a replayed message has in place of the check that is asked for now. It may be empty."""
    if not work.until and work.turn["status"] != "answered":
        return ""
    wanted = ("command", "check", (until or {}).get("command")), ("schema", "schema", schema)
    for key, word, value in wanted:
        if value is not None and (had := work.until.get(key)) != value:
            return f"no {word}" if had in (None, "") else f"another {word}"
    return ""


def _ending(work: Work, receipt: Json, other: str) -> Json:
    status, error = work.ending
    if receipt["text_differs"]:
        error += f"; {ID_ADVICE}"
    elif other:
        status = "failed"
        error = f"the message was first sent with {other}, so this one was not run; {ID_ADVICE}"
    return {"status": status} | ({"error": error} if error else {})


def _document(work: Work, receipt: Json, until: Json | None, other: str) -> Json:
    """The last answer, with the status of the work as a whole, and what its check has found."""
    last, outcome = work.answer or work.turn, _ending(work, receipt, other)
    answer = {key: last[key] for key in last if key not in ("ending", "work", "next_step")}
    is_the_turn = not (until or work.until or other or receipt["text_differs"])
    document = work.turn if is_the_turn else answer | outcome
    if other:
        return document
    if work.review:
        document["review"] = work.review
    if "value" in work.last_turn and outcome["status"] == "answered":
        document["value"] = work.last_turn["value"]
    if not work.check:
        return document
    facts = {key: work.check["check"][key] for key in ("outcome", "exit_code", "seconds")}
    output = check_facts.parts(work.check)[1]
    return document | {"check": facts | {"round": work.check["until"]["round"], "output": output}}
