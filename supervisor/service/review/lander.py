"""Lands a session's work, hands a conflict to its agent, and finishes what a crash cut off."""

import contextlib
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Repair, catalog
from longwatch.store.catalog import Worktree
from longwatch.store.record_file import RecordFile
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.queue_entries import Terms

from ...background.loops import Background
from ...errors import ConflictError, DamagedError, InTheWayError, LongwatchError, MissingError
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...workspaces import byproducts, landable
from ...workspaces.git import Git, GitError
from ...workspaces.landing_steps import Landing, Offer, Wish
from ...workspaces.landing_terms import Landed as Landed
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import explained, using
from ..sessions import guests, unlanded
from . import land_targets, land_wishes, prompts
from .land_wishes import LandRequest as LandRequest

Send = Callable[[str, schemas.NewMessage], Awaitable[object]]
Step = Callable[[Landing, Wish], Landed | Offer | Intent]


class Task(NamedTuple):
    """What the merge queue wants done with a session's files."""

    step: Step
    make_wish: Callable[[], Wish]  # It blocks, and is called once the files are held.
    host_id: str
    round_id: str
    check: Callable[[], None]  # It raises if the work is no longer wanted.
    moves_base: bool


class Lander:
    """Owns a lock for each repository, so that its sessions land one after another."""

    def __init__(self, registry: Registry, send: Send) -> None:
        self._registry, self._layout, self._send = registry, registry.layout, send
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._asking = weakref.WeakKeyDictionary[Session, trio.Lock]()

    async def step_for_pull(
        self, session_id: str, step: Step, terms: Terms, round_id: str = ""
    ) -> Landed:
        """A pull request moves no base here, so it needs no queue."""
        async with self._asked(session_id) as session:
            await self._catch_up(session)
            wish = partial(land_wishes.wish, self._registry.config, session_id, terms, "")
            result = await self._attempt(session, step, wish, round_id=round_id, moves_base=False)
        assert isinstance(result, Landed)
        return result

    async def refuse_if_busy(self, session_id: str) -> None:
        """It also refuses one that has no worktree, or a damaged record of a landing."""
        async with self._asked(session_id) as session, session.holding_files():
            pass

    async def attempt(self, session_id: str, task: Task) -> Landed | Offer:
        """For the merge queue. It can be cancelled only while it waits for a session."""
        async with self._asked(session_id) as session:
            result = await self._catch_up(session)
            if result and result.outcome == "resolving":
                return result
            return await self._attempt(session, *task)

    async def landed_for(self, session_id: str, entry_id: str) -> Landed | None:
        """How this entry has landed, if it has. The worktree may still have to follow."""
        where = self._layout, session_id
        with using(self._registry, session_id) as session:
            async with self._asking.setdefault(session, trio.Lock()):
                await self._set_damage_aside(session_id)
                known = await to_thread.run_sync(landings.read_landings, *where)
                intent = await self._settle(session_id) or known.landed
        return _landed(intent) if intent and intent.entry_id == entry_id else None

    @contextlib.asynccontextmanager
    async def _asked(self, session_id: str) -> AsyncIterator[Session]:
        with using(self._registry, session_id) as session:
            # A repeat may come while the hooks of the first request still run.
            async with self._asking.setdefault(session, trio.Lock()):
                if damage := await self._set_damage_aside(session_id):
                    raise DamagedError(f"nothing was landed, since {damage}")
                yield session

    async def _catch_up(self, session: Session) -> Landed | None:
        async with session.holding_files():  # A refusal need not wait for another session.
            pass
        return await self._resume(session)

    async def _attempt(
        self,
        session: Session,
        step: Step,
        make_wish: Callable[[], Wish],
        host_id: str = "",
        round_id: str = "",
        check: Callable[[], None] | None = None,
        moves_base: bool = True,
    ) -> Landed | Offer:
        # A host's files are the base, and are known only while it is idle.
        moves_base = moves_base or bool(host_id)
        async with self._holding(session, host_id) if moves_base else session.holding_files():
            with trio.CancelScope(shield=True):  # Each run of git has a time limit.
                running = []
                for session_id in filter(None, (session.id, host_id * moves_base)):
                    try:
                        await guests.refuse_if_any_is_busy(self._registry, session_id)
                    except ConflictError as error:
                        raise InTheWayError(str(error)) from None
                    running += await guests.background(self._registry, session_id)
                await session.renew_walls()
                wish = (await to_thread.run_sync(make_wish))._replace(running=running, host=host_id)
                worktree, check = (
                    await self._worktree(session.id),
                    check or self._registry.check_open,
                )
                landing = Landing(self._layout, session.id, worktree, check, round_id)
                result = await self._take(session, landing, step, wish)
        return result

    @contextlib.asynccontextmanager
    async def _holding(self, session: Session, host_id: str) -> AsyncIterator[None]:
        worktree = await self._worktree(session.id)
        files = land_targets.holding(self._registry, session, host_id)
        async with files, self._turn_in(session.id, worktree):
            yield

    async def recover(self, background: Background) -> None:
        """At boot, finish or take back each landing that was cut off."""
        for session_id in await to_thread.run_sync(landings.sessions_to_recover, self._layout):
            self.finish_later(background, session_id)

    def finish_later(self, background: Background, session_id: str) -> None:
        background.start("landing", partial(self._recover, session_id), subject=session_id)

    async def _recover(self, session_id: str) -> None:
        """A queued message may have begun first, and this then fails until its turn has ended."""
        with contextlib.suppress(MissingError), using(self._registry, session_id) as session:
            async with self._asking.setdefault(session, trio.Lock()):
                await self._set_damage_aside(session_id)
                await self._resume(session)

    async def _set_damage_aside(self, session_id: str) -> str:
        """It reports each damaged record, and returns what it said."""
        layout, repairs = self._layout, list[Repair]()

        async def is_damaged(kind: RecordFile[Any], path: Path) -> bool:
            before = len(repairs)
            await to_thread.run_sync(kind.recover, path, repairs.append, session_id)
            return len(repairs) > before

        try:
            await is_damaged(landings.INTENT, layout.landing_intent(session_id))
            if await is_damaged(landings.LANDINGS, layout.landings(session_id)):
                await in_git_thread(session_id, (await self._landing(session_id)).trust_branch)
            await is_damaged(landings.COPIES, layout.copies(session_id))
        finally:
            for repair in repairs:
                self._registry.news.repaired(repair)
        return "\n".join(f"{repair.fault}; {repair.action}" for repair in repairs)

    @contextlib.asynccontextmanager
    async def _turn_in(self, session_id: str, worktree: Worktree) -> AsyncIterator[None]:
        repository = Git(worktree.repository)
        common = await in_git_thread(session_id, landable.common_directory, repository)
        async with self._locks[common]:
            self._registry.check_open()
            yield

    async def _take(
        self, session: Session, landing: Landing, step: Step, wish: Wish
    ) -> Landed | Offer:
        try:
            result = await in_git_thread(session.id, step, landing, wish)
        except (LongwatchError, OSError):
            if intent := await to_thread.run_sync(landings.read_intent, self._layout, session.id):
                left = await in_git_thread(session.id, landing.settle, intent)
                with contextlib.suppress(LongwatchError):
                    if left:
                        await self._finish(session, landing, left)
                    else:
                        await session.record_files()  # A hook may have rewritten some.
            raise
        if isinstance(result, Intent):
            return await self._finish(session, landing, result)
        await to_thread.run_sync(landings.clear_intent, self._layout, session.id)
        if isinstance(result, Landed) and result.outcome == "pushed":
            await session.record_files()
        return result

    async def _resume(self, session: Session) -> Landed | None:
        """Take back or finish the landing that was cut off, if there is one."""
        if not (intent := await self._settle(session.id)):
            return None
        landing = await self._landing(session.id)
        async with self._holding(session, intent.host):
            with trio.CancelScope(shield=True):
                result = await self._finish(session, landing, intent)
        actions = {
            "land": f"finished it, as {intent.commit[:12]} on {intent.branch}",
            "resolve": "handed its conflict to the agent",
            "pull_request": "committed the work, which has yet to be pushed",
        }
        self._report(session.id, actions[intent.kind])
        return result

    async def _settle(self, session_id: str) -> Intent | None:
        """It returns the landing that was cut off, unless that could be taken back."""
        if not (cut := await to_thread.run_sync(landings.read_intent, self._layout, session_id)):
            return None
        landing, worktree = await self._landing(session_id), await self._worktree(session_id)
        async with self._turn_in(session_id, worktree):  # The user's checkout waits for no turn.
            intent = await in_git_thread(session_id, landing.settle, cut)
        if not intent:
            self._report(session_id, f"left {cut.branch} as it was")
        return intent

    async def _finish(self, session: Session, landing: Landing, intent: Intent) -> Landed:
        """Each part is safe to repeat, and the intent goes last."""
        try:
            with explained():
                await in_git_thread(session.id, landing.follow, intent)
                return await self._tell(session, intent)
        except MissingError:
            raise
        except LongwatchError as error:
            done = f"the work has landed on {intent.branch}, but " * (intent.kind == "land")
            # The finer kinds of conflict would say that nothing has changed.
            is_finer = isinstance(error, ConflictError) and not isinstance(error, GitError)
            kind = ConflictError if is_finer else type(error)
            raise kind(
                f"{done}the worktree is not up to date: {error}; land again to finish"
            ) from None

    async def _tell(self, session: Session, intent: Intent) -> Landed:
        if intent.kind != "pull_request":
            await session.change(lambda meta, _: _based_on(meta, intent))
        await session.record_files()
        known = await to_thread.run_sync(landings.read_landings, self._layout, session.id)
        saved = await to_thread.run_sync(byproducts.saved, self._layout, session.id, intent.id)
        result = Landed(outcome="nothing", branch=intent.branch, notes=(*intent.notes, *saved))
        if intent.kind == "land":
            known = replace(known, landed=intent, handed_over=None, of_others="")
            result = replace(_landed(intent), notes=result.notes)
            await land_targets.tell(self._registry, session.id, intent)
            await session.announce("landed", _landed_notice(intent), unlanded.notice_id(intent))
        elif intent.kind == "resolve":
            known = replace(known, handed_over=intent)
            if intent.is_of_others:
                known = replace(known, pushed=intent.tip, of_others=intent.tip)
            result = replace(
                result, outcome="resolving", conflicts=intent.conflicts, message_id=intent.id
            )
        if intent.kind == "resolve" and not intent.is_a_round:
            # The merged files are new, so the work's check must pass on them too.
            check = await to_thread.run_sync(land_wishes.last_check, self._layout, session.id)
            text, source = prompts.of_conflict(intent), prompts.SOURCE
            await self._send(
                session.id, schemas.NewMessage(text=text, id=intent.id, source=source, until=check)
            )
        await to_thread.run_sync(landings.write_landings, self._layout, session.id, known)
        await to_thread.run_sync(landings.clear_intent, self._layout, session.id)
        return result

    async def _worktree(self, session_id: str) -> Worktree:
        meta = await to_thread.run_sync(catalog.read_meta, self._layout, session_id)
        if not meta.worktree:
            raise MissingError(f"session {session_id} has no worktree")
        return meta.worktree

    async def _landing(self, session_id: str) -> Landing:
        worktree = await self._worktree(session_id)
        return Landing(self._layout, session_id, worktree, self._registry.check_open)

    def _report(self, session_id: str, action: str) -> None:
        self._registry.news.repaired(Repair(session_id, "a landing was cut off", action))


def _based_on(meta: catalog.Meta, intent: Intent) -> catalog.Meta:
    """The commit before the landing is recorded, so work that is taken off the base shows again."""
    assert meta.worktree
    ref, commit = intent.base or (f"refs/heads/{intent.branch}", intent.tip)
    return replace(meta, worktree=replace(meta.worktree, base=ref, base_commit=commit))


def _landed(intent: Intent) -> Landed:
    facts = {"commit": intent.commit, "changes": intent.changes, "notes": intent.notes}
    return replace(Landed(outcome="landed", branch=intent.branch), **facts)


def _landed_notice(intent: Intent) -> str:
    return (
        f"The work so far has landed on {intent.branch} as {intent.commit[:12]} "
        f"({intent.changes}). The worktree is now at that commit."
    )
