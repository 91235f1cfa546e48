"""Archives sessions, brings them back, and removes several at a time."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from trio import from_thread, to_thread

from longwatch.store import Layout, catalog, history
from longwatch.store.records import utc_now

from ..errors import BadRequestError, ConflictError, LongwatchError
from ..sessions.registry import Registry
from ..sessions.session import Session
from ..sessions.states import Phase
from ..workspaces import losses, removal, snapshots, worktrees
from . import guests, retention, schemas, summaries
from .access import explained, using

MAX_NAMED = 1000
ARCHIVED = "the session was archived"


class ArchiveRequest(schemas.Request, frozen=True, kw_only=True):
    force: bool = False  # Discard what a snapshot cannot hold.


class Archiving(Struct):
    session: schemas.SessionSummary
    changed: bool  # It is false if the session was like that already.
    detail: str = ""  # This says how a worktree came back.


class RemovalRequest(schemas.Request, frozen=True, kw_only=True):
    sessions: Annotated[tuple[str, ...], Meta(max_length=MAX_NAMED)] = ()
    older_than: Annotated[float, Meta(gt=0)] | None = None  # This is in seconds.
    force: bool = False
    dry_run: bool = False


class Removal(Struct):
    id: str
    outcome: Literal["removed", "would_remove", "in_use", "refused"]
    detail: str = ""  # This says why it was refused, or what of it was left.
    code: str = ""  # A refusal has the code of its error.


class Removals(Struct):
    results: list[Removal]


class _InUseError(ConflictError):
    pass


class Tidying:
    """Owns nothing. A session's files say how far an operation came, so each can be redone."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._layout = registry, registry.layout

    async def archive(self, session_id: str, request: ArchiveRequest) -> Archiving:
        with using(self._registry, session_id) as session, explained():
            meta, _ = await session.active_agent()
            if meta.worktree:
                async with session.holding_files(must_exist=False) as meta:
                    await guests.refuse_if_any_works(self._registry, session_id)
                    await self._free_worktree(session, meta, force=request.force)
                    # This comes last. Until then it is like a worktree that was deleted by hand.
                    await self._mark(session, archived=True)
            else:
                await session.hide(ARCHIVED)
            return await self._result(session, changed=not meta.archived)

    async def unarchive(self, session_id: str) -> Archiving:
        with using(self._registry, session_id) as session, explained():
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

    async def remove(self, request: RemovalRequest) -> Removals:
        """One refusal does not stop the rest."""
        if bool(request.sessions) == (request.older_than is not None):
            raise BadRequestError("give either `sessions` or `older_than`")
        names = [*dict.fromkeys(request.sessions)]
        if age := request.older_than:
            with explained():
                names = await to_thread.run_sync(_older_than, self._layout, age)
        return Removals([await self._remove_one(name, request) for name in names])

    async def _remove_one(self, session_id: str, request: RemovalRequest) -> Removal:
        try:
            with using(self._registry, session_id) as session, explained():
                refuse: Callable[[], None] | None = None
                if age := request.older_than:
                    refuse = partial(self._refuse_if_used, session, age)
                    await to_thread.run_sync(refuse)
                if not request.force:
                    await guests.refuse_if_any_works(self._registry, session_id)
                if request.dry_run:
                    await session.check_removable(force=request.force)
                    return Removal(session_id, "would_remove")
                remark = await session.remove(force=request.force, refuse=refuse)
                return Removal(session_id, "removed", remark)
        except _InUseError as error:
            return Removal(session_id, "in_use", str(error))
        except LongwatchError as error:
            return Removal(session_id, "refused", str(error), error.code)

    def _refuse_if_used(self, session: Session, age: float) -> None:
        live = from_thread.run_sync(session.snapshot)
        # The mark is there for any work or agent, also if the session cannot be opened.
        is_resting = live.phase is Phase.IDLE and live.state == "idle" and not live.background
        has_work = self._layout.unfinished_mark(session.id).exists() and not is_resting
        if has_work or not _is_older(self._layout, session.id, age):
            raise _InUseError(f"session {session.id} is in use")

    async def _free_worktree(self, session: Session, meta: catalog.Meta, *, force: bool) -> None:
        path = self._layout.worktree(session.id)
        worktree = await to_thread.run_sync(
            removal.reachable_worktree, self._layout, session.id, meta
        )
        has_files = not await to_thread.run_sync(worktrees.is_missing, path)
        has_files = has_files and worktree.stage != "checkout"

        def check() -> None:
            last = snapshots.take(self._layout, session.id, worktree)
            if loss := losses.of_directory(path, worktree, last):
                raise ConflictError(
                    f"session {session.id} has {loss}; an archive cannot keep that, "
                    "so deal with it first, or discard it with --force"
                )

        if has_files and not force:  # This comes first, so that a refusal disturbs no agent.
            await to_thread.run_sync(check)
        await session.end_idle_agent(ARCHIVED)
        if has_files:
            if not force:
                await to_thread.run_sync(check)  # Its background work can add no more now.
            await session.record_files()
        await to_thread.run_sync(removal.free, path, worktree)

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


def _older_than(layout: Layout, seconds: float) -> list[str]:
    return [name for name in layout.session_ids() if _is_older(layout, name, seconds)]


def _is_older(layout: Layout, session_id: str, seconds: float) -> bool:
    """The age is the one that `ls` shows. A damaged session has only the times of its files."""
    summary = summaries.stored_summary(layout, session_id)
    if summary and summary.last_active and not summary.error:
        return (utc_now() - summary.last_active).total_seconds() > seconds
    return retention.is_untouched(layout, session_id, seconds)
