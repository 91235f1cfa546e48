"""Requests that change something, each made safe to repeat when the daemon goes away under it."""

import contextlib
import getpass
import os
import time
from collections.abc import Callable, Sequence

from ..config.host_names import qualified, split
from ..errors import BadRequestError, ConflictError, LongwatchError
from .reconnect import await_daemon, counting_attempts, is_passing, read, retrying
from .transport import ApiError, DisconnectedError, Json, Transport, host_path, session_path

LONGEST_POLL_SECONDS = 60
# After a time limit, the daemon gets this long to say how things stand.
ANSWER_SECONDS = 1.0


def who(client: Transport) -> str:
    try:
        return f"{getpass.getuser()} ({client.source})"
    except (KeyError, OSError):
        return f"uid {os.getuid()} ({client.source})"


def new_message_id() -> str:
    return os.urandom(8).hex()


def mark_seen(client: Transport, session: str, turn: Json) -> None:
    """The turn was shown to a person. At worst it stays new, so no failure here is an error."""
    with contextlib.suppress(LongwatchError):
        if turn:  # A message that is held has none.
            client.within(ANSWER_SECONDS).post(session_path(session, "seen"), turn_id=turn["id"])


def create(client: Transport, name: str | None, **fields: object) -> Json:
    """With its id fixed here, a second attempt cannot make a second session."""
    host, own = split(name or "")
    is_chosen = bool(own) if host else name is not None  # `HOST:` asks for any name there.
    session = own if is_chosen else new_session_id()
    # Checking settings may start a CLI, and a large worktree takes a while to check out.
    maker = client.patient(is_quiet=not fields.get("settings"))

    def attempt(is_repeat: bool) -> Json:
        try:
            return maker.post(host_path(host, "sessions"), id=session, **fields)
        except ApiError as error:
            # A chosen name may be someone else's, with other settings, so the caller must look.
            if is_repeat and not is_chosen and error.code == ConflictError.code:
                with contextlib.suppress(ApiError):
                    return client.get(session_path(qualified(host, session)))
            raise

    return counting_attempts(client, attempt)


def new_session_id() -> str:
    """It is never all digits, which commands would take for a chosen name such as a date."""
    while (candidate := os.urandom(6).hex()).isdigit():
        pass
    return candidate


def hand_over(client: Transport, post: Callable[[], Json]) -> Json:
    """The receipt of a message. With its id fixed, it can be sent again until the daemon has it."""

    def attempt(is_repeat: bool) -> Json:
        receipt = post()
        if is_repeat and not receipt["text_differs"]:
            receipt["replayed"] = False  # What the daemon knew may be our own first attempt.
        return receipt

    return counting_attempts(client, attempt)


def send(client: Transport, session: str, message_id: str, **message: object) -> Json:
    path = f"{session_path(session, 'messages')}?compare=true"
    is_command = str(message["text"]).lstrip().startswith("/")  # It may have to be checked.
    sender = client.patient() if is_command else client
    fields = {"id": message_id, "source": client.source, **message}
    return hand_over(client, lambda: sender.post(path, **fields))


def take_issue(client: Transport, session: str, message_id: str, **request: object) -> Json:
    path = session_path(session, "issue")
    return hand_over(
        client, lambda: client.patient(is_quiet=True).post(path, id=message_id, **request)
    )


def reach(client: Transport, session: str) -> None:
    """Once its host has answered, a cut link is waited out and the same request is repeated."""
    if split(session)[0] and not client.has_reached_a_host:
        read(client, session_path(session))


def fork(client: Transport, session: str, new: str, **fields: object) -> Json:
    """A second attempt may find the fork that the first one made."""
    host, (wanted_host, own) = split(session)[0], split(new)
    if wanted_host not in ("", host):
        raise BadRequestError("a fork is made on the host of its original, and cannot name another")
    new = qualified(host, own)
    reach(client, session)

    def attempt(is_repeat: bool) -> Json:
        try:
            path = session_path(session, "fork")
            return client.patient(is_quiet=True).post(path, id=own, **fields)
        except ApiError as error:
            if is_repeat and error.code == ConflictError.code:
                with contextlib.suppress(ApiError):
                    if (made := client.get(session_path(new)))["forked_from"] == session:
                        return made
            raise

    return counting_attempts(client, attempt)


