"""Moves a session's worktree and branch to the trash. Each step can be redone, and blocks."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.errors import StoreError
from longwatch.store.worktrees import landings, put_away
from longwatch.store.worktrees.put_away import FILES, Archive
from longwatch.store.worktrees.snapshots import Snapshot, read_workspace, saved_in

from ..errors import ConflictError
from . import (
    archives,
    branches,
    folders,
    inventory,
    losses,
    objects,
    old_refs,
    packs,
    registrations,
    restore,
    trash,
)
from .confined.private_git import PrivateGit
from .folders import is_missing
from .git import PRIVATELY, Git, GitError, shown
from .landing_steps import Landing
from .trees import changes_between
from .user_commands import UserCommands
from .worktrees import has_branch

_FREED = ".freed"


class Plan(NamedTuple):
    worktree: Worktree | None  # Without it, no repository is touched.


def owned_worktree(layout: Layout, session_id: str, meta: Meta) -> Worktree | None:
    """It is None in a copy of the state directory, since what is in git is then the original's.

    It is also None if the repository is gone.
    """
    if not (worktree := meta.worktree) or _is_a_copy(layout, session_id, meta):
        return None
    if not _repository(worktree).succeeds("rev-parse"):
        return None
    return branches.followed(layout, session_id, meta)


def reachable_worktree(layout: Layout, session_id: str, meta: Meta) -> Worktree:
    if worktree := owned_worktree(layout, session_id, meta):
        return worktree
    files = files_of(layout, session_id)
    raise ConflictError(
        f"the worktree of session {session_id} cannot be reached: its repository has moved or "
        "is gone, or this is a copy of the state directory"
        + (f"; its files are in {shown(files)}" if files else "")
    )


def files_of(layout: Layout, session_id: str) -> Path | None:
    places = (layout.worktree(session_id), layout.archive(session_id) / FILES)
    return next((place for place in places if not is_missing(place)), None)


def _is_a_copy(layout: Layout, session_id: str, meta: Meta) -> bool:
    """Its directory names the state directory that made it, unless that one was moved."""
    for place in Path(meta.cwd).parents:
        original = Layout(place.parent)
        if Path(meta.cwd).is_relative_to(original.worktree(session_id)):
            with contextlib.suppress(FileNotFoundError):
                return not original.session(session_id).samefile(layout.session(session_id))
    return False


def plan(layout: Layout, session_id: str, force: bool) -> Plan:
    """Without `force`, it raises if the session has work, or may have for all that we can tell."""
    worktree = None
    with contextlib.suppress(StoreError):
        worktree = owned_worktree(layout, session_id, catalog.read_meta(layout, session_id))
    with contextlib.suppress(GitError, OSError):  # It stays owed, and counts as left behind.
        (private := PrivateGit(layout, session_id)).sync()
    found = (
        () if force else (_loss(layout, session_id, worktree), *_in_own_git(private, session_id))
    )
    if loss := ", and ".join(filter(None, found)):
        raise ConflictError(
            f"session {session_id} has {loss}; land its work, or move it to the trash with --force"
        )
    return Plan(worktree)


def _in_own_git(private: PrivateGit, session_id: str) -> list[str]:
    what = " and ".join(private.left_behind())
    return [f"{what} in its own git, which `longwatch exec {session_id}` opens"] if what else []


def _loss(layout: Layout, session_id: str, worktree: Worktree | None) -> str:
    path, files = layout.worktree(session_id), files_of(layout, session_id)
    doubt = f"files in {shown(files)}, which git no longer knows as a worktree" if files else ""
    if not worktree:
        has_snapshots = layout.workspace(session_id).exists()
        return doubt or "snapshots that cannot be compared with a repository" * has_snapshots
    try:
        landings.read_intent(layout, session_id)
    except StoreError as error:
        return f"a landing that was cut off, and whose record is damaged ({error})"
    try:
        if files == path and worktree.stage != "checkout":
            is_known = registrations.is_of(worktree.repository, path)
            return losses.of_live_session(layout, session_id, worktree) if is_known else doubt
        if archives.has_files(layout, session_id):
            record = put_away.find(layout.archive(session_id), Archive)
            if not record or not record.head or record.unrecorded:
                return (record and record.unrecorded) or doubt
        checked_out = registrations.of_directory(_repository(worktree), path).get("HEAD", "")
        return losses.of_recorded_session(layout, session_id, worktree, checked_out)
    except GitError as error:
        return f"files that git cannot compare with its base ({error})"


def only_here(layout: Layout, session_id: str) -> tuple[str, ...]:
    """The files with no other copy that a removal would move to the trash. It changes nothing."""
    undone = set(inventory.all_of(saved_in(layout, session_id)).only_here)
    with contextlib.suppress(StoreError, GitError):
        if worktree := catalog.read_meta(layout, session_id).worktree:
            undone.update(map(shown, _undone(layout, session_id, worktree)))
    return (*_only_in_files(layout, session_id), *sorted(undone))


def _only_in_files(layout: Layout, session_id: str) -> tuple[str, ...]:
    path, place = layout.worktree(session_id), layout.archive(session_id)
    with contextlib.suppress(StoreError, GitError):
        if worktree := catalog.read_meta(layout, session_id).worktree:
            if archives.has_files(layout, session_id):
                return packs.contents(place, worktree.repository).only_here
            if registrations.is_of(worktree.repository, path):
                found = inventory.take(path)
                paths = found.ignored, found.uncommitted
                return inventory.contents(path, worktree.repository, *paths).only_here
    files = files_of(layout, session_id)
    return inventory.all_of(files).only_here if files else ()


def sweep(layout: Layout) -> None:
    """An earlier release may have died while it deleted a worktree, which it had renamed."""
    for name in disk.list_names(layout.worktrees):
        if name.startswith(".") and name.endswith(_FREED):
            trash.add(layout, name[1:].removesuffix(_FREED), layout.worktrees / name)
    disk.make_directory(layout.trash)  # A disk that is full by then has no room for it.


def remove(layout: Layout, session_id: str, planned: Plan) -> str:
    """It says what it left in the repository, if anything."""
    private = PrivateGit(layout, session_id)
    if private.has_news:
        private.sync()
    remark = _remove_files(layout, session_id, planned)
    if (private.left_behind() or private.has_news) and private.folder.private_git.exists():
        trash.add(layout, session_id, private.folder.private_git)
    # This has the guard on our git, so it goes last. Tools leave read-only folders in it.
    folders.delete(private.folder.path)
    return remark


def _remove_files(layout: Layout, session_id: str, planned: Plan) -> str:
    path, worktree = layout.worktree(session_id), planned.worktree
    if not is_missing(undone := saved_in(layout, session_id)):
        trash.add(layout, session_id, undone)
    store, workspace = objects.directory(layout, session_id), read_workspace(layout, session_id)
    had_files = _has_all_files(layout, session_id, worktree)
    if not worktree:
        if (workspace.undo or not had_files) and store.exists():
            trash.add(layout, session_id, store)
        if entry := archives.discard(layout, session_id):  # Its commits may be gone too.
            trash.label(entry, inventory.all_of(entry / FILES))
        if not is_missing(path):
            trash.add(layout, session_id, path)
        return ""
    repository = _repository(worktree)
    remarks = [_settle_landing(layout, session_id, worktree)]
    UserCommands.of_directory(path).end_leftovers()
    entry = archives.discard_worktree(layout, session_id, worktree)
    entry = archives.discard(layout, session_id) or entry
    packed = entry and put_away.find(entry, Archive)
    if entry and packed and packed.head and not _is_referred_to(repository, packed.head):
        trash.note_only_copy(entry, f"the commits up to {packed.head[:12]}, in {packs.BUNDLE}")
    try:
        if not had_files:
            entry = _save_last_snapshot(layout, session_id, worktree, entry) or entry
        _save_undone(layout, session_id, worktree)
    except (GitError, OSError) as error:
        which = "what its last undo replaced" if had_files else "its last snapshot"
        remarks.append(f"{which} is kept only as git objects, since {error}")
        if store.exists():
            trash.add(layout, session_id, store)
    remarks.append(_delete_branch(layout, session_id, worktree, entry))
    with contextlib.suppress(GitError):  # A claim counts for nothing once its session is gone.
        branches.release(repository, session_id)
    old_refs.delete(repository, old_refs.of_session(repository, session_id))
    return "; ".join(filter(None, remarks))


def _has_all_files(layout: Layout, session_id: str, worktree: Worktree | None) -> bool:
    """Not if all that is in the worktree's place may be strays, such as an editor leaves."""
    path, record = layout.worktree(session_id), put_away.find(layout.archive(session_id), Archive)
    if record and record.head and archives.has_files(layout, session_id):
        return True
    if not worktree:
        return (path / ".git").is_file()
    return worktree.stage != "checkout" and registrations.is_of(worktree.repository, path)


