"""The merge queue: the one way in which work reaches a base. `states.py` says how it behaves."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import catalog
from longwatch.store.errors import StoreError
from longwatch.store.records import new_id, utc_now
from longwatch.store.worktrees.queue_entries import ENTRY, Entry, Terms, read_entry

from ...background.loops import Background
from ...errors import ConflictError, MissingError
from ...policy.callers import OWNER, Asker
from ...sessions.registry import Registry
from ...workspaces.landing_terms import Landed
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import explained, in_thread, using
from ..restraints import restraint_on
from ..review import land_wishes
from ..review.lander import Lander, LandRequest, Send
from ..review.reviews import Reviews
from ..sessions import stages, summaries
from . import admission, dependencies, faults, gates
from .directories import Directories
from .followers import Followers, Wake
from .line import Line
from .parts import Others, Parts, Passed
from .stored_entry import untold_news
from .ticket import Ticket
from .trials import end_runs_of_trials

INSPECTIONS_AT_ONCE = 4
MAX_CONSENTS_KEPT = 20


class MergeQueue:
    """Owns a ticket for each open entry, and a line for each base that has any."""

    def __init__(
        self,
        registry: Registry,
        background: Background,
        lander: Lander,
        reviews: Reviews,
        send: Send,
        propose: Callable[[str, LandRequest], Awaitable[Landed]],
    ) -> None:
        self._propose = propose
        self._registry, self._layout, self._lander = registry, registry.layout, lander
        self._tickets: dict[str, Ticket] = {}
        self._lines = WeakValueDictionary[tuple[str, str], Line]()
        self._locks = WeakValueDictionary[str, trio.Lock]()
        self._is_loaded = trio.Event()
        self._parts = Parts(
            *(registry, background, lander, send, Directories(self._layout)),
            tidy_directories=lambda: self._tidy(),
            reviews=reviews,
            passed=Passed(),
            inspections=trio.CapacityLimiter(INSPECTIONS_AT_ONCE),
            followers=Followers(),
            others_of=self._others_of,
        )
        self._tidy: Wake = lambda: None
        registry.news.listeners.append(self._note)

    @property
    def under_way(self) -> list[str]:
        return [key for key, ticket in self._tickets.items() if ticket.entry.is_under_way]

    def counts(self) -> tuple[int, int]:
        """How many entries there are, and how many of them cannot go on by themselves."""
        entries = [ticket.entry for ticket in self._tickets.values() if ticket.entry.is_open]
        return len(entries), sum(entry.state == "parked" for entry in entries)

    # Coming and going

    async def load(self) -> None:
        """Go on with every entry that is open, in the order of the line."""
        for session_id, entry in await to_thread.run_sync(self._read_unfinished):
            if session_id not in self._tickets:
                self._start(self._ticket(session_id, entry))
        self._is_loaded.set()
        self._tidy = self._parts.background.start("landing", self._parts.directories.tidy).request

    def _read_unfinished(self) -> list[tuple[str, Entry]]:
        found, report = [], self._registry.news.repaired
        for key in self._layout.session_ids_with(self._layout.queue_entry("any").name):
            with contextlib.suppress(StoreError, OSError):  # fsck names one of a newer format.
                entry = ENTRY.recover(self._layout.queue_entry(key), report, key)
                if entry and (entry.is_open or entry.trial or untold_news(entry)):
                    found.append((key, entry))
        return sorted(found, key=lambda pair: pair[1].since)

    async def leave(self, *, end_checks: bool) -> None:
        """The daemon is going. The entries stay, and a check that is ended is run again."""
        self._is_loaded.set()
        for ticket in self._tickets.values():
            ticket.note_session()
            ticket.changed.unpark_all()
        if end_checks:
            with contextlib.suppress(OSError):
                for session_id in [key for key, one in self._tickets.items() if one.entry.trial]:
                    await to_thread.run_sync(end_runs_of_trials, self._registry, session_id)
                await self._parts.directories.tidy(everything=True)

    def _ticket(self, session_id: str, entry: Entry) -> Ticket:
        line = self._lines.setdefault((entry.repository, entry.branch), Line())
        if (trial := entry.trial) and trial.step != "over":
            self._parts.directories.keep(trial.directory, trial.id)
        ticket = self._tickets[session_id] = Ticket(self._parts, line, session_id, entry)
        return ticket

    def _start(self, ticket: Ticket) -> None:
        def forget() -> None:
            if self._tickets.get(ticket.id) is ticket:
                del self._tickets[ticket.id]

        work = partial(ticket.run, forget)
        self._parts.background.start("landing", work, subject=ticket.id, is_lasting=True)

    def _note(self, session_id: str) -> None:
        if ticket := self._tickets.get(session_id):
            ticket.note_session()
        self._parts.followers.note(session_id)

    # Joining

    async def land(self, session_id: str, request: LandRequest, asker: Asker = OWNER) -> Landed:
        land_wishes.check(request)
        with explained():
            restraint = await restraint_on(self._registry, asker)
            await in_thread(admission.check_request, self._layout, session_id, request, restraint)
            if over := await in_thread(admission.of_the_freed, self._layout, session_id):
                return over
            if request.pr:
                return await self._propose(session_id, request)
            async with self._alone(session_id):
                with trio.CancelScope(shield=True):  # A client that leaves stops only its waiting.
                    ticket, entry = await self._join(session_id, request, asker)
        is_detached = request.detach or bool(restraint.session)  # An agent would wait for itself.
        result = await self._answer(ticket, entry, 0 if is_detached else request.timeout)
        is_anothers = ticket and ticket.asked_by is not request and entry.id != request.id
        if result.outcome == "landed" and is_anothers:
            return replace(result, outcome="already_landed", notes=())
        return result

    async def _join(
        self, session_id: str, request: LandRequest, asker: Asker
    ) -> tuple[Ticket | None, Entry]:
        ticket, old = await self._present(session_id)
        if old and admission.is_repeat(session_id, old, request):
            return ticket, old
        await self._lander.refuse_if_busy(session_id)
        read_gate = partial(gates.gate_of, is_forced=request.force)
        gate = await in_thread(read_gate, self._registry.config, session_id)
        restraint = await restraint_on(self._registry, asker)
        terms = admission.terms_of(request, gate, restraint)
        entry = await self._new_entry(session_id, request.id or new_id(), terms, request.onto or "")
        entry = admission.with_consent_of(old, entry, request)
        awaited, stuck = await self._others_of(session_id)
        if stuck and not (entry.is_patient and request.detach):
            cause = faults.blocked(session_id, stuck, self._layout).text
            raise ConflictError(f"nothing was landed, since {cause}")
        last = await to_thread.run_sync(land_wishes.last_turn_id, self._layout, session_id)
        entry = replace(entry, state="awaiting" if awaited else "in_line", last_turn_id=last)
        self._start(ticket := await self._put(session_id, entry, old))
        ticket.asked_by = request
        ticket.line.red.clear()  # A person may have mended what the base's check needs.
        return ticket, entry

    @contextlib.asynccontextmanager
    async def consenting(
        self, session_id: str, message_id: str, rounds: int, asker: Asker
    ) -> AsyncIterator[None]:
        """The message is accepted within this. If it is not, the entry cancels itself."""
        restraint = await restraint_on(self._registry, asker)
        await in_thread(admission.check_consent, self._registry.config, session_id, restraint)
        async with self._alone(session_id):
            with trio.CancelScope(shield=True):
                _, old = await self._present(session_id)
                earlier = old.message_ids if old and old.is_open else ()
                entry = await self._new_entry(
                    session_id, new_id(), Terms(rounds=rounds, stands=True)
                )
                consents = (*earlier, message_id)[-MAX_CONSENTS_KEPT:]
                ticket = await self._put(session_id, replace(entry, message_ids=consents), old)
                try:
                    yield
                except Exception:
                    if old and old.is_open:  # A refused message leaves the queue as it was.
                        self._start(ticket)
                        ticket = await self._put(session_id, replace(old, trial=None), old)
                    raise
                finally:
                    if self._tickets.get(session_id) is ticket and not ticket.stored.is_replaced:
                        self._start(ticket)

    @contextlib.asynccontextmanager
    async def _alone(self, session_id: str) -> AsyncIterator[None]:
        await self._is_loaded.wait()
        async with self._locks.setdefault(session_id, trio.Lock()):
            with using(self._registry, session_id):
                yield

    async def _present(self, session_id: str) -> tuple[Ticket | None, Entry | None]:
        if ticket := self._tickets.get(session_id):
            return ticket, ticket.entry
        return None, await to_thread.run_sync(read_entry, self._layout, session_id)

    async def _new_entry(self, session_id: str, name: str, terms: Terms, onto: str = "") -> Entry:
        target = await in_git_thread(session_id, admission.target, self._layout, session_id, onto)
        repository, branch, host = target
        now = utc_now()
        return Entry(
            id=name,
            repository=repository,
            branch=branch,
            host=host,
            terms=terms,
            state="awaiting",
            asked_at=now,
            since=now,
        )

    async def _put(self, session_id: str, entry: Entry, old: Entry | None) -> Ticket:
        """Its ticket has a place in the line, and has yet to be started."""
        if ticket := self._tickets.get(session_id):
            await ticket.retire()
        self._registry.check_open()
        entry = replace(entry, passed=old.passed if old else (), since=utc_now())
        try:
            await to_thread.run_sync(ENTRY.write, self._layout.queue_entry(session_id), entry)
        except OSError:
            if old and old.is_open:
                self._start(self._ticket(session_id, replace(old, trial=None)))
            raise
        (ticket := self._ticket(session_id, entry)).stored.mark_as_new()
        self._registry.news.changed(session_id)
        return ticket

    async def _others_of(self, session_id: str, wake: Wake | None = None) -> Others:
        """Those that it began from, and those that are on their way to its own branch."""
        meta = await in_thread(catalog.read_meta, self._layout, session_id)
        guests = [key for key, one in self._tickets.items() if one.entry.host == session_id]
        if guests:  # One that comes after this session cannot also come before it.
            guests = await in_thread(dependencies.independent, self._layout, guests, session_id)
        if wake:
            self._parts.followers.follow(wake, (*guests, *(one.id for one in meta.after)))
        unlanded = await in_thread(dependencies.unlanded, self._layout, meta) if meta.after else ()
        stuck = tuple(key for key in unlanded if not self._is_under_way(key))
        return Others((*unlanded, *filter(self._is_under_way, guests)), stuck)

    def _is_under_way(self, session_id: str) -> bool:
        ticket, hindrance = self._tickets.get(session_id), self._registry.hindrances.get(session_id)
        return bool(ticket and ticket.entry.is_under_way and not (hindrance and hindrance.is_stuck))

    # Looking and waiting

    async def outcome(self, session_id: str, seconds: float) -> Landed:
        """What came of the session's last entry. It waits so long for one that is under way."""
        async with self._alone(session_id):
            ticket, entry = await self._present(session_id)
        if not entry:
            raise MissingError(f"session {session_id} has not been in the merge queue")
        return await self._answer(ticket, entry, seconds)

    async def _answer(self, ticket: Ticket | None, entry: Entry, seconds: float | None) -> Landed:
        with trio.move_on_after(math.inf if seconds is None else seconds):
            while ticket and (ticket.entry.is_under_way or not ticket.is_at_rest):
                self._registry.check_open()
                await ticket.changed.park()
        entry = ticket.entry if ticket else entry
        if ticket and (entry.is_under_way or (entry.is_open and not ticket.is_at_rest)):
            live, detail = self._registry.snapshot(ticket.id), stages.detail(entry)
            if asks := bool(live and live.state == "waiting"):
                detail = "its agent waits for a decision, which `longwatch approvals` shows"
            elif live and live.paused:
                detail = f"its agent is paused, because {live.paused.reason}"
            elif detail == stages.WAITS_FOR_ITS_TURN and ticket.line.is_first(ticket.place):
                detail = ""  # Nothing holds it up.
            needs_person = asks or entry.state == "parked"
            return Landed(
                outcome="queued", branch=entry.branch, detail=detail, needs_person=needs_person
            )
        if not entry.answer:
            raise faults.as_error(entry)
        result = msgspec.convert(entry.answer, Landed)
        return (
            replace(result, detail=stages.refusal(entry)) if entry.fault and entry.round else result
        )

    async def progress(self, session_id: str, message_id: str) -> schemas.Progress | None:
        """For a message that was answered, how the landing stands that it asked for."""
        _, entry = await self._present(session_id)
        if not (entry and message_id in entry.message_ids):
            return None
        if entry.is_under_way and entry.state == "parked":
            return schemas.Progress("waiting", entry.headline)
        if entry.is_under_way:
            return schemas.Progress("running")
        if not entry.fault:
            return None
        is_cancelled = entry.fault.kind == "cancelled"
        return schemas.Progress("interrupted" if is_cancelled else "failed", entry.headline)

    async def describe(self) -> schemas.QueueView:
        await self._is_loaded.wait()
        tickets = sorted(self._tickets.values(), key=lambda ticket: ticket.entry.since)
        places = {key: line.numbers() for key, line in self._lines.items()}
        numbers = {t.id: places[t.entry.repository, t.entry.branch].get(t.place) for t in tickets}

        def read() -> list[schemas.SessionSummary | None]:
            return [summaries.stored_summary(self._layout, key) for key in numbers]

        entries = []
        for one in await in_thread(read):
            if one and (landing := one.landing) and landing.is_queued:
                summaries.add_live_state(one, self._registry.snapshot(one.id))
                facts = one.title, one.repository, one.stage, numbers[one.id]
                entries.append(schemas.QueueEntry(one.id, *facts, landing))
        entries.sort(key=lambda e: (e.repository, e.landing.branch, e.place or math.inf))
        return schemas.QueueView(entries)

    # Leaving

    async def cancel(self, session_id: str, by: str) -> None:
        if not (entry := await self.withdraw(session_id, f"cancelled by {by}")):
            raise ConflictError(f"session {session_id} is not in the merge queue")
        if not entry.fault:
            raise ConflictError(f"it was too late: {stages.detail(entry)}")

    async def withdraw(
        self, session_id: str, reason: str, message_id: str | None = None
    ) -> Entry | None:
        """It returns the entry as it ended, which has no fault if the base moved first.

        With a `message_id`, only a consent that came with that message is withdrawn.
        """
        async with self._alone(session_id):
            ticket = self._tickets.get(session_id)
            if not (
                ticket and ticket.entry.is_open and message_id in (None, *ticket.entry.message_ids)
            ):
                return None
            await ticket.cancel(reason)
        await ticket.settled()
        for review_id in ticket.entry.reviews[-1:]:
            await self._parts.reviews.call_off(session_id, reason, review_id)
        return ticket.entry
