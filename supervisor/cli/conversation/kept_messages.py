"""`ask`, for any host, or for one that cannot take the message now."""

from collections.abc import Sequence

from ...client import letters, operations
from ...client.reconnect import retrying
from ...client.transport import ApiError, Json, host_path
from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, HostDownError, UnavailableError
from ..connection import Client
from . import exchange
from .attendant import Attendant, Sent
from .session_choice import Choice, Opened


def is_needed(client: Client, name: str) -> bool:
    """A message must not overtake one that is kept for the same host."""
    host = split(name)[0]
    if host in ("", ANY_HOST):
        return bool(host)
    waiting = retrying(client, lambda: client.get(letters.OUTBOX))["letters"]
    if any(x["status"] in letters.UNDER_WAY and split(x["session"])[0] == host for x in waiting):
        return True
    try:
        client.get(host_path(host, "ready"))
    except ApiError as error:
        if error.code not in (HostDownError.code, UnavailableError.code):
            raise
        return True
    return False


def post(
    attendant: Attendant, name: str, choice: Choice, message: Json, attach: Sequence[str]
) -> None:
    client, (host, own) = attendant.client, split(name)
    if host == ANY_HOST and (choice.cwd or not choice.project):
        raise BadRequestError("--host any needs --project, since directories differ between hosts")
    # If nobody has chosen the name, no session has it.
    session = {"id": own} | choice.fields(host, may_exist=choice.session is not None)
    message = message | {
        "source": client.source,
        "attachments": exchange.upload(client, None, attach),
    }
    attendant.sent = Sent(Opened({"id": name}, is_new=False), message["id"])
    body = {"host": host, "session": session, "message": message}
    letter = operations.hand_over(client, lambda: client.post(letters.OUTBOX, **body))
    attendant.see_to_letter(letter, message["until"])
