"""`ask`, for any host, or for one that cannot take the message now."""

from collections.abc import Sequence

from ...client import letters
from ...client.placement import Placement
from ...client.reconnect import counting_attempts, retrying
from ...client.transport import ApiError, Json, host_path
from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, HostDownError, UnavailableError
from ..connection import Client
from ..inputs import directory_on
from . import exchange
from .attendant import Attendant, Sent
from .session_choice import Opened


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
    attendant: Attendant,
    name: str,
    message: Json,
    attach: Sequence[str],
    *,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    placement: Placement,
    wanted: Json,
    is_new: bool,
) -> None:
    """With `is_new`, nobody has chosen the name, so no session has it."""
    client, (host, own) = attendant.client, split(name)
    if host == ANY_HOST and (cwd or not project):
        raise BadRequestError("--host any needs --project, since directories differ between hosts")
    if cwd or (is_new and not project):
        cwd = directory_on(host, cwd)
    session = {"id": own, "provider": provider, "cwd": cwd, "project": project, "settings": wanted}
    message = message | {
        "source": client.source,
        "attachments": exchange.upload(client, None, attach),
    }
    attendant.sent = Sent(Opened({"id": name}, is_new=False), message["id"])
    body = {"host": host, "session": session | placement._asdict(), "message": message}

    def attempt(is_repeat: bool) -> Json:
        letter = client.post(letters.OUTBOX, **body)
        return letter | {"replayed": False} if is_repeat and not letter["text_differs"] else letter

    attendant.see_to_letter(counting_attempts(client, attempt), message["until"])
