"""Takes one entry of the merge queue to its end, by doing what `states.decide` says."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import msgspec
import trio
from msgspec.structs import replace

from longwatch.store.journal import key_of
from longwatch.store.worktrees.queue_entries import Entry, Fault, Mendable, Passing

from ...background.backoff import Backoff
from ...errors import ConflictError, LongwatchError, UnavailableError
from ...sessions.alarm import Alarm
from ...workspaces.git import GitError
from ...workspaces.landing_steps import Landing
from ...workspaces.landing_terms import Landed
from ...workspaces.threads import in_git_thread
from ..patience import Patience
from ..review import land_wishes
from . import dependencies, faults, states, works
from .attempts import Attempts
from .candidate import FAILURES, Candidate
from .line import Basis, Line
from .parts import Parts
from .states import Do, Facts
from .stored_entry import StoredEntry

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 5.0
MAX_MISSES = 20  # So often it may be first and have passed, only to find that the base has moved.
MAX_BUGS = 3  # After so many errors that nobody expected, those who wait get an answer.


class Ticket:
    """Owns one entry's task. It keeps nothing that is not on disk or cheap to find out again."""

    def __init__(self, parts: Parts, line: Line, session_id: str, entry: Entry) -> None:
        self.id, self.line = session_id, line
        self.stored = StoredEntry(parts.registry, session_id, entry, self._publish)
        self.changed = trio.lowlevel.ParkingLot()
        self.is_at_rest = False  # It has done all that was due.
        self.done = trio.Event()
        self._parts, self._registry, self._alarm = parts, parts.registry, Alarm()
        self._candidate = Candidate(parts, line, session_id, self.stored, self._alarm.ring)
        self._attempts = Attempts(
            parts, session_id, self.stored, self._candidate, self.note_session
        )
        self.place = self._candidate.place
        self.asked_by: object = None  # This is the request that made it, if this daemon took one.
        self._is_in_line = self._has_begun = self._is_faulty = False
        self._was_open = entry.is_open
        self._acting = trio.Lock()  # It is held while the base may move, or a round be sent.
        self._work: works.Work | None = None
        self._others: Literal["landed", "landing", "stuck"] | None = None
        self._backoff, self._retry_at = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS), 0.0
        self._misses = self._bugs = 0
        self._patience = Patience()
        self._publish()

    @property
    def entry(self) -> Entry:
        return self.stored.entry

    def note_session(self) -> None:
        self._work, self._others, self.is_at_rest = None, None, False
        self._alarm.ring()

    def note_others(self) -> None:
        self._others, self._retry_at, self.is_at_rest = None, 0.0, False
        self._alarm.ring()

    async def cancel(self, reason: str) -> None:
        """If the base is moving at this very moment, it lands all the same."""
        fault = self.entry.fault if self.entry.state == "parked" else None
        if not (fault and fault.kind in get_args(Mendable)):  # Red work must not look ready.
            fault = faults.cancelled(reason)
        with contextlib.suppress(OSError):  # The entry's file is then removed.
            await self.stored.change(state="ended", fault=fault, answer=None)
        self._attempts.stop_waiting()

    async def settled(self) -> None:
        """After a cancel, this returns once the entry shows whether that came in time."""
        async with self._acting:
            pass

    async def retire(self) -> None:
        """A newer entry is about to be written over this one, which until then stays on disk."""
        self.stored.is_replaced = True
        await self.cancel("a newer request took its place")
        await self.done.wait()

    def _publish(self) -> None:
        entry, line, place = self.entry, self.line, self.place
        state = None if self._is_faulty else entry.state  # A faulty one holds up no other.
        if self._is_in_line != (state == "in_line"):
            self._is_in_line = not self._is_in_line
            (line.enter if self._is_in_line else line.leave)(place)
            self._candidate.take(None)
        before = line.resolving.pop(place, None), line.base_tried_by
        if entry.round and entry.fault and state in ("awaiting", "in_line"):
            line.resolving[place] = frozenset(entry.fault.paths)
        if state == "rejected":
            line.rejected[place] = None
        else:
            line.rejected.pop(place, None)
        if line.base_tried_by is place and state != "rejected":
            line.base_tried_by = None
        if before != (line.resolving.get(place), line.base_tried_by):
            line.wake()
        self.is_at_rest = False
        self.changed.unpark_all()
        self._alarm.ring()

    # Its task

    async def run(self, on_done: Callable[[], None]) -> None:
        """If this raises, as on a full disk, it is run again."""
        try:
            async with trio.open_nursery() as nursery:
                error = await self._step_until_done(nursery)
                nursery.cancel_scope.cancel()
            if isinstance(error, UnavailableError) and self._registry.closing:
                return self.done.set()
            if error and not (self.stored.is_replaced or self.stored.is_gone):
                await self._step_aside(error)
                raise error
            if self.entry.answer and not (self.entry.fault or self.stored.is_gone):
                await dependencies.note_landed(self._registry, self.id)
            self._parts.followers.follow(self.note_others, ())
            self.done.set()
            on_done()
        finally:
            self.is_at_rest = True
            self.changed.unpark_all()

    async def _step_aside(self, error: Exception) -> None:
        self._is_faulty = True
        self._publish()
        self._bugs += not isinstance(error, FAILURES)
        if self._bugs >= MAX_BUGS:
            await self._halt(faults.of_a_bug(error))

    async def _step_until_done(self, nursery: trio.Nursery) -> Exception | None:
        try:
            await self.stored.change()
            while True:
                if await self._step(nursery):
                    continue
                if not self.entry.is_open:
                    return None
                self.is_at_rest = True
                self.changed.unpark_all()
                fault = self.entry.fault if self.entry.state == "parked" else None
                is_polled = fault and fault.kind in get_args(Passing)
                await self._alarm.wait(self._retry_at if is_polled else math.inf)
        except Exception as error:
            return error

    async def _step(self, nursery: trio.Nursery) -> bool:
        """It returns False if there was nothing to do."""
        action = None
        async with contextlib.AsyncExitStack() as held:
            try:
                await self._look()
                if not (action := states.decide(self._facts())):
                    return False
                if action in (Do.ATTEMPT, Do.SEND_BACK):
                    await held.enter_async_context(self._acting)
                await self._perform(action, nursery)
            except FAILURES as error:
                await self._meet(error, action)
        return True

    async def _look(self) -> None:
        """Find out again what has changed. It returns only once nothing more has."""
        candidate, parts = self._candidate, self._parts
        self._registry.check_open()
        if not (self._has_begun or self.stored.is_gone):
            async with self._acting:
                candidate.gate = await self._attempts.read_gate()
                if self._was_open:
                    await self._end_if_landed()
            self._has_begun = True
        if self._is_faulty:
            self._is_faulty = False
            self._publish()
        if error := candidate.error:
            candidate.error = None
            raise error
        while self.entry.is_open and not (self._work and self._others):
            if not self._work:
                self._work = works.LOOKING
                work = await works.look(self._registry, self.id, self.entry)
                self._work = self._work and work
            elif self._work.state == "busy" or self.entry.state not in ("awaiting", "parked"):
                return
            else:
                self._others = "landing"
                awaited, stuck = await parts.others_of(self.id, self.note_others)
                if self._others:
                    self._others = "stuck" if stuck else "landing" if awaited else "landed"
                    await self.stored.change(waits_for=stuck or awaited)

    def _facts(self) -> Facts:
        entry, candidate, line = self.entry, self._candidate, self.line
        work, fault = self._work or works.LOOKING, entry.fault
        candidate.publish()
        failed, check = work.failed_check, candidate.gate.project.check
        excused = land_wishes.excused_check(failed, check, began_red=entry.began_red)
        return Facts(
            state=entry.state,
            stands=entry.terms.stands,
            may_change=entry.terms.stands or (entry.round > 0 and not work.has_other_messages),
            has_rounds_left=entry.round < entry.terms.rounds,
            fault=fault.kind if fault else None,
            has_news=bool(self.stored.news),
            owes_message=bool(entry.owed_message),
            work="passed" if failed and failed.command == excused else work.state,
            failed_the_gate=bool(failed and failed.command == check and entry.terms.stands),
            has_new_work=work.state == "busy" or work.last_turn_id != entry.last_turn_id,
            is_being_reviewed=self._parts.reviews.is_under_way(self.id),
            others=self._others or "landing",
            is_offered=bool(candidate.offer),
            is_first=line.is_first(self.place),
            merge=candidate.merge,
            needs_trial=candidate.needs_trial,
            has_room=line.has_room_for(self.place),
            trial=candidate.trial,
            base=self._base(fault),
            is_crowded=bool(fault and line.is_taken(frozenset(fault.paths), self.place)),
            is_retry_due=trio.current_time() >= self._retry_at,
        )

    def _base(self, fault: Fault | None) -> Literal["unknown", "being_tried", "green", "red"]:
        candidate, line = self._candidate, self.line
        if not fault or candidate.gate.on(fault.tip_tree) in self._parts.passed:
            return "green"
        if candidate.gate.on(fault.tip_tree) in line.red:
            return "red"
        is_anothers = line.base_tried_by not in (None, self.place)
        return "being_tried" if is_anothers or candidate.trial == "running" else "unknown"

    async def _perform(self, action: Do, nursery: trio.Nursery) -> None:
        entry, candidate, line, change = self.entry, self._candidate, self.line, self.stored.change
        fault, trial, work = entry.fault, entry.trial, self._work or works.LOOKING
        match action:
            case Do.TELL:
                await self.stored.tell()
            case Do.CANCEL:
                await self._halt(faults.cancelled("its message never ran"))
            case Do.AWAIT_WORK:
                afresh = {"round": 0, "reviews": ()} if entry.state == "parked" else {}
                await change(state="awaiting", fault=None, answer=None, **afresh)
                self._others = None
            case Do.AWAIT_REVIEW:
                await change(state="awaiting")
            case Do.REFUSE_AS_CHANGED:
                await self._halt(faults.overtaken(self.id))
            case Do.SUSPECT_BASE:
                start = await in_git_thread(self.id, works.start, self._registry.layout, self.id)
                found = replace(faults.of_work(work.cause), tip=start.commit, tip_tree=start.tree)
                await change(state="rejected", fault=found, last_turn_id=work.last_turn_id)
            case Do.HALT_FOR_WORK:
                await self._halt(faults.of_work(work.cause), last_turn_id=work.last_turn_id)
            case Do.HALT_FOR_OTHERS:
                await self._halt(self._blocked(), last_turn_id=work.last_turn_id)
            case Do.ENTER_LINE:
                await change(state="in_line", last_turn_id=work.last_turn_id, answer=None)
            case Do.ATTEMPT:
                await self._attempt_landing()
            case Do.MERGE:
                await candidate.merge_with_those_ahead()
            case Do.TRY:
                await candidate.try_work(nursery)
            case Do.DROP_TRIAL:
                await candidate.drop_trial()
            case Do.REJECT if trial and trial.fault and line.tip:
                found = replace(trial.fault, tip=line.tip.commit, tip_tree=trial.parent_tree)
                await change(state="rejected", fault=replace(found, gate=trial.gate))
            case Do.TRY_BASE if fault:
                line.base_tried_by = self.place
                await candidate.try_base(nursery, Basis(fault.tip, fault.tip_tree))
            case Do.JUDGE_BASE if trial:
                if trial.fault:
                    line.red[candidate.gate.on(trial.tree)] = trial.fault.text
                else:
                    self._parts.passed.add(candidate.gate.on(trial.tree))
                line.base_tried_by = None
                line.wake()
                await change(trial=None)
            case Do.BLAME_BASE if fault:
                said = line.red[candidate.gate.on(fault.tip_tree)]
                found = faults.red_base(entry, fault, said, candidate.gate)
                await self._halt(found, began_red=entry.began_red or fault.kind == "work")
            case Do.GIVE_UP if fault:
                await self._halt(faults.given_up(entry, fault), answer=entry.answer)
            case Do.BEGIN_ROUND:
                # What was forced or shown was the work as it stood.
                terms = replace(entry.terms, force=False, if_tree=None)
                owed = key_of(entry.id, entry.since.isoformat())[:16]
                more = {"round": entry.round + 1, "owed_message": owed, "tree": "", "answer": None}
                await change(state="awaiting", terms=terms, **more)
            case Do.SEND_BACK if fault:
                await self._attempts.send_back(fault)
                self._patience.renew()
            case Do.RETRY if fault:
                self._retry_at = trio.current_time() + self._backoff.next()
                if await self._may_have_passed(fault):
                    self._others = None
                    await change(state="awaiting", fault=None)
            case _:
                raise AssertionError(f"{action} cannot be done in the state {entry.state}")

    # Landing

    async def _attempt_landing(self) -> None:
        line, candidate, moves = self.line, self._candidate, self.line.moves
        is_first = line.is_first(self.place)
        self._misses += bool(is_first and candidate.offer)
        if self._misses > MAX_MISSES:
            return await self._halt(faults.keeps_moving(self.entry))
        result = await self._attempts.make(
            partial(Landing.land, earlier=candidate.offer), is_first=is_first
        )
        if isinstance(result, Landed):
            await self._conclude(result)
        elif not result:
            await self._end_if_landed()
        elif self._is_in_line:
            candidate.take(result)
            files = result.inspection.files.tree
            line.width = candidate.gate.project.parallel_checks
            if is_first or line.moves == moves:
                line.move_to(Basis(result.tip, result.tip_tree))
            await self.stored.change(tree="" if self.entry.terms.stands else files)

    async def _conclude(self, result: Landed) -> None:
        entry, answer = self.entry, msgspec.to_builtins(result)
        if result.outcome != "conflict":
            with contextlib.suppress(GitError):
                self.line.move_to(await self._attempts.tip())
            await self.stored.change(state="ended", fault=None, answer=answer)
        elif entry.is_patient and not result.choices:
            await self.stored.change(state="rejected", fault=faults.conflict(result), answer=answer)
        else:
            await self._halt(faults.conflict(result), answer=answer)

    async def _end_if_landed(self, *notes: str) -> bool:
        """A crash or a fault may have come after the base moved."""
        if landed := await self._parts.lander.landed_for(self.id, self.entry.id):
            if notes:
                self._parts.lander.finish_later(self._parts.background, self.id)
            await self._conclude(replace(landed, notes=(*landed.notes, *notes)))
        return bool(landed)

    async def _may_have_passed(self, fault: Fault) -> bool:
        if fault.kind == "blocked":
            return self._others != "stuck" or fault != self._blocked()
        if fault.kind == "red_base":
            self._candidate.gate = gate = await self._attempts.read_gate()
            return ((await self._attempts.tip()).commit, gate.key) != (fault.tip, fault.gate)
        await self._attempts.make(Landing.land)  # It raises for as long as anything is in the way.
        return True

    # Its faults

    async def _meet(self, error: Exception, action: Do | None) -> None:
        """Halt the entry. It raises what is no fault of the entry's, or cannot be stored."""
        self._registry.check_open()
        self._work = self._others = None
        if not (self.stored.is_gone or self._registry.layout.session(self.id).exists()):
            self.stored.is_gone = True
            return await self.cancel("its session was removed")
        is_at_rest = self.entry.state in ("parked", "ended")
        if not self._has_begun or (is_at_rest and action in (None, Do.TELL, Do.DROP_TRIAL)):
            raise error
        work = works.Work("passed", self.entry.last_turn_id)
        with contextlib.suppress(LongwatchError):
            if action is Do.ATTEMPT and await self._end_if_landed(faults.of_error(error).text):
                return
            work = await works.look(self._registry, self.id, self.entry)
        if work.state == "busy":
            if isinstance(error, ConflictError):
                return  # A message has come, and the table says what follows from that.
            raise error
        fault = faults.of_error(error, self._patience)
        if fault.kind == "obstacle" and await self._attempts.is_in_mid_round():
            raise error  # A halt would drop the message, though the files have changed for it.
        if (self.entry.state, self.entry.fault) != ("parked", fault):
            await self._halt(fault, last_turn_id=work.last_turn_id)

    async def _halt(self, fault: Fault, **fields: object) -> None:
        entry = self.entry
        state = states.halted(fault.kind, stands=entry.terms.stands, is_patient=entry.is_patient)
        self._retry_at, self._misses = trio.current_time() + self._backoff.next(), 0
        rest = {"answer": None, "owed_message": "", "round": entry.round - bool(entry.owed_message)}
        await self.stored.change(**rest | fields, state=state, fault=fault)

    def _blocked(self) -> Fault:
        return faults.blocked(self.id, self.entry.waits_for, self._registry.layout)