def _is_referred_to(repository: Git, commit: str) -> bool:
    return bool(repository.attempt("for-each-ref", "--count=1", "--contains", commit).stdout)


def _save_last_snapshot(
    layout: Layout, session_id: str, worktree: Worktree, trashed: Path | None
) -> Path | None:
    """With the worktree gone, it has the only copy of the files that were not committed."""
    if not (last := read_workspace(layout, session_id).latest):
        return None
    seen = objects.seeing(_repository(worktree), layout, session_id)
    paths = _written_since(seen, last, last.head, last.base)
    if trashed:  # A file that is in the trash already needs no second copy.
        top = trashed / FILES
        there = {f"{top}/{path}": path for path in paths if restore.is_file(top, path)}
        blobs = objects.blobs_on_disk(seen, last)
        found = objects.hash_files(seen, there, "--no-filters")
        paths -= {path for file, path in there.items() if found[file] == blobs[path]}
    return _save(layout, session_id, seen, last, paths)


def _save_undone(layout: Layout, session_id: str, worktree: Worktree) -> None:
    """`undo --redo` goes with the session."""
    if undo := read_workspace(layout, session_id).undo:
        seen = objects.seeing(_repository(worktree), layout, session_id)
        _save(layout, session_id, seen, undo.replaced, _undone(layout, session_id, worktree))


