"""Which machine holds each member's name. `fleet/seat.py` is the hosts' side, and says why."""

import contextlib

import msgspec
from msgspec import Struct

from longwatch.parsers.wire import DECODE_ERRORS

from ...errors import ConflictError
from ...wording.text import one_line
from .. import streams, subjects
from ..errands import Hello, NotSeatedError
from ..link import NoAnswerError, NobodyListensError
from .requester import Requester

PROBE_SECONDS = 1.0


class _Holder(Struct, frozen=True):
    nkey: str = ""  # A new invitation has another, and so finds the name free.
    key: str = ""
    place: str = ""
    line: str = ""
    machine: str = ""


class Seats:
    def __init__(self, server: Requester) -> None:
        self._server = server

    async def grant(self, host: str, nkey: str, line: str, hello: Hello) -> str | None:
        """It returns the machine that holds the name, if that is another."""
        holder, number = await self._read(host)
        if holder.nkey == nkey and holder.line != line:
            is_heir = holder.key in hello.keys or holder.place == hello.place
            if not is_heir or await self._is_connected(host, holder, hello):
                return holder.machine
        new = _Holder(nkey, hello.keys[-1], hello.place, line, one_line(hello.machine, 300))
        data = msgspec.json.encode(new)
        if not await streams.store_if(self._server, _subject(host), data, streams.after(number)):
            raise ConflictError(f"another machine is asking for the name {host} too")
        return None

    async def check(self, host: str, line: str) -> None:
        if (await self._read(host))[0].line != line:
            raise NotSeatedError(f"this connection does not hold the name {host}")

    async def vacate(self, host: str) -> None:
        await streams.store(self._server, _subject(host), b"{}")

    async def _is_connected(self, host: str, holder: _Holder, hello: Hello) -> bool:
        try:
            await self._server.request(subjects.line(host, holder.line), seconds=PROBE_SECONDS)
        except NobodyListensError:
            return False
        except NoAnswerError:
            if holder.line == hello.earlier_line:  # The asker has itself given that one up.
                return False
            # A frozen holder could wake and act, until the server has dropped its connection.
            raise ConflictError(
                f"the name {host} is still held by a connection that has gone silent, "
                "which the server drops within about 10 s"
            ) from None
        return True

    async def _read(self, host: str) -> tuple[_Holder, int]:
        if not (stored := await self._server.entry(_subject(host))):
            return _Holder(), 0
        with contextlib.suppress(*DECODE_ERRORS):
            return msgspec.json.decode(stored.data, type=_Holder), stored.seq
        return _Holder(), stored.seq


def _subject(host: str) -> str:
    return subjects.entry(subjects.HOSTS, f"{host}.seat")
