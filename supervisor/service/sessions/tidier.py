"""Archives sessions, brings them back, and removes several at a time."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from trio import from_thread, to_thread

from longwatch.store import Layout, Repair, catalog, history, reviews, setbacks
from longwatch.store.errors import StoreError
from longwatch.store.records import SessionName, utc_now
from longwatch.store.worktrees.put_away import FILES

from ...errors import BadRequestError, ConflictError, LongwatchError
from ...policy.callers import Asker
from ...sessions import teardown
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...sessions.states import Phase
from ...wording.text import plural
from ...workspaces import archives, losses, registrations, removal, worktrees
from ...workspaces.git import GitError, shown
from ...workspaces.threads import in_git_thread
from ...workspaces.user_commands import UserCommands
from .. import schemas
from ..access import in_thread, using
from ..history.search import Search
from ..restraints import restraint_on
from . import creation, guests, summaries
from .remnants import Remnants
from .trash import Trash, TrashEntry, account, listed

MAX_NAMED = 1000
ARCHIVED = "the session was archived"


class ArchiveRequest(schemas.Request, frozen=True, kw_only=True):
    force: bool = False  # Go on despite work that runs or is held, a merge or a full trash.


class Archiving(Struct):
    session: schemas.SessionSummary
    changed: bool  # It is false if the session was like that already.
    detail: str = ""  # This says where a worktree's files went, or how they came back.
    trash: list[TrashEntry] = []


class RemovalRequest(schemas.Request, frozen=True, kw_only=True):
    sessions: Annotated[tuple[str, ...], Meta(max_length=MAX_NAMED)] = ()
    older_than: Annotated[float, Meta(gt=0)] | None = None  # This is in seconds.
    landed: bool = False  # All whose work has landed are meant.
    force: bool = False
    dry_run: bool = False


class Removal(Struct):
    id: SessionName
    outcome: Literal["removed", "would_remove", "in_use", "refused"]
    detail: str = ""  # This says why it was refused, or where what is left of it is.
    code: str = ""  # A refusal has the code of its error.
    trash: list[TrashEntry] = []
    cli_files: list[str] = []  # The agents' CLIs keep their own copies of the conversation here.


class Removals(Struct):
    results: list[Removal]


class _InUseError(ConflictError):
    pass


class Tidier:
    """Owns nothing. A session's files say how far an operation came, so each can be redone."""

    def __init__(self, registry: Registry, search: Search) -> None:
        self._registry, self._layout, self._search = registry, registry.layout, search
        self.trash = Trash(registry)

    async def archive(self, session_id: str, request: ArchiveRequest, asker: Asker) -> Archiving:
        with using(self._registry, session_id) as session:
            meta, _ = await session.active_agent()
            if not (request.force or meta.archived):
                await self._refuse_if_any_is_held(session)
            if not meta.worktree:
                if not request.force:
                    await self._refuse_if_unfinished(session)
                await session.hide(ARCHIVED)
                return await self._result(session, changed=not meta.archived)
            async with (
                self.trash.noting(session_id, is_shown=await self._is_a_person(asker)) as trashed,
                session.holding_files(must_exist=False) as meta,
            ):
                await guests.refuse_if_any_is_busy(self._registry, session_id)
                if not request.force:
                    await self._refuse_if_unfinished(session)
                failure = await self._put_away(session, meta, force=request.force)
                # This comes last. Until then it is like a worktree that was deleted by hand.
                await self._mark(session, archived=True)
            kept = "its worktree was gone, so only its last snapshot is kept"
            if await to_thread.run_sync(archives.has_files, self._layout, session_id):
                kept = f"its files are kept in {shown(self._layout.archive(session_id) / FILES)}"
            detail = _joined(kept, account("its ignored files are", trashed), failure)
            result = await self._result(session, changed=not meta.archived)
            return replace(result, detail=detail, trash=trashed)

    async def unarchive(self, session_id: str) -> Archiving:
        with using(self._registry, session_id) as session:
            meta, _ = await session.active_agent()
            changed, detail = meta.archived, ""
            if not meta.worktree:
                await self._mark(session, archived=False)
            elif changed := await to_thread.run_sync(
                worktrees.is_absent, self._layout, session_id, meta
            ):
                async with session.holding_files(must_exist=False):
                    await session.make_worktree()
                    detail = await to_thread.run_sync(_worktree_notice, self._layout, session_id)
            return replace(await self._result(session, changed=changed), detail=detail)

    async def remove(self, request: RemovalRequest, asker: Asker) -> Removals:
        """One refusal does not stop the rest."""
        if bool(request.sessions) == bool(request.older_than or request.landed):
            raise BadRequestError("give either `sessions`, or `older_than` or `landed`")
        names = [*dict.fromkeys(request.sessions)]
        if not names:
            names = await in_thread(_all_that_are_meant, self._layout, request)
        is_shown = await self._is_a_person(asker)
        results = [await self._remove_one(name, request, is_shown) for name in names]
        await self._search.catch_up()
        return Removals(results)

    async def delete(
        self,
        session_id: str,
        *,
        force: bool = False,
        if_unused: bool = False,
        refuse: Callable[[], None] | None = None,
    ) -> None:
        """Remove one for a caller that shows nobody its files. `refuse` is asked last."""
        if if_unused:
            refuse = partial(creation.refuse_if_used, self._layout, session_id)
        with using(self._registry, session_id) as session:
            await self._remove(session, force=force, refuse=refuse, is_shown=False)
        await self._search.catch_up()

    async def _remove(
        self, session: Session, *, force: bool, refuse: Callable[[], None] | None, is_shown: bool
    ) -> Removal:
        if not force:
            await self._check_removal(session)

        def tear_down() -> str:
            registry = self._registry
            failure = teardown.run_before_removal(registry.config, session.id, registry.check_open)
            if failure and not is_shown:
                registry.news.repaired(Repair(session.id, failure, "removed the session anyway"))
            return failure

        remnants = await to_thread.run_sync(Remnants(self._registry.config, session.id).read)
        reviewers = await to_thread.run_sync(reviews.reviewers, self._layout, session.id)
        async with self.trash.noting(session.id, is_shown=is_shown) as trashed:
            remark = await session.remove(force=force, refuse=refuse, tear_down=tear_down)
            await self._end_guests(session.id)
        for name in reviewers:  # They were given its task and its diff.
            with contextlib.suppress(LongwatchError), using(self._registry, name) as reviewer:
                await reviewer.remove(force=True)
        await to_thread.run_sync(remnants.erase_from_chat_history)
        theirs = await to_thread.run_sync(remnants.cli_files)
        copy = "the CLI may keep its own copy of the conversation" * remnants.had_conversation
        if theirs:
            copy = f"the CLI keeps its own copy of the conversation in {', '.join(theirs)}"
        detail = _joined(account("its files are", trashed), remark, copy)
        return Removal(session.id, "removed", detail, trash=trashed, cli_files=theirs)

    async def _check_removal(self, session: Session) -> None:
        await self._refuse_if_any_is_held(session)
        await self._refuse_if_unfinished(session)
        await guests.refuse_if_any_is_busy(self._registry, session.id)
        if await to_thread.run_sync(removal.files_of, self._layout, session.id):
            await self.trash.check_room()

    async def _refuse_if_any_is_held(self, session: Session) -> None:
        """Only a session with a setback is opened for this, and a damaged one can still go."""
        with contextlib.suppress(LongwatchError, StoreError, OSError):
            if await to_thread.run_sync(setbacks.stored, self._layout, session.id):
                await session.open()
        if held := session.snapshot().held:
            raise ConflictError(
                f"session {session.id} has {plural(held, 'message')} held behind work that went "
                f"wrong; `longwatch show {session.id}` lists what waits, and --force passes over it"
            )

    async def _refuse_if_unfinished(self, session: Session) -> None:
        for session_id in (session.id, *await self._guests(session.id)):
            with self._registry.use(session_id) as each:
                while each.snapshot().phase is Phase.REPLAYING:  # Its work is not known yet.
                    await each.changed()
        if running := await guests.background(self._registry, session.id):
            raise ConflictError(f"{running[0]}; wait for it, or end it with --force")

    async def _end_guests(self, host_id: str) -> None:
        """A process moves with its directory, so their agents would go on working in the trash."""
        for guest_id in await self._guests(host_id):
            with contextlib.suppress(LongwatchError), self._registry.use(guest_id) as guest:
                await guest.stop(f"the tidying of session {host_id}", everything=True)
                await guest.end_idle_agent("its directory was put away")

    async def _guests(self, host_id: str) -> list[str]:
        """The other sessions that have an agent in this one's worktree."""
        live = [k for k, seen in self._registry.snapshots().items() if seen.pid and k != host_id]
        return await to_thread.run_sync(
            lambda: [k for k in live if guests.is_guest(self._layout, k, host_id)]
        )

    async def _is_a_person(self, asker: Asker) -> bool:
        return not (await restraint_on(self._registry, asker)).who

    async def _remove_one(
        self, session_id: str, request: RemovalRequest, is_shown: bool
    ) -> Removal:
        try:
            with using(self._registry, session_id) as session:
                refuse: Callable[[], None] | None = None
                if not request.sessions:
                    refuse = partial(self._refuse_if_used, session, request)
                    await to_thread.run_sync(refuse)
                if not request.dry_run:
                    force = request.force
                    return await self._remove(
                        session, force=force, refuse=refuse, is_shown=is_shown
                    )
                if not request.force:
                    await self._check_removal(session)
                await session.check_removable(force=request.force)
                own = await in_git_thread(session_id, removal.only_here, self._layout, session_id)
                detail = f"the trash would have the only copy of {listed(own)}" if own else ""
                return Removal(session_id, "would_remove", detail)
        except _InUseError as error:
            return Removal(session_id, "in_use", str(error))
        except LongwatchError as error:
            return Removal(session_id, "refused", str(error), error.code)

    def _refuse_if_used(self, session: Session, request: RemovalRequest) -> None:
        live = from_thread.run_sync(session.snapshot)
        # The mark is there for any work or agent, also if the session cannot be opened.
        is_resting = live.phase is Phase.IDLE and live.state == "idle" and not live.background
        has_work = self._layout.unfinished_mark(session.id).exists() and not is_resting
        if has_work or not _is_meant(self._layout, session.id, request):
            raise _InUseError(f"session {session.id} is in use")

    async def _put_away(self, session: Session, meta: catalog.Meta, *, force: bool) -> str:
        """It returns what to say of a teardown that failed."""
        layout, path = self._layout, self._layout.worktree(session.id)
        run = partial(in_git_thread, session.id)
        worktree = await run(removal.reachable_worktree, layout, session.id, meta)
        has_files = worktree.stage != "checkout" and not await run(worktrees.is_missing, path)
        is_known = has_files and await run(registrations.is_of, worktree.repository, path)
        if has_files and not force:  # This comes first, so that a refusal disturbs no agent.
            if is_known and (loss := await run(losses.of_archiving, path, worktree)):
                raise ConflictError(
                    f"session {session.id} has {loss}; deal with that first, "
                    "or archive the files as they are with --force"
                )
            await self.trash.check_room()
        await session.end_idle_agent(ARCHIVED)
        await self._end_guests(session.id)
        unrecorded = "files that no snapshot holds"
        with contextlib.suppress(GitError):  # The archive itself needs no snapshot.
            if is_known and (last := (await session.record_files()).latest):
                unrecorded = await run(losses.beyond_snapshot, path, last)
        config, failure = self._registry.config, ""
        if await run(teardown.is_owed, config, session.id, meta):
            await session.change(lambda meta, _: teardown.not_set_up(meta))
            worktree, check = replace(worktree, stage="setup"), self._registry.check_open
            failure = await run(teardown.run_before_archiving, config, session.id, meta, check)
        await run(UserCommands.of_directory(path).end_leftovers)
        await run(archives.keep, layout, session.id, worktree, unrecorded)
        return failure

    async def _mark(self, session: Session, *, archived: bool) -> None:
        if (await session.active_agent())[0].archived != archived:
            await session.change(lambda meta, _: replace(meta, archived=archived))
            self._registry.news.changed(session.id)

    async def _result(self, session: Session, *, changed: bool) -> Archiving:
        summary = await to_thread.run_sync(summaries.stored_summary, self._layout, session.id)
        summary = summary or schemas.SessionSummary(id=session.id)
        summaries.add_live_state(summary, session.snapshot())
        return Archiving(summary, changed)


