"""Follows a message that waits on the fleet's server for its host."""

from ..config.host_names import split
from ..errors import ConflictError, LongwatchError
from .reconnect import retrying
from .transport import ApiError, Json, Transport

OUTBOX = "/v1/outbox"
FIRST_WAIT_SECONDS, WAIT_SECONDS = 1.5, 5.0
UNDER_WAY = ("kept", "taken")


def of_session(client: Transport, session: str) -> list[Json]:
    """The oldest is first. A session of this host has none."""
    if not split(session)[0]:
        return []
    return list(retrying(client, lambda: client.get(OUTBOX, session=session, all=True))["letters"])


def find(client: Transport, session: str, message_id: str) -> Json | None:
    return next((x for x in of_session(client, session) if x["message_id"] == message_id), None)


def await_arrival(client: Transport, session: str, message_id: str) -> str:
    """It returns the session's name, which for a task now has its host."""
    if not (letter := find(client, session, message_id)):
        return session
    path, told, seconds = f"{OUTBOX}/{letter['id']}", "", FIRST_WAIT_SECONDS

    def look() -> Json:
        return client.get(path, wait=client.time_left(seconds))

    while letter["status"] in UNDER_WAY:
        letter, seconds = retrying(client, look), WAIT_SECONDS
        is_held_up = letter["status"] == "kept" or letter["is_silent"]
        if is_held_up and letter["status"] in UNDER_WAY and told != (told := letter["detail"]):
            client.tell(f"{told}; Ctrl-C cancels it" if letter["status"] == "kept" else told)
    if letter["status"] != "accepted":
        raise LongwatchError(outcome_text(letter))
    client.has_reached_a_host = True
    return str(letter["session"])


def cancel(client: Transport, session: str, message_id: str) -> Json | None:
    """The letter once it is no longer under way, which it may have been too late to prevent."""
    if (letter := find(client, session, message_id)) and letter["status"] == "kept":
        try:
            return client.call("DELETE", f"{OUTBOX}/{letter['id']}")
        except ApiError as error:
            if error.code != ConflictError.code:
                raise
    if letter and letter["status"] in UNDER_WAY:
        await_arrival(client, session, message_id)
        return find(client, session, message_id)
    return letter


def outcome_text(letter: Json) -> str:
    """For a letter that did not arrive."""
    host, detail = split(letter["session"])[0], letter["detail"]
    if letter["status"] == "refused":
        return f"host {host} refused the message: {detail}"
    return f"the message was {letter['status']}" + (f": {detail}" if detail else "")
