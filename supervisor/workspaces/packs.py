"""Takes a worktree out of its repository whole, for an archive or for the trash. It all blocks.

A pack is a folder of plain files, which no filter, no `git gc` and no loss of the repository harms:

    files/           the worktree itself, which is renamed and not copied
    staged/          each staged version that differs from its file
    git/             a copy of git's record of the worktree, with the clones of its submodules
    commits.bundle   the commits that it was on, less those that it started from or a remote has
    status           what `git status` said, from which the index is made again
    archive.json     the record
"""

import os
from pathlib import Path

from longwatch.store import disk
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees import put_away
from longwatch.store.worktrees.put_away import FILES, Archive

from . import folders, inventory, registrations
from .git import PRIVATELY, Git, GitError, check_runs, fields, joined
from .inventory import Contents, Inventory

STAGED, GIT, BUNDLE, STATUS = "staged", "git", "commits.bundle", "status"
_SKIPPED = "--"  # In `status`, this marks a path that a sparse checkout leaves out.
_STDIN = ("-z", "--stdin")


def pack(path: Path, worktree: Worktree, place: Path, unrecorded: str = "") -> None:
    """The rename comes last, so until then a failure leaves the worktree as it was."""
    git, head, has_own_git = Git.in_worktree(path).with_settings(PRIVATELY), "", False
    disk.make_directory(place)
    try:
        if registrations.is_of(worktree.repository, path):
            head = git.find("HEAD")
            bundle(git, "HEAD", place / BUNDLE, "--remotes", worktree.base_commit)
            try:
                _save_index(git, inventory.take(path), place)
            except GitError:
                if _has_staged_work(git):
                    raise
        else:
            has_own_git = (path / ".git").is_dir() or git.succeeds("rev-parse")
        if own := registrations.folder_of(worktree.repository, path):
            folders.copy(own, place / GIT)
        for name in folders.files_under(place):
            if not (place / name).is_symlink():
                disk.sync_file(place / name)
        record = Archive(
            worktree=worktree, head=head, has_own_git=has_own_git, unrecorded=unrecorded
        )
        put_away.write(place, record)
    except (OSError, GitError):
        folders.delete(place)
        raise
    if os.path.lexists(path):
        folders.move(path, place / FILES)


def detach(path: Path, worktree: Worktree, place: Path) -> None:
    """Have git forget a worktree that is packed. It can be repeated."""
    registrations.forget(Git.in_worktree(worktree.repository), path)
    if (record := put_away.find(place, Archive)) and record.head:
        # It would lead git to whichever worktree next gets that name.
        (place / FILES / ".git").unlink(missing_ok=True)


def bundle(git: Git, tip: str, file: Path, *known: str) -> bool:
    """Save the commits of `tip` that are not `known`. It returns whether there were any."""
    options = [name for name in known if name.startswith("-")]
    found, *commits = git.resolve(tip, *(name for name in known if name not in options))
    span = (tip, "--not", *options, *filter(None, commits))
    if not found or not git.text("rev-list", "-1", *span, "--"):
        return False
    git.with_settings(PRIVATELY).bytes("bundle", "create", "-q", str(file), *span)
    disk.sync_file(file)
    return True


def _has_staged_work(git: Git) -> bool:
    """A damaged index has none that could be saved, and must not keep the files from safety."""
    status = git.attempt("diff-index", "--cached", "--quiet", "HEAD", "--").returncode
    check_runs()
    return status == 1


def _save_index(git: Git, found: Inventory, place: Path) -> None:
    if differing := [path for path, state in found.changed.items() if _is_staged_apart(state)]:
        git.bytes("checkout-index", f"--prefix={place / STAGED}/", *_STDIN, input=joined(differing))
    states = [*found.changed.items(), *((path, _SKIPPED) for path in found.skipped)]
    states += [(path, "!!") for path in found.ignored] + [(path, "  ") for path in found.unwatched]
    disk.replace_file(place / STATUS, joined(f"{state} {path}" for path, state in states))


def saved_inventory(place: Path) -> Inventory | None:
    """It is None if git could not tell what the worktree held."""
    try:
        entries = [(line[3:], line[:2]) for line in fields((place / STATUS).read_bytes())]
    except FileNotFoundError:
        return None
    return Inventory(
        changed={path: state for path, state in entries if state not in (_SKIPPED, "!!", "  ")},
        ignored=[path for path, state in entries if state == "!!"],
        unwatched=[path for path, state in entries if state == "  "],
        skipped=[path for path, state in entries if state == _SKIPPED],
    )


def contents(place: Path, repository: str) -> Contents:
    """What the trash is to say of a pack."""
    if not (found := saved_inventory(place)):
        return inventory.all_of(place / FILES if (place / FILES).exists() else place)
    only_here, caches = inventory.contents(
        place / FILES, repository, found.ignored, found.uncommitted
    )
    staged = (f"{name} as staged" for name in inventory.all_of(place / STAGED).only_here)
    return Contents((*only_here, *staged), caches)


def restore_index(git: Git, place: Path, commit: str, *, with_staged: bool) -> None:
    """The new index knows no file's time, so each filter sees its files again, as LFS needs."""
    git, found = git.with_settings(PRIVATELY), saved_inventory(place) or Inventory({}, [], [], [])
    git.bytes("read-tree", commit)
    if skipped := set(found.skipped) & set(fields(git.bytes("ls-files", "-z"))):
        git.bytes("update-index", "--skip-worktree", *_STDIN, input=joined(skipped))
    if not with_staged:
        return
    changed, adding = found.changed.items(), ("update-index", "--add", "--replace", *_STDIN)
    apart = git.with_variables(GIT_WORK_TREE=str(place / STAGED))
    announcing = ("add", "-fN", "--pathspec-from-file=-", "--pathspec-file-nul")
    for runner, command, paths in (
        (git, ("update-index", "--force-remove", *_STDIN), [p for p, s in changed if s == "D "]),
        (git, adding, [p for p, s in changed if s in ("A ", "M ", "T ")]),
        (apart, adding, [p for p, s in changed if _is_staged_apart(s)]),
        (git, announcing, [f":(literal){p}" for p, s in changed if s in (" A", "AA", "AU", "UA")]),
    ):
        if paths:  # A file that a person took out of the archive must not keep the rest in it.
            runner.attempt(*command, input=joined(paths))


def _is_staged_apart(state: str) -> bool:
    return state[0] in "AMT" and state[1] in "MTD"
