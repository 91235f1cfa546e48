"""`archives/<id>/`: an archived session's worktree as a pack, less its ignored files.

The files are in exactly one place at any time, and one rename moves them. So each function here
can be cut off and repeated. Everything here blocks.
"""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees import put_away
from longwatch.store.worktrees.put_away import FILES, Archive
from longwatch.store.worktrees.snapshots import read_workspace

from ..errors import ConflictError
from . import (
    branch_history,
    branches,
    conflicts,
    folders,
    inventory,
    objects,
    packs,
    registrations,
    restore,
    snapshots,
    trash,
    tree_merges,
)
from .checkouts import named
from .confined.private_git import PrivateGit
from .git import PRIVATELY, Git, GitError, shown
from .trees import changes_between
from .user_commands import UserCommands

_OF_THE_WORKTREE = ("modules", "info", "config.worktree")  # These come back from git's record.


def has_files(layout: Layout, session_id: str) -> bool:
    return os.path.lexists(layout.archive(session_id) / FILES)


def keep(layout: Layout, session_id: str, worktree: Worktree, unrecorded: str) -> None:
    """Move the worktree into the archive, and its ignored files on to the trash."""
    path, place = layout.worktree(session_id), layout.archive(session_id)
    PrivateGit(layout, session_id).sync()
    branch_history.remember(layout, session_id, worktree)
    if worktree.stage == "checkout":
        take_back(layout, session_id)
        discard_worktree(layout, session_id, worktree)
    elif not folders.is_missing(path):
        if has_files(layout, session_id) and not registrations.is_of(worktree.repository, path):
            trash.add(layout, session_id, path)  # It is a stray, such as an editor leaves.
        else:
            discard(layout, session_id)
            packs.pack(path, worktree, place, unrecorded)
    elif not has_files(layout, session_id):
        discard_worktree(layout, session_id, worktree)
    packs.detach(path, worktree, place)
    record, found = put_away.find(place, Archive), packs.saved_inventory(place)
    if not (record and found and has_files(layout, session_id)):
        return
    if ignored := [name for name in found.ignored if os.path.lexists(place / FILES / name)]:
        entry = layout.trash / (record.ignored_in or trash.new_place(layout, session_id).name)
        put_away.write(place, replace(record, ignored_in=entry.name))
        disk.make_directory(entry / FILES)
        folders.move_some(place / FILES, ignored, entry / FILES)
        trash.label(
            entry, inventory.contents(entry / FILES, worktree.repository, found.ignored, ())
        )


def discard_worktree(layout: Layout, session_id: str, worktree: Worktree) -> Path | None:
    """Move it to the trash, have git forget it, and return its entry if it needed one."""
    path, entry = layout.worktree(session_id), None
    own = registrations.folder_of(worktree.repository, path)
    if not folders.is_missing(path) or (own and (own / "modules").exists()):
        entry = trash.new_place(layout, session_id)
        try:
            packs.pack(path, worktree, entry)
        except (OSError, GitError):
            if own and (own / "modules").exists():
                raise  # Those clones may have the only copy of a commit.
            entry = trash.add(layout, session_id, path)
        else:
            trash.label(entry, packs.contents(entry, worktree.repository))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.rmdir()
    packs.detach(path, worktree, entry or path)
    return entry


def discard(layout: Layout, session_id: str) -> Path | None:
    """Move the archive to the trash. What is left of one that was brought back is deleted."""
    place = layout.archive(session_id)
    if not any(os.path.lexists(place / n) for n in (FILES, packs.STAGED, f"{packs.GIT}/modules")):
        folders.delete(place)
        return None
    record, held_files = put_away.find(place, Archive), has_files(layout, session_id)
    folders.move(place, entry := trash.new_place(layout, session_id))
    if record:
        contents = packs.contents(entry, record.worktree.repository) if held_files else None
        trash.label(entry, contents or inventory.Contents())
    return entry


def take_back(layout: Layout, session_id: str) -> None:
    """Undo a `put_back` that was cut off. The caller knows that the worktree is half made."""
    path, place = layout.worktree(session_id), layout.archive(session_id)
    if put_away.path_of(place, Archive).exists() and not has_files(layout, session_id):
        with contextlib.suppress(FileNotFoundError):
            folders.move(path, place / FILES)


def put_back(layout: Layout, session_id: str, worktree: Worktree, commands: UserCommands) -> str:
    """It returns what to say of that in the conversation."""
    path, place = layout.worktree(session_id), layout.archive(session_id)
    own_git = folders.is_folder(place / FILES / ".git")
    record = put_away.find(place, Archive)
    record = record or Archive(worktree=worktree, has_own_git=own_git)
    put_away.write(place, record)
    try:
        if record.has_own_git:
            folders.move(place / FILES, path)
            merge = ""
        else:
            merge = _attach(layout, session_id, replace(record, worktree=worktree), commands)
        is_whole = not record.ignored_in or trash.bring_back(layout.trash / record.ignored_in, path)
    except ConflictError as error:
        take_back(layout, session_id)
        raise ConflictError(f"{error}; its files are safe in {shown(place / FILES)}") from None
    account = "The worktree is back, with its files as they were."
    if not is_whole:
        account = "The worktree is back, without the ignored files that the trash has deleted."
    return f"{account} {merge}".strip()


