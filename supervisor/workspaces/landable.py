"""Finds what is to land and where, and refuses what would lose work. Everything here blocks."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.snapshots import Snapshot

from ..errors import BadRequestError, ConflictError
from ..wording.text import ACTIVE
from . import checkouts, objects, submodules, worktrees
from .git import Git, fields, shown
from .snapshots import MAX_FILE_SIZE
from .trees import SUBMODULE_MODE, Change, Version, changes_between, versions_in

MAX_STRAYS = 1000  # So many files are looked for in each submodule that is not checked out.
# This finds a submodule, or a file that git was told to overlook, in a listing of the index.
_UNUSUAL = re.compile(rb"\0(?:[^HM]|. 160000)")


def check_name(repository: Git, branch: str) -> None:
    is_odd = branch.startswith("-") or ACTIVE.search(branch)
    if is_odd or not repository.succeeds("check-ref-format", f"refs/heads/{branch}"):
        raise BadRequestError(f"{branch[:200]!r} is not a valid branch name")


def target(repository: Git, worktree: Worktree, onto: str) -> str:
    """The local branch to land on. It is never guessed."""
    branch = onto.removeprefix("refs/heads/") or worktree.base_name
    if onto or worktree.base.startswith("refs/heads/"):
        if branch == worktree.branch:
            raise BadRequestError(f"{branch} is the session's own branch")
        if repository.find(f"refs/heads/{branch}"):
            return branch
        if onto:
            raise BadRequestError(f"{shown(repository.directory)} has no local branch {branch}")
        problem = f"the session's base, {branch}, no longer exists"
    elif worktree.base:
        problem = f"the session's base, {branch}, is not a local branch"
    elif worktree.base_commit:
        problem = f"the session began at the commit {branch}, and not at a branch"
    else:
        problem = "the session is from a version that did not record its base"
    likely = checkouts.current_branch(repository) or "BRANCH"
    raise ConflictError(f"{problem}; say where it should land, such as --onto {likely}")


def check_same_repository(git: Git, repository: Git) -> None:
    """An agent can point `.git` at a repository with its own hooks, or at the user's checkout."""
    is_ours = worktrees.is_ours(git.directory)
    if not is_ours or common_directory(git) != common_directory(repository):
        raise ConflictError(
            f"{shown(git.directory)} is not a worktree that {shown(repository.directory)} knows, "
            "so it cannot be landed; if it was moved, run `git worktree repair` in it, and "
            "otherwise copy its files into a checkout by hand"
        )


def common_directory(git: Git) -> str:
    return os.path.realpath(git.common_directory())


def check_files(git: Git, worktree: Worktree, files: Snapshot) -> None:
    """Raise unless the snapshot holds all of the session's work. `git` sees its objects."""
    checkouts.check_at_rest(git)
    tip = git.find(f"refs/heads/{worktree.branch}")
    if tip and tip != files.head and not git.is_ancestor(tip, files.head):
        raise ConflictError(
            f"the worktree has left {worktree.branch}, and lacks some of its commits; "
            f"switch back to it in {shown(git.directory)}"
        )
    if files.left_out:
        raise ConflictError(
            f"cannot commit {checkouts.named(files.left_out)}: a file must be readable and at "
            f"most {MAX_FILE_SIZE}, and a repository must be a submodule; ignore or delete "
            "these, or commit them by hand"
        )
    if not _UNUSUAL.search(b"\0" + git.bytes("ls-files", "-vz", "--stage")):
        return  # Listing a large tree would be most of a landing's time.
    versions = versions_in(git, files.tree)
    if unseen := _unseen_edits(git, versions):
        raise ConflictError(
            f"git was told to overlook {checkouts.named(unseen)}, so changes there would not land; "
            "undo that with `git update-index --no-assume-unchanged` or `--no-skip-worktree`"
        )
    if any(version.mode == SUBMODULE_MODE for version in versions.values()):
        _check_submodules(objects.plain(git), checked_out_submodules(git, files.base, files.tree))
        if strays := sorted(_in_absent_submodules(git, versions)):
            inside = [str(path.relative_to(git.directory)) for path in strays]
            raise ConflictError(
                f"{checkouts.named(inside)} would not land, being inside a submodule that is not "
                "checked out; move that away, or into a checkout of the submodule and push it there"
            )


def checked_out_submodules(git: Git, old: str, new: str) -> list[Change]:
    """Those whose pointer differs between the trees."""
    changes = changes_between(git, old, new)
    return [c for c in changes if c.is_submodule and (git.directory / c.path / ".git").exists()]


def _unseen_edits(git: Git, versions: dict[str, Version]) -> list[str]:
    """`git status` does not look at a file that is marked as unchanged, or as not checked out."""
    marked = [line for line in fields(git.bytes("ls-files", "-vz")) if line[0] not in "HM"]
    paths = [x[2:] for x in marked if x[0] == "h" or os.path.lexists(git.directory / x[2:])]
    known = {path: versions[path] for path in paths if path in versions}
    return sorted(checkouts.differing_files(git, known)) if known else []


def _in_absent_submodules(git: Git, versions: dict[str, Version]) -> Iterator[Path]:
    for name in (name for name, version in versions.items() if version.mode == SUBMODULE_MODE):
        inner = Git.in_worktree(path := git.directory / name)
        if (path / ".git").exists() and inner.succeeds("rev-parse", "--verify", "HEAD"):
            yield from _in_absent_submodules(inner, versions_in(inner, "HEAD"))
        else:
            yield from islice(submodules.strays(path), MAX_STRAYS)


def _check_submodules(git: Git, moved: list[Change]) -> None:
    """A worktree has its own clone of each, which goes when the session is removed."""
    git = git.with_settings({"core.fsmonitor": ""})  # The agent can write a submodule's config.
    unsaved = submodules.edited(git)
    for change in moved:
        inner = Git(git.directory / change.path)
        if inner.text("rev-list", "--max-count=1", "HEAD", "--not", "--remotes"):
            unsaved.append(change.path)
    if unsaved:
        raise ConflictError(
            f"work inside a submodule would not land: {checkouts.named(sorted({*unsaved}))}; "
            "commit and push it there first"
        )
