"""Sends a message straight to its host if that is up, and else keeps it in the host's mailbox."""

import trio
from msgspec.structs import replace

from longwatch.store.records import new_id

from ..config.host_names import ANY_HOST, qualified
from ..errors import ConflictError, HostDownError
from ..service.hosts.host_schemas import LetterView
from ..service.schemas import NewMessage, NewSession, Receipt
from .fleet import Fleet

PROBE_SECONDS = 3.0
ARRIVAL_SECONDS = 1.0  # Behind other mail, a host that is up usually has it by then.


async def send(fleet: Fleet, host: str, session: str, message: NewMessage) -> Receipt:
    if host == ANY_HOST:
        raise ConflictError(f"no host has taken {qualified(host, session)} yet; wait for one")
    with fleet.outbox.taking_in(qualified(host, session)):
        return await _send(fleet, host, session, replace(message, id=message.id or new_id()))


async def _send(fleet: Fleet, host: str, session: str, message: NewMessage) -> Receipt:
    outbox, name = fleet.outbox, qualified(host, session)
    known = outbox.find(name, message.id or "")
    is_up = await _answers(fleet, host)
    # It must neither overtake a letter, nor bring one back that was cancelled.
    if is_up and (known.status == "accepted" if known else not outbox.book.has_mail_for(name)):
        await outbox.note_attempt(host, session, message.id or "")
        try:
            path, query = f"/v1/sessions/{session}/messages", {"compare": "true"}
            receipt = await fleet.peers.call(host, "POST", path, Receipt, message, query)
        except HostDownError:
            is_up = False
        else:
            await outbox.book.supersede(name)
            return receipt
    new = NewSession(id=session)
    letter = await outbox.post(host, new, message, is_staged=False)
    flags = {"replayed": letter.replayed, "text_differs": letter.text_differs}
    letter = await outbox.await_arrival(letter.id, ARRIVAL_SECONDS if is_up else 0)
    if letter.status in ("refused", "lost"):
        raise ConflictError(letter.detail)
    return replace(receipt_of(letter), **flags)


def receipt_of(letter: LetterView) -> Receipt:
    if letter.is_under_way:
        return Receipt(letter.message_id, "kept")
    if letter.status == "accepted":
        return Receipt(letter.message_id, "queued")
    return Receipt(letter.message_id, "cancelled" if letter.status == "cancelled" else "failed")


async def _answers(fleet: Fleet, host: str) -> bool:
    """A message that was never tried can be cancelled for certain, so the host is asked first."""
    with trio.move_on_after(PROBE_SECONDS):
        try:
            return bool(await fleet.peers.call(host, "GET", "/v1/ready", object))
        except HostDownError:
            pass
    return False
