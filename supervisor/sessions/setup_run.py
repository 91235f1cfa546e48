"""Runs a project's `setup` in a new worktree. Like a check's, its process outlives the daemon."""

import contextlib
import os
from collections.abc import Callable

import psutil
import trio
from trio import to_thread

from longwatch.store import Layout, disk
from longwatch.store.records import CheckResult, utc_now
from longwatch.store.runs import list_setups

from ..processes import tree
from ..processes.lasting_run import LastingRun
from ..processes.process import end_run, readable_record
from ..wording.text import one_line
from .alarm import Alarm
from .live_agents import LiveAgents


def find(layout: Layout, session_id: str) -> LastingRun | None:
    """The run that an earlier daemon left, if it goes on or has a result. It blocks."""
    disk.sweep(layout.setups(session_id))
    for directory in list_setups(layout, session_id):
        if (record := readable_record(directory)) and (run := LastingRun.found(directory, record)):
            return run
    return None


def clear(layout: Layout, session_id: str) -> None:
    """End and remove every run. It blocks."""
    for directory in list_setups(layout, session_id):
        end_run(directory, readable_record(directory))
        directory.remove()


async def await_end(
    run: LastingRun, agents: LiveAgents, timeout: float, alarm: Alarm, is_wanted: Callable[[], bool]
) -> tuple[CheckResult, str, list[str]]:
    """The result, how it ended with its last output, and what it had left running.

    `alarm` is rung when `is_wanted` may have changed. If cancelled, the process lives on.
    """
    age = (utc_now() - run.process.record.started_at).total_seconds()
    deadline = trio.current_time() + timeout - max(0.0, age)
    unwatch = run.watch(agents.watch, alarm.ring)
    try:
        while not run.is_over and is_wanted() and trio.current_time() < deadline:
            await alarm.wait(deadline)
        reason = "" if run.is_over or is_wanted() else "no message waits for it"
        left = await to_thread.run_sync(_survivors, run)
        result = await to_thread.run_sync(run.finish, timeout, reason)
        await to_thread.run_sync(_keep_output, run)
        agents.forget(run.process.run.path)
        return *result, left
    finally:
        unwatch()
        run.process.close()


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


def _keep_output(run: LastingRun) -> None:
    directory = run.process.run
    run.process.cut_spool(run.process.spool_size)  # This frees its reserve.
    with directory.stdout.open("rb") as output:
        blocks = disk.read_blocks(output.fileno(), os.fstat(output.fileno()).st_size)
        disk.replace_file(directory.path.parent.with_suffix(".log"), blocks)
