"""Earlier releases kept snapshots under refs in the user's repository. Everything here blocks."""

import os
import threading
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.snapshots import Snapshot, all_snapshots, read_workspace

from . import lfs, objects
from .git import PRIVATELY, Git
from .trees import changes_between

REFS = "refs/longwatch"

_moving = threading.Lock()


def of_session(repository: Git, session_id: str) -> list[str]:
    return repository.text("for-each-ref", "--format=%(refname)", f"{REFS}/{session_id}/").split()


def delete(repository: Git, refs: Iterable[str]) -> None:
    if commands := "".join(f"delete {ref}\n" for ref in refs):
        quietly = repository.with_settings(PRIVATELY)
        quietly.bytes("update-ref", "--stdin", input=os.fsencode(commands))


def are_moved(layout: Layout, session_id: str) -> bool:
    return (objects.directory(layout, session_id) / "moved").exists()


def move_out(layout: Layout, session_id: str, worktree: Worktree) -> None:
    """Copy a session's snapshots into its store, and then delete the refs. It can be repeated."""
    if are_moved(layout, session_id):
        return
    with _moving:
        repository = Git.in_worktree(worktree.repository)
        refs = of_session(repository, session_id)
        seen = objects.seeing(repository, layout, session_id)
        if refs:
            _copy(seen, layout, session_id, worktree, {ref.rpartition("/")[2] for ref in refs})
            delete(repository, [*refs, *_of_killed_forks(layout, repository, refs)])
        disk.replace_file(objects.directory(layout, session_id) / "moved", b"")


def _copy(seen: Git, layout: Layout, session_id: str, worktree: Worktree, trees: set[str]) -> None:
    recorded = {
        snapshot for snapshot in all_snapshots(layout, session_id) if snapshot.tree in trees
    }
    latest = read_workspace(layout, session_id).latest
    # An undo promised that what it replaced could be had by its tree's id, which no record has.
    others = trees - {snapshot.tree for snapshot in recorded}
    base = latest.base if latest else worktree.base_commit
    unnamed = (Snapshot(tree=tree, base=base) for tree in others)
    objects.secure_beside(seen, [*recorded, *unnamed], base)
    inherited = dict.fromkeys(others, "")
    if latest and latest in recorded and not latest.raw:
        inherited[latest.tree] = _with_lfs_content(seen, latest).raw
    objects.write_inherited(seen, objects.read_inherited(seen) | inherited)


def _with_lfs_content(seen: Git, snapshot: Snapshot) -> Snapshot:
    """Those snapshots hold only pointers, to files that `git lfs prune` would delete."""
    base = seen.find(snapshot.base or "HEAD")  # If it is gone, every file counts.
    changes = changes_between(seen, base or seen.text("mktree"), snapshot.tree)
    blobs = {change.path: change.new.blob for change in changes if change.new.is_regular}
    storage, true = lfs.storage(seen), {}
    for path in objects.filtered(seen, blobs) if storage.is_dir() else ():
        digest = lfs.digest_in(seen.bytes("cat-file", "blob", blobs[path]))
        if content := lfs.file_in(storage, digest):
            true[path] = seen.text("hash-object", "-w", "--no-filters", "--", str(content))
    snapshot = replace(snapshot, raw=objects.raw_tree(seen, true))
    objects.secure(seen, [snapshot])
    return snapshot


def _of_killed_forks(layout: Layout, repository: Git, own: Collection[str]) -> list[str]:
    """A fork copied its original's refs first. With a branch, it is another state directory's."""
    trees = {ref.rpartition("/")[2] for ref in own}
    listing = repository.text("for-each-ref", "--format=%(refname)", REFS, "refs/heads/longwatch")
    refs = {ref: ref.split("/") for ref in listing.split()}
    return [
        ref
        for ref, (_, kind, *rest) in refs.items()
        if kind == "longwatch" and len(rest) == 2 and rest[1] in trees
        if f"refs/heads/longwatch/{rest[0]}" not in refs
        and not (layout.sessions / rest[0]).exists()
    ]
