"""Gives a parent's uncommitted files a commit, for a child to start from or land on. It blocks."""

from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.snapshots import read_workspace

from . import byproducts, checkouts, commits, comparisons, objects, snapshots
from .git import PRIVATELY, Git
from .trees import changes_between, tree_of


def as_start(layout: Layout, parent_id: str, cwd: str, worktree: Worktree) -> Worktree:
    """The child's worktree, which begins with the files in `cwd` if its parent works there.

    The parent is in mid-turn, so neither its branch nor its index is touched.
    """
    meta, head = catalog.read_meta(layout, parent_id), worktree.base_commit
    own = layout.worktree(parent_id) if meta.worktree else Path(meta.cwd)
    if not Path(cwd).resolve().is_relative_to(own.resolve()):
        return worktree
    git = (
        Git.in_worktree(own) if meta.worktree else comparisons.checkout_of(layout, parent_id, meta)
    )
    git, unwanted = git.with_settings(PRIVATELY), byproducts.untouched(layout, parent_id)
    tree, _ = snapshots.capture(git, None, base=head, without=unwanted)
    if not (changes := changes_between(git, head, tree)):
        return worktree
    # A filter such as Git LFS keeps the true bytes in a store of its own, when it cleans a file.
    objects.hash_files(git, objects.filtered(git, [c.path for c in changes if c.new.is_regular]))
    message = f"The files of session {parent_id}, which it has not committed\n"
    return replace(worktree, base_commit=commits.stand_in(git, tree, message.encode(), head))


def commit_for_landing(layout: Layout, host_id: str) -> bool:
    """Put the files that were just recorded on the session's branch. No file changes.

    Otherwise a child's work would conflict with the very files that it began from.
    """
    worktree, git = (
        catalog.read_meta(layout, host_id).worktree,
        Git.in_worktree(layout.worktree(host_id)),
    )
    if not (worktree and (files := read_workspace(layout, host_id).latest)):
        return False
    is_at_rest = checkouts.current_branch(
        git
    ) == worktree.branch and not checkouts.operation_under_way(git)
    if not is_at_rest or files.tree == tree_of(git, files.head):
        return False
    objects.publish(git, layout, host_id, files)
    message = b"The work so far, for the work of a child to land on\n"
    commit, git = (
        commits.stand_in(git, files.tree, message, files.head),
        git.with_settings(PRIVATELY),
    )
    # The index goes first. Were it left behind, the next commit there would undo this one.
    git.bytes("read-tree", "--reset", "-i", commit)
    git.bytes(
        "update-ref",
        "-m",
        "commit: for a child",
        f"refs/heads/{worktree.branch}",
        commit,
        files.head,
    )
    return True
