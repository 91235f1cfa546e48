"""Follows one message to its end: its answer, each try after it was cut off, and each round."""

import enum
import time
from collections.abc import Iterator

from ..errors import ConflictError, LongwatchError, MissingError
from ..wording import turn_facts
from . import letters, operations, own_run
from .reconnect import follow, retrying
from .transport import Json, Transport, session_path

TURNS_AT_ONCE = 20
OTHER_TEXT = "the message was first sent with another text, so this one was not run"


class PersonNeededError(LongwatchError):
    """A request waits in `session`, and the caller chose not to wait for a person."""

    code = "needs_input"

    def __init__(self, session: str) -> None:
        super().__init__(f"session {session} waits for a person")
        self.session = session


class CalledOff(enum.Enum):
    """What came of calling a message off, in words for a person."""

    STOPPED = "stopped"
    CANCELLED = "the message had not begun, and was cancelled"
    IN_DOUBT = "the message is no longer kept, but an earlier attempt may have reached its host"
    ALREADY_OVER = "the work had already ended"
    GOES_ON = "the turn that it steered is someone else's, and goes on"


def refuse_own_session(client: Transport, session: str, advice: str = "") -> None:
    if session == own_run.session_in(client.config_file.state_dir):
        raise ConflictError(f"an agent cannot wait for its own session, which waits for it{advice}")


class Work:
    """Owns how far one message has come. It learns that from its session's turns alone.

    The events that it gives are the session's, each with `is_ours`. Those that were over before it
    began to look also have `is_stored`.
    """

    def __init__(
        self, client: Transport, session: str, message_id: str, *, text_differs: bool = False
    ) -> None:
        self.session, self.message_id, self._text_differs = session, message_id, text_differs
        self.turn: Json = {}  # This ended the latest round's message. It is usually an answer.
        self.answer: Json = {}
        self._steps: dict[str, Json] = {}  # This has the last turn of each step of the check.
        self.last_turn: Json = {}  # This is `turn`, or a step that came after it.
        self.is_over = self.is_being_checked = False
        self._client = client
        self._awaited = message_id  # This is the message of the present round.
        self._is_taken = False
        self._rides_along = False  # It steered work that has since been cut off and taken up again.

    @property
    def check(self) -> Json:
        return self._steps.get("command", {})

    @property
    def review(self) -> Json:
        return dict(self._steps.get("review", {}).get("review", {}))

    @property
    def until(self) -> Json:
        """What its answers had to pass."""
        return self.last_turn["until"] if self._is_in_our_loop(self.last_turn) else {}

    @property
    def ending(self) -> tuple[str, str]:
        """Its status and error, as the daemon gives them with its last turn."""
        if self._text_differs:
            return "failed", OTHER_TEXT
        if self.turn["status"] == "held":
            return "held", self.turn["error"]
        return self.last_turn["work"]["outcome"], self.last_turn["work"]["cause"]

    def events_after(self, cursor: str) -> Iterator[Json]:
        """For a message that was sent after the cursor was taken."""
        refuse_own_session(self._client, self.session)
        self.await_arrival()
        for event in follow(self._client, self.session, cursor):
            yield event | {"is_ours": self._take(event)}
            if self.message_id in event.get("turn", {}).get("setback", {}).get("held", ()):
                self._end_if_held()
            if self.is_over:
                return

    def events(self) -> Iterator[Json]:
        """From its start, whenever it was sent."""
        self.await_arrival()
        offset, turns = retrying(self._client, self._look_back)
        for turn in turns:
            # A stored answer is ours from its first word, though its message was not read.
            self._is_taken = self._is_taken or turn["role"] == "assistant"
            for event in turn_facts.events_of(turn):
                yield event | {"is_ours": self._take(event), "is_stored": True}
        if not self.is_over:
            self._end_if_held()
        if not self.is_over:
            yield from self.events_after(offset)

    def await_arrival(self) -> None:
        """A message for another host may still be kept for it."""
        self.session = letters.await_arrival(self._client, self.session, self.message_id)

    def refuse_to_wait(self) -> None:
        """Raise if a person is needed. Another message's request holds ours up as well."""
        if operations.waiting_requests(self._client, self.session):
            raise PersonNeededError(self.session)

    def catch_up(self) -> None:
        """Take in what is stored, without waiting for more."""
        for turn in self._look_back()[1]:
            self._take({"turn": turn})

    def is_steering(self) -> bool:
        """Whether it is part of a running turn that another message began."""
        is_running = (
            not self.is_being_checked and self._receipt(self._awaited)["status"] == "running"
        )
        return self._rides_along or (is_running and self._has_joined_a_turn())

    def _take(self, event: Json) -> bool:
        if not (turn := event.get("turn")):
            return self._is_taken
        if turn.get("check") and self._is_in_our_loop(turn):
            self.last_turn = self._steps[turn["check"]["step"]] = turn
            self._awaited, self.is_over = (
                turn["check"]["next_message_id"],
                not turn["work"]["goes_on"],
            )
            self.is_being_checked = "next_step" in turn
        elif self._awaited not in turn.get("message_ids", ()):
            return False
        elif turn.get("status"):
            self.turn, self.last_turn, self._is_taken = turn, turn, False
            self.answer = turn if turn["role"] == "assistant" else self.answer
            if planned := turn.get("next_try"):
                self._awaited = planned["message_id"]
                is_ours = self._is_in_our_loop(turn) or planned["of"][0] == self.message_id
                self._rides_along = not is_ours
                return True
            # A message that steers a turn has no part in that turn's check.
            self.is_being_checked = self._is_in_our_loop(turn) and turn["work"]["goes_on"]
            self.is_over = not self.is_being_checked
        else:
            self._is_taken = True
        return True

    def _end_if_held(self) -> None:
        """Only a person can release it, and whoever waits here may be a script."""
        if not retrying(self._client, lambda: self._receipt(self.message_id)).get("held"):
            return
        path = session_path(self.session, "progress")
        found = retrying(self._client, lambda: self._client.get(path, message=self.message_id))
        if found["status"] == "held":
            error = f"it has not run, since {found['cause']}"
            self.turn, self.is_over = {"status": "held", "error": error}, True

    def _is_in_our_loop(self, turn: Json) -> bool:
        return bool(turn.get("until", {}).get("first_message_id") == self.message_id)

    def _look_back(self) -> tuple[str, list[Json]]:
        """Where the open turn begins, and our turns before that, oldest first."""
        offset = self._start_of_open_turn()
        if first_end := self._receipt(self.message_id)["turn_id"]:
            offset = self._start_of_open_turn()  # It may have ended since the first look.
        ours: list[Json] = []
        for turn in self._turns_before(offset):
            if not first_end and turn["role"] == "assistant":
                break
            named = (*turn.get("message_ids", ()), *turn.get("recovery", {}).get("of", ()))
            if self.message_id in named or self._is_in_our_loop(turn):
                ours.append(turn)
            if turn["id"] == first_end:
                return offset, ours[::-1]
        if first_end:
            raise MissingError(
                f"the message has ended, but its turn {first_end} was cut from session "
                f"{self.session}; use another id to run it again"
            )
        return offset, ours[::-1]

    def _start_of_open_turn(self) -> str:
        return str(self._client.get(session_path(self.session))["cursor"].partition("-")[0])

    def _turns_before(self, offset: str | None) -> Iterator[Json]:
        path = session_path(self.session, "turns")
        return self._client.pages(path, "turns", offset, order="newest", limit=TURNS_AT_ONCE)

    def _receipt(self, message_id: str) -> Json:
        return self._client.get(session_path(self.session, "messages", message_id))

    def _has_joined_a_turn(self) -> bool:
        """Whether the open turn began with another message, which ours has steered."""
        first = self._awaited
        for turn in self._turns_before(None):
            if turn["role"] == "assistant":
                break
            if turn.get("message_ids") and not turn.get("status"):
                first = turn["message_ids"][0]
        return first != self._awaited


