"""Takes one trial through its steps: a clean checkout, the setup, the hooks and the check.

Each step is stored as it begins. A setup and a check outlive the daemon, and the next one goes on
with them. A trial that was cut off anywhere else begins again.
"""

import contextlib
import shutil
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import catalog, disk
from longwatch.store.errors import StoreError
from longwatch.store.records import CheckResult, utc_now
from longwatch.store.runs import list_trial_runs
from longwatch.store.worktrees.queue_entries import Fault, Step, Trial

from ...errors import ConflictError, LongwatchError
from ...processes import editable_installs
from ...processes.confinement.bubblewrap import confined
from ...processes.lasting_run import LastingRun
from ...processes.launch import SHELL, Launch
from ...processes.process import end_run, is_ours, readable_record
from ...sessions.alarm import Alarm
from ...sessions.launch import command_environment
from ...sessions.registry import Registry
from ...wording.text import one_line
from ...workspaces import commits, copied_secrets
from ...workspaces.git import Git
from ...workspaces.threads import in_git_thread
from ...workspaces.trial_checkouts import TrialCheckout
from ...workspaces.user_commands import TIME_LIMIT, UserCommands
from .directories import Directories
from .gates import Gate

MAX_KILLS = 3  # A command that something else has killed is run again, so often.


class TrialRun:
    """Owns the processes and the directory of one trial, from its start until `close`."""

    def __init__(
        self,
        registry: Registry,
        directories: Directories,
        session_id: str,
        gate: Gate,
        trial: Trial,
    ) -> None:
        self._registry, self._layout, self._directories = registry, registry.layout, directories
        self._id, self._gate, self._trial = session_id, gate, trial
        self._path = self._layout.trials / trial.directory
        self._commands = UserCommands.of_directory(self._path).checked_by(self._check)
        guard = Git(self._layout.worktree(session_id)).guard
        self._checkout = TrialCheckout(self._path, guard)
        self._is_sound = False

    async def carry_out(
        self, save: Callable[[Trial], Awaitable[None]], has_passed: Callable[[str], bool]
    ) -> Trial:
        """It returns the trial as it ended. If this is cancelled, a setup or a check lives on."""

        async def enter(step: Step) -> None:
            self._trial = replace(self._trial, step=step)
            await save(self._trial)

        found = await to_thread.run_sync(self._find)
        for kills in range(MAX_KILLS + 1):
            if not found:
                await self._tear_down()
                await enter("checkout")
                is_sound = self._directories.is_sound(self._trial.directory) or self._is_sound
                await in_git_thread(self._id, self._fill, is_sound)
            self._is_sound = True
            try:
                fault = await self._take_steps(found, enter, has_passed, kills < MAX_KILLS)
                break
            except _KilledError:
                found = None
        return replace(self._trial, step="over", fault=fault)

    async def _take_steps(
        self,
        found: LastingRun | None,
        enter: Callable[[Step], Awaitable[None]],
        has_passed: Callable[[str], bool],
        may_repeat: bool,
    ) -> Fault | None:
        gate, project = self._gate, self._gate.project
        if self._trial.step == "checkout" and project.setup:
            await enter("setup")
        if self._trial.step == "setup":
            run, found = found or await self._start(project.setup, gate.project_folder), None
            if fault := await self._judge("setup", run, may_repeat):
                return fault
        if not found:
            if not self._trial.is_of_base:
                await enter("hooks")
                try:
                    self._trial = await in_git_thread(self._id, self._pass_hooks)
                except commits.HookError as error:
                    return Fault(kind="hook", text=f"a hook refused the commit\n\n{error.output}")
            await enter("check")
            if not gate.command or has_passed(self._trial.tree):
                return None
        return await self._judge(
            "check", found or await self._start(gate.command, gate.folder), may_repeat
        )

    async def close(self) -> None:
        """End what still runs, and give the directory back."""
        await self._tear_down()
        self._directories.give_back(self._trial.directory, is_sound=self._is_sound)

    async def _tear_down(self) -> None:
        await to_thread.run_sync(end_runs_of_trials, self._registry, self._id)
        if self._trial.step != "checkout" and (command := self._gate.project.teardown):
            with contextlib.suppress(
                LongwatchError, StoreError, OSError
            ):  # It says nothing of the work.
                run = await self._start(command, self._gate.project_folder, "teardown")
                await self._follow(run, TIME_LIMIT)
            await to_thread.run_sync(end_runs_of_trials, self._registry, self._id)

    def _check(self) -> None:
        self._registry.check_open()
        trio.from_thread.check_cancelled()

    def _repository(self) -> Git:
        if not (worktree := catalog.read_meta(self._layout, self._id).worktree):
            raise ConflictError(f"session {self._id} has no worktree")
        return Git(worktree.repository)

    def _fill(self, is_sound: bool) -> None:
        if not is_sound:
            self._directories.remove(self._trial.directory)
        self._checkout.fill(self._commands, self._repository(), self._trial.commit)
        git, gate = self._checkout.git, self._gate
        copied_secrets.copy_into(gate.source, git, gate.project.copy, bool(git.guard))

    def _pass_hooks(self) -> Trial:
        trial, repository = self._trial, self._repository()
        if not commits.has_hooks(repository):
            return trial
        commit, (tree, message) = self._checkout.pass_hooks(
            self._commands, repository, trial.parent, trial.given_tree, trial.given_message
        )
        return replace(trial, commit=commit, tree=tree, message=message)

    # The commands that outlive the daemon

    def _find(self) -> LastingRun | None:
        """The run of the stored step, if it goes on or has a result. It blocks."""
        disk.sweep(self._layout.trial_runs(self._id))
        for directory in list_trial_runs(self._layout, self._id):
            record = readable_record(directory)
            label = f"{self._trial.id}-{self._trial.step}"
            # After a power cut, the checkout may lack what was written to it.
            if record and record.checked_turn == label and is_ours(directory, record):
                return LastingRun.found(directory, record)
        return None

    async def _start(self, command: str, folder: Path, name: str = "") -> LastingRun:
        def start() -> LastingRun:
            config, layout, files = self._registry.config, self._layout, self._checkout.files
            meta, repository = (
                catalog.read_meta(layout, self._id),
                str(self._repository().directory),
            )
            variables = command_environment(config, self._id, meta)
            # A setup may name a database after it, and the session's own must be left alone.
            variables["LONGWATCH_SESSION"] = f"{self._id}-trial"
            variables |= editable_installs.redirection(variables, repository, repository, files)
            agent = meta.active_agent, catalog.provider_of(layout, self._id, meta.active_agent)
            # A folder that the work has deleted is the work's fault, so the shell reports it.
            script = ['cd -- "$1" && exec "$0" -c "$2"', SHELL, str(files / folder), command]
            launch = Launch([SHELL, "-c", *script], variables, files)
            with confined(launch, self._checkout.walls(self._trial.commit)) as launch:
                label = f"{self._trial.id}-{name or self._trial.step}"
                return LastingRun.start(layout.trial_runs(self._id), launch, *agent, label)

        return await in_git_thread(self._id, start)

    async def _follow(self, run: LastingRun, timeout: float) -> tuple[CheckResult, str]:
        age = (utc_now() - run.process.record.started_at).total_seconds()
        deadline, alarm = trio.current_time() + timeout - max(0.0, age), Alarm()
        with contextlib.closing(run):
            run.watch(self._registry.agents.watch, alarm.ring)
            while not run.is_over and trio.current_time() < deadline:
                await alarm.wait(deadline)
            self._registry.check_open()  # A shutdown may have ended it.
            return await to_thread.run_sync(run.finish, timeout)

    async def _judge(
        self, step: Literal["setup", "check"], run: LastingRun, may_repeat: bool
    ) -> Fault | None:
        gate, project = self._gate, self._gate.project
        command, timeout = gate.command, gate.timeout
        if step == "setup":
            command, timeout = project.setup, project.setup_timeout
        result, text = await self._follow(run, timeout)
        if result.outcome == "passed":
            return None
        is_killed = result.exit_code == 128 + signal.SIGKILL or (
            result.exit_code is None and result.outcome == "failed" and not run.has_flooded
        )
        if is_killed and may_repeat:
            raise _KilledError
        with contextlib.suppress(OSError):
            kept = self._layout.trial_log(self._id)
            await to_thread.run_sync(shutil.copyfile, run.process.run.stdout, kept)
        ending, gap, output = text.partition("\n\n")
        headline = f"the {step} `{one_line(command, 200)}` {ending.removesuffix('.')}"
        return Fault(kind=step, text=f"{headline}{gap}{output}")


class _KilledError(Exception):
    pass


def end_runs_of_trials(registry: Registry, session_id: str) -> None:
    """It blocks."""
    for directory in list_trial_runs(registry.layout, session_id):
        end_run(directory, readable_record(directory))
        trio.from_thread.run_sync(registry.agents.forget, directory.path)
        directory.remove()
