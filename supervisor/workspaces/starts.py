"""The commit from which a session begins that depends on work which has not landed. It blocks."""

from collections.abc import Mapping

from longwatch.store import Layout
from longwatch.store.worktrees.snapshots import Snapshot

from ..errors import ConflictError
from . import commits, conflicts, objects, tree_merges
from .checkouts import named
from .git import Git
from .trees import tree_of


def of_work(
    layout: Layout, repository: Git, tip: str, works: Mapping[str, Snapshot], sole: str = ""
) -> str:
    """The base's tip with each session's work merged in. Each comes after those it began from.

    If that conflicts, the files of a `sole` dependency will do, since they have all that it needs.
    """
    gits = {name: _git_of(layout, repository, name) for name in works}
    for name, files in works.items():
        objects.publish(gits[name], layout, name, files)
        if conflicts.marked_files(gits[name], files.base, files.tree, conflicts.OUR_MARKER):
            raise ConflictError(f"{name} has a conflict that is not resolved")
    parent, tree = tip, tree_of(repository, tip)
    for name, files in works.items():
        merged = tree_merges.merge(gits[name], files.base, files.tree, tree, "the others")
        if merged.conflicts and sole in works:
            parent, tree = works[sole].base, works[sole].tree
            break
        if merged.conflicts:
            raise ConflictError(f"{name} conflicts with the rest in {named(merged.conflicts)}")
        tree = merged.tree
    message = f"The work of {', '.join(works)}, which has not landed\n"
    return commits.stand_in(repository, tree, message.encode(), parent)


def _git_of(layout: Layout, repository: Git, session_id: str) -> Git:
    """An archived session has no worktree, but its guard holds all the same."""
    own = Git.in_worktree(layout.worktree(session_id))
    return own if (own.directory / ".git").exists() else repository.guarded_by(own.guard)
