"""Every command is signed by a control host, for one target.

So a host obeys nobody else, whatever the server lets through.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from longwatch.parsers.wire import DECODE_ERRORS

from ..errors import ForbiddenError, UnsupportedError
from .membership import Membership
from .subjects import PROTOCOL

LETTER = "letter"
OLDEST_LETTER = 1  # Letters are stored, and those of this protocol still have the same form.

T = TypeVar("T")


class _Envelope(Struct, frozen=True):
    """Its fields never change, so that any version can tell which protocol the body is in."""

    protocol: int
    sender: str
    key: bytes
    voucher: bytes
    body: bytes
    signature: bytes


def vouch(fleet_secret: bytes, name: str, key: bytes) -> bytes:
    return SigningKey(fleet_secret).sign(_vouched(name, key)).signature


def sign(membership: Membership, target: str, command: object) -> bytes:
    """`target` is the subject that the command is meant for."""
    key, body = SigningKey(membership.signing_key), msgspec.msgpack.encode(command)
    signature = key.sign(_signed(PROTOCOL, target, body)).signature
    public = bytes(key.verify_key)
    return msgspec.msgpack.encode(
        _Envelope(PROTOCOL, membership.name, public, membership.voucher, body, signature)
    )


def verify(membership: Membership, target: str, data: bytes, kind: type[T]) -> tuple[str, T]:
    """The sender and the command. It raises `UnsupportedError` only for one that is genuine."""
    try:
        found = msgspec.msgpack.decode(data, type=_Envelope)
        VerifyKey(membership.fleet_key).verify(_vouched(found.sender, found.key), found.voucher)
        VerifyKey(found.key).verify(_signed(found.protocol, target, found.body), found.signature)
    except (CryptoError, *DECODE_ERRORS):
        raise ForbiddenError("the command is not signed by a control host") from None
    if not (OLDEST_LETTER if target == LETTER else PROTOCOL) <= found.protocol <= PROTOCOL:
        raise UnsupportedError(mismatch(membership.name, found.sender, found.protocol))
    try:
        return found.sender, msgspec.msgpack.decode(found.body, type=kind)
    except DECODE_ERRORS as error:
        advice = f"upgrade longwatch on {membership.name}"
        raise UnsupportedError(f"the command is not understood ({error}); {advice}") from None


def body_of(data: bytes) -> bytes:
    """Nothing is checked."""
    return msgspec.msgpack.decode(data, type=_Envelope).body


def mismatch(this_host: str, other: str, its_protocol: int) -> str:
    older = other if its_protocol < PROTOCOL else this_host
    return (
        f"{this_host} speaks version {PROTOCOL} of the fleet's protocol, and {other} version "
        f"{its_protocol}; upgrade longwatch on {older}"
    )


def _vouched(name: str, key: bytes) -> bytes:
    return b"longwatch control\0%b\0%b" % (name.encode(), key)


def _signed(protocol: int, target: str, body: bytes) -> bytes:
    return b"longwatch command\0%d\0%b\0%b" % (protocol, target.encode(), body)
