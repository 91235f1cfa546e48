"""Runs what a landing needs of a confined session's files, inside its walls. It all blocks."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import disk
from longwatch.store.worktrees.private_git import FILE

from ...processes.confinement.mounts import MountPlan
from ...processes.confinement.network import hints
from ...processes.confinement.walls import Folder, Mount, Walls, lies_in
from ...processes.short_run import Ended
from .. import folders, git_crypt
from ..git import Git
from ..user_commands import NO_HOUSEKEEPING, UserCommands
from . import given
from .private_side import PrivateSide, mounts, places


def walls_around(git: Git, private: Path, head: str) -> Walls:
    """The session's walls, with this checkout as their only one.

    Its git directory is a new one at `private`, so nothing that the agent has set there counts.
    """
    assert git.guard
    folder, (own, common, objects) = git.guard, places(git)
    walls, known = folder.read_walls(), FILE.find(folder.git_record)
    given.make(private, git, known.refs if known else {}, "", head)
    left = [walls.root, *(m.path for m in walls.mounts if m.source == str(folder.private_git))]
    plan, top = MountPlan(), os.path.realpath(git.directory)
    plan.put(m for m in walls.mounts if not any(lies_in(m.path, place) for place in left))
    plan.put([Mount("write", top), Mount("read", f"{top}/.git")])
    plan.put(mounts(folder, objects, private, str(own)))
    if git_crypt.is_unlocked(common):
        plan.put([Mount("read", str(own / git_crypt.KEYS), str(common / git_crypt.KEYS))])
    if (own / "modules").is_dir():
        plan.put([Mount("write", f"{own}/modules", f"{own}/modules")])
    return replace(walls, mounts=plan.finish(), root=top)


def commit(
    commands: UserCommands,
    git: Git,
    hooks: Path,
    parent: str,
    tree: str,
    *arguments: str,
    input: bytes,
) -> tuple[Ended, str]:
    """`git commit` with `tree` staged. It returns how that ended, and the commit."""
    assert git.guard
    folder, (_, common, objects) = git.guard, places(git)
    fresh = disk.temporary_name(folder.private_git)
    try:
        walls, plan = walls_around(git, fresh, parent), MountPlan()
        plan.put(walls.mounts)
        settings = dict[str, str]()
        if os.path.realpath(hooks) != str(common / "hooks"):  # The new directory has those.
            # husky's hooks call those in the folder above.
            plan.read(str(hooks.parent if hooks.name == "_" else hooks))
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
