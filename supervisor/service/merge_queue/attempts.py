"""What an entry asks of its session's files and of its agent."""

import contextlib
from collections.abc import Callable
from functools import partial

import trio

from longwatch.store import reviews
from longwatch.store.journal import key_of
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Fault

from ...errors import ConflictError, InTheWayError
from ...workspaces.git import Git
from ...workspaces.landing_steps import Landing, Offer
from ...workspaces.landing_terms import Landed, Wish
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import in_thread
from ..review import approvals, land_wishes, prompts
from ..review.lander import Step, Task
from ..review.reviews import ReviewRequest
from ..sessions import guests
from . import gates, works
from .candidate import Candidate
from .line import Basis
from .parts import Parts
from .stored_entry import StoredEntry


class _OvertakenError(Exception):
    """The session has had another turn while the attempt waited."""


class _UnreviewedError(ConflictError):
    """Its arguments are the id of the review that the files are owed, and its provider."""


class Attempts:
    """Owns an entry's wait for its session. It calls `look_again` when that has changed."""

    def __init__(
        self,
        parts: Parts,
        session_id: str,
        stored: StoredEntry,
        candidate: Candidate,
        look_again: Callable[[], None],
    ) -> None:
        self._parts, self._registry, self._id = parts, parts.registry, session_id
        self._stored, self._candidate, self._look_again = stored, candidate, look_again
        self._waiting = trio.CancelScope()

    def stop_waiting(self) -> None:
        self._waiting.cancel()

    async def make(self, step: Step, *, is_first: bool = False) -> Landed | Offer | None:
        """It is None if the entry was cancelled or overtaken meanwhile, or awaits a review."""
        entry, candidate, config = self._stored.entry, self._candidate, self._registry.config
        gate = candidate.gate = await self.read_gate()
        if entry.terms.stands and (running := await guests.background(self._registry, self._id)):
            raise InTheWayError(f"{running[0]}; `longwatch stop {self._id} --all` ends it")
        trial = entry.trial if candidate.trial == "passed" else None

        def await_review(tree: str) -> None:
            """An entry asks once about the same files, and then goes by what came of that."""
            review_id = key_of(entry.id, entry.last_turn_id, tree)[:16]
            provider = approvals.is_owed(config, self._id, tree)
            may_ask = review_id in entry.reviews or len(entry.reviews) < max(1, entry.terms.rounds)
            if (
                provider
                and may_ask
                and not reviews.find(self._registry.layout, self._id, review_id)
            ):
                raise _UnreviewedError(review_id, provider)

        def make_wish() -> Wish:
            failed = land_wishes.failed_check(self._registry.layout, self._id)
            excused = land_wishes.excused_check(
                failed, gate.project.check, began_red=entry.began_red
            )
            wish = land_wishes.wish(
                config, self._id, entry.terms, entry.branch, excused, gate.command
            )
            if entry.state == "in_line" and wish.last_turn_id != entry.last_turn_id:
                raise _OvertakenError
            return wish._replace(
                if_tree=entry.tree or wish.if_tree,
                entry_id=entry.id,
                is_first=is_first,
                gate=gate.command,
                is_projects_gate=bool(gate.project.check),
                has_passed=candidate.has_passed_in_a_trial,
                await_review=await_review,
                trial=trial,
            )

        task = Task(step, make_wish, entry.host, entry.owed_message, self._check_wanted, is_first)
        with trio.CancelScope() as self._waiting:
            may_wait = is_first or entry.host
            async with contextlib.nullcontext() if may_wait else self._parts.inspections:
                self._check_wanted()
                try:
                    return await self._parts.lander.attempt(self._id, task)
                except _OvertakenError:
                    self._look_again()
                except _UnreviewedError as owed:
                    review_id, provider = owed.args
                    wanted = ReviewRequest(id=review_id, provider=provider, fix=entry.terms.stands)
                    await self._stored.change(
                        reviews=tuple(dict.fromkeys((*entry.reviews, review_id)))
                    )
                    self._check_wanted()
                    await self._parts.reviews.start(self._id, wanted)
                    self._look_again()
        return None

    def _check_wanted(self) -> None:
        self._registry.check_open()
        if not self._stored.entry.is_open:
            raise ConflictError("the landing was cancelled")

    async def send_back(self, fault: Fault) -> None:
        layout, message_id = self._registry.layout, self._stored.entry.owed_message
        if not await works.is_accepted(self._registry, self._id, message_id):
            known = await in_thread(landings.read_landings, layout, self._id)
            if not (known.handed_over and known.handed_over.id == message_id):
                await self.make(Landing.take_in_base)
                known = await in_thread(landings.read_landings, layout, self._id)
            if not (self._stored.entry.is_open and known.handed_over):
                return
            # The gate runs when it is back in the line, but another check of its own would not.
            own = await in_thread(land_wishes.last_check, layout, self._id)
            own = own if own and own.command not in (None, self._candidate.gate.command) else None
            text, source = prompts.of_round(known.handed_over, fault), prompts.SOURCE
            message = schemas.NewMessage(
                text=text, id=message_id, source=source, until=own, no_check=not own
            )
            await self._parts.send(self._id, message)
        self._look_again()
        await self._stored.change(owed_message="")

    async def is_in_mid_round(self) -> bool:
        """Whether the base is being merged, or has been, for a message that is still owed."""
        if not (message_id := self._stored.entry.owed_message):
            return False
        where = self._registry.layout, self._id
        cut_off = await in_thread(landings.read_intent, *where)
        known = await in_thread(landings.read_landings, *where)
        return any(each and each.id == message_id for each in (cut_off, known.handed_over))

    async def read_gate(self) -> gates.Gate:
        read = partial(gates.gate_of, is_forced=self._stored.entry.terms.force)
        return await in_thread(read, self._registry.config, self._id)

    async def tip(self) -> Basis:
        ref, git = f"refs/heads/{self._stored.entry.branch}", Git(self._stored.entry.repository)
        [commit] = await in_git_thread(self._id, git.resolve, ref)
        return Basis(commit, *await in_git_thread(self._id, git.resolve, f"{commit}^{{tree}}"))
