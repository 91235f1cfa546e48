"""What passes between the daemon and its bridge. Each frame is a length and then MessagePack."""

import msgspec
from msgspec import Struct

LENGTH_BYTES = 4


class Packet(Struct, frozen=True, tag=True):
    """One NATS message."""

    subject: str
    data: bytes = b""
    headers: dict[str, str] = {}
    reply: str = ""


class Request(Struct, frozen=True, tag=True):
    number: int
    seconds: float
    packet: Packet


class Listen(Struct, frozen=True, tag=True):
    """It lasts as long as the connection."""

    subject: str


class Outcome(Struct, frozen=True, tag=True):
    number: int
    packet: Packet | None = None
    failure: str = ""


class State(Struct, frozen=True, tag=True):
    server: str = ""  # It is empty while there is no connection.
    version: str = ""
    fault: str = ""
    code: str = ""  # A fault that only a new invitation mends has one.
    line: str = ""  # This random name is the connection's own.


NOBODY_LISTENS, TIMED_OUT = "nobody listens", "timed out"

ToBridge = Packet | Request | Listen
FromBridge = Packet | Outcome | State


def framed(value: object) -> bytes:
    data = msgspec.msgpack.encode(value)
    return len(data).to_bytes(LENGTH_BYTES) + data
