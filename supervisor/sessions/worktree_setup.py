"""Gets a new worktree ready with its project's `copy` and `setup`, and says how that went.

Like a check's, the process of a setup outlives the daemon.
"""

import contextlib
import os
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import psutil
import trio
from trio import to_thread

from longwatch.store import disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now
from longwatch.store.runs import list_setups

from ..config.keys import Project
from ..errors import ConflictError
from ..processes import tree
from ..processes.lasting_run import LastingRun
from ..processes.process import end_run, readable_record
from ..wording.text import one_line
from ..workspaces import byproducts, copied_secrets, recorder
from ..workspaces.threads import in_git_thread
from . import command_files, launch, teardown
from .alarm import Alarm
from .project_folders import project_folders
from .shared import Shared

CHARS_SHOWN = 500  # A setup that passed shows this much of its output's end.
PROCESSES_NAMED = 5


class WorktreeSetup:
    """Owns the run of one session's setup. The caller holds the worktree's lock."""

    def __init__(
        self,
        session_id: str,
        shared: Shared,
        writing: Callable[[], AbstractAsyncContextManager[Ledger]],
        is_wanted: Callable[[], bool],
    ) -> None:
        self.alarm = Alarm()  # It is rung when `is_wanted` may have changed.
        self.may_have_run = False  # A process may be alive, or a run's directory left.
        self._id, self._config, self._layout = session_id, shared.config, shared.layout
        self._agents, self._writing, self._is_wanted = shared.agents, writing, is_wanted

    async def carry_out(self, meta: Meta, project: Project) -> bool:
        """It returns False if the setup was stopped, and raises if it failed."""
        assert meta.worktree
        notes, turn_id = list[str](), None
        if not (run := await to_thread.run_sync(self._find)):
            await self.clear(meta.worktree)
            places = project_folders(self._config, self._id, meta)
            where = (self._layout, self._id, *places)
            unmatched = await in_git_thread(
                self._id,
                copied_secrets.copy_in,
                *where,
                project.copy,
                bool(meta.confined),
                abandon_on_cancel=True,
            )
            notes += [f"Nothing in {places.original} matches `{p}`, to copy." for p in unmatched]
            if project.setup:
                run = await self._start(project.setup, places.in_worktree, meta.worktree)
        if run:
            turn_id = f"setup-{run.process.run.id}"
            if not (note := await self._follow(run, project, meta.worktree)):
                return False
            notes.append(note)
        if notes:
            async with self._writing() as ledger:
                await to_thread.run_sync(ledger.announce, "setup", "\n".join(notes), turn_id)
        return True

    async def clear(self, worktree: Worktree) -> None:
        """End and remove every run. If one was cut off, what it wrote is noted."""
        try:
            if runs := await to_thread.run_sync(list_setups, self._layout, self._id):
                ended_ns = await to_thread.run_sync(command_files.ended_at, runs)
                await to_thread.run_sync(self.remove_runs)
                if worktree.stage == "setup":
                    await self._record(worktree, ended_ns)
        finally:
            self.may_have_run = False  # A failure must not hold up the session for ever.

    def remove_runs(self) -> None:
        """End and remove every run, and note nothing. It blocks."""
        for directory in list_setups(self._layout, self._id):
            end_run(directory, readable_record(directory))
            directory.remove()

    def _find(self) -> LastingRun | None:
        """The run that an earlier daemon left, if it goes on or has a result. It blocks."""
        disk.sweep(self._layout.setups(self._id))
        for directory in list_setups(self._layout, self._id):
            record = readable_record(directory)
            if record and (run := LastingRun.found(directory, record)):
                return run
        return None

    async def _start(self, command: str, folder: Path, worktree: Worktree) -> LastingRun:
        # What a person mended after the last attempt must not pass for this one's.
        await self._in_thread(recorder.record_start, worktree)
        await to_thread.run_sync(teardown.note_setup, self._layout, self._id)
        self.may_have_run = True
        start = partial(launch.start_command, cwd=str(folder))
        async with self._writing() as ledger:
            runs = self._layout.setups(self._id)
            return await to_thread.run_sync(start, self._config, ledger, runs, command)

    async def _follow(self, run: LastingRun, project: Project, worktree: Worktree) -> str:
        """It returns what to say of a setup that passed, and nothing if it was stopped.

        If this is cancelled, the process lives on.
        """
        kept = self._layout.setups(self._id).with_suffix(".log")
        age = (utc_now() - run.process.record.started_at).total_seconds()
        deadline = trio.current_time() + project.setup_timeout - max(0.0, age)
        run.watch(self._agents.watch, self.alarm.ring)
        with contextlib.closing(run):
            while not run.is_over and self._is_wanted() and trio.current_time() < deadline:
                await self.alarm.wait(deadline)
            reason = "" if run.is_over or self._is_wanted() else "no message waits for it"
            left = await to_thread.run_sync(_survivors, run)
            result, text = await to_thread.run_sync(run.finish, project.setup_timeout, reason)
            await to_thread.run_sync(_copy, run.process.run.stdout, kept)
            self._agents.forget(run.process.run.path)
        ended_ns = await to_thread.run_sync(command_files.ended_at, [run.process.run])
        await self._record(worktree, ended_ns)
        ending, _, output = text.partition("\n\n")
        said = f"setup, `{project.setup}`, {ending} Its whole output is in {kept}."
        if result.outcome != "passed":
            await to_thread.run_sync(self.remove_runs)
            if result.outcome == "stopped":
                return ""
            raise ConflictError(f"the {said}\n\n{output}".strip())
        if names := ", ".join(f"`{command}`" for command in left[:PROCESSES_NAMED]):
            said += (
                f" It left {names} running, which was ended: a setup cannot start a server, so "
                "have the agent or the check start it."
            )
        if note := await to_thread.run_sync(byproducts.note, self._layout, self._id):
            said += f" Some files that git does not ignore are {note}."
        shown = "[…] " * (len(output) > CHARS_SHOWN) + output[-CHARS_SHOWN:]
        return f"The {said}\n\n{shown}".strip()

    async def _record(self, worktree: Worktree, ended_ns: int | None) -> None:
        during = range(ended_ns or time.time_ns())
        await self._in_thread(recorder.record_command, worktree, during)

    async def _in_thread(self, record: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(ConflictError):  # The first turn's record reports the cause.
            await in_git_thread(
                self._id, record, self._layout, self._id, *arguments, abandon_on_cancel=True
            )


def _survivors(run: LastingRun) -> list[str]:
    """The commands that a setup which has exited has left running. It blocks."""
    if run.exit_code is None:
        return []
    name, commands = run.process.run.id, []
    for member in tree.members_of({name: None})[name]:
        with contextlib.suppress(psutil.Error):
            if member != run.process.record.process:
                commands.append(one_line(" ".join(psutil.Process(member.pid).cmdline()), 100))
    return [*dict.fromkeys(filter(None, commands))]


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as file:
        disk.replace_file(target, disk.read_blocks(file.fileno(), os.fstat(file.fileno()).st_size))
