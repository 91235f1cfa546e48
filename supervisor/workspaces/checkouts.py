"""Moves a branch forward, together with the checkout that is on it. Everything here blocks.

That checkout is the user's, so whatever they have not committed stays as it is.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from longwatch.store.worktrees.snapshots import Snapshot

from ..errors import ConflictError
from . import objects, reflog, registrations, restore
from .git import PRIVATELY, Git, GitError, fields, shown
from .trees import Change, Version, changes_between, index_entries, private_index, set_entries
from .user_commands import GRACE_SECONDS, NO_HOUSEKEEPING, UserCommands

MAX_NAMED = 20
MAX_PATHSPECS = 50  # With more, it is quicker to look at every file.
# Where refs are kept in a reftable, these are no files.
_OPERATION_REFS = {
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}
# git has no command that tells of these, and keeps them as files in every kind of repository.
_OPERATION_FILES = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "sequencer": "a cherry-pick or a revert",
    "BISECT_START": "a bisection",
}
# It is in the checkout's git directory, and names the landing whose git last began to write there.
_BEGUN = "longwatch-begun"
# While these exist HEAD is detached, and they name the branch that it will return to.
_RETURNS_TO = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")


def named(paths: Sequence[str]) -> str:
    more = f", and {len(paths) - MAX_NAMED:,} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(map(shown, paths[:MAX_NAMED])) + more


def current_branch(git: Git) -> str:
    """It is empty if HEAD is detached."""
    ref = os.fsdecode(git.attempt("symbolic-ref", "--quiet", "HEAD").stdout)
    return ref.removesuffix("\n").removeprefix("refs/heads/")


def operation_under_way(git: Git) -> str:
    """Such as "a merge". It is empty if there is none."""
    own, commits = git.own_directory(), git.resolve(*_OPERATION_REFS)
    found = [
        words for words, commit in zip(_OPERATION_REFS.values(), commits, strict=True) if commit
    ]
    found += [words for name, words in _OPERATION_FILES.items() if (own / name).exists()]
    return found[0] if found else "a conflict" * bool(_unmerged(git))


def check_at_rest(git: Git) -> None:
    if not (operation := operation_under_way(git)):
        return
    advice = "finish or abort it first"
    if paths := _unmerged(git):
        advice = f"resolve {named(paths)} and `git add` that, then {advice}"
    raise ConflictError(f"{shown(git.directory)} is in the middle of {operation}; {advice}")


def find(repository: Git, branch: str) -> Git | None:
    """The checkout that is on the branch, or will be again after a rebase."""
    found = []
    for number, facts in enumerate(registrations.listed(repository)):
        is_on_it = facts.get("branch") == f"refs/heads/{branch}"
        if "prunable" in facts or not (is_on_it or "detached" in facts):
            continue
        git = Git.in_worktree(facts["worktree"])
        if number == 0 and not (git.directory / ".git").exists():
            git = repository  # git lists a separate git directory in place of its checkout.
        if is_on_it:
            if current_branch(git) != branch:
                raise ConflictError(
                    f"{branch} is checked out in {shown(facts['worktree'])}, which is out of reach"
                )
            found.append(git)
        elif _returns_to(git, branch):
            found.append(git)
    if len(found) > 1:
        places = named([str(git.directory) for git in found])
        raise ConflictError(f"{branch} is checked out more than once: {places}")
    return found[0] if found else None


def check_room(checkout: Git, old: str, new: str) -> None:
    """Raise if going from one tree to the other would touch a file that is not committed."""
    changes = changes_between(checkout, old, new)
    listing = ("--porcelain", "-z", "--untracked-files=no", "--no-renames")
    only = [f":(literal){change.path}" for change in changes] * (len(changes) <= MAX_PATHSPECS)
    status = fields(checkout.bytes("status", *listing, "--ignore-submodules=all", "--", *only))
    dirty = {shown(entry[3:]) for entry in status}
    dirty.update(restore.obstacles(checkout, Snapshot(tree=old), Snapshot(tree=new)))
    dirty.update(filtered_away(checkout, changes))
    # Of a submodule, git moves only the pointer, and it guards that itself.
    if paths := [c.path for c in changes if shown(c.path) in dirty and not c.is_submodule]:
        raise ConflictError(
            f"landing would overwrite what is not committed in {shown(checkout.directory)}: "
            f"{named(paths)}; commit, stash or move that"
        )


def filtered_away(git: Git, changes: list[Change]) -> list[str]:
    """The files that these changes replace, and that have bytes which their old version lacks.

    A clean filter may strip some, such as a notebook's output, and `git status` never sees those.
    """
    top = git.directory
    blobs = {c.path: c.old.blob for c in changes if c.old.is_regular and (top / c.path).is_file()}
    on_disk = objects.hash_files(git, objects.filtered(git, blobs), "--no-filters")
    return [
        shown(path)
        for path, blob in on_disk.items()
        if blob != blobs[path]
        and git.attempt("cat-file", "--filters", f"--path={path}", blobs[path]).stdout
        != (top / path).read_bytes()
    ]


def advance(commands: UserCommands, checkout: Git, branch: str, new: str, landing_id: str) -> str:
    """It returns what git said. Only the branch tells whether it moved, as a late hook may fail."""
    # An option may not hold a branch's name that has a "=", but a variable may.
    number = int(checkout.environment().get("GIT_CONFIG_COUNT") or 0)
    variables = {
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": f"branch.{branch}.mergeOptions",
        f"GIT_CONFIG_VALUE_{number}": "",
        "GIT_REFLOG_ACTION": reflog.message(landing_id),
    }
    merge = checkout.with_settings(NO_HOUSEKEEPING | {"core.logAllRefUpdates": "true"}).command(
        *("merge", "--quiet", "--ff-only", "--no-overwrite-ignore"),
        *("--no-autostash", "--no-verify-signatures", new),
    )
    # One process leaves its mark and moves both the files and the branch. It outlives the daemon.
    script, mark = 'echo "$1" > "$2" && shift 2 && exec "$@"', checkout.own_directory() / _BEGUN
    command = ["/bin/sh", "-c", script, "git", landing_id, str(mark), *merge]
    place = checkout.with_variables(**variables)
    return commands.run("git merge", command, place, grace=GRACE_SECONDS).output


def has_begun(checkout: Git, landing_id: str) -> bool:
    """Whether this landing's git may have written there. If not, all is the user's."""
    with contextlib.suppress(FileNotFoundError, GitError):
        return (checkout.own_directory() / _BEGUN).read_bytes().strip() == landing_id.encode()
    return False


def remove_mark(checkout: Git) -> None:
    with contextlib.suppress(OSError, GitError):
        (checkout.own_directory() / _BEGUN).unlink()


def catch_up(checkout: Git, old: str, new: str) -> None:
    """The user switched to the branch just as it moved, so their files may be of the old commit."""
    quietly = checkout.with_settings(PRIVATELY)
    staged = set(fields(quietly.bytes("diff-index", "--cached", "-z", "--name-only", new)))
    if staged.isdisjoint(change.path for change in changes_between(checkout, old, new)):
        return
    quietly.attempt("update-index", "-q", "--refresh")
    has_room = not restore.obstacles(checkout, Snapshot(tree=old), Snapshot(tree=new))
    if not (has_room and quietly.succeeds("read-tree", "-m", "-u", old, new)):
        quietly.bytes("read-tree", "-m", "-i", old, new)  # At least nothing reverts it unasked.


def take_back(checkout: Git, old: str, new: str, head: str) -> None:
    """Undo an `advance` that wrote files and did not move the branch. It is safe to repeat.

    `check_room` had found these paths clean. One that now holds anything but the new version, or
    the start of it, is left alone. So is one that the user has committed, on the way to `head`.
    """
    index = [line.split("\t", 1) for line in fields(checkout.bytes("ls-files", "-tz", "--stage"))]
    staged = {path: entry[2:-2] for entry, path in index}
    committed, top = {c.path for c in changes_between(checkout, old, head)}, checkout.directory
    changes = [c for c in changes_between(checkout, old, new) if c.path not in committed]
    not_old = differing_files(checkout, {change.path: change.old for change in changes})
    not_new = differing_files(checkout, {change.path: change.new for change in changes})
    # A sparse checkout is meant to lack these.
    kept = [shown(path) for entry, path in index if entry[0] == "S"]
    kept += map(shown, committed)
    for change in changes:
        if not _is_file(top / change.path) or change.is_submodule:
            continue
        is_ours = change.path in not_old and restore.has_real_parents(top, change.path)
        if is_ours and (change.path not in not_new or _is_cut(checkout, change)):
            restore.delete(top, [change.path])  # That makes room on a full disk.
        else:
            kept.append(shown(change.path))
    kept += restore.obstacles(checkout, Snapshot(tree=new), Snapshot(tree=old))
    restore.switch(checkout, new, old, kept)
    # A path that is missing from the index matches only a deletion.
    ours = [c for c in changes if staged.get(c.path) == (str(c.new) if c.new.exists else None)]
    if ours:
        set_entries(checkout.with_settings(PRIVATELY), ((c.path, c.old) for c in ours))


def differing_files(git: Git, versions: dict[str, Version]) -> set[str]:
    """The paths whose file on disk is not that version."""
    looking = git.with_settings({"core.ignoreStat": "false", "core.sparseCheckout": "false"})
    with private_index(looking) as private:
        set_entries(private, versions.items())
        private.attempt("update-index", "-q", "--refresh")
        found = set(
            fields(private.bytes("diff-files", "--ignore-submodules=dirty", "-z", "--name-only"))
        )
    return found | {path for path, version in versions.items() if not version.exists}


def _is_cut(checkout: Git, change: Change) -> bool:
    """Whether the file is only the start of its new version, as a full disk or a kill leaves it."""
    path = checkout.directory / change.path
    if not change.new.is_regular or path.is_symlink():
        return False
    whole = checkout.attempt("cat-file", "--filters", f"--path={change.path}", change.new.blob)
    size = path.stat().st_size
    return not size or (size < len(whole.stdout) and whole.stdout.startswith(path.read_bytes()))


def _unmerged(git: Git) -> list[str]:
    return [*dict.fromkeys(path for path, _, _ in index_entries(git, "--unmerged"))]


def _is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _returns_to(git: Git, branch: str) -> bool:
    if not (own := git.attempt("rev-parse", "--absolute-git-dir").stdout.removesuffix(b"\n")):
        return False
    for name in _RETURNS_TO:
        with contextlib.suppress(FileNotFoundError):
            ref = os.fsdecode(Path(os.fsdecode(own), name).read_bytes())
            if ref.strip().removeprefix("refs/heads/") == branch:
                return True
    return False
