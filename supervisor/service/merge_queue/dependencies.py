"""What a session's dependencies mean for it, from their files alone. Most of it blocks."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import Dependency, Meta
from longwatch.store.errors import NotFoundError, StoreError
from longwatch.store.pulls import read_pull
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import read_entry
from longwatch.store.worktrees.snapshots import Snapshot, read_workspace

from ...errors import ConflictError, LongwatchError
from ...sessions.registry import Registry
from ...workspaces import bases, landable, starts
from ...workspaces.confined import guard
from ...workspaces.git import Git
from ..access import in_thread, using
from ..sessions import stages

MAX_UNLANDED = 200  # A session begins from the files of at most so many others.


class Start(NamedTuple):
    commit: str  # It is empty for a session with no worktree.
    taken: tuple[Dependency, ...] = ()  # It has the files of these sessions,
    is_confined: bool = False  # and a confined agent may have written some.
    base: str = ""  # Its work must go to this ref, since its own base lacks what it begins from.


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
    if not meta_of(layout, dependency):
        return not dependency.is_excused
    if not has_work(layout, dependency.id):
        return False
    landed = landings.read_landings(layout, dependency.id).landed
    began_at, taken_at = landed and landed.began_at, dependency.taken_at
    if began_at and taken_at and began_at > taken_at:
        return False
    entry = read_entry(layout, dependency.id)
    is_newer = entry and taken_at and entry.since > taken_at
    # A landing that finds all of its work on the base already leaves no other record.
    return not (entry and is_newer and stages.stage_of_entry(entry) in ("landed", "no changes"))


def independent(layout: Layout, names: Iterable[str], of: str) -> list[str]:
    """Those that do not depend on that session, even through others."""
    verdicts = {of: False}

    def is_free(name: str) -> bool:
        if name not in verdicts:
            verdicts[name] = True
            with contextlib.suppress(StoreError):
                after = catalog.read_meta(layout, name).after
                verdicts[name] = all(is_free(one.id) for one in after if one.state != "done")
        return verdicts[name]

    return [*filter(is_free, names)]


async def note_landed(registry: Registry, session_id: str) -> None:
    """Those that began from its files can then tell that its removal loses them nothing."""
    for name in await in_thread(_begun_from, registry.layout, session_id):
        with contextlib.suppress(LongwatchError), using(registry, name) as session:
            await session.change(lambda meta, _: excusing([session_id], meta))


def _begun_from(layout: Layout, session_id: str) -> list[str]:
    found = []
    for name in disk.list_names(layout.worktrees):
        with contextlib.suppress(StoreError):
            for one in catalog.read_meta(layout, name).after:
                if (one.id, one.state, one.is_excused) == (session_id, "taken", False):
                    found += [name] * (not _is_unlanded(layout, one))
    return found


def excusing(names: list[str], meta: Meta) -> Meta:
    after = (replace(one, is_excused=True) if one.id in names else one for one in meta.after)
    return replace(meta, after=tuple(after))


def removed(session_id: str, name: str) -> str:
    advice = f"`longwatch resume {session_id}` goes on without it"
    return f"{name} was removed before it had landed; {advice}"


def has_work(layout: Layout, session_id: str) -> bool:
    changes = read_workspace(layout, session_id).changes
    return bool(changes and changes.files)


def start_of(layout: Layout, meta: Meta, awaited: Sequence[Dependency]) -> Start:
    """All of these have passed. One in another repository only has to come first."""
    if not (worktree := meta.worktree):
        return Start("")
    repository = Git(worktree.repository)
    common, works = landable.common_directory(repository), dict[str, Snapshot]()
    seen = dict[str, Dependency]()

    def gather(dependency: Dependency) -> None:
        other = meta_of(layout, dependency)
        if dependency.id in seen or not (other and other.worktree):
            return
        seen[dependency.id] = dependency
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
    base = ""
    for pull in filter(None, (read_pull(layout, one.id) for one in meta.after)):
        # The user's own branch lacks a merged pull request until they pull.
        is_lacking = repository.find(pull.merge_commit) and not repository.is_ancestor(
            pull.merge_commit, tip
        )
        if is_lacking and worktree.base == f"refs/heads/{pull.route.base}":
            base = f"refs/remotes/{pull.route.remote}/{pull.route.base}"
            tip = repository.find(base, tip)
    if not works:
        return Start(tip, base=base)
    is_confined = any(guard.is_up(layout, name) for name in works)
    sole = meta.after[0].id if len(meta.after) == 1 else ""
    commit = starts.of_work(layout, repository, tip, works, sole)
    return Start(commit, tuple(seen[name] for name in works), is_confined, base)