def _undone(layout: Layout, session_id: str, worktree: Worktree) -> set[str]:
    """The files of the work that the last undo replaced, unless they have come back since."""
    workspace = read_workspace(layout, session_id)
    if not (undo := workspace.undo):
        return set()
    seen = objects.seeing(_repository(worktree), layout, session_id)
    others = (undo.replaced.base, undo.restored.tree, (workspace.latest or undo.restored).tree)
    return set.intersection(*(_written_since(seen, undo.replaced, other) for other in others))


def _written_since(seen: Git, snapshot: Snapshot, *starts: str) -> set[str]:
    """Its files that differ from the first of these commits or trees that still exists."""
    start = seen.find(*(f"{name or '-'}^{{tree}}" for name in starts))
    changes = changes_between(seen, start or seen.text("mktree"), snapshot.tree)
    return {change.path for change in changes if change.new.exists}


def _save(
    layout: Layout, session_id: str, seen: Git, snapshot: Snapshot, paths: Collection[str]
) -> Path | None:
    if not paths:
        return None
    entry = trash.new_place(layout, session_id)
    disk.make_directory(entry / FILES)
    places = {"GIT_DIR": str(seen.own_directory()), "GIT_WORK_TREE": str(entry / FILES)}
    guard, nothing = Git(layout.worktree(session_id)).guard, seen.text("mktree")
    there = Git(entry / FILES, seen.variables | places).guarded_by(guard)
    others = [shown(path) for path in _written_since(seen, snapshot, nothing) if path not in paths]
    restore.restore(there, nothing, snapshot.tree, others, objects.true_files(seen, snapshot))
    trash.label(entry, inventory.all_of(entry / FILES))
    return entry


def _delete_branch(layout: Layout, session_id: str, worktree: Worktree, entry: Path | None) -> str:
    """Commits that no other branch has go to the trash first, as a bundle."""
    repository, branch = _repository(worktree).with_settings(PRIVATELY), worktree.branch
    ref = f"refs/heads/{branch}"
    if users := [f["worktree"] for f in registrations.listed(repository) if f.get("branch") == ref]:
        return f"its branch {branch} stays, since {shown(users[0])} is on it"
    if not has_branch(worktree):
        return ""
    if not branches.goes_with(repository, session_id, worktree):
        return f"its branch {branch} stays, since longwatch did not make or name it"
    lasting = branches.lasting_refs(repository)
    own = ("rev-list", "-1", ref, "--not", *lasting, "--")
    remark = ""
    if repository.text(*own):
        place = entry or trash.new_place(layout, session_id)
        try:
            disk.make_directory(place)
            packs.bundle(repository, ref, place / "branch.bundle", *lasting)
        except (GitError, OSError) as error:
            return f"its branch {branch} stays, since its commits could not be saved: {error}"
        if not entry:
            trash.label(place, inventory.Contents())
        trash.note_only_copy(place, f"the commits of {branch}")
        remark = (
            f"`git fetch {shown(place)}/branch.bundle {branch}:{branch}` brings back its branch"
        )
    registrations.patiently(lambda: repository.bytes("branch", "-q", "-D", branch))
    return remark


def _settle_landing(layout: Layout, session_id: str, worktree: Worktree) -> str:
    """Its record goes with the session, and then nothing could mend the user's checkout."""
    try:
        if cut := landings.read_intent(layout, session_id):
            Landing(layout, session_id, worktree, lambda: None).settle(cut)
    except (ConflictError, StoreError, OSError) as error:  # Removal is the cure for a full disk.
        return f"its landing was cut off, so look at the checkout of {worktree.base_name}: {error}"
    return ""


def _repository(worktree: Worktree) -> Git:
    return Git.in_worktree(worktree.repository)
