"""Moves a branch forward, together with the checkout that is on it. Everything here blocks.

That checkout is the user's, so whatever they have not committed stays as it is.
"""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from longwatch.store.snapshots import Snapshot

from ..errors import ConflictError
from . import registrations, restoring
from .git import Git, fields, shown
from .snapshots import PRIVATELY
from .trees import Version, changes_between
from .user_commands import GRACE_SECONDS, UserCommands

MAX_NAMED = 20
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_START": "a bisection",
}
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
    own = Path(git.text("rev-parse", "--absolute-git-dir"))
    return next((words for name, words in _OPERATIONS.items() if (own / name).exists()), "")


def check_at_rest(git: Git) -> None:
    if operation := operation_under_way(git):
        raise ConflictError(
            f"{shown(git.directory)} is in the middle of {operation}; finish or abort it first"
        )


def find(repository: Git, branch: str) -> Git | None:
    """The checkout that is on the branch, or will be again after a rebase."""
    found = []
    for number, facts in enumerate(registrations.listed(repository)):
        git = Git.in_worktree(Path(facts["worktree"]))
        if number == 0 and not (git.directory / ".git").exists():
            git = repository  # git lists a separate git directory in place of its checkout.
        if "prunable" in facts:
            continue
        if facts.get("branch") == f"refs/heads/{branch}":
            if current_branch(git) != branch:
                raise ConflictError(
                    f"{branch} is checked out in {shown(facts['worktree'])}, which is out of reach"
                )
            found.append(git)
        elif "detached" in facts and _returns_to(git, branch):
            found.append(git)
    if len(found) > 1:
        places = named([str(git.directory) for git in found])
        raise ConflictError(f"{branch} is checked out more than once: {places}")
    return found[0] if found else None


def check_room(checkout: Git, old: str, new: str) -> None:
    """Raise if going from one tree to the other would touch a file that is not committed."""
    changes = changes_between(checkout, old, new)
    listing = ("--porcelain", "-z", "--untracked-files=no", "--no-renames")
    status = fields(checkout.bytes("status", *listing, "--ignore-submodules=all"))
    dirty = {shown(entry[3:]) for entry in status}
    dirty.update(restoring.obstacles(checkout, Snapshot(tree=old), Snapshot(tree=new)))
    # Of a submodule, git moves only the pointer, and it guards that itself.
    if paths := [c.path for c in changes if shown(c.path) in dirty and not c.is_submodule]:
        raise ConflictError(
            f"landing would overwrite what is not committed in {shown(checkout.directory)}: "
            f"{named(paths)}; commit, stash or move that, and land again"
        )


def advance(
    commands: UserCommands, repository: Git, checkout: Git | None, branch: str, old: str, new: str
) -> str:
    """It returns what git said. Only the branch tells whether it moved, as a late hook may fail."""
    if not checkout:
        update = ("update-ref", "-m", "longwatch land", f"refs/heads/{branch}", new, old)
        return commands.git(repository, *update, grace=GRACE_SECONDS).output
    if current_branch(checkout) != branch:
        return f"{shown(checkout.directory)} has just left that branch"
    # An option may not hold a branch's name that has a "=", but a variable may.
    number = int(checkout.environment().get("GIT_CONFIG_COUNT") or 0)
    variables = {
        "GIT_CONFIG_COUNT": str(number + 1),
        f"GIT_CONFIG_KEY_{number}": f"branch.{branch}.mergeOptions",
        f"GIT_CONFIG_VALUE_{number}": "",
        "GIT_REFLOG_ACTION": "longwatch land",
    }
    # One process moves both the files and the branch, and it outlives a daemon that is killed.
    return commands.git(
        checkout.with_variables(**variables),
        *("merge", "--quiet", "--ff-only", "--no-overwrite-ignore"),
        *("--no-autostash", "--no-verify-signatures", new),
        grace=GRACE_SECONDS,
    ).output


def take_back(checkout: Git, old: str, new: str) -> None:
    """Undo an `advance` that wrote files and did not move the branch. It is safe to repeat.

    `check_room` had found these paths clean. One that now holds anything else is left alone.
    """
    changes = changes_between(checkout, old, new)
    quietly = checkout.with_settings(PRIVATELY)
    with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
        private = quietly.with_variables(GIT_INDEX_FILE=f"{scratch}/index")
        _set_entries(private, {change.path: change.new for change in changes})
        private.attempt("update-index", "-q", "--refresh")
        differing = set(fields(private.bytes("diff-files", "-z", "--name-only")))
    kept = [
        shown(path)
        for path, _, entry in changes
        if (path in differing or not entry.exists) and _is_file(checkout.directory / path)
    ]
    kept += restoring.obstacles(checkout, Snapshot(tree=new), Snapshot(tree=old))
    restoring.restore(checkout, new, old, kept)
    index = fields(checkout.bytes("ls-files", "-z", "--stage"))
    staged = {path: entry[:-2] for entry, path in (line.split("\t", 1) for line in index)}
    # A path that is missing from the index matches only a deletion.
    ours = [c for c in changes if staged.get(c.path) == (str(c.new) if c.new.exists else None)]
    if ours:
        _set_entries(quietly, {change.path: change.old for change in ours})


def _set_entries(git: Git, entries: dict[str, Version]) -> None:
    lines = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
    git.bytes("update-index", "-z", "--index-info", input=os.fsencode(lines))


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
