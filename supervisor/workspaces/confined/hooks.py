"""Runs what a landing needs of a confined session's files, inside its walls. It all blocks."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import disk
from longwatch.store.worktrees.private_git import FILE

from ...processes.confinement.mounts import MountPlan
from ...processes.confinement.network import hints
from ...processes.confinement.walls import Folder, Walls
from ...processes.short_run import Ended
from .. import folders
from ..git import Git
from ..user_commands import NO_HOUSEKEEPING, UserCommands
from . import given
from .private_side import PrivateSide, places


def commit(
    commands: UserCommands,
    git: Git,
    hooks: Path,
    parent: str,
    tree: str,
    *arguments: str,
    input: bytes,
) -> tuple[Ended, str]:
    """`git commit` with `tree` staged. It returns how that ended, and the commit.

    It gets a new git directory, so that nothing which the agent has set there decides what lands.
    """
    assert git.guard
    folder, (_, common, objects) = git.guard, places(git)
    fresh, known = disk.temporary_name(folder.private_git), FILE.find(folder.git_record)
    try:
        given.make(fresh, git, known.refs if known else {}, "", parent)
        walls, plan = folder.read_walls(), MountPlan()
        plan.put(
            replace(mount, source=str(fresh)) if mount.source == str(folder.private_git) else mount
            for mount in walls.mounts
        )
        settings = dict[str, str]()
        if os.path.realpath(hooks) != str(common / "hooks"):  # The new directory has those.
            plan.read(
                str(hooks.parent if hooks.name == "_" else hooks)
            )  # husky's call those above.
            settings["core.hooksPath"] = str(hooks)
        walls = replace(walls, mounts=plan.finish())
        ended = run(commands, git, walls, "read-tree", "--reset", "-i", tree)
        if not ended.status:
            ended = run(commands, git.with_settings(settings), walls, *arguments, input=input)
        return ended, "" if ended.status else PrivateSide(folder, git, objects, fresh).read(
            [parent]
        ).head
    finally:
        folders.delete(fresh)


def run(
    commands: UserCommands, git: Git, walls: Walls, *arguments: str, input: bytes = b""
) -> Ended:
    began = time.time_ns()
    inside = git.unguarded().with_settings(NO_HOUSEKEEPING)
    command = inside.command(*arguments)
    ended = commands.run(f"git {arguments[0]}", command, inside, input=input, walls=walls)
    refused = hints(Folder(walls.folder), walls.session, began, ended.output)
    return ended._replace(stderr="\n".join([ended.stderr, *refused]))