def call_off(
    client: Transport, session: str, message_id: str, *, by: str, even_if_joined: bool
) -> CalledOff:
    """Cancel the message, stop its turn or end its check, and leave other messages alone.

    A turn that it only steered is stopped only with `even_if_joined`.
    """
    if letter := letters.cancel(client, session, message_id):
        if letter["status"] != "accepted":
            is_certain = letter["status"] == "refused" or not letter["detail"]
            return CalledOff.CANCELLED if is_certain else CalledOff.IN_DOUBT
        session = letter["session"]
    has_asked = False

    def attempt() -> CalledOff | None:
        nonlocal has_asked
        work = Work(client, session, message_id)
        work.catch_up()
        if work.is_over:
            if not has_asked or work.ending[0] not in ("interrupted", "cancelled"):
                return CalledOff.ALREADY_OVER
            return CalledOff.STOPPED if work.answer else CalledOff.CANCELLED
        if not even_if_joined and work.is_steering():
            return CalledOff.GOES_ON
        has_asked = True  # The request may have its effect though its answer is lost.
        client.post(session_path(session, "interrupt"), by=by, message_id=message_id)
        return None

    # The work moves on while we look, so each attempt looks afresh, until it is seen to be over.
    while (outcome := retrying(client, attempt)) is None:
        time.sleep(client.time_left(0.01))
    return outcome
