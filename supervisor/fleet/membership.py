"""What a host needs to take part. An invitation is the same record, as text."""

import base64
import zlib

import msgspec
from msgspec import Struct

from ..errors import BadRequestError

VERSION = 1
MAX_INVITATION_BYTES = 256 * 1024
LINE_CHARS = 76
_PREFIX = "longwatch-invitation:"


class Membership(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    name: str
    servers: tuple[str, ...]  # Each is HOST:PORT.
    authority: str  # This certificate, as PEM, has signed the servers' own.
    seed: str  # With this nkey the host logs in to a server.
    fleet_key: bytes  # This public key vouches for those who may give commands.
    # A worker has neither of these, since its agents can read whatever it has.
    signing_key: bytes = b""
    voucher: bytes = b""

    @property
    def is_control(self) -> bool:
        return bool(self.signing_key)

    def __repr__(self) -> str:
        return f"<the membership of {self.name}>"  # Its keys must reach no log.


def invitation(membership: Membership) -> str:
    packed = zlib.compress(msgspec.json.encode(membership))  # That has a checksum too.
    # A terminal on macOS takes no line of over 1,024 bytes, so a pasted one must be in several.
    text = _PREFIX + base64.urlsafe_b64encode(packed).decode()
    return "\n".join(text[start : start + LINE_CHARS] for start in range(0, len(text), LINE_CHARS))


def read_invitation(text: str) -> Membership:
    """A mail program may have wrapped or indented it."""
    _, found, encoded = "".join(text.split()).partition(_PREFIX)
    if not found:
        raise BadRequestError(f"that is no invitation, which starts with {_PREFIX}")
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(base64.urlsafe_b64decode(f"{encoded}=="), MAX_INVITATION_BYTES)
        if not unpacker.eof:
            raise ValueError
        membership = msgspec.json.decode(data, type=Membership)
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise BadRequestError("the invitation is cut short or damaged; copy all of it") from None
    if membership.version > VERSION:
        raise BadRequestError("the invitation is from a newer longwatch; upgrade this one")
    return membership
