"""All of a session's work on its worktree: making it, recording its files, and putting them back.

git can be slow, so none of this holds the session's lock. It has a lock of its own, which is
always taken first. While that is held or upkeep is owed, the session starts no message or check.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import ConversationTurn, Repair, disk
from longwatch.store.catalog import Meta, Stage, Worktree
from longwatch.store.errors import StoreError
from longwatch.store.ledger import Ledger
from longwatch.store.runs import list_checks, list_setups
from longwatch.store.worktrees.snapshots import (
    Undo,
    Workspace,
    damage,
    read_workspace,
    write_workspace,
)

from ..config.keys import Project
from ..errors import ConflictError, LongwatchError
from ..workspaces import (
    archives,
    branches,
    freed_marks,
    recorder,
    removal,
    snapshots,
    store_limit,
    undo_steps,
    worktree_include,
    worktrees,
)
from ..workspaces.threads import in_git_thread
from . import command_files
from .faults import explain, is_of_the_disk
from .shared import Shared
from .states import FREE, Phase, WorktreeFacts
from .worktree_setup import WorktreeSetup

LEAVING_SECONDS = 3.0  # What is not recorded by then is left to the next daemon.
# A disk that is full for a while must not end the task. A checkout that is too large for it must.
DISK_WAITS = (1, 2, 5, 15, 30, 60, 60, 60, 60)
_FAILURES = (LongwatchError, StoreError, OSError)

T = TypeVar("T")
log = structlog.get_logger()


class WorktreeKeeper:
    """Owns the lock on one session's worktree, and the upkeep that runs in the background."""

    def __init__(
        self,
        session_id: str,
        shared: Shared,
        writing: Callable[[], AbstractAsyncContextManager[Ledger]],
        wake: Callable[[Exception | None], None],
    ) -> None:
        """`writing` takes the session's lock. `wake` is given any error that is a bug of ours."""
        self.activity: str | None = None  # This is what a message is waiting for.
        self._id, self._config, self._layout = session_id, shared.config, shared.layout
        self._news, self._nursery = shared.news, shared.nursery
        self._writing, self._wake = writing, wake
        self._lock = trio.Lock()
        self._upkeep: trio.CancelScope | None = None
        self._recorded_turn, self._has_open_undo = "", False
        self._message_waits, self._disk_waits = False, iter(DISK_WAITS)
        self._setup = WorktreeSetup(
            session_id, shared, writing, lambda: self._message_waits and not self._exclusions
        )
        # A turn waits for a look at the files, so that what a person did before is not the agent's.
        self._owes_look, self._has_looked = False, False
        self._checked_turn, self._turn_with_background_work = "", ""
        self._check_ended_ns: int | None = None  # An earlier daemon's check ended at this time.
        self._exclusions, self._has_recovered, self._has_left = 0, False, False

    async def recover(self, ledger: Ledger) -> None:
        """What is at work on the worktree knows better than the disk, unless it has just begun."""
        if ledger.meta.worktree and not (self.is_busy and self._has_recovered):
            await to_thread.run_sync(self._read_state)
            self._has_recovered = True

    def _read_state(self) -> None:
        where, cache = (self._layout, self._id), self._layout.index_cache(self._id)
        with contextlib.suppress(OSError):
            if any(name.startswith(".") for name in disk.list_names(cache)):
                snapshots.commands(*where).end_leftovers()  # A snapshot was cut off.
                disk.sweep(cache)
        # A record that is up to date is not written again, and its writer may have died unsynced.
        with contextlib.suppress(FileNotFoundError):
            disk.sync_directory(self._layout.workspace(self._id).parent)
        for repair in damage(*where):
            self._news.repaired(repair)
        workspace = read_workspace(*where)
        self._recorded_turn, self._checked_turn = workspace.turn_id, workspace.checked_id
        self._has_open_undo = bool(workspace.undo and not workspace.undo.is_done)
        self._setup.may_have_run = bool(list_setups(*where))
        self._check_ended_ns = command_files.ended_at(list_checks(*where))

    # For the reconciler, which holds the session's lock

    @property
    def is_busy(self) -> bool:
        return bool(self._upkeep or self._lock.locked())

    def is_behind(self, ledger: Ledger) -> bool:
        last = ledger.last_answer
        is_unrecorded = last is not None and last.id != self._recorded_turn
        is_owed = self._has_open_undo or self._has_unwanted_setup or self._has_new_check(ledger)
        return bool(ledger.meta.worktree) and (is_unrecorded or is_owed)

    @property
    def _has_unwanted_setup(self) -> bool:
        return self._setup.may_have_run and not self._message_waits

    def _has_new_check(self, ledger: Ledger) -> bool:
        last = ledger.last_answer
        is_new = last and last.checked_command and last.id != self._checked_turn
        return bool(is_new and ledger.owed_step != "command")

    def facts(
        self, ledger: Ledger, phase: Phase, *, message_waits: bool, is_held: bool
    ) -> WorktreeFacts:
        if not ledger.meta.worktree:
            return WorktreeFacts()
        self._message_waits = message_waits
        if not message_waits:
            self._setup.alarm.ring()
        if phase is Phase.BACKGROUND and ledger.unchecked:
            self._turn_with_background_work = ledger.unchecked.id
        is_unready = message_waits and self._is_unready(ledger.meta)
        must_wait = is_held or is_unready or ledger.unchecked or ledger.meta.handed_to
        is_next = message_waits and phase in FREE and not must_wait
        self._has_looked &= is_next
        self._owes_look = is_next and not self._has_looked
        return WorktreeFacts(
            is_busy=self.is_busy or self._has_left,
            is_behind=self.is_behind(ledger) or self._owes_look,
            is_unready=is_unready,
        )

    def _is_unready(self, meta: Meta) -> bool:
        has_stage = bool(meta.worktree and meta.worktree.stage)
        return has_stage or worktrees.is_absent(self._layout, self._id, meta)

    def start_catching_up(self) -> None:
        self._start(self._catch_up_and_look)

    def start_preparing(self) -> None:
        self._start(self._prepare)

    def _start(self, upkeep: Callable[[], Awaitable[None]]) -> None:
        scope = self._upkeep = trio.CancelScope()

        async def run() -> None:
            bug = None
            try:
                with scope:
                    async with self._lock:
                        await upkeep()
            except _FAILURES as error:  # What is still owed is on disk, and is tried again.
                log.warning("work on a worktree failed", session=self._id, error=str(error))
            except Exception as error:
                bug = error
            self._upkeep = self.activity = None
            self._wake(bug)

        self._nursery.start_soon(run)

    # For operations

    @contextlib.asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """A task that holds it already may enter again."""
        if self._lock.statistics().owner is trio.lowlevel.current_task():
            yield
            return
        try:
            async with self._lock:
                yield
        finally:
            self._wake(None)

    @contextlib.asynccontextmanager
    async def excluded(self) -> AsyncIterator[None]:
        """As `holding`, but a setup is ended and not waited for."""
        self._exclusions += 1
        self._setup.alarm.ring()
        try:
            async with self.holding():
                yield
        finally:
            self._exclusions -= 1

    async def leave(self, *, end_setup: bool) -> None:
        """The daemon is going. The last turn's files are recorded if that is quick."""
        self._has_left = True
        if self._upkeep and self.activity:
            self._upkeep.cancel()
        with contextlib.suppress(*_FAILURES), trio.move_on_after(LEAVING_SECONDS):
            async with self._lock:
                await self.catch_up()
        if self._upkeep:
            self._upkeep.cancel()
        if end_setup:
            with contextlib.suppress(OSError):
                await to_thread.run_sync(self._setup.remove_runs)

    def check_present(self, meta: Meta) -> None:
        if worktrees.is_absent(self._layout, self._id, meta):
            what = "is archived" if meta.archived else "has lost its worktree"
            advice = f"`longwatch unarchive {self._id}` brings it back"
            if not meta.archived and freed_marks.is_freed(self._layout, self._id):
                what = f"has no files just now: {freed_marks.CAUSE}"
                advice = (
                    f"its next message makes it again, and so does `longwatch unarchive {self._id}`"
                )
            raise ConflictError(f"session {self._id} {what}; {advice}")

    # The rest is called with the lock held.

    async def catch_up(self) -> None:
        await self._record_what_is_owed()
        await self._follow_rename()  # A confined agent's is known only once its turn is recorded.

    async def _follow_rename(self) -> None:
        async with self._writing() as ledger:
            meta = ledger.meta
        if meta.worktree and (now := await self._git(branches.followed, meta)) != meta.worktree:
            async with self._writing() as ledger:
                await to_thread.run_sync(ledger.save_meta, replace(ledger.meta, worktree=now))
            with contextlib.suppress(OSError):
                await to_thread.run_sync(disk.write_json, self._layout.worktree_copy(self._id), now)
            self._news.changed(self._id)

    async def _record_what_is_owed(self) -> None:
        async with self._writing() as ledger:
            meta, end, last = ledger.meta, ledger.view.end, ledger.last_answer
            has_new_check, has_open_turn = self._has_new_check(ledger), ledger.has_open_turn
        if self._has_open_undo:
            await self._resume_undo()
        if meta.worktree and self._has_unwanted_setup:
            await self._setup.clear(meta.worktree)
        if not meta.worktree or not last:
            return
        if is_unrecorded := last.id != self._recorded_turn:
            try:
                cause = await self._git(recorder.record_turns, meta, end)
            except (StoreError, OSError) as error:
                cause = str(explain(error))
            self._recorded_turn = last.id  # A failure must not hold up the next message.
            if cause:
                self._report_failure("the files of a turn", cause)
            self._news.changed(self._id)
            await self._keep_within_limit()
        if has_new_check:
            await self._record_check(meta, last, is_alone=not (is_unrecorded or has_open_turn))

    async def _catch_up_and_look(self) -> None:
        await self.catch_up()
        if self._owes_look:
            _, worktree = await self._meta()
            try:
                await self._git(recorder.record_start, worktree)
            except _FAILURES as error:
                self._report_failure("the files before a turn", _worded(error))
            self._has_looked = True
            self._news.changed(self._id)

    async def _record_check(self, meta: Meta, answer: ConversationTurn, *, is_alone: bool) -> None:
        """If anything else may have written files meanwhile, all of them count as work."""
        where, tree = (self._layout, self._id), ""
        is_alone &= answer.id != self._turn_with_background_work
        try:
            if not worktrees.is_absent(*where, meta):
                during = range(0)
                if is_alone:
                    find = command_files.time_of_check
                    during = await to_thread.run_sync(find, *where, answer, self._check_ended_ns)
                latest = (await self._git(recorder.record_command, meta.worktree, during)).latest
                tree = latest.tree if latest else ""
        except _FAILURES as error:
            self._report_failure("the files after a check", _worded(error))
        with contextlib.suppress(*_FAILURES):  # A failure must not hold up the next message.
            await to_thread.run_sync(recorder.note_checked, *where, answer.id, tree)
        self._checked_turn, self._check_ended_ns = answer.id, None
        self._news.changed(self._id)

    async def _keep_within_limit(self) -> None:
        try:
            if await self._git(store_limit.is_due):
                await self._git(store_limit.shrink)
        except _FAILURES as error:
            fault = f"its snapshots could not be packed: {_worded(error)}"
            self._news.repaired(Repair(self._id, fault, "it is tried again after the next turn"))

    def _report_failure(self, what: str, cause: str) -> None:
        fault = f"{what} could not be recorded: {cause}"
        self._news.repaired(Repair(self._id, fault, "went on without a snapshot"))

    async def record(self) -> Workspace:
        _, worktree = await self._meta()
        workspace = await in_git_thread(self._id, recorder.record, self._layout, self._id, worktree)
        self._news.changed(self._id)
        return workspace

    async def undo(self, wish: undo_steps.Wish, *, dry_run: bool) -> Undo:
        workspace = await self.record()
        last = workspace.undo
        if wish.request_id and last and last.request_id == wish.request_id and not last.has_failed:
            return last
        undo = await self._git(undo_steps.plan, workspace, wish)
        undo = replace(undo, request_id=wish.request_id)
        if dry_run:
            return undo
        if undo.replaced == undo.restored:
            if last and last.has_failed:  # The files are as wanted after all.
                await to_thread.run_sync(self._save_undo, replace(last, has_failed=False))
            return undo
        undo = await self._git(undo_steps.prepare, workspace, undo)
        async with self._writing() as ledger:
            await to_thread.run_sync(ledger.mark_unfinished)
        await to_thread.run_sync(self._save_undo, undo)
        self._has_open_undo = True
        if failure := await self._finish_undo(undo):
            raise ConflictError(failure)
        return undo

    async def _resume_undo(self) -> None:
        if undo := (await to_thread.run_sync(read_workspace, self._layout, self._id)).undo:
            await to_thread.run_sync(undo_steps.end_leftovers, undo)
            failure = await self._finish_undo(undo, was_cut_off=True)
            self._news.repaired(Repair(self._id, "an undo was cut off", failure or "finished it"))
        self._has_open_undo = False

    async def _finish_undo(self, undo: Undo, *, was_cut_off: bool = False) -> str:
        """It returns what went wrong, if anything did."""
        failure = note = ""
        try:
            if was_cut_off and (folder := await self._git(undo_steps.save_later_edits, undo)):
                note = f" It was cut off, and files that changed meanwhile were copied to {folder}."
            await self._git(undo_steps.carry_out, undo)
            await self.record()
        except _FAILURES as error:
            failure = (
                f"an undo failed, and may have changed some files: {_worded(error)}; "
                f"mend that, and run it again or take it back with `undo {self._id} --redo`."
            )
        text = failure[:1].upper() + failure[1:] or undo_steps.account(undo)
        async with self._writing() as ledger:
            await to_thread.run_sync(ledger.announce, "undo", text + note, undo.id)
            ended = replace(undo, is_done=True, has_failed=bool(failure))
            await to_thread.run_sync(self._save_undo, ended)
        self._has_open_undo = False
        return failure

    def _save_undo(self, undo: Undo) -> None:
        workspace = read_workspace(self._layout, self._id)
        write_workspace(self._layout, self._id, replace(workspace, undo=undo))

    async def check_out(self) -> None:
        """Make the worktree, unless it is there."""
        meta, worktree = await self._meta()
        if not worktrees.is_absent(self._layout, self._id, meta):
            return
        await self._git(removal.reachable_worktree, meta)
        await self._follow_rename()
        _, worktree = await self._meta()
        await self._enter("checkout")  # From here on, what is in the directory is only half made.
        await to_thread.run_sync(self._setup.remove_runs)
        is_guarded = bool(meta.confined and meta.confined.has_run)
        account = await self._git(worktrees.check_out, worktree, is_guarded)
        if account:
            async with self._writing() as ledger:
                await to_thread.run_sync(ledger.announce, "worktree", account)
        with contextlib.suppress(ConflictError):  # The first turn's record reports the cause.
            await self.record()
        project = self._project(meta)
        is_set_up = await self._git(archives.came_back_set_up)
        has_steps = (
            project.copy or project.setup or worktree_include.exists(Path(worktree.repository))
        )
        await self._enter("setup" if has_steps and not is_set_up else "")
        with contextlib.suppress(OSError):
            await self._git(archives.finish)

    async def _prepare(self) -> None:
        """Get the worktree ready for the first message that waits, or else fail that message."""
        try:
            self.activity = "its worktree is being made"
            await self.check_out()
            meta, worktree = await self._meta()
            if worktree.stage == "setup":
                self.activity = "its worktree is being set up"
                self._news.changed(self._id)
                if await self._setup.carry_out(meta, self._project(meta)):
                    await self._enter("")
                    await self._setup.clear(replace(worktree, stage=""))
            self._disk_waits = iter(DISK_WAITS)
        except _FAILURES as error:
            if is_of_the_disk(error) and (seconds := next(self._disk_waits, None)):
                self.activity = f"its worktree will be tried again: {_worded(error)}"
                self._news.changed(self._id)
                await self._setup.alarm.wait(trio.current_time() + seconds)
                return
            self._disk_waits = iter(DISK_WAITS)
            async with self._writing() as ledger:
                if first := ledger.inbox.first("queued"):
                    await to_thread.run_sync(
                        ledger.fail, [first], "failed", _worded(error), "start"
                    )

    async def _git(self, function: Callable[..., T], *arguments: object) -> T:
        """Only a daemon that is leaving cancels these, and it need not wait for git."""
        where = self._layout, self._id
        return await in_git_thread(self._id, function, *where, *arguments, abandon_on_cancel=True)

    async def _meta(self) -> tuple[Meta, Worktree]:
        async with self._writing() as ledger:
            if not (worktree := ledger.meta.worktree):
                raise ConflictError(f"session {self._id} has no worktree")
            return ledger.meta, worktree

    async def _enter(self, stage: Stage) -> None:
        async with self._writing() as ledger:
            assert ledger.meta.worktree
            worktree = replace(ledger.meta.worktree, stage=stage)
            archived = ledger.meta.archived and stage == "checkout"
            if (meta := replace(ledger.meta, worktree=worktree, archived=archived)) != ledger.meta:
                await to_thread.run_sync(ledger.save_meta, meta)

    def _project(self, meta: Meta) -> Project:
        return self._config.projects.get(meta.project, Project())


def _worded(error: Exception) -> str:
    return str(error if isinstance(error, LongwatchError) else explain(error))
