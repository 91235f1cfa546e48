"""Moves letters through the server's streams, as `letters.py` describes, for the clerk.

A host's link may be slow, so a letter comes and goes in pieces, and is whole only here.
"""

import contextlib
import time
from typing import TypeVar

from ...config.host_names import ANY_HOST
from ...errors import BadRequestError, BusyError, FleetDownError
from .. import errands, letters, streams, subjects
from ..errands import POLL_SECONDS, Fate, Listing, Look, News, Piece, Progress, Waiting
from ..letters import Verdict
from ..streams import Stored
from ..subjects import CLAIMS, MAIL, WORK
from . import layout
from .bells import Bells, is_rung
from .requester import Requester

MAX_LISTED = 32  # An answer with so many letters is small enough for a slow link.
MAX_NEWS_CHARS = 4000
SCAN_SECONDS = 2.0  # A longer scan is continued by the next errand.
FLOOR_STEP = 64
MAX_IN_MEMORY = 32  # So many letters can be partly sent, and so many partly read.
ALL_CLAIMS = subjects.claim("*", "*")

B = TypeVar("B", bytes, bytearray)


class PostOffice:
    """Owns the letters that are on their way in or out. One that it forgets is begun again."""

    def __init__(self, server: Requester, bells: Bells) -> None:
        self._server, self._bells = server, bells
        self._coming: dict[str, bytearray] = {}  # The keys are digests.
        self._going: dict[str, bytes] = {}  # The keys are the subjects of claims.

    # For the host that takes a letter

    async def look(self, host: str, asked: Look) -> Listing:
        with self._bells.listening([subjects.mail(host)]) as bell:
            listing, is_whole = await self._list(host, asked)
            if is_whole and not listing.letters and await is_rung(bell, POLL_SECONDS):
                listing, _ = await self._list(host, listing.next)
        return listing

    async def _list(self, host: str, asked: Look) -> tuple[Listing, bool]:
        """Mail is read first and listed last, so one that is claimed meanwhile keeps its place."""
        mail, mail_end, until = list[Waiting](), asked.mail, time.monotonic() + SCAN_SECONDS
        is_whole = True
        async for stored in streams.scan(self._server, MAIL, subjects.mail(host), asked.mail + 1):
            waiting, mail_end = _waiting(stored, stored.seq), stored.seq
            claim = waiting and await self._claim_of(waiting.id)
            if waiting and (not claim or _is_open_for(host, claim)):
                mail.append(waiting)
            else:
                await self._discard(MAIL, stored.seq)
            if not (is_whole := len(mail) < MAX_LISTED and time.monotonic() < until):
                break
        claimed, claims_end, has_all_claims = await self._open_claims(host, asked.claims)
        if not has_all_claims:
            return Listing(claimed, Look(claims_end, asked.mail)), False
        return Listing(claimed + mail, Look(claims_end, mail_end)), is_whole

    async def _open_claims(self, host: str, after: int) -> tuple[list[Waiting], int, bool]:
        """The floor is a stored number up to which all of the host's claims have verdicts."""
        key, floor = subjects.entry(subjects.HOSTS, f"{host}.floor"), 0
        if stored := await self._server.entry(key):
            floor = int(stored.data)
        found, end, settled_to = list[Waiting](), max(after, floor), floor
        until, is_whole = time.monotonic() + SCAN_SECONDS, True
        async for claim in streams.scan(self._server, CLAIMS, subjects.claim("*", host), end + 1):
            if _is_open_for(host, claim) and (waiting := _waiting(claim, 0)):
                found.append(waiting)
            end = claim.seq
            settled_to = end if after <= floor and not found else settled_to
            if not (is_whole := len(found) < MAX_LISTED and time.monotonic() < until):
                break
        if settled_to >= floor + FLOOR_STEP:
            await streams.store(self._server, key, b"%d" % settled_to)
        return found, end, is_whole

    async def has_tasks(self, queues: set[str]) -> bool:
        return bool(queues and queues & (await self._lengths(WORK, subjects.work("*"))).keys())

    async def await_task(self, queues: set[str]) -> bool:
        with self._bells.listening(queues) as bell:
            return await self.has_tasks(queues) or await is_rung(bell, POLL_SECONDS)

    async def take_task(self, host: str, queues: set[str]) -> Waiting | None:
        """It claims the oldest. With None, the host asks again."""
        filled = queues & (await self._lengths(WORK, subjects.work("*"))).keys()
        heads = [await anext(streams.scan(self._server, WORK, queue), None) for queue in filled]
        if not (oldest := min(filter(None, heads), key=lambda head: head.seq, default=None)):
            return None
        waiting = _waiting(oldest, 0)
        is_won = waiting and await self._claim(waiting.id, host, oldest.data)
        await self._discard(WORK, oldest.seq)
        if not is_won:
            return None
        await self._bells.ring(subjects.mail(host))  # This answer may not reach the host.
        return waiting

    async def read(self, host: str, asked: errands.Read) -> Piece | None:
        subject = subjects.claim(asked.letter, host)
        if not (data := self._going.pop(subject, None)):
            mailed = await self._queued(MAIL, asked.mailed_as, asked.letter)
            if mailed and mailed.subject == subjects.mail(host):
                await self._claim(asked.letter, host, mailed.data)
                await self._discard(MAIL, mailed.seq)
            claim = await streams.last(self._server, CLAIMS, subject)
            if not (claim and _is_open_for(host, claim)):
                return None
            data = claim.data
        if len(data) > asked.size:
            _keep(self._going, subject, data)
        end = asked.offset + asked.size
        return Piece(data[asked.offset : end], end >= len(data))

    async def settle(self, host: str, asked: errands.Settle) -> None:
        subject = subjects.claim(asked.letter, host)
        self._going.pop(subject, None)
        claim = await streams.last(self._server, CLAIMS, subject)
        if claim and _is_open_for(host, claim):
            verdict = Verdict(
                asked.verdict.status, asked.verdict.detail[: letters.MAX_DETAIL_CHARS]
            )
            await streams.store(self._server, subject, verdict.packed())
            await self._bells.ring(ALL_CLAIMS)

    # For the control host that sends one

    async def put(self, asked: errands.Put) -> Progress:
        stream = WORK if asked.subject.startswith(subjects.work("")) else MAIL
        coming = self._coming.pop(asked.digest, bytearray())
        if asked.offset == len(coming):
            coming += asked.data
        is_whole = len(coming) >= asked.total
        if is_whole or not asked.offset:
            if claim := await self._claim_of(asked.letter):
                return Progress(stored_as=claim.seq, fate=_fate(claim))
            await self._check_room(stream, asked)
        if not is_whole:
            _keep(self._coming, asked.digest, coming)
            return Progress(has=len(coming))
        if letters.digest_of(data := bytes(coming)) != asked.digest:
            raise BadRequestError("the letter was damaged on its way to the server")
        # The server stores a repeat only once, but also remembers some ids that it has refused.
        try:
            once = {"Nats-Msg-Id": asked.letter}
            receipt = await streams.store(self._server, asked.subject, data, once)
            if receipt.duplicate and not await self._queued(stream, receipt.seq, asked.letter):
                receipt = await streams.store(self._server, asked.subject, data)
        except streams.StreamError as error:
            raise (
                _full(asked.subject) if error.number == streams.STREAM_IS_FULL else error
            ) from None
        await self._bells.ring(asked.subject)
        return Progress(stored_as=receipt.seq)

    async def _check_room(self, stream: str, asked: errands.Put) -> None:
        epoch = await self._server.entry(subjects.EPOCH)
        if not epoch or epoch.data.decode() != asked.epoch:
            raise FleetDownError("the fleet's server has lost its data since the letter set out")
        if asked.total > len(asked.data):  # A large letter is refused before it has been sent.
            limit = layout.MAX_TASKS if stream == WORK else layout.MAX_MAIL
            if (await self._lengths(stream, asked.subject)).get(asked.subject, 0) >= limit:
                raise _full(asked.subject)

    async def fate_of(self, letter_id: str) -> Fate | None:
        return _fate(claim) if (claim := await self._claim_of(letter_id)) else None

    async def cancel(self, asked: errands.Cancel) -> Fate | None:
        await self._claim(asked.letter, letters.CANCELLER, Verdict("cancelled").packed())
        with contextlib.suppress(FleetDownError):  # This only makes room in the queue.
            stream = WORK if asked.is_task else MAIL
            if await self._queued(stream, asked.stored_as, asked.letter):
                await self._discard(stream, asked.stored_as)
        return await self.fate_of(asked.letter)

    async def hear(self, asked: errands.Hear) -> News:
        if (end := asked.after) is None:
            return News([], errands.Hear((await streams.state(self._server, CLAIMS)).last_seq))
        fates, chars, until = list[Fate](), 0, time.monotonic() + POLL_SECONDS
        with self._bells.listening([ALL_CLAIMS]) as bell:
            while True:
                async for claim in streams.scan(self._server, CLAIMS, ALL_CLAIMS, end + 1):
                    fates.append(fate := _fate(claim))
                    end, chars = claim.seq, chars + len(fate.verdict.detail if fate.verdict else "")
                    if len(fates) >= MAX_LISTED or chars > MAX_NEWS_CHARS:
                        break
                if fates or bell.is_set() or not await is_rung(bell, until - time.monotonic()):
                    return News(fates, errands.Hear(end))

    # The streams

    async def _claim(self, letter_id: str, host: str, data: bytes) -> bool:
        """It returns False if there is a claim already. After an error, nobody knows yet."""
        first = streams.after(0, subjects.claim(letter_id, "*"))
        is_won = await streams.store_if(self._server, subjects.claim(letter_id, host), data, first)
        if is_won:
            await self._bells.ring(ALL_CLAIMS)
        return is_won

    async def _claim_of(self, letter_id: str) -> Stored | None:
        return await streams.last(self._server, CLAIMS, subjects.claim(letter_id, "*"))

    async def _queued(self, stream: str, number: int, letter_id: str) -> Stored | None:
        """A number means another letter once the server has lost its data."""
        stored = await streams.at(self._server, stream, number) if number else None
        address = stored and letters.address_of(stored.data)
        return stored if address and address.id == letter_id else None

    async def _discard(self, stream: str, number: int) -> None:
        with contextlib.suppress(streams.StreamError):  # Another errand may have been first.
            place = {"seq": number, "no_erase": True}
            await streams.ask(self._server, f"STREAM.MSG.DELETE.{stream}", place, object)

    async def _lengths(self, stream: str, wanted: str) -> dict[str, int]:
        return (await streams.state(self._server, stream, wanted)).subjects


def _waiting(stored: Stored, mailed_as: int) -> Waiting | None:
    if not (address := letters.address_of(stored.data)):
        return None
    session, is_task = address.session.id or "", address.host == ANY_HOST
    return Waiting(address.id, session, letters.digest_of(stored.data), is_task, mailed_as)


def _is_open_for(host: str, claim: Stored) -> bool:
    return letters.parties(claim.subject)[1] == host and not letters.verdict_in(claim.data)


def _fate(claim: Stored) -> Fate:
    return Fate(*letters.parties(claim.subject), letters.verdict_in(claim.data))


def _full(subject: str) -> BusyError:
    kind, name = subject.split(".")[1:]
    place = f"{name}'s mailbox" if kind == "mail" else "the queue of this project"
    return BusyError(f"{place} is full; `longwatch outbox` lists what waits, and can cancel it")


def _keep(cache: dict[str, B], key: str, value: B) -> None:
    cache[key] = value
    if len(cache) > MAX_IN_MEMORY:
        del cache[next(iter(cache))]
