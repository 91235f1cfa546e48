"""A remote session's routes for messages, which must work while its host is off."""

import re
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from ..config.host_names import qualified
from ..errors import ConflictError
from ..fleet import direct_send
from ..service.schemas import NewMessage, Receipt
from .operations import json_response, read_body

if TYPE_CHECKING:
    from ..fleet.fleet import Fleet

_MESSAGES = re.compile(r"/v1/sessions/([^/]+)/messages(?:/(.+))?", re.DOTALL)


async def answer(fleet: "Fleet", host: str, path: str, request: Request) -> Response | None:
    """It is None if the request is for the host itself to answer."""
    if not (found := _MESSAGES.fullmatch(path)):
        return None
    session, message_id = found.groups()
    if request.method == "POST" and not message_id:
        message = await read_body(request, NewMessage, fleet.service.config.limits.message_size)
        receipt = await direct_send.send(fleet, host, session, message)
        if request.query_params.get("compare", "").lower() not in ("true", "1"):
            receipt = Receipt(receipt.id, receipt.status, receipt.turn_id)
        return json_response(receipt, 202)
    await fleet.outbox.await_intake(qualified(host, session))
    letter = fleet.outbox.find(qualified(host, session), message_id or "")
    if not letter or letter.status == "accepted" or request.method not in ("GET", "DELETE"):
        return None
    if request.method == "DELETE":
        letter = await fleet.outbox.cancel(letter.id)
        if letter.detail:  # A receipt has no room for a doubt.
            raise ConflictError(f"it is no longer kept, but {letter.detail}")
    return json_response(direct_send.receipt_of(letter))
