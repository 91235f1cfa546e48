"""Records a directory's files as a git tree, and leaves its index, branch and stash alone.

Everything here blocks, and any number of threads may do it at once.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.snapshots import (
    Changes,
    Snapshot,
    Stamp,
    read_byproducts,
    read_workspace,
    write_byproducts,
)

from ..config.quantities import Size
from . import byproducts, diffs, objects
from .bases import head_and_branch_point
from .confined.private_git import PrivateGit
from .git import PRIVATELY, Git, GitError, fields, joined, shown
from .scratch import beside
from .tree_splices import Entry, splice
from .trees import changes_between, index_entries
from .user_commands import UserCommands

MAX_FILE_SIZE = Size(100 * 1024 * 1024)
MAX_TOTAL_SIZE = Size(1024 * 1024 * 1024)  # This counts only the files that are not committed.
MAX_FILES = 100_000
ATTEMPTS = 5

Entries = dict[str, Entry | None]


class _Status(NamedTuple):
    head: str
    staged: Entries  # This has each path that differs from HEAD, in the index or on disk.
    unstaged: dict[str, bool]  # It is True for a path that git knows to be deleted.


def take(layout: Layout, session_id: str, worktree: Worktree) -> Snapshot:
    """The work as it is now, kept in the session's store. The caller holds the session's files."""
    PrivateGit(layout, session_id).sync()
    seen = _seeing(layout, session_id)
    # This comes first, so a merge that an agent makes meanwhile shows as files that are too new.
    head, base = head_and_branch_point(layout, session_id, worktree)
    if (unwanted := find_byproducts(layout, session_id)) != read_byproducts(layout, session_id):
        write_byproducts(layout, session_id, unwanted)
    tree, left_out = capture(seen, layout.index_cache(session_id), base=base, without=unwanted)
    snapshot = Snapshot(tree=tree, head=head, base=base, left_out=left_out)
    snapshot = replace(snapshot, raw=objects.raw_tree(seen, _converted(seen, snapshot)))
    objects.secure(seen, [snapshot])
    return snapshot


def find_byproducts(layout: Layout, session_id: str) -> dict[str, Stamp]:
    """Those on record that nobody has written since, and those of a command that has just run."""
    found, workspace = byproducts.untouched(layout, session_id), read_workspace(layout, session_id)
    if workspace.latest and (ran := workspace.command_ran):
        paths = _newly_changed(layout, session_id, workspace.latest)
        found |= byproducts.written_during(layout.worktree(session_id), paths, range(*ran))
    return found


def _newly_changed(layout: Layout, session_id: str, before: Snapshot) -> set[str]:
    """The paths that may have changed, and were no work in `before`. No file is stored."""
    seen = _seeing(layout, session_id)
    with _looking(seen, layout.index_cache(session_id)) as (_, _, status):
        paths = {*status.staged, *status.unstaged}
    # A file that the agent committed and then took back differs only from the head.
    for commit in dict.fromkeys((before.base, before.head)):
        paths -= {change.path for change in changes_between(seen, commit, before.tree)}
    paths = {path for path in paths if shown(path) not in before.left_out}
    return paths.union(read_byproducts(layout, session_id))  # The agent may have committed these.


def commands(layout: Layout, session_id: str) -> UserCommands:
    return UserCommands.of_directory(layout.index_cache(session_id))


def _seeing(layout: Layout, session_id: str) -> Git:
    git = commands(layout, session_id).marked(Git.in_worktree(layout.worktree(session_id)))
    return objects.seeing(git.with_settings(PRIVATELY), layout, session_id)


def _converted(seen: Git, snapshot: Snapshot) -> dict[str, str]:
    """Store the true bytes of each changed file that differs from its blob.

    A filter may lose some of them, or keep them where the user's housekeeping deletes them.
    """
    changes = changes_between(seen, snapshot.base, snapshot.tree)
    blobs = {change.path: change.new.blob for change in changes if change.new.is_regular}
    if not blobs:
        return {}
    asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    sizes = seen.text("cat-file", "--batch-check=%(objectsize)", input=asked).split("\n")
    filtered, paths = set(objects.filtered(seen, blobs)), []
    for path, size in zip(blobs, sizes, strict=True):
        with contextlib.suppress(OSError):
            found = os.lstat(file := f"{seen.directory}/{path}")
            may_differ = path in filtered or str(found.st_size) != size
            if may_differ and stat.S_ISREG(found.st_mode) and _can_be_recorded(file, found):
                paths.append(path)
    true = objects.hash_files(seen, paths, "-w", "--no-filters")
    return {path: blob for path, blob in true.items() if blob != blobs[path]}


def count(git: Git, old: str, new: str) -> Changes:
    if old == new:
        return Changes()
    with beside(git) as scratch:
        return diffs.count(scratch, diffs.Trees(old, new))


def capture(
    git: Git, cache: Path | None, inside: str = "", *, base: str = "", without: Collection[str] = ()
) -> tuple[str, tuple[str, ...]]:
    """The tree of all files that are not ignored, and the paths that could not go into it.

    `git` is at the top of its checkout. A `cache` saves reading unchanged files again. Given the
    directory `inside`, the files outside it are taken from HEAD. The files `without` are taken
    from the commit `base`.
    """
    with _looking(git, cache, inside) as (private, scratch, (head, changes, unstaged)):
        for path in without:
            changes.pop(path, None)
            unstaged.pop(path, None)
        for change in changes_between(private, base, head) if without and base != head else ():
            if change.path in without:
                changes[change.path] = change.old if change.old.exists else None
        gone, present, left_out = _sort(git.directory, unstaged)
        changes |= dict.fromkeys(gone)
        changes |= _store(private, scratch, {path: changes.get(path) for path in present})
        return splice(private, head, changes), tuple(map(shown, left_out))


@contextlib.contextmanager
def _looking(git: Git, cache: Path | None, inside: str = "") -> Iterator[tuple[Git, Path, _Status]]:
    """git with an index of its own, a directory for temporary files, and what differs from HEAD."""
    index = git.directory / git.text("rev-parse", "--git-path", "index")
    if cache:
        cache.mkdir(disk.DIRECTORY_MODE, exist_ok=True)
    with tempfile.TemporaryDirectory(disk.TEMPORARY_SUFFIX, ".", cache) as scratch:
        copy = Path(scratch, "index")
        # Git LFS would put each version of a file that it cleans into the user's repository.
        private = git.with_settings(PRIVATELY | {"lfs.storage": f"{scratch}/lfs"} | git.settings)
        private = private.with_variables(GIT_INDEX_FILE=str(copy))
        yield private, Path(scratch), _parse(_status(private, index, copy, cache, inside))


def _store(private: Git, scratch: Path, staged: Entries) -> Entries:
    """Write these files as objects, through an index that has only them.

    git needs what was staged for each, since modes and line endings may be carried over from it.
    """
    if not staged:
        return {}
    # These entries have no times, so git must not take any of them to be up to date.
    private = private.with_settings({"core.ignoreStat": "false", "core.fsmonitor": "false"})
    known = joined(f"{' '.join(entry)}\t{path}" for path, entry in staged.items() if entry)
    adding = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
    # git fails, or even crashes, if a file is cut short or deleted while it reads it.
    for attempt in range(ATTEMPTS):
        small = private.with_variables(GIT_INDEX_FILE=str(scratch / f"changed-{attempt}"))
        small.bytes("update-index", "-z", "--index-info", input=known)
        if (result := small.attempt(*adding, input=joined(staged))).returncode == 0:
            return dict.fromkeys(staged) | {path: entry for path, entry, _ in index_entries(small)}
    cause = result.stderr.decode(errors="replace").strip()[-2000:] or "one of them keeps changing"
    raise GitError(f"git could not read the files in {shown(private.directory)}: {cause}")


def _status(private: Git, index: Path, copy: Path, cache: Path | None, inside: str) -> list[str]:
    """`git status` on a copy of the index.

    git reads every file that is as new as the index, which after a checkout is most of them. It
    notes the result in the copy, so that copy is kept for as long as the real index stays the same.
    """
    name = hashlib.sha256(repr(disk.signature(index)).encode()).hexdigest()[:16]
    for source in (cache / name, index) if cache else (index,):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(source, copy)  # Its time tells git which files it must read.
            break
    seeded = disk.signature(copy)
    listing = private.with_variables(GIT_OPTIONAL_LOCKS="1").attempt(
        *("status", "--porcelain=v2", "--branch", "-z", "--untracked-files=all"),
        *("--no-renames", "--ignore-submodules=dirty", "--no-ahead-behind"),
        *(("--", f":(literal){inside}") if inside else ()),
    )
    if listing.returncode:
        if cache and (cache / name).exists():  # A power cut may have left it half written.
            (cache / name).unlink(missing_ok=True)
            return _status(private, index, copy, None, inside)
        cause = listing.stderr.decode(errors="replace").strip()
        raise GitError(f"git status failed in {shown(private.directory)}: {cause}")
    if cache and disk.signature(copy) != seeded:
        os.replace(shutil.copy2(copy, copy.with_name("kept")), cache / name)
        for other in disk.list_names(cache):
            if other != name and not other.startswith("."):
                (cache / other).unlink(missing_ok=True)
    return fields(listing.stdout)


def _parse(status: list[str]) -> _Status:
    head, staged, unstaged = "", Entries(), {}
    for line in status:
        if line.startswith("# branch.oid ") and not line.endswith("(initial)"):
            head = line.split()[2]
        elif line.startswith("? "):
            unstaged[line[2:]] = False
        elif line.startswith("1 "):
            _, state, _, _, mode, _, _, name, path = line.split(" ", 8)
            staged[path] = None if mode == diffs.ABSENT else (mode, name)
            if state[1] != ".":
                unstaged[path] = state[1] == "D"
        elif line.startswith("u "):  # In a conflict, our side stands for what is staged.
            _, _, _, _, mode, _, _, _, name, _, path = line.split(" ", 10)
            staged[path] = None if mode == diffs.ABSENT else (mode, name)
            unstaged[path] = False
    return _Status(head, staged, unstaged)


def _sort(top: Path, unstaged: dict[str, bool]) -> tuple[list[str], list[str], list[str]]:
    """The paths that are gone, those that are there, and those to be left out."""
    gone, present, left_out, total = [], [], [], 0
    for path, is_deleted in unstaged.items():
        try:
            found = None if is_deleted else os.lstat(f"{top}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            found = None
        if not found:
            gone.append(path)
        elif path.endswith("/") or not _can_be_recorded(f"{top}/{path}", found):
            left_out.append(path)
        else:
            present.append(path)
            total += found.st_size
    if len(present) > MAX_FILES or total > MAX_TOTAL_SIZE:
        raise GitError(
            f"{shown(top)} has {len(present):,} uncommitted files of {total:,} bytes, over the "
            f"limit of {MAX_FILES:,} files or {MAX_TOTAL_SIZE}; add what is built to .gitignore"
        )
    return gone, present, left_out


def _can_be_recorded(path: str, found: os.stat_result) -> bool:
    if stat.S_ISREG(found.st_mode):
        return found.st_size <= MAX_FILE_SIZE and os.access(path, os.R_OK)
    return stat.S_ISLNK(found.st_mode) or stat.S_ISDIR(found.st_mode)  # A directory is a submodule.
