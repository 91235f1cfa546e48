"""The client that programs use. It puts types on what the command line does with JSON."""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import cast

from ..config.host_names import split
from ..errors import ConflictError
from . import operations, results
from .connection import Approvals, as_settings, id_of
from .placement import Placement, refuse_another, refuse_another_repository
from .reconnect import follow_stream, read
from .results import Approval, Event, Message, Result, Session, SessionEvent, Until
from .reviewing import Reviewing
from .transport import ApiError, TimedOutError, session_path
from .work import OTHER_TEXT, CalledOff, PersonNeededError, Work, call_off

ALL_EVENTS = "/v1/events"


class Client(Reviewing):
    """Talks to the daemon that a config names. Threads may share one, and it needs no closing.

    Every method rides through a restart of the daemon. Ids are never abbreviated.
    """

    def create(
        self,
        id: str | None = None,
        *,
        exist_ok: bool = False,
        provider: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        project: str | None = None,
        worktree: bool | None = None,
        base: str | None = None,
        model: str | None = None,
        permission_mode: str | None = None,
        approvals: Approvals | None = None,
        sandbox: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Session:
        """Make a session, by default in this directory. `exist_ok` takes an old one as it is.

        An old one is refused if it contradicts `worktree` or `base`.
        """
        settings = as_settings(
            env, model=model, permission_mode=permission_mode, approvals=approvals, sandbox=sandbox
        )
        if split(id or "")[0]:  # No directory here means anything there.
            if not (cwd or project):
                raise ValueError("a session on another host needs a cwd or a project")
            directory = cwd and os.fspath(cwd)
        else:
            directory = os.path.abspath(cwd or ".") if cwd or not project else None
        daemon, placement = self._daemon(withheld=tuple(env or ())), Placement(worktree, base)
        try:
            made = operations.create(
                daemon,
                id,
                provider=provider,
                cwd=directory,
                project=project,
                settings=settings,
                **placement._asdict(),
            )
        except ApiError as error:
            if not (id and exist_ok and error.code == ConflictError.code):
                raise
            try:
                made = read(daemon, session_path(id))
            except ApiError:
                raise error from None  # The conflict was another, such as a branch of that name.
            refuse_another(daemon, made, placement)
            if directory and not split(id)[0]:
                refuse_another_repository(made, directory, "give its directory as `cwd`")
        return results.as_session(made)

    def get(self, session: Session | str) -> Session:
        return results.as_session(read(self._daemon(), session_path(id_of(session))))

    def send(
        self,
        session: Session | str,
        text: str,
        *,
        id: str | None = None,
        until: Until | str | None = None,
        steer: bool = False,
    ) -> Message:
        """Returns once the message is on disk. A known `id` is not run again."""
        session = id_of(session)
        check = Until(until) if isinstance(until, str) else until
        receipt = operations.send(
            self._daemon(),
            session,
            operations.new_message_id() if id is None else id,
            text=text,
            mode="steer" if steer else "queue",
            until=check and {k: v for k, v in asdict(check).items() if v is not None},
        )
        return Message(session, receipt["id"], receipt["replayed"], receipt["text_differs"])

    def stream(self, message: Message, *, timeout: float | None = None) -> Iterator[Event]:
        """All that the message led to, from its start to the end of its last round."""
        daemon = self._daemon(timeout)
        for event in (work := Work(daemon, message.session, message.id)).events():
            session = work.session
            if not event["is_ours"]:
                continue
            if event["type"] == "approval_request" and not event.get("is_stored"):
                if request := operations.waiting_request(daemon, session, event["approval_id"]):
                    yield results.as_approval(session, request)
            elif typed := results.as_event(event):
                yield typed

    def result(
        self, message: Message, *, timeout: float | None = None, no_input: bool = False
    ) -> Result:
        """Wait for the message's end. Neither a timeout nor `PersonNeededError` stops the work."""
        work = Work(self._daemon(timeout), message.session, message.id)
        for event in work.events():
            if no_input and event["type"] == "approval_request" and not event.get("is_stored"):
                work.refuse_to_wait()
        status, error = ("failed", OTHER_TEXT) if message.text_differs else work.ending
        return Result(
            status=cast(results.Status, status),
            error=error,
            answer=results.as_answer(work.answer) if work.answer else None,
            check=results.as_check(work.check) if work.check else None,
        )

    def wait(
        self,
        *sessions: Session | str,
        any: bool = False,
        timeout: float | None = None,
        no_input: bool = False,
    ) -> list[Session]:
        """Wait until all are idle, or with `any` until one is. Returns those that are idle."""
        ids = [*map(id_of, sessions)]
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        daemon = self._daemon(None if timeout is None else timeout + operations.ANSWER_SECONDS)
        waited = operations.wait(daemon, ids, any_one=any, no_input=no_input, until=until)
        found = [*map(results.as_session, waited["sessions"])]
        if waited["outcome"] == "timeout":
            busy = ", ".join(f"{s.id} is {s.state}" for s in found if s.state != "idle")
            raise TimedOutError(f"the time limit has passed, and {busy}")
        if waited["outcome"] == "waiting":
            raise PersonNeededError(next(s.id for s in found if s.state == "waiting"))
        return [session for session in found if session.state == "idle"]

    def events(
        self, after: str | None = None, *, timeout: float | None = None
    ) -> Iterator[SessionEvent]:
        """What happens in all sessions, after the event with that id, or from this call on."""
        daemon = self._daemon(timeout)
        if after is None:
            with contextlib.closing(follow_stream(daemon, ALL_EVENTS, None)) as greeting:
                after, _ = next(greeting)
        stream = follow_stream(daemon, ALL_EVENTS, after)
        return (results.as_session_event(*item) for item in stream if "session" in item[1])

    def approvals(self, session: Session | str) -> list[Approval]:
        """The requests that wait for a person."""
        session = id_of(session)
        waiting = operations.waiting_requests(self._daemon(), session)
        return [results.as_approval(session, request) for request in waiting]

    def approve(self, approval: Approval, *, always: bool = False) -> None:
        self._decide(approval, decision="allow_session" if always else "allow")

    def deny(self, approval: Approval, reason: str | None = None) -> None:
        self._decide(approval, decision="deny", reason=reason)

    def answer(self, approval: Approval, *answers: str) -> None:
        """Give one answer for each of its questions, in their order."""
        if len(answers) != len(approval.questions):
            raise ValueError(f"it has {len(approval.questions)} questions, not {len(answers)}")
        asked = (question.text for question in approval.questions)
        self._decide(approval, decision="allow", answers=dict(zip(asked, answers, strict=True)))

    def _decide(self, approval: Approval, **verdict: object) -> None:
        operations.decide(self._daemon(), approval.session, approval.id, **verdict)

    def cancel(self, message: Message) -> bool:
        """End this message's work, wherever it is. Returns whether this call ended it.

        It does not if the work was over, or if the message only steered a turn, which goes on.
        """
        daemon = self._daemon()
        by = operations.who(daemon)
        outcome = call_off(daemon, message.session, message.id, by=by, even_if_joined=False)
        return outcome in (CalledOff.STOPPED, CalledOff.CANCELLED)

    def resume(self, session: Session | str) -> list[Message]:
        """Let the messages run that are held behind work that went wrong, and return them."""
        session = id_of(session)
        return [Message(session, key) for key in operations.resume(self._daemon(), session)]

    def stop(self, session: Session | str, *, all: bool = False) -> bool:
        """As `longwatch stop`. Returns whether there was anything to stop."""
        return bool(operations.stop(self._daemon(), id_of(session), everything=all)["stopped"])
