"""The few calls of JetStream's API that hosts make. Each is a request with a JSON answer."""

from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct

from ..errors import FleetDownError
from .frames import Packet
from .link import Link

NO_SUCH_MESSAGE, WRONG_LAST_SEQUENCE, STREAM_IS_FULL = 10037, 10071, 10077

T = TypeVar("T")


class StreamError(FleetDownError):
    """The server answered, and refused."""

    def __init__(self, number: int, description: str) -> None:
        super().__init__(f"the fleet's server refused: {description}")
        self.number = number


class Stored(Struct, frozen=True):
    subject: str
    seq: int
    time: datetime
    data: bytes = b""


class Receipt(Struct, frozen=True):
    seq: int
    duplicate: bool = False


class _Refusal(Struct):
    err_code: int = 0
    description: str = ""


class _Answer(Struct):
    error: _Refusal | None = None


class _Found(Struct):
    message: Stored


async def store(
    link: Link, subject: str, data: bytes, headers: Mapping[str, str] | None = None
) -> Receipt:
    """After a `NoAnswerError` it may have been stored, or may be later."""
    return _decoded((await link.request(subject, data, headers)).data, Receipt)


async def acknowledge(link: Link, packet: Packet) -> None:
    """If that is lost, the message comes again."""
    await link.publish(packet.reply, b"+ACK")


async def hand_back(link: Link, packet: Packet, after_seconds: float = 0) -> None:
    await link.publish(packet.reply, b'-NAK {"delay": %d}' % (after_seconds * 1e9))


async def ask(link: Link, operation: str, question: object, kind: type[T]) -> T:
    data = b"" if question is None else msgspec.json.encode(question)
    return _decoded((await link.request(f"$JS.API.{operation}", data)).data, kind)


async def last(link: Link, stream: str, subject: str) -> Stored | None:
    return await _get(link, stream, {"last_by_subj": subject})


async def scan(link: Link, stream: str, subject: str, start: int = 1) -> AsyncGenerator[Stored]:
    """The messages that match `subject`, oldest first. It takes none from a queue."""
    while found := await _get(link, stream, {"seq": start, "next_by_subj": subject}):
        yield found
        start = found.seq + 1


async def _get(link: Link, stream: str, question: object) -> Stored | None:
    try:
        return (await ask(link, f"STREAM.MSG.GET.{stream}", question, _Found)).message
    except StreamError as error:
        if error.number == NO_SUCH_MESSAGE:
            return None
        raise


def _decoded(data: bytes, kind: type[T]) -> T:
    if refusal := msgspec.json.decode(data, type=_Answer).error:
        raise StreamError(refusal.err_code, refusal.description)
    return msgspec.json.decode(data, type=kind)
