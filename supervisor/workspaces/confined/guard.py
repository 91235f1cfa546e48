"""Keeps the git that we run among a confined agent's files from running any of them outside.

A filter may name a script in the checkout, and a nested repository has a config of its own. Such
code gets less than the agent had: it only reads, and has no network. Everything here blocks.
"""

import os
from pathlib import Path

from longwatch.store import Layout

from ...processes.confinement import bubblewrap, toolchains
from ...processes.confinement.mounts import MountPlan
from ...processes.confinement.walls import Folder, Mount, Walls, write_if_changed
from ..git import Git
from .git_config import GitConfig


def put_up(layout: Layout, session_id: str, checkout: Path, repository: Git) -> None:
    """`repository` is the checkout itself, or one that it is about to be made from."""
    folder, config = Folder(layout.confined(session_id)), GitConfig(repository)
    top, common = os.path.realpath(checkout), os.path.realpath(repository.common_directory())
    own = folder.path / "guarded/config"
    write_if_changed(own, config.shared(with_local=True, with_format=True))
    plan = MountPlan(doubted=[top])
    plan.show_system()
    toolchains.show(plan, repository.environment(), os.path.realpath(Path.home()))
    for path in (common, *config.files()):
        plan.read(path)
    plan.put([Mount("read", top), Mount("read", f"{common}/config", str(own))])
    walls = Walls(
        session=session_id,
        state_dir=str(layout.root),
        folder=str(folder.path),
        mounts=plan.finish(),
    )
    runner = bubblewrap.script(walls, top, os.path.realpath(folder.merging))
    write_if_changed(folder.git_runner, runner, 0o700)
    write_if_changed(folder.git_guard, config.guard(str(folder.git_runner)))


def is_up(layout: Layout, session_id: str) -> bool:
    return Folder(layout.confined(session_id)).git_guard.exists()


def take_down(layout: Layout, session_id: str) -> None:
    """A person has said that the session is not to be confined."""
    Folder(layout.confined(session_id)).git_guard.unlink(missing_ok=True)
