"""Finds what is to land and where, and refuses what would lose work. Everything here blocks."""

from longwatch.store.catalog import Worktree
from longwatch.store.snapshots import Snapshot

from ..errors import BadRequestError, ConflictError
from ..text import ACTIVE
from . import checkouts
from .git import Git, fields, shown
from .snapshots import MAX_FILE_SIZE
from .trees import Change, changes_between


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
        if any(repository.resolve(f"refs/heads/{branch}")):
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


def check_files(git: Git, worktree: Worktree, files: Snapshot) -> None:
    """Raise unless the snapshot holds all of the session's work."""
    checkouts.check_at_rest(git)
    [tip] = git.resolve(f"refs/heads/{worktree.branch}")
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
    if (git.directory / ".gitmodules").exists():
        _check_submodules(git, files)


def checked_out_submodules(git: Git, old: str, new: str) -> list[Change]:
    """Those whose pointer differs between the trees."""
    changes = changes_between(git, old, new)
    return [c for c in changes if c.is_submodule and (git.directory / c.path / ".git").exists()]


def _check_submodules(git: Git, files: Snapshot) -> None:
    """A worktree has its own clone of each, which goes when the session is removed."""
    options = ("--porcelain=v2", "-z", "--no-renames", "--untracked-files=normal")
    status = fields(git.bytes("status", *options, "--ignore-submodules=none"))
    entries = [line.split(" ", 8) for line in status if line.startswith("1 ")]
    unsaved = [entry[8] for entry in entries if entry[2][0] == "S" and entry[2][2:] != ".."]
    for change in checked_out_submodules(git, files.base, files.tree):
        inner = Git(git.directory / change.path)
        if inner.text("rev-list", "--max-count=1", "HEAD", "--not", "--remotes"):
            unsaved.append(change.path)
    if unsaved:
        raise ConflictError(
            f"work inside a submodule would not land: {checkouts.named(sorted({*unsaved}))}; "
            "commit and push it there first"
        )
