"""Puts a session into the merge queue, and follows it until it has landed or cannot."""

from collections.abc import Callable

from .operations import new_message_id
from .reconnect import retrying
from .transport import ApiError, Json, Transport, session_path
from .work import PersonNeededError

LOOK_SECONDS = 1.0
QUEUED = {"outcome": "queued", "detail": "", "needs_person": False}


def join(client: Transport, session: str, **request: object) -> Json:
    """With its id fixed here, a second attempt finds the entry that the first one made."""
    fields = {"id": new_message_id(), "timeout": LOOK_SECONDS, **request}
    return retrying(client, lambda: client.post(session_path(session, "land"), **fields))


def follow(
    client: Transport, session: str, result: Json, on_look: Callable[[Json], None] | None = None
) -> Json:
    """`result` is the last answer. A refusal is raised."""
    path = session_path(session, "landing")
    while result["outcome"] == "queued":
        if on_look:
            on_look(result)
        result = retrying(client, lambda: client.get(path, timeout=LOOK_SECONDS))
    return result


def ending(client: Transport, session: str, *, no_input: bool) -> tuple[str, str]:
    """The status and the error of work that has passed, and was to land."""

    def refuse_to_wait(look: Json) -> None:
        if no_input and look["needs_person"]:
            raise PersonNeededError(session)

    try:
        result = follow(client, session, QUEUED, refuse_to_wait)
    except ApiError as error:
        return "failed", str(error)
    if result["outcome"] != "conflict":
        return "answered", ""
    return "failed", result["detail"] or f"it conflicts with {result['branch']}"
