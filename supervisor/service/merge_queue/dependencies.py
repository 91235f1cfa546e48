"""What a session's dependencies mean for it, from their files alone. Everything here blocks."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Dependency, Meta
from longwatch.store.errors import NotFoundError
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import read_entry
from longwatch.store.worktrees.snapshots import Snapshot, read_workspace

from ...errors import ConflictError
from ...workspaces import bases, landable, starts
from ...workspaces.confined import guard
from ...workspaces.git import Git
from ..sessions import stages

MAX_UNLANDED = 200  # A session begins from the files of at most so many others.


class Start(NamedTuple):
    commit: str  # It is empty for a session with no worktree.
    taken: tuple[str, ...] = ()  # It has the files of these sessions,
    is_confined: bool = False  # and a confined agent may have written some.


def meta_of(layout: Layout, dependency: Dependency) -> Meta | None:
    """It is None if the session was removed, even if another has its name."""
    with contextlib.suppress(NotFoundError):
        if (meta := catalog.read_meta(layout, dependency.id)).created_at == dependency.created_at:
            return meta
    return None


def unlanded(layout: Layout, meta: Meta) -> tuple[str, ...]:
    """Those whose files it began from, and whose work of that time has not landed."""
    return tuple(one.id for one in meta.after if one.state == "taken" and _is_unlanded(layout, one))


def _is_unlanded(layout: Layout, dependency: Dependency) -> bool:
    if not (meta_of(layout, dependency) and has_work(layout, dependency.id)):
        return False
    landed = landings.read_landings(layout, dependency.id).landed
    began_at, taken_at = landed and landed.began_at, dependency.taken_at
    if began_at and taken_at and began_at > taken_at:
        return False
    entry = read_entry(layout, dependency.id)
    is_newer = entry and taken_at and entry.since > taken_at
    # A landing that finds all of its work on the base already leaves no other record.
    return not (entry and is_newer and stages.stage_of_entry(entry) in ("landed", "no changes"))


def has_work(layout: Layout, session_id: str) -> bool:
    changes = read_workspace(layout, session_id).changes
    return bool(changes and changes.files)


def start_of(layout: Layout, meta: Meta, awaited: Sequence[Dependency]) -> Start:
    """All of these have passed. One in another repository only has to come first."""
    if not (worktree := meta.worktree):
        return Start("")
    repository = Git(worktree.repository)
    common, works = landable.common_directory(repository), dict[str, Snapshot]()
    seen = set[str]()

    def gather(dependency: Dependency) -> None:
        other = meta_of(layout, dependency)
        if dependency.id in seen or not (other and other.worktree):
            return
        seen.add(dependency.id)
        if len(seen) > MAX_UNLANDED:
            raise ConflictError(f"over {MAX_UNLANDED} sessions before it have not landed")
        for earlier in other.after:
            if earlier.state == "taken" and _is_unlanded(layout, earlier):
                gather(earlier)
        is_here = landable.common_directory(Git(other.worktree.repository)) == common
        files = read_workspace(layout, dependency.id).latest
        if is_here and files and has_work(layout, dependency.id):
            works[dependency.id] = files

    for dependency in awaited:
        gather(dependency)
    # This comes last, so that it has whatever was found to have landed.
    tip = bases.choose(repository, worktree.base or worktree.base_commit)[1]
    if not works:
        return Start(tip)
    is_confined = any(guard.is_up(layout, name) for name in works)
    sole = meta.after[0].id if len(meta.after) == 1 else ""
    return Start(starts.of_work(layout, repository, tip, works, sole), tuple(works), is_confined)
