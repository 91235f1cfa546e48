"""Runs a project's `teardown` before a worktree goes. Everything here blocks.

It is owed until it has ended once, however that went. So after a crash it runs again when the
worktree next goes, and a session that goes on instead is set up again first.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import Meta
from longwatch.store.errors import StoreError

from ..config.keys import Config
from ..errors import LongwatchError, UnavailableError
from ..processes import short_run
from ..processes.confinement.bubblewrap import confined
from ..processes.confinement.walls import Folder, Walls
from ..processes.launch import SHELL, Launch
from ..wording.text import one_line
from ..workspaces import recorder, worktrees
from ..workspaces.confined import guard
from ..workspaces.git import shown
from ..workspaces.user_commands import UserCommands
from . import confinement, launch, walls
from .project_folders import project_folders

CHARS_SHOWN = 300


def is_owed(config: Config, session_id: str, meta: Meta) -> bool:
    layout, project = Layout(config.state_dir), config.projects.get(meta.project)
    if not (project and project.teardown and meta.worktree):
        return False
    if worktrees.is_absent(layout, session_id, meta):
        return False
    was_set_up = _setup_log(layout, session_id).exists() and not _log(layout, session_id).exists()
    return (was_set_up or not project.setup) and worktrees.is_ours(layout.worktree(session_id))


def not_set_up(meta: Meta) -> Meta:
    """This is stored before a teardown begins."""
    assert meta.worktree
    return replace(meta, worktree=replace(meta.worktree, stage="setup"))


def note_setup(layout: Layout, session_id: str) -> None:
    """A setup is about to start, so a teardown is owed from now on."""
    if (log := _log(layout, session_id)).with_suffix(".begun").exists():
        UserCommands.of_directory(log).end_leftovers()
    _setup_log(layout, session_id).touch(disk.FILE_MODE)
    for path in (log, log.with_suffix(".begun")):
        path.unlink(missing_ok=True)


def run(config: Config, session_id: str, meta: Meta, check: Callable[[], None]) -> str:
    """It returns what to say of a failure. Only `check` raises, which ends the command."""
    layout, project = Layout(config.state_dir), config.projects.get(meta.project)
    if not project:
        return ""
    log = _log(layout, session_id)
    commands = UserCommands.of_directory(log)
    commands.end_leftovers()
    with contextlib.suppress(OSError):  # A removal is the cure for a full disk.
        log.with_suffix(".begun").touch(disk.FILE_MODE)
    try:
        folder = project_folders(config, session_id, meta).in_worktree
        variables = launch.command_environment(config, session_id, meta)
        command = Launch([SHELL, "-c", project.teardown], variables, folder, commands.mark)
        with confined(command, _walls(config, session_id, meta)) as command:
            ended = short_run.run(command, time_limit=project.teardown_timeout, check=check)
        output, failure = ended.output, ended.excess and f"was ended, since it {ended.excess}"
        failure = failure or (f"failed with exit status {ended.status}" if ended.status else "")
    except UnavailableError:
        raise
    except (LongwatchError, StoreError, OSError) as error:
        output, failure = str(error), "could not be run"
    with contextlib.suppress(OSError):
        disk.replace_file(log, shown(output).encode())
    said = f": {one_line(shown(output)[-CHARS_SHOWN:], CHARS_SHOWN)}" if output else ""
    return failure and f"its teardown, `{project.teardown}`, {failure}{said}"


def run_before_archiving(
    config: Config, session_id: str, meta: Meta, check: Callable[[], None]
) -> str:
    """The files will come back, and what the command wrote must not count as work then."""
    assert meta.worktree
    failure = run(config, session_id, meta, check)
    with contextlib.suppress(LongwatchError, OSError):  # An archive needs no snapshot.
        during = range(time.time_ns())
        recorder.record_command(Layout(config.state_dir), session_id, meta.worktree, during)
    return failure


def run_before_removal(config: Config, session_id: str, check: Callable[[], None]) -> str:
    """The caller has closed the session's files. A damaged session does not say its project."""
    layout = Layout(config.state_dir)
    try:
        meta = catalog.read_meta(layout, session_id)
    except (StoreError, OSError):
        return ""
    if not is_owed(config, session_id, meta):
        return ""
    with contextlib.suppress(OSError):
        catalog.write_meta(layout, session_id, not_set_up(meta))
    return run(config, session_id, meta, check)


def _walls(config: Config, session_id: str, meta: Meta) -> Walls | None:
    """A session that is not confined itself may have the files of a guest that was."""
    layout = Layout(config.state_dir)
    agent = next(
        (a for a in catalog.read_agents(layout, session_id) if a.name == meta.active_agent), None
    )
    if own := walls.build(config, session_id, confinement.settled(config, meta, agent), agent):
        return own
    is_guarded = guard.is_up(layout, session_id)
    return Folder(layout.confined(session_id)).read_walls() if is_guarded else None


def _setup_log(layout: Layout, session_id: str) -> Path:
    return layout.setups(session_id).with_suffix(".log")


def _log(layout: Layout, session_id: str) -> Path:
    return layout.session(session_id) / "teardown.log"
