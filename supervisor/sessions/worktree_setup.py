"""Gets a new worktree ready with its project's `copy` and `setup`, and says how that went."""

import contextlib
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from trio import to_thread

from longwatch.store import Layout
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.ledger import Ledger
from longwatch.store.runs import list_setups

from ..config.keys import Config, Project
from ..errors import ConflictError
from ..processes.lasting_run import LastingRun
from ..workspaces import byproducts, copied_secrets, recorder
from ..workspaces.threads import in_git_thread
from . import command_files, launch, setup_run
from .alarm import Alarm
from .live_agents import LiveAgents
from .project_folders import project_folders

CHARS_SHOWN = 500  # A setup that passed shows this much of its output's end.
PROCESSES_NAMED = 5


class WorktreeSetup:
    """Owns the run of one session's setup. The caller holds the worktree's lock."""

    def __init__(
        self,
        session_id: str,
        config: Config,
        agents: LiveAgents,
        writing: Callable[[], AbstractAsyncContextManager[Ledger]],
        is_wanted: Callable[[], bool],
    ) -> None:
        self.alarm = Alarm()  # It is rung when `is_wanted` may have changed.
        self.may_have_run = False  # A process may be alive, or a run's directory left.
        self._id, self._config, self._layout = session_id, config, Layout(config.state_dir)
        self._agents, self._writing, self._is_wanted = agents, writing, is_wanted

    async def carry_out(self, meta: Meta, project: Project) -> bool:
        """It returns False if the setup was stopped, and raises if it failed."""
        assert meta.worktree
        notes, turn_id = list[str](), None
        if not (run := await to_thread.run_sync(setup_run.find, self._layout, self._id)):
            await self.clear(meta.worktree)
            places = project_folders(self._config, self._id, meta)
            where = (self._layout, self._id, *places)
            unmatched = await in_git_thread(
                self._id, copied_secrets.copy_in, *where, project.copy, abandon_on_cancel=True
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
                await to_thread.run_sync(setup_run.clear, self._layout, self._id)
                if worktree.stage == "setup":
                    await self._record(worktree, ended_ns)
        finally:
            self.may_have_run = False  # A failure must not hold up the session for ever.

    async def _start(self, command: str, folder: Path, worktree: Worktree) -> LastingRun:
        # What a person mended after the last attempt must not pass for this one's.
        await self._in_thread(recorder.record_start, worktree)
        self.may_have_run = True
        start = partial(launch.start_command, cwd=str(folder))
        async with self._writing() as ledger:
            runs = self._layout.setups(self._id)
            return await to_thread.run_sync(start, self._config, ledger, runs, command)

    async def _follow(self, run: LastingRun, project: Project, worktree: Worktree) -> str:
        """It returns what to say of a setup that passed, and nothing if it was stopped."""
        result, text, left = await setup_run.await_end(
            run, self._agents, project.setup_timeout, self.alarm, self._is_wanted
        )
        ended_ns = await to_thread.run_sync(command_files.ended_at, [run.process.run])
        await self._record(worktree, ended_ns)
        ending, _, output = text.partition("\n\n")
        kept = self._layout.setups(self._id).with_suffix(".log")
        said = f"setup, `{project.setup}`, {ending} Its whole output is in {kept}."
        if result.outcome != "passed":
            await to_thread.run_sync(setup_run.clear, self._layout, self._id)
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
