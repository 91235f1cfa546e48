"""What a host can ask of the clerk, who runs beside each server and alone writes its streams.

The server's own permissions go by subject, and do not cover where an answer is sent. So a host may
publish only to the clerk, under its own name, and the clerk decides what that host may have.
"""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from ..errors import FleetDownError, error_for
from ..service.hosts.host_schemas import HostFacts
from . import pace, subjects
from .letters import Verdict
from .link import REQUEST_SECONDS, Link, NoAnswerError, NobodyListensError

POLL_SECONDS = 10.0  # An errand that waits is answered by then, even if nothing has happened.
NO_CLERK = "see that `longwatch fleet serve` runs there, and is of this version of longwatch"

Token = Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
Number = Annotated[int, Meta(ge=0)]
T = TypeVar("T")


class NotSeatedError(FleetDownError):
    """The name is not held by the connection that asked."""

    code = "not_seated"


class Call(Struct, frozen=True):
    """Its fields never change, so that any version can tell which protocol the errand is in."""

    protocol: int
    line: Token  # This names the host's present connection.
    errand: Raw


class Reply(Struct, frozen=True):
    result: Raw = Raw(b"\xc0")  # This is None in MessagePack.
    error_code: str = ""
    error: str = ""


class _Errand(Struct, frozen=True, kw_only=True, tag=True):
    pass


class Hello(_Errand, frozen=True, kw_only=True):
    """Ask for the name. `seat.py` says what the fields prove."""

    keys: Annotated[tuple[Token, ...], Meta(min_length=1, max_length=2)]
    place: Token
    machine: Annotated[str, Meta(max_length=300)]
    earlier_line: str = ""


class Seating(Struct, frozen=True):
    other_holder: str | None = None  # It is None if the name was given.
    invited_for: tuple[str, ...] | None = None


class Goodbye(_Errand, frozen=True):
    """Give the name up."""


class Introduce(_Errand, frozen=True):
    facts: HostFacts


class Look(_Errand, frozen=True):
    """Wait for this host's letters, after these places in the two streams."""

    claims: Number = 0
    mail: Number = 0


class Waiting(Struct, frozen=True):
    id: str
    session: str
    digest: str
    is_task: bool
    mailed_as: int = 0  # This is its number in the mailbox, if it has yet to be claimed.


class Listing(Struct, frozen=True):
    letters: list[Waiting]
    next: Look


class AwaitTask(_Errand, frozen=True):
    """It takes nothing, so no task is lost to a host that dies while it waits."""


class TakeTask(_Errand, frozen=True):
    pass


class Read(_Errand, frozen=True):
    """Read a piece of a letter, which claims it. The answer is None if it is not this host's."""

    letter: Token
    mailed_as: Number
    offset: Number
    size: Annotated[int, Meta(ge=1, le=pace.LARGEST_BYTES)]


class Piece(Struct, frozen=True):
    data: bytes
    is_last: bool


class Settle(_Errand, frozen=True):
    letter: Token
    verdict: Verdict


class ControlErrand(_Errand, frozen=True):
    """Only a control host may ask these."""


class Put(ControlErrand, frozen=True, kw_only=True):
    """Hand over a piece of a letter. With the last one, the letter goes into its queue."""

    letter: Token
    subject: Annotated[str, Meta(pattern=r"^lw\.(mail|work)\.[a-z0-9-]{1,32}\Z")]
    epoch: str
    digest: Token
    total: Annotated[int, Meta(ge=1, le=subjects.MAX_PAYLOAD)]
    offset: Number
    data: bytes


class Fate(Struct, frozen=True):
    letter: str
    host: str  # This one has won it.
    verdict: Verdict | None


class Progress(Struct, frozen=True):
    has: int = 0  # The next piece must begin here.
    stored_as: int = 0
    fate: Fate | None = None  # It is set if the letter has a claim already.


class Find(ControlErrand, frozen=True):
    letter: Token


class Cancel(ControlErrand, frozen=True):
    letter: Token
    is_task: bool
    stored_as: Number


class Hear(ControlErrand, frozen=True):
    """Wait for the claims after this one. With None, the answer only says where the end is."""

    after: Number | None = None


class News(Struct, frozen=True):
    fates: list[Fate]
    next: Hear


HostErrand = Goodbye | Introduce | Look | AwaitTask | TakeTask | Read | Settle
Errand = Hello | HostErrand | Put | Find | Cancel | Hear


async def run(link: Link, errand: Errand, kind: type[T]) -> T:
    """After a `NoAnswerError` it may have been done, or may be later."""
    if not isinstance(errand, Hello):  # That comes before the link is open to others.
        await link.check()
    seconds = 2 * REQUEST_SECONDS + POLL_SECONDS * isinstance(errand, Look | AwaitTask | Hear)
    call = Call(subjects.PROTOCOL, link.connection.line, Raw(msgspec.msgpack.encode(errand)))
    try:
        answer = await link.ask_clerk(msgspec.msgpack.encode(call), seconds)
    except (NobodyListensError, NoAnswerError) as error:
        raise type(error)(f"{error}; {NO_CLERK}") from None
    reply = msgspec.msgpack.decode(answer.data, type=Reply)
    if reply.error_code == NotSeatedError.code:
        link.doubt_name()
        raise FleetDownError(reply.error)
    if reply.error:
        raise error_for(reply.error_code, reply.error)
    return msgspec.msgpack.decode(reply.result, type=kind)


async def find(link: Link, errand: Errand, kind: type[T]) -> T | None:
    """For an errand whose answer may be None."""
    return await run(link, errand, kind | None)  # type: ignore[arg-type]
