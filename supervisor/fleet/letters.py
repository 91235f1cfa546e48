"""A letter is a message on its way to one host, or to any that has room.

It waits in a queue on the server. A host takes it by having the clerk write all of it to the stream
of claims, which only the first writer can do, and delivers it from there. So one write both wins
and hands over, and nothing needs recovering. The host's verdict is then written over the claim.
To cancel a letter is to win its claim. A claim never expires, since a silent host may be working.
"""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from longwatch.parsers.wire import DECODE_ERRORS

from ..service.schemas import NewMessage, NewSession
from . import signatures, subjects

SIGNED_FOR = signatures.LETTER  # A letter changes subjects on its way, and so names its own host.
CANCELLER = "_cancelled"  # No host can have this name.
MAX_DETAIL_CHARS = 2000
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


class _Named(Struct, frozen=True):
    id: str | None = None


class Address(Struct, frozen=True):
    """The part of a letter that the clerk reads."""

    id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
    host: str
    session: _Named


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
    except DECODE_ERRORS:
        return Verdict("refused", "its host's answer is not understood")


def parties(claim_subject: str) -> tuple[str, str]:
    """The letter's id, and who has won it."""
    *_, letter_id, host = claim_subject.split(".")
    return letter_id, host


def address_of(signed: bytes) -> Address | None:
    """It is None for bytes that are no letter. Only the letter's host checks the signature."""
    try:
        return msgspec.msgpack.decode(signatures.body_of(signed), type=Address)
    except DECODE_ERRORS:
        return None


def digest_of(signed: bytes) -> str:
    return hashlib.sha256(signed).hexdigest()[:32]
