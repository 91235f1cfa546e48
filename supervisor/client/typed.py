"""The client that programs use. It puts types on what the command line does with JSON."""

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal, cast

from ..config.host_names import split
from ..errors import ConflictError
from . import landings, operations, results, review_results, reviews
from .autostart import ensure_daemon
from .placement import (
    Placement,
    refuse_another,
    refuse_another_repository,
    refuse_other_dependencies,
)
from .reconnect import follow_stream, read, retrying
from .report_results import Report, as_report
from .results import Answer, Approval, Event, Message, Result, Review, Session, SessionEvent, Until
from .review_results import Diff, Landing, QueueEntry, Undone
from .transport import ApiError, Json, TimedOutError, Transport, host_path, session_path
from .work import TURNS_AT_ONCE, CalledOff, PersonNeededError, Work, call_off

ALL_EVENTS = "/v1/events"
Approvals = Literal["ask", "allow", "deny"]


class Client:
    """Talks to the daemon that a config names. Threads may share one, and it needs no closing.

    Every method rides through a restart of the daemon. Ids are never abbreviated.
    """

    def __init__(
        self, config: str | os.PathLike[str] | None = None, *, start_daemon: bool = True
    ) -> None:
        """Unless `start_daemon` is false, the first call starts a daemon if none is running."""
        self._transport = Transport(None if config is None else os.fspath(config))
        self._transport.starts_daemon = start_daemon
        self._has_met_daemon = False

    def _daemon(self, timeout: float | None = None, withheld: tuple[str, ...] = ()) -> Transport:
        transport = self._transport.within(timeout)
        transport.withheld.update(withheld)
        if not self._has_met_daemon:
            if transport.starts_daemon:
                ensure_daemon(transport)
            elif not transport.socket.exists():
                transport.get("/v1/ready")  # There is no restart to wait for, so this raises.
            self._has_met_daemon = True
        return transport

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
        branch: str | None = None,
        after: Iterable[Session | str] = (),
        model: str | None = None,
        permission_mode: str | None = None,
        approvals: Approvals | None = None,
        sandbox: str | None = None,
        env: Mapping[str, str] | None = None,
        **more: str | bool | list[str],
    ) -> Session:
        """Make a session, by default in this directory. `exist_ok` takes an old one as it is.

        An old one is refused if it contradicts `worktree`, `base` or `branch`.
        """
        settings = _as_settings(
            env,
            model=model,
            permission_mode=permission_mode,
            approvals=approvals,
            sandbox=sandbox,
            **more,
        )
        if split(id or "")[0]:  # No directory here means anything there.
            if not (cwd or project):
                raise ValueError("a session on another host needs a cwd or a project")
            directory = cwd and os.fspath(cwd)
        else:
            directory = os.path.abspath(cwd or ".") if cwd or not project else None
        daemon = self._daemon(withheld=tuple(env or ()))
        placement, earlier = Placement(worktree, base, branch), [*map(_id_of, after)]
        try:
            made = operations.create(
                daemon,
                id,
                provider=provider,
                cwd=directory,
                project=project,
                settings=settings,
                after=[name.removeprefix(f"{split(id or '')[0]}:") for name in earlier],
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
            refuse_other_dependencies(daemon, made, earlier)
            if directory and not split(id)[0]:
                refuse_another_repository(made, directory, "give its directory as `cwd`")
        return results.as_session(made)

    def get(self, session: Session | str) -> Session:
        return results.as_session(read(self._daemon(), session_path(_id_of(session))))

    def sessions(self, family: Session | str | None = None) -> list[Session]:
        """Those of this host that are not archived, or one session and all below it."""
        daemon = self._daemon()
        if family is not None:
            return [*map(results.as_session, operations.family(daemon, _id_of(family)))]
        found = retrying(daemon, lambda: [*daemon.pages("/v1/sessions", "sessions", limit=1000)])
        return [*map(results.as_session, found)]

    def last_answer(self, session: Session | str) -> Answer | None:
        daemon, path = self._daemon(), session_path(_id_of(session), "turns")

        def find() -> Json | None:
            turns = daemon.pages(path, "turns", order="newest", limit=TURNS_AT_ONCE)
            return next((turn for turn in turns if turn["role"] == "assistant"), None)

        return results.as_answer(turn) if (turn := retrying(daemon, find)) else None

    def send(
        self,
        session: Session | str,
        text: str,
        *,
        id: str | None = None,
        until: Until | str | None = None,
        schema: Mapping[str, Any] | None = None,
        steer: bool = False,
        land: bool = False,
        no_check: bool = False,
    ) -> Message:
        """Returns once the message is on disk. A known `id` is not run again."""
        session = _id_of(session)
        receipt = operations.send(
            self._daemon(),
            session,
            operations.new_message_id() if id is None else id,
            text=text,
            mode="steer" if steer else "queue",
            until=_as_check(until),
            schema=None if schema is None else dict(schema),
            land=land,
            no_check=no_check,
        )
        return Message(session, receipt["id"], receipt["replayed"], receipt["text_differs"], land)

    def send_issue(
        self,
        session: Session | str,
        number: int,
        text: str = "",
        *,
        id: str | None = None,
        until: Until | str | None = None,
        draft: bool = False,
    ) -> Message:
        """As `ask --issue`. `wait` returns once the work has its pull request, or cannot."""
        name, key = _id_of(session), operations.new_message_id() if id is None else id
        request = {"number": number, "text": text, "until": _as_check(until), "draft": draft}
        receipt = operations.take_issue(self._daemon(), name, key, **request)
        return Message(name, receipt["id"], receipt["replayed"])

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
        daemon = self._daemon(timeout)
        work = Work(daemon, message.session, message.id, text_differs=message.text_differs)
        for event in work.events():
            if no_input and event["type"] == "approval_request" and not event.get("is_stored"):
                work.refuse_to_wait()
        status, error = work.ending
        if message.lands and status == "answered":
            status, error = landings.ending(daemon, work.session, no_input=no_input)
        return Result(
            status=cast(results.Status, status),
            error=error,
            answer=results.as_answer(work.answer) if work.answer else None,
            check=results.as_check(work.check) if work.check else None,
            review=results.as_review(work.session, work.review) if work.review else None,
            value=work.last_turn.get("value") if status == "answered" else None,
        )

    def wait(
        self,
        *sessions: Session | str,
        any: bool = False,
        timeout: float | None = None,
        no_input: bool = False,
    ) -> list[Session]:
        """Wait until all are idle, or with `any` until one is. Returns those that are idle."""
        ids = [*map(_id_of, sessions)]
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        daemon = self._daemon(None if timeout is None else timeout + operations.ANSWER_SECONDS)
        waited = operations.wait(daemon, ids, any_one=any, no_input=no_input, until=until)
        found = [*map(results.as_session, waited["sessions"])]
        if waited["outcome"] == "timeout":
            busy = ", ".join(f"{s.id} is {s.state}" for s in found if s.state != "idle")
            raise TimedOutError(f"the time limit has passed, and {busy}")
        if waited["outcome"] == "waiting":
            raise PersonNeededError(
                next(s.id for s in found if s.state != "idle" and s.stage == "needs you")
            )
        return [session for session in found if session.state == "idle" or session.is_stuck]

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
        session = _id_of(session)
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

    def resume(self, session: Session | str | None = None) -> list[Message]:
        """Let the messages run that are held behind work that went wrong, and return them.

        Paused work tries at once. With no session, all of it does, and no message is released.
        """
        name = None if session is None else _id_of(session)
        return [
            Message(name or "", key) for key in operations.resume(self._daemon(), name)["released"]
        ]

    def stop(self, session: Session | str, *, all: bool = False, children: bool = False) -> bool:
        """As `longwatch stop`. Returns whether there was anything to stop."""
        daemon, name = self._daemon(), _id_of(session)
        return bool(operations.stop(daemon, name, everything=all, children=children)["stopped"])

    # From an answer to a commit

    def diff(
        self,
        session: Session | str,
        *,
        turn: int | None = None,
        paths: Sequence[str] = (),
        stat: bool = False,
        against: Session | str | None = None,
    ) -> Diff:
        """All that differs from the base or from `against`, or what one turn changed.

        `stat` leaves out the patch.
        """
        daemon, path = self._daemon().patient(), session_path(name := _id_of(session), "changes")
        other = None if against is None else operations.beside(name, _id_of(against))
        query = {"turn": turn, "path": paths, "stat": stat, "against": other}
        return review_results.as_diff(retrying(daemon, lambda: daemon.get(path, **query)))

    def review(
        self,
        session: Session | str,
        focus: str = "",
        *,
        provider: str | None = None,
        fix: bool = False,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Review:
        """As `longwatch review`. A known `id` starts nothing, and a timeout stops nothing."""
        daemon, name = self._daemon(timeout), _id_of(session)
        begun = reviews.start(daemon, name, id, provider=provider, focus=focus, fix=fix)
        return results.as_review(name, reviews.follow(daemon, name, begun))

    def reviews(self, session: Session | str) -> list[Review]:
        """The newest comes first."""
        name = _id_of(session)
        return [
            results.as_review(name, each) for each in reviews.newest_first(self._daemon(), name)
        ]

    def undo(self, session: Session | str, *, to: int | None = None, redo: bool = False) -> Undone:
        """Put the files back as they were before the last turn, or as turn `to` left them."""
        request_id = operations.new_message_id()  # With it, a second attempt undoes no more.
        undone = self._post(session, "undo", to=to, redo=redo, id=request_id)
        return review_results.as_undone(undone)

    def fork(
        self,
        session: Session | str,
        id: str | None = None,
        *,
        at: int | None = None,
        provider: str | None = None,
        model: str | None = None,
        permission_mode: str | None = None,
        approvals: Approvals | None = None,
        sandbox: str | None = None,
        env: Mapping[str, str] | None = None,
        **more: str | bool | list[str],
    ) -> Session:
        """Make a session with this one's turns up to `at`, and its own worktree if this has one."""
        settings = _as_settings(
            env,
            model=model,
            permission_mode=permission_mode,
            approvals=approvals,
            sandbox=sandbox,
            **more,
        )
        daemon = self._daemon(withheld=tuple(env or ()))
        new = operations.new_session_id() if id is None else id
        made = operations.fork(
            daemon, _id_of(session), new, at=at, provider=provider, settings=settings
        )
        return results.as_session(made)

    def retry(self, failed: Session | str | Message, *, id: str | None = None) -> Message:
        """Send a message again that failed or was interrupted. A session means its last one."""
        if isinstance(failed, Message):
            session, failed_id = failed.session, failed.id
        else:
            session, failed_id = _id_of(failed), None
        new = operations.new_message_id() if id is None else id
        receipt = operations.retry(self._daemon(), session, new, failed_id)
        return Message(session, receipt["id"], receipt["replayed"])

    def land(
        self,
        session: Session | str,
        message: str | None = None,
        *,
        merge: bool = False,
        resolve: bool = False,
        pr: bool = False,
        draft: bool = False,
        onto: str | None = None,
        keep: Mapping[str, Literal["session", "base"]] | None = None,
        force: bool = False,
        rounds: int | None = None,
        detach: bool = False,
    ) -> Landing:
        """As `longwatch land`. A conflict is an outcome, and raises nothing."""
        request = {"message": message, "merge": merge, "resolve": resolve, "pr": pr, "onto": onto}
        request |= {"force": force, "detach": detach, "draft": draft}
        daemon, name = self._daemon().patient(), _id_of(session)
        landed = landings.join(daemon, name, **request, keep={**(keep or {})}, rounds=rounds)
        return review_results.as_landing(
            name, landed if detach else landings.follow(daemon, name, landed)
        )

    def queue(self, host: str = "") -> list[QueueEntry]:
        """What waits to land, each base's entries in their order."""
        entries = read(self._daemon(), host_path(host, "queue"))["entries"]
        return [*map(review_results.as_queue_entry, entries)]

    def report(self, since: datetime | str = "", *, project: str | None = None) -> Report:
        """As `longwatch report`. `since` may also be an age like "12h", and is by default a day."""
        daemon = self._daemon().patient()
        start = since.astimezone().isoformat() if isinstance(since, datetime) else since
        return as_report(
            retrying(daemon, lambda: daemon.get("/v1/report", since=start, project=project))
        )

    def cancel_landing(self, session: Session | str) -> None:
        daemon = self._daemon()
        daemon.call("DELETE", session_path(_id_of(session), "landing"), by=operations.who(daemon))

    def archive(self, session: Session | str, *, force: bool = False) -> Session:
        """Hide it and free its worktree. `force` discards what a snapshot cannot hold."""
        return results.as_session(self._post(session, "archive", force=force)["session"])

    def unarchive(self, session: Session | str) -> Session:
        return results.as_session(self._post(session, "unarchive")["session"])

    def _post(self, session: Session | str, route: str, /, **fields: object) -> Json:
        """For a request that is safe to repeat, and takes as long as git and its hooks do."""
        daemon, path = self._daemon().patient(), session_path(_id_of(session), route)
        operations.reach(daemon, _id_of(session))
        return retrying(daemon, lambda: daemon.post(path, **fields))


def _id_of(session: Session | str) -> str:
    if not isinstance(session, Session | str):
        raise TypeError(f"expected a Session or its id, got {type(session).__name__}")
    return session if isinstance(session, str) else session.id


def _as_check(until: Until | str | None) -> Json | None:
    check = Until(until) if isinstance(until, str) else until
    return {k: v for k, v in asdict(check).items() if v is not None} if check else None


def _as_settings(env: Mapping[str, str] | None, **choices: str | bool | list[str] | None) -> Json:
    """Those that were given, in the API's form."""
    settings = choices | {"env": dict(env) if env else None}
    return {name: value for name, value in settings.items() if value is not None}
