"""Runs the hosts' errands, beside one server. It decides what each host may do."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable

import msgspec
import nats.errors
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg

from longwatch.parsers.wire import DECODE_ERRORS

from ...errors import FleetDownError, ForbiddenError, LongwatchError, UnsupportedError
from .. import errands, signatures, streams, subjects
from ..errands import Call, Reply
from ..members import MAX_ENTRY_BYTES, facts_in
from .bells import Bells, Chore
from .directory import Member, Roll
from .post_office import PostOffice
from .requester import Requester
from .seats import Seats

MAX_ERRANDS = 256  # One host may have so many under way.
SERVER = "the fleet's server"


class Clerk:
    """Owns the errands that are under way. All that must last is in the server's streams."""

    def __init__(self, client: Client, roll: Callable[[], Roll], tell: Callable[[str], None]):
        self._client, self._roll, self._tell = client, roll, tell
        self._server, self._bells = Requester(client), Bells(client)
        self._seats, self._office = Seats(self._server), PostOffice(self._server, self._bells)
        self._tasks: set[asyncio.Task[None]] = set()
        self._under_way = Counter[str]()

    async def open(self, number: int) -> None:
        await self._bells.open(self._office.has_tasks, self._start)
        await self._client.subscribe(subjects.clerk(number, "*"), cb=self._take)
        await self._client.flush()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _take(self, message: Msg) -> None:
        host = message.subject.rpartition(".")[2]
        # An answer sent anywhere else would be a write in the administrator's name.
        if message.reply.startswith(f"{subjects.inbox(host)}."):
            self._start(self._answer(host, message))

    def _start(self, chore: Chore) -> None:
        self._tasks.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, host: str, message: Msg) -> None:
        self._under_way[host] += 1
        try:
            if self._under_way[host] > MAX_ERRANDS:
                raise FleetDownError(f"{SERVER} has {MAX_ERRANDS} requests of {host} under way")
            reply = Reply(msgspec.Raw(msgspec.msgpack.encode(await self._run(host, message.data))))
        except LongwatchError as error:
            reply = Reply(error_code=error.code, error=str(error))
        except Exception as error:  # One errand must not end the service of all hosts.
            self._tell(fault := f"a bug in longwatch on {SERVER}: {error!r}")
            reply = Reply(error_code=FleetDownError.code, error=fault)
        finally:
            self._under_way[host] -= 1
        with contextlib.suppress(nats.errors.Error, OSError):
            await self._client.publish(message.reply, msgspec.msgpack.encode(reply))

    async def _run(self, host: str, data: bytes) -> object:
        try:
            call = msgspec.msgpack.decode(data, type=Call)
            if call.protocol != subjects.PROTOCOL:
                raise UnsupportedError(signatures.mismatch(SERVER, host, call.protocol))
            errand: errands.Errand = msgspec.msgpack.decode(call.errand, type=errands.Errand)
        except DECODE_ERRORS as error:
            raise UnsupportedError(f"{SERVER} does not understand the request: {error}") from None
        if not (member := self._roll().members.get(host)):
            raise ForbiddenError(f"{host} is no member; its membership may be revoked")
        if isinstance(errand, errands.Hello):
            holder = await self._seats.grant(host, member.nkey, call.line, errand)
            return errands.Seating(holder, member.invited_for)
        if isinstance(errand, errands.ControlErrand) and not member.is_control:
            raise ForbiddenError(f"{host} is a worker, and may neither send nor follow letters")
        await self._seats.check(host, call.line)
        return await self._carry_out(host, member, errand)

    async def _carry_out(self, host: str, member: Member, errand: errands.Errand) -> object:
        office = self._office
        match errand:
            case errands.Goodbye():
                await self._seats.vacate(host)
            case errands.Introduce(facts):
                entry = msgspec.json.encode(replace(facts, invited_for=member.invited_for))
                if len(entry) > MAX_ENTRY_BYTES:
                    raise UnsupportedError(f"{host} has too many projects and agents to list")
                await streams.store(self._server, subjects.entry(subjects.HOSTS, host), entry)
            case errands.Look():
                return await office.look(host, errand)
            case errands.AwaitTask():
                return await office.await_task(await self._queues_of(host, member))
            case errands.TakeTask():
                return await office.take_task(host, await self._queues_of(host, member))
            case errands.Read():
                return await office.read(host, errand)
            case errands.Settle():
                await office.settle(host, errand)
            case errands.Put():
                return await office.put(errand)
            case errands.Find(letter):
                return await office.fate_of(letter)
            case errands.Cancel():
                return await office.cancel(errand)
            case errands.Hear():
                return await office.hear(errand)
        return None

    async def _queues_of(self, host: str, member: Member) -> set[str]:
        """A host may say that it has any project, so only those of its invitation count."""
        if not (stored := await self._server.entry(subjects.entry(subjects.HOSTS, host))):
            return set()
        facts = replace(facts_in(stored), invited_for=member.invited_for)
        return {subjects.work(subjects.queue(*kind)) for kind in facts.kinds_of_task}