def _worktree_notice(layout: Layout, session_id: str) -> str:
    last = next(history.skim(layout, session_id), None)
    return last.record.text if last and last.record.notice == "worktree" else ""


def _all_that_are_meant(layout: Layout, request: RemovalRequest) -> list[str]:
    return [name for name in layout.session_ids() if _is_meant(layout, name, request)]


def _is_meant(layout: Layout, session_id: str, request: RemovalRequest) -> bool:
    if request.older_than and not _is_older(layout, session_id, request.older_than):
        return False
    if not request.landed:
        return True
    summary = summaries.stored_summary(layout, session_id)
    # Whoever archives a session means to keep it.
    return bool(summary and summary.stage == "landed" and not summary.archived)


def _is_older(layout: Layout, session_id: str, seconds: float) -> bool:
    """The age is the one that `ls` shows. A damaged session has only the times of its files."""
    summary = summaries.stored_summary(layout, session_id)
    if summary and summary.last_active and not summary.error:
        return (utc_now() - summary.last_active).total_seconds() > seconds
    return is_untouched(layout, session_id, seconds)


def is_untouched(layout: Layout, session_id: str, seconds: float) -> bool:
    # The inbox is left out, since merely opening an imported session makes one.
    paths = (layout.conversation(session_id), layout.meta(session_id))
    changed = max((path.stat().st_mtime for path in paths if path.exists()), default=math.inf)
    return time.time() - changed > seconds


def _joined(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))
