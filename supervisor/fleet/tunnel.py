"""One HTTP exchange with another host, as the caller makes it.

The caller asks for every step, so a slow reader holds the other end back and nothing is dropped.
A step is never sent twice. After a failure the caller starts again, with its cursor or message id.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

import msgspec
import trio
from msgspec import Struct

from longwatch.parsers.wire import DECODE_ERRORS
from longwatch.store.records import new_id

from ..errors import HostDownError, LongwatchError, TooLargeError, UnavailableError, error_for
from . import signatures, subjects
from .link import Link, NoAnswerError, NobodyListensError
from .membership import Membership
from .pace import FIRST_BYTES, Pace

HOLD_SECONDS = 3.0  # The other end answers a step by then, even if it has nothing to give.
STEP_SECONDS = 8.0


class Head(Struct, frozen=True, omit_defaults=True):
    method: str
    path: str  # It is not percent-encoded.
    query: bytes = b""
    headers: tuple[tuple[bytes, bytes], ...] = ()
    chat: str = ""  # This names the chat service that the request came through.


class Step(Struct, frozen=True, omit_defaults=True):
    exchange: str
    number: int
    head: Head | None = None
    body: bytes = b""
    has_more_body: bool = False
    is_goodbye: bool = False
    wanted_bytes: int = FIRST_BYTES  # The answer brings at most so much of the response.
    inquiry: str = ""  # With this letter's id, the step only asks whether the host has it.


class Part(Struct, frozen=True, omit_defaults=True):
    status: int = 0  # It is 0 until the response has begun.
    headers: tuple[tuple[bytes, bytes], ...] = ()
    body: bytes = b""
    is_last: bool = False
    wants_body: bool = False  # Without this, the next step must bring none.
    # If these are set, the tunnel itself has failed.
    error_code: str = ""
    error: str = ""


class Exchange:
    """Owns the caller's end of one request and its response."""

    def __init__(self, link: Link, membership: Membership, host: str) -> None:
        self._link, self._membership, self._host = link, membership, host
        self._id, self._steps = new_id(), 0
        self.response = self._latest = Part()
        self._sending, self._receiving = Pace(), Pace()

    async def begin(self, head: Head, body: AsyncIterable[bytes]) -> None:
        """It returns when the response has begun, which a refusal can do before the body ends."""
        first: Head | None = head
        async with contextlib.aclosing(_chunks(body, self._sending)) as chunks:
            async for chunk, has_more in chunks:
                await self._step(first, chunk, has_more)
                first = None
                while not (self._latest.status or self._latest.wants_body):
                    await self._step(None, b"", has_more)
                if self._latest.status:
                    break
        self.response = self._latest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            if self._latest.body:
                yield self._latest.body
            if self._latest.is_last:
                return
            await self._step(None, b"", False)

    async def read(self, limit: int) -> bytes:
        whole = bytearray()
        async for data in self:
            whole += data
            if len(whole) > limit:
                raise TooLargeError(f"the answer of host {self._host} is over {limit:,} bytes")
        return bytes(whole)

    async def end(self) -> None:
        if self._steps and not self._latest.is_last:
            with trio.CancelScope(shield=True):  # `publish` has a time limit of its own.
                goodbye = Step(self._id, self._steps, is_goodbye=True)
                await self._link.publish(subjects.tunnel(self._host), self._signed(goodbye))

    async def _step(self, head: Head | None, body: bytes, has_more: bool) -> None:
        step = Step(self._id, self._steps, head, body, has_more, wanted_bytes=self._receiving.size)
        self._steps, began = self._steps + 1, trio.current_time()
        self._latest = await _ask(self._link, self._host, self._signed(step))
        self._sending.note(len(body), seconds := trio.current_time() - began)
        self._receiving.note(len(self._latest.body), seconds)

    def _signed(self, step: Step) -> bytes:
        return signatures.sign(self._membership, subjects.tunnel(self._host), step)


async def inquire(link: Link, membership: Membership, host: str, letter_id: str) -> str:
    """The host's word on whether it has a letter."""
    step = signatures.sign(membership, subjects.tunnel(host), Step("", 0, inquiry=letter_id))
    return (await _ask(link, host, step)).body.decode(errors="replace")


async def _ask(link: Link, host: str, step: bytes) -> Part:
    try:
        answer = await link.request(subjects.tunnel(host), step, seconds=STEP_SECONDS)
    except NobodyListensError:
        raise HostDownError(f"host {host} is not connected") from None
    except NoAnswerError:
        raise HostDownError(f"host {host} did not answer within {STEP_SECONDS:g} s") from None
    try:
        part = msgspec.msgpack.decode(answer.data, type=Part)
    except DECODE_ERRORS as error:
        raise HostDownError(f"the answer of host {host} is not understood: {error}") from None
    if part.error:
        raise error_of(host, part.error_code, part.error)
    return part


def error_of(host: str, code: str, detail: str) -> LongwatchError:
    if code == UnavailableError.code:  # Here that would mean that this daemon is leaving.
        return HostDownError(f"host {host} cannot answer now: {detail}")
    return error_for(code, detail)


async def in_one_piece(body: bytes = b"") -> AsyncIterator[bytes]:
    yield body


async def _chunks(body: AsyncIterable[bytes], pace: Pace) -> AsyncGenerator[tuple[bytes, bool]]:
    """Each comes with whether more follows, so that a small request takes one step."""
    waiting = bytearray()
    async for data in body:
        waiting += data
        while len(waiting) > (size := pace.size):
            yield bytes(waiting[:size]), True
            del waiting[:size]
    yield bytes(waiting), False
