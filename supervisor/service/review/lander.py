"""Lands a session's work, hands a conflict to its agent, and finishes what a crash cut off."""

import contextlib
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Repair, catalog
from longwatch.store.catalog import Worktree
from longwatch.store.record_file import RecordFile
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent

from ...background.loops import Background
from ...errors import ConflictError, DamagedError, LongwatchError, MissingError
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...workspaces import byproducts, landable, tree_merges
from ...workspaces.git import Git
from ...workspaces.landing_steps import Landing, Wish
from ...workspaces.landing_terms import Landed as Landed
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import explained, using
from ..sessions import guests
from . import land_targets, land_wishes
from .land_wishes import LandRequest as LandRequest

MAX_FILES_IN_PROMPT = 200

Send = Callable[[str, schemas.NewMessage], Awaitable[object]]


class Lander:
    """Owns a lock for each repository, so that its sessions land one after another."""

    def __init__(self, registry: Registry, send: Send) -> None:
        self._registry, self._layout, self._send = registry, registry.layout, send
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._asking = weakref.WeakKeyDictionary[Session, trio.Lock]()

    async def land(self, session_id: str, request: LandRequest) -> Landed:
        land_wishes.check(request)
        with using(self._registry, session_id) as session:
            # A repeat may come while the hooks of the first request still run.
            async with self._asking.setdefault(session, trio.Lock()):
                if damage := await self._set_damage_aside(session_id):
                    raise DamagedError(f"nothing was landed, since {damage}")
                known = await to_thread.run_sync(landings.read_landings, self._layout, session_id)
                if request.id and request.id == known.request_id:
                    return msgspec.convert(known.answer, Landed)
                async with session.holding_files():  # A refusal need not wait for another session.
                    pass
                result = await self._resume(session)
                if not result or result.outcome != "resolving":
                    result = await self._land(session, request)
                if request.id and result.outcome in ("landed", "resolving", "pushed"):
                    await to_thread.run_sync(self._keep_answer, session.id, request.id, result)
                return result

    async def _land(self, session: Session, request: LandRequest) -> Landed:
        worktree, host_id = await self._worktree(session.id), ""
        if not request.pr:
            place = (self._layout, worktree, request.onto or worktree.base)
            host_id = await in_git_thread(session.id, land_targets.owner_of, *place)
        async with self._holding(session, host_id):
            running = []
            for session_id in filter(None, (session.id, host_id)):
                await guests.refuse_if_any_is_busy(self._registry, session_id)
                running += await guests.background(self._registry, session_id)
            await session.renew_walls()
            config = self._registry.config
            wish = await to_thread.run_sync(land_wishes.wish, config, session.id, request)
            wish = wish._replace(running=running, host=host_id)
            return await self._attempt(session, wish, is_for_pull_request=request.pr)

    @contextlib.asynccontextmanager
    async def _holding(self, session: Session, host_id: str) -> AsyncIterator[None]:
        worktree = await self._worktree(session.id)
        files = land_targets.holding(self._registry, session, host_id)
        async with files, self._turn_in(session.id, worktree):
            yield

    def _keep_answer(self, session_id: str, request_id: str, result: Landed) -> None:
        """It blocks. The work has landed, so a full disk here is no reason to say otherwise."""
        with contextlib.suppress(OSError):
            answer = msgspec.to_builtins(result)
            landings.remember(self._layout, session_id, request_id=request_id, answer=answer)

    async def recover(self, background: Background) -> None:
        """At boot, finish or take back each landing that was cut off."""
        for session_id in await to_thread.run_sync(landings.sessions_to_recover, self._layout):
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

    async def _attempt(self, session: Session, wish: Wish, *, is_for_pull_request: bool) -> Landed:
        landing = await self._landing(session.id)
        how = landing.propose if is_for_pull_request else landing.land
        try:
            result = await in_git_thread(session.id, how, wish)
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
        if result.outcome == "pushed":
            await session.record_files()
            text = f"The work so far is committed, and is pushed to {result.pull_request}"
            await session.announce("landed", text, f"{land_wishes.PUSHED}{result.commit}")
        return result

    async def _resume(self, session: Session) -> Landed | None:
        """Take back or finish the landing that was cut off, if there is one."""
        if not (cut := await to_thread.run_sync(landings.read_intent, self._layout, session.id)):
            return None
        landing, worktree = await self._landing(session.id), await self._worktree(session.id)
        async with self._turn_in(session.id, worktree):  # The user's checkout waits for no turn.
            intent = await in_git_thread(session.id, landing.settle, cut)
        if not intent:
            self._report(session.id, f"left {cut.branch} as it was; land the session again")
            return None
        async with self._holding(session, intent.host):
            result = await self._finish(session, landing, intent)
        actions = {
            "land": f"finished it, as {intent.commit[:12]} on {intent.branch}",
            "resolve": "handed its conflict to the agent",
            "pull_request": "committed the work; land the session again to push it",
        }
        self._report(session.id, actions[intent.kind])
        return result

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
            kind = ConflictError if isinstance(error, ConflictError) else type(error)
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
            known = replace(known, landed=intent, handed_over=None)
            result = replace(result, outcome="landed", commit=intent.commit, changes=intent.changes)
            await land_targets.tell(self._registry, session.id, intent)
            await session.announce("landed", _landed_notice(intent), land_wishes.notice_id(intent))
        elif intent.kind == "resolve":
            known = replace(known, handed_over=intent)
            result = replace(
                result, outcome="resolving", conflicts=intent.conflicts, message_id=intent.id
            )
            # The merged files are new, so the work's check must pass on them too.
            check = await to_thread.run_sync(land_wishes.last_check, self._layout, session.id)
            text = _conflict_prompt(intent)
            await self._send(
                session.id, schemas.NewMessage(text=text, id=intent.id, source="land", until=check)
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
    worktree = replace(meta.worktree, base=f"refs/heads/{intent.branch}", base_commit=intent.tip)
    return replace(meta, worktree=worktree)


def _landed_notice(intent: Intent) -> str:
    return (
        f"The work so far has landed on {intent.branch} as {intent.commit[:12]} "
        f"({intent.changes}). The worktree is now at that commit."
    )


def _conflict_prompt(intent: Intent) -> str:
    names = [f"- {path}" for path in intent.conflicts[:MAX_FILES_IN_PROMPT]]
    if more := len(intent.conflicts) - len(names):
        names.append(f"- and {more:,} more")
    paragraphs = (
        f"Your work conflicts with newer commits on {intent.branch}. Those are now merged into "
        "your files, and these are left to resolve, named from the top of the repository:",
        "\n".join(names),
        intent.explanation,
        f'Conflict markers show your side as "{tree_merges.OUR_LABEL}", then the text that both '
        f"began from, and then the side of {intent.branch}. Edit each file so that it does what "
        "both sides meant, and remove every marker. A binary file has no markers, and is your "
        "version. A file that one side deleted has none either: keep it or delete it. The user "
        "then chooses a side for each file that has no markers, so say which you advise. Only edit "
        "files. There is no merge to finish in git, and nothing to commit.",
    )
    return "\n\n".join(filter(None, paragraphs))
