"""Asks for a review, and follows it to its verdict."""

from collections.abc import Callable

from .operations import new_message_id, who
from .reconnect import read, retrying
from .transport import Json, Transport, session_path

LOOK_SECONDS = 5.0


def start(client: Transport, session: str, review_id: str | None, **request: object) -> Json:
    """With its id fixed here, a second attempt finds the review that the first one began."""
    path, fields = (
        session_path(session, "reviews"),
        {"id": review_id or new_message_id(), **request},
    )
    return retrying(client, lambda: client.patient(is_quiet=True).post(path, **fields))


def follow(
    client: Transport, session: str, review: Json, on_look: Callable[[], None] | None = None
) -> Json:
    path = session_path(session, "reviews", review["id"])
    while review["verdict"] == "running":
        if on_look:
            on_look()
        review = retrying(client, lambda: client.get(path, timeout=LOOK_SECONDS))
    return review


def call_off(client: Transport, session: str, review_id: str) -> Json:
    path = session_path(session, "reviews", review_id)
    return retrying(client, lambda: client.call("DELETE", path, by=who(client)))


def newest_first(client: Transport, session: str) -> list[Json]:
    return list(read(client, session_path(session, "reviews"))["reviews"])