def came_back_set_up(layout: Layout, session_id: str) -> bool:
    """Whether all that a setup had made is back. Running it again might replace a person's edit."""
    record = put_away.find(layout.archive(session_id), Archive)
    if not record or record.worktree.stage:
        return False
    return not record.ignored_in or trash.is_whole(layout.trash / record.ignored_in)


def finish(layout: Layout, session_id: str) -> None:
    """Clear up once the worktree counts as made. If a crash skips this, no harm is done."""
    if has_files(layout, session_id):
        return
    if (record := put_away.find(layout.archive(session_id), Archive)) and record.ignored_in:
        trash.delete_if_empty(layout.trash / record.ignored_in)
    discard(layout, session_id)


def _attach(layout: Layout, session_id: str, record: Archive, commands: UserCommands) -> str:
    """Make the files a worktree of the repository again. It returns what to say of a merge."""
    path, place, worktree = layout.worktree(session_id), layout.archive(session_id), record.worktree
    repository, latest = Git(worktree.repository), read_workspace(layout, session_id).latest
    if (place / packs.BUNDLE).exists() and not repository.find(record.head):
        repository.attempt("bundle", "unbundle", str(place / packs.BUNDLE))
    # On any other commit, the files would seem to undo what others have done since.
    starts = (record.head, *((latest.head, latest.base) if latest else ()), worktree.base_commit)
    tip, *known = repository.resolve(f"refs/heads/{worktree.branch}", *starts)
    if not (head := next(filter(None, known), "")):
        raise ConflictError(f"{worktree.repository} lacks the commit that the session worked on")
    branches.provide(layout, session_id, worktree, head)
    registrations.add(commands, worktree, path, head, "--no-checkout")
    git = commands.marked(Git.in_worktree(path))
    own = git.own_directory()
    for name in _OF_THE_WORKTREE:
        if (place / packs.GIT / name).exists():
            folders.delete(own / name)
            folders.copy(place / packs.GIT / name, own / name)
    disk.replace_file(place / FILES / ".git", (path / ".git").read_bytes())
    if not (record.head or packs.saved_inventory(place)):
        # These may be mere strays, and all that they lack would count as deleted.
        seen = objects.seeing(git, layout, session_id)
        true = objects.true_files(seen, latest) if latest else {}
        restore.restore(seen, seen.text("mktree"), latest.tree if latest else head, true=true)
        folders.fill_in(path, place / FILES)
    folders.delete(path)
    folders.move(place / FILES, path)
    if tip in ("", head):
        packs.restore_index(git, place, head, with_staged=True)
        return ""
    return _merge(layout, session_id, record, git, head, tip)


def _merge(layout: Layout, session_id: str, record: Archive, git: Git, head: str, tip: str) -> str:
    place, seen = layout.archive(session_id), objects.seeing(git, layout, session_id)
    if not (ours := record.merging):
        branch = f"refs/heads/{record.worktree.branch}"
        git.with_settings(PRIVATELY).bytes("update-ref", "--no-deref", "HEAD", head)
        packs.restore_index(git, place, head, with_staged=True)
        ours, _ = snapshots.capture(seen, None)
        git.with_settings(PRIVATELY).bytes("symbolic-ref", "HEAD", branch)
        put_away.write(place, replace(record, merging=ours))
    packs.restore_index(git, place, tip, with_staged=False)
    if git.is_ancestor(tip, head):  # The files stay, and what was committed is now uncommitted.
        restore.restore_work(seen, ours, ours)
        return ""
    merged = tree_merges.merge(seen, head, ours, tip, record.worktree.branch)
    conflicts.remember(layout, session_id, merged.clashes)
    changes = changes_between(seen, ours, merged.tree)
    account, top = merge_account(merged), git.directory
    present = (c.path for c in changes if not c.is_submodule and os.path.lexists(top / c.path))
    if replaced := list(present):
        entry = trash.new_place(layout, session_id)
        if stayed := folders.move_some(top, replaced, entry / FILES):
            raise ConflictError(f"{named(stayed)} cannot be moved out of the way of a merge")
        edited = packs.saved_inventory(place)
        own = {*edited.uncommitted} & {*replaced} if edited else replaced
        trash.label(entry, inventory.contents(entry / FILES, record.worktree.repository, (), own))
        account += f" The versions from before the merge are in {shown(entry / FILES)}."
    restore.restore_work(seen, ours, merged.tree)
    return account


def merge_account(merged: tree_merges.Merged) -> str:
    said = "Its branch has commits that the files lacked, so they were merged with it."
    if merged.conflicts:
        said += (
            f" These conflict, and must be resolved: {named(merged.conflicts)}. "
            "A text file has markers, a binary file is the session's version, and a file that "
            "one side deleted is kept. `land --keep` chooses a side for each that has no markers."
        )
    return said
