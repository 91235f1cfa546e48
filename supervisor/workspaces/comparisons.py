"""Which two states of a session's files a diff is between. Everything here blocks."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.worktrees.snapshots import read_turn, read_workspace

from ..errors import ConflictError, MissingError
from ..processes.confinement.walls import Folder
from ..wording.text import exact_line, plural
from . import bases, byproducts, freed_marks, objects, snapshots, submodules, worktrees
from .confined import guard
from .diffs import Trees, narrow
from .git import PRIVATELY, Git, GitError, in_a_note, shown
from .scratch import Scratch, beside


@dataclass
class Comparison:
    """Two trees, the repository that has both, and what a reader should know about them."""

    scratch: Scratch
    trees: Trees
    notes: list[str] = field(default_factory=list)
    whole: Trees = field(init=False)  # These are the trees before any narrowing.

    def __post_init__(self) -> None:
        self.whole = self.trees


@contextlib.contextmanager
def of_session(layout: Layout, session_id: str, meta: Meta) -> Iterator[Comparison]:
    """The files as they are now, against the base. It is safe while a turn runs."""
    path = layout.worktree(session_id)
    if not meta.worktree:
        with _of_directory(checkout_of(layout, session_id, meta), meta.cwd) as comparison:
            yield comparison
    elif meta.worktree.stage == "checkout" or meta.archived or not worktrees.is_ours(path):
        with beside(objects.seeing(Git(meta.worktree.repository), layout, session_id)) as scratch:
            yield _as_last_seen(scratch, layout, session_id, meta, meta.worktree)
    else:
        with beside(git := Git.in_worktree(path)) as scratch:
            _, base = bases.head_and_branch_point(layout, session_id, meta.worktree)
            unwanted = snapshots.find_byproducts(layout, session_id)
            found = _as_it_is(scratch, git, base, without=unwanted)
            found.notes += filter(None, [byproducts.note_on(unwanted)])
            yield found


@contextlib.contextmanager
def between(layout: Layout, old_id: str, session_id: str, meta: Meta) -> Iterator[Comparison]:
    """From the present files of another session to those of this one."""
    with (
        of_session(layout, old_id, catalog.read_meta(layout, old_id)) as old,
        of_session(layout, session_id, meta) as new,
    ):
        new.scratch.borrow(old.scratch)
        notes = [*(f"in {old_id}: {note}" for note in old.notes), *new.notes]
        if old.whole.old != new.whole.old:
            notes.append("they began from different commits, and what differs there is shown too")
        yield Comparison(new.scratch, Trees(old.whole.new, new.whole.new), notes)


@contextlib.contextmanager
def of_turn(layout: Layout, session_id: str, meta: Meta, number: int) -> Iterator[Comparison]:
    if not meta.worktree:
        raise ConflictError(
            f"session {session_id} has no worktree, so the files of its turns are not recorded"
        )
    turn = read_turn(layout, session_id, number)
    if not turn and number > (count := read_workspace(layout, session_id).turns):
        recorded = f"only {plural(count, 'turn')}" if count else "no turn"
        raise MissingError(
            f"there is no turn {number}; session {session_id} has {recorded} on record"
        )
    if not (turn and turn.before and turn.after):
        cause = f": {turn.error}" if turn and turn.error else ""
        raise ConflictError(f"the files of turn {number} were not recorded{cause}")
    notes = _note_left_out(turn.after.left_out)
    if turn.before.base != turn.after.base:
        notes.append("in this turn the branch took in commits of its base, which are shown too")
    with beside(objects.seeing(Git(meta.worktree.repository), layout, session_id)) as scratch:
        yield Comparison(scratch, Trees(turn.before.tree, turn.after.tree), notes)


def _guard_of(layout: Layout, session_id: str, meta: Meta) -> Folder | None:
    """A repository that a confined agent has made could run any code in our git."""
    if not (meta.confined and meta.confined.has_run):
        return None
    place = meta.confined
    known = os.path.realpath(layout.worktree(place.host)) if place.host else place.checkout
    top = Git(meta.cwd).attempt("rev-parse", "--show-toplevel").stdout
    if top and os.fsdecode(top).removesuffix("\n") != known:
        raise ConflictError(
            f"the confined agent has made the repository in {shown(meta.cwd)}, so git is not run "
            f"there with your rights; use `longwatch exec {session_id} -- git diff`"
        )
    if top and not guard.is_up(layout, place.host or session_id):
        guard.put_up(layout, place.host or session_id, Path(known), Git(known))
    return Folder(layout.confined(place.host or session_id))


def checkout_of(layout: Layout, session_id: str, meta: Meta) -> Git:
    """The top of the checkout in which a session with no worktree works."""
    if meta.reviewer_of:
        raise ConflictError(f"session {session_id} only reviews the files of {meta.reviewer_of}")
    guarded = _guard_of(layout, session_id, meta)
    if not os.path.isdir(meta.cwd):
        raise ConflictError(f"the session's directory {shown(meta.cwd)} does not exist")
    try:
        return Git(Git(meta.cwd).text("rev-parse", "--show-toplevel")).guarded_by(guarded)
    except GitError as error:
        raise ConflictError(f"a diff needs a git repository, but {error}") from None


@contextlib.contextmanager
def _of_directory(git: Git, directory: str) -> Iterator[Comparison]:
    inside = Git(directory).text("rev-parse", "--show-prefix")
    with beside(git) as scratch:
        head = git.find("HEAD")
        comparison = _as_it_is(scratch, git, head or scratch.tree_of([]), inside)
        if inside:
            comparison.trees = narrow(scratch, comparison.trees, [shown(inside.rstrip("/"))])
        if inside and git.succeeds("check-ignore", "--quiet", "--", f"./{inside}"):
            comparison.notes.append("git ignores this directory, so its new files are not shown")
        comparison.notes.insert(
            0,
            f"this session has no worktree, so these are the uncommitted changes in "
            f"{exact_line(shown(directory))}; they may not all be the agent's",
        )
        yield comparison


def _as_it_is(
    scratch: Scratch, git: Git, base: str, inside: str = "", without: Collection[str] = ()
) -> Comparison:
    collecting = scratch.collecting()
    tree, left_out = snapshots.capture(collecting, None, inside, base=base, without=without)
    notes = _note_left_out(left_out)
    if changed := _changed_submodules(git, inside):
        notes.append(f"uncommitted changes inside submodules are not shown: {in_a_note(changed)}")
    return Comparison(scratch, Trees(base, tree), notes)


def _as_last_seen(
    scratch: Scratch, layout: Layout, session_id: str, meta: Meta, worktree: Worktree
) -> Comparison:
    if meta.archived:
        cause = "the session is archived"
    elif worktree.stage == "checkout":
        cause = "the worktree has not been made yet"
    elif freed_marks.is_freed(layout, session_id):
        cause = freed_marks.CAUSE
    else:
        cause = "the worktree is missing"
    if latest := read_workspace(layout, session_id).latest:
        note = f"{cause}, so these are its files as they were last recorded"
        trees = Trees(latest.base, latest.tree)
        return Comparison(scratch, trees, [note, *_note_left_out(latest.left_out)])
    git = Git(worktree.repository)
    names = (f"refs/heads/{worktree.branch}", worktree.base, worktree.base_commit or "HEAD")
    tip, *starts = git.resolve(*names)
    if not tip:
        return Comparison(scratch, Trees(empty := scratch.tree_of([]), empty), [cause])
    trees = Trees(git.text("merge-base", tip, *filter(None, starts)), tip)
    return Comparison(scratch, trees, [f"{cause}, so this is only what its branch has"])


def _changed_submodules(git: Git, inside: str) -> list[str]:
    if not (git.directory / ".gitmodules").exists():
        return []
    private, where = git.with_settings(PRIVATELY), f":(literal){inside or '.'}"
    changed = submodules.edited(private, where)
    for name in submodules.in_index(private, where):
        path = git.directory / name
        if not (path / ".git").exists() and any(submodules.strays(path)):
            changed.append(name)
    return [*map(shown, dict.fromkeys(changed))]


def _note_left_out(paths: Sequence[str]) -> list[str]:
    reason = f"unreadable, over {snapshots.MAX_FILE_SIZE}, or a repository of its own"
    return [f"not shown, since each is {reason}: {in_a_note(paths)}"] if paths else []
