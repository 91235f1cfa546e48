"""The few calls of JetStream's API that the fleet makes. Each is a request with a JSON answer."""

from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct

from ..errors import FleetDownError
from .frames import Packet

NO_SUCH_MESSAGE, WRONG_LAST_SEQUENCE, STREAM_IS_FULL = 10037, 10071, 10077

T = TypeVar("T")


class Server(Protocol):
    async def request(
        self, subject: str, data: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> Packet: ...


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


class State(Struct, frozen=True):
    last_seq: int
    subjects: dict[str, int] = {}  # The values say how many messages each has.


class _Info(Struct):
    state: State


class _Refusal(Struct):
    err_code: int = 0
    description: str = ""


class _Answer(Struct):
    error: _Refusal | None = None


class _Found(Struct):
    message: Stored


async def store(
    server: Server, subject: str, data: bytes, headers: Mapping[str, str] | None = None
) -> Receipt:
    """After a `NoAnswerError` it may have been stored, or may be later."""
    return _decoded((await server.request(subject, data, headers)).data, Receipt)


def after(number: int, subject: str = "") -> dict[str, str]:
    """The condition that the last message of a subject has this number, or with 0 that none has."""
    other = {"Nats-Expected-Last-Subject-Sequence-Subject": subject} if subject else {}
    return {"Nats-Expected-Last-Subject-Sequence": str(number), **other}


async def store_if(server: Server, subject: str, data: bytes, condition: Mapping[str, str]) -> bool:
    try:
        await store(server, subject, data, condition)
    except StreamError as error:
        if error.number != WRONG_LAST_SEQUENCE:
            raise
        return False
    return True


async def state(server: Server, stream: str, wanted: str = "") -> State:
    """It counts the messages of the subjects that match `wanted`."""
    question = {"subjects_filter": wanted} if wanted else None
    return (await ask(server, f"STREAM.INFO.{stream}", question, _Info)).state


async def at(server: Server, stream: str, number: int) -> Stored | None:
    return await _get(server, stream, {"seq": number})


async def ask(server: Server, operation: str, question: object, kind: type[T]) -> T:
    data = b"" if question is None else msgspec.json.encode(question)
    return _decoded((await server.request(f"$JS.API.{operation}", data)).data, kind)


async def last(server: Server, stream: str, subject: str) -> Stored | None:
    return await _get(server, stream, {"last_by_subj": subject})


async def scan(server: Server, stream: str, subject: str, start: int = 1) -> AsyncGenerator[Stored]:
    """The messages that match `subject`, oldest first. It takes none from a queue."""
    while found := await _get(server, stream, {"seq": start, "next_by_subj": subject}):
        yield found
        start = found.seq + 1


async def _get(server: Server, stream: str, question: object) -> Stored | None:
    try:
        return (await ask(server, f"STREAM.MSG.GET.{stream}", question, _Found)).message
    except StreamError as error:
        if error.number == NO_SUCH_MESSAGE:
            return None
        raise


def _decoded(data: bytes, kind: type[T]) -> T:
    if refusal := msgspec.json.decode(data, type=_Answer).error:
        raise StreamError(refusal.err_code, refusal.description)
    return msgspec.json.decode(data, type=kind)