def retry(
    client: Transport,
    session: str,
    message_id: str | None,
    failed_id: str | None,
    *,
    dry_run: bool = False,
    attended: bool = False,
) -> Json:
    """As `send`, for the message `failed_id`, or else the last one."""
    reach(client, session)
    path = session_path(session, "retry") + "?dry_run=true" * dry_run
    fields = {"id": message_id, "message_id": failed_id, "source": client.source}
    return hand_over(
        client,
        lambda: {"text_differs": False} | client.patient().post(path, **fields, attended=attended),
    )


def waiting_requests(client: Transport, session: str) -> list[Json]:
    """Those that need a person. A rule decides the others before a snapshot can show them."""
    return list(read(client, session_path(session))["approvals"])


def waiting_request(client: Transport, session: str, approval_id: str) -> Json | None:
    return next((r for r in waiting_requests(client, session) if r["id"] == approval_id), None)


def decide(client: Transport, session: str, approval_id: str, **verdict: object) -> None:
    path, by = session_path(session, "approvals", approval_id), who(client)
    as_ours = f"{by} has already decided this: {verdict['decision']}"

    def attempt(is_repeat: bool) -> None:
        try:
            client.post(path, by=by, **verdict)
        except ApiError as error:
            if not (is_repeat and str(error) == as_ours):
                raise

    counting_attempts(client, attempt)


def stop(
    client: Transport, session: str, *, everything: bool = False, children: bool = False
) -> Json:
    """It is sent only once, since a second stop would end the next message."""
    await_daemon(client)
    path = session_path(session, "interrupt")
    return client.post(path, all=everything, children=children or None, by=who(client))


def beside(session: str, other: str) -> str:
    """The name that the other session has on the first one's host."""
    if split(other)[0] != split(session)[0]:
        raise BadRequestError(f"{session} and {other} are on different hosts, so no git has both")
    return split(other)[1]


def family(client: Transport, session: str) -> list[Json]:
    """The session, its children, theirs, and all their reviewers."""
    host, own = split(session)
    path = host_path(host, "sessions")
    return retrying(client, lambda: [*client.pages(path, "sessions", family=own, limit=1000)])


def resume(client: Transport, session: str | None) -> Json:
    """It is sent only once, since a second would pass over a new failure."""
    await_daemon(client)
    if session is None:
        return client.call("POST", "/v1/resume")
    return client.post(session_path(session, "resume"), by=who(client))


def wait(
    client: Transport,
    sessions: Sequence[str],
    *,
    any_one: bool,
    no_input: bool,
    until: float,
    on_look: Callable[[Json], None] | None = None,
) -> Json:
    """The API's answer, at the latest at the monotonic time `until`.

    If the daemon does not give it soon after that, this raises `TimedOutError`. `on_look` is
    given each answer, and the first at once.
    """
    longest = 0 if on_look else LONGEST_POLL_SECONDS
    client = client.within(max(0, until - time.monotonic()) + ANSWER_SECONDS)
    while True:
        seconds = min(max(0, until - time.monotonic()), longest)
        try:
            answer = client.post(
                "/v1/wait", sessions=sessions, any=any_one, no_input=no_input, timeout=seconds
            )
        except (DisconnectedError, ApiError) as error:
            if not is_passing(error):
                raise
            time.sleep(0.05)
            await_daemon(client)  # Each outage gets the whole patience, however long the wait is.
            continue
        longest = LONGEST_POLL_SECONDS
        if on_look:
            on_look(answer)
        if answer["outcome"] != "timeout" or time.monotonic() >= until:
            return answer
