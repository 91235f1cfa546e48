"""A letter is a message on its way to one host, or to any that has room.

It waits in a queue on the server. A host takes it by writing all of it to the stream of claims,
which only the first writer can do, and delivers it from there. So one write both wins and
hands over, and nothing needs recovering. The host then writes its verdict over the claim.
To cancel a letter is to win its claim. A claim never expires, since a silent host may be working.
"""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from ..service.schemas import NewMessage, NewSession
from . import streams, subjects
from .frames import UNREADABLE
from .link import Link

SIGNED_FOR = "letter"  # A letter changes subjects on its way, and so names its own host.
ID_HEADER = "Longwatch-Letter"
CANCELLER = "_cancelled"  # No host can have this name.
MAX_DETAIL_CHARS = 2000
FETCH_SECONDS = 10.0
_VERDICT_PREFIX = b"verdict "


class Enclosure(Struct, frozen=True):
    name: str
    mime: str
    data: bytes


class Letter(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    session: NewSession
    message: NewMessage | None  # Without one, only the session is made.
    files: tuple[Enclosure, ...] = ()
    chat: str = ""  # This names the chat service that it came through.
    made_at: datetime | None = None  # It is only for the session that was made then.


class Verdict(Struct, frozen=True):
    status: Literal["accepted", "refused", "cancelled"]
    detail: str = ""

    def packed(self) -> bytes:
        return _VERDICT_PREFIX + msgspec.json.encode(self)


def id_for(host: str, session: str, message_id: str) -> str:
    return subjects.token(f"{host}\0{session}\0{message_id}")


def verdict_in(claim: bytes) -> Verdict | None:
    """It is None while the claim still holds the letter."""
    if not claim.startswith(_VERDICT_PREFIX):
        return None
    try:
        found = msgspec.json.decode(claim.removeprefix(_VERDICT_PREFIX), type=Verdict)
        detail = found.detail[:MAX_DETAIL_CHARS] or "its host gave no reason"
        return Verdict("accepted") if found.status == "accepted" else Verdict("refused", detail)
    except UNREADABLE:
        return Verdict("refused", "its host's answer is not understood")


def parties(claim_subject: str) -> tuple[str, str]:
    """The letter's id, and who has won it."""
    *_, letter_id, host = claim_subject.split(".")
    return letter_id, host


def only_if_first(letter_id: str) -> dict[str, str]:
    """With these headers, the server stores a claim only if the letter has none."""
    return {
        "Nats-Expected-Last-Subject-Sequence": "0",
        "Nats-Expected-Last-Subject-Sequence-Subject": subjects.claim(letter_id, "*"),
    }


async def claim(link: Link, letter_id: str, host: str, data: bytes) -> bool:
    """It returns False if there is a claim already. After an error, nobody knows yet."""
    try:
        await streams.store(link, subjects.claim(letter_id, host), data, only_if_first(letter_id))
    except streams.StreamError as error:
        if error.number != streams.WRONG_LAST_SEQUENCE:
            raise
        return False
    return True


async def find_claim(link: Link, letter_id: str) -> streams.Stored | None:
    return await streams.last(link, subjects.CLAIMS, subjects.claim(letter_id, "*"))
