"""What a session's branch has been through, and what that means for a landing. It all blocks."""

import contextlib
import re
from collections.abc import Collection
from itertools import takewhile

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.errors import CorruptError
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Landings
from longwatch.store.worktrees.snapshots import Snapshot

from ..errors import ConflictError
from ..wording.text import exact_line, plural
from . import branches, reflog, registrations, tree_merges
from .checkouts import MAX_NAMED, current_branch, named
from .git import Git, fields, shown
from .trees import changed_names

# These match messages of the reflog.
_MAKES_A_COMMIT = re.compile(
    r"commit|cherry-pick|revert|am:|longwatch land|[^:]*: Merge made by"
    r"|[^:]*\((pick|reword|edit|squash|fixup|continue)\)"
)
_MERGES = re.compile(r"merge|pull|rebase|commit \(merge\)")


def remember(layout: Layout, session_id: str, worktree: Worktree) -> None:
    """Keep what the session committed and merged, before git forgets its worktree."""
    if not (own := registrations.folder_of(worktree.repository, layout.worktree(session_id))):
        return
    entries = reflog.read(Git(worktree.repository), f"worktrees/{own.name}/HEAD")
    telling = (e for e in entries if _MAKES_A_COMMIT.match(e.message) or _MERGES.match(e.message))
    if new := [(entry.commit, entry.message[:200]) for entry in telling]:
        with contextlib.suppress(CorruptError):  # The next landing is refused, and names it.
            known = landings.read_landings(layout, session_id)
            kept = tuple(dict.fromkeys((*new, *known.earlier_reflog)))[: reflog.MAX_ENTRIES]
            landings.write_landings(layout, session_id, replace(known, earlier_reflog=kept))


class BranchHistory:
    """Knows the last commit that the session's files are known to have held, and what came since.

    Each method that returns sentences gives reasons not to land, and none if all is well.
    """

    def __init__(self, git: Git, worktree: Worktree, files: Snapshot, known: Landings) -> None:
        self._git, self._worktree, self._files = git, worktree, files
        entries = reflog.read(git, f"refs/heads/{worktree.branch}")
        created = [e.commit for e in entries[-1:] if e.message.startswith("branch: Created")]
        last = known.handed_over or known.landed
        starts = (worktree.found_at, *created, worktree.base_commit)
        self._start = git.find(known.reached, last.commit if last else "", *starts)
        self._of_branch, self._of_head = entries, reflog.read(git, "HEAD")
        self._of_head += (reflog.Entry(*entry) for entry in known.earlier_reflog)
        self._since_landing = [*takewhile(lambda entry: not entry.landing_id, self._of_head)]

    def check_files_followed(self) -> None:
        """A restored backup has old files and old records, under a branch that has gone on."""
        git = self._git
        for entry in takewhile(lambda entry: entry.commit != self._start, self._of_branch):
            if entry.landing_id and git.is_ancestor(entry.commit, self._files.head):
                raise ConflictError(
                    f"the files in {shown(git.directory)} are older than their branch, as after a "
                    "backup is restored, so landing them would take back what has landed since; "
                    f"`git reset {self._start[:12]}` there puts the branch where the files are, "
                    "and changes none of them"
                )

    def reverted(self, name: str) -> list[str]:
        """The branch can take in more of its base while the files do not, as by `git reset`."""
        git, files = self._git, self._files
        held = git.merge_base(self._start, files.base)
        if held in ("", files.base):
            return []
        merged = tree_merges.merge(git, held, files.tree, files.base, name)
        lacking = changed_names(git, files.tree, merged.tree)
        if any(_MERGES.match(entry.message) for entry in self._since_landing):
            lacking.difference_update(merged.conflicts)  # Those were resolved then.
        else:
            lacking.update(merged.conflicts)
        if not lacking:
            return []
        return [
            f"it would take back what {name} has gained in {named(sorted(lacking))}; if that is "
            f"not meant, run `git reset {held[:12]}` in the worktree, which changes no file"
        ]

    def set_aside(self, tip: str) -> list[str]:
        """Work that the agent stashed, or committed on another branch, is in no diff."""
        git, found = self._git, []
        names = {self._worktree.branch, current_branch(git)}
        starts = tuple(f"{words} {name}:" for words in ("On", "WIP on") for name in names)
        stash = enumerate(reflog.read(git, "refs/stash"))
        if stashed := [f"stash@{{{n}}}" for n, entry in stash if entry.message.startswith(starts)]:
            found.append(f"the session's {named(stashed)} would not land; pop or drop that")
        if made := _made(self._since_landing):
            unmerged = (f"--no-merged={self._files.head}", f"--no-merged={tip}", "refs/heads")
            listing = git.text(
                "for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", *unmerged
            )
            tips = (line.split(" ", 1) for line in listing.splitlines())
            if left := [n for at, n in tips if at in made and not branches.session_of(git, n)]:
                found.append(f"the session's commits on {named(left)} would not land; merge them")
        return found

    def foreign_commits(self, name: str, tip: str, published: str = "") -> list[str]:
        """Those that would reach `tip` with the session's own, if its history is kept."""
        git, files, new = self._git, self._files, self._span(tip, published)
        shown_commits = set(git.text("rev-list", *new, f"^{files.base}", "--").split())
        # Sessions share commits with their forks and children, so their branches do not count.
        others = branches.refs_of_others(git)
        own = set(git.text("rev-list", *new, f"^{files.base}", "--not", *others, "--").split())
        own |= shown_commits & _made(self._of_head)
        if found_at := git.find(self._worktree.found_at):  # The person chose to go on with these.
            own |= set(git.text("rev-list", found_at, f"^{files.base}", "--").split())
        listing = git.bytes("rev-list", "--no-commit-header", "--format=%H %s", *new, "--")
        commits = (line.partition(" ") for line in shown(listing).split("\n")[:-1])
        lines = [f"    {c[:12]} {exact_line(text[:200])}" for c, _, text in commits if c not in own]
        if not lines:
            return []
        more = [f"    and {len(lines) - MAX_NAMED:,} more"] * (len(lines) > MAX_NAMED)
        problem = f"{name} would also get {plural(len(lines), 'commit')} from outside the session:"
        return ["\n".join([problem, *lines[:MAX_NAMED], *more])]

    def committed_byproducts(self, paths: Collection[str], tip: str, published: str) -> list[str]:
        """The files leave these out, but a history that is kept has them."""
        if not paths:
            return []
        commits = self._git.bytes("rev-list", *self._span(tip, published), "--")
        options = ("--stdin", "--root", "-r", "-c", "-z", "--name-only", "--no-commit-id")
        changed = set(fields(self._git.bytes("diff-tree", *options, input=commits)))
        if not (found := sorted(changed.intersection(paths))):
            return []
        return [
            f"the session's commits have {named(found)}, which only a check or the setup changed; "
            "land without --merge or --pr, or take that out of the commits"
        ]

    def _span(self, tip: str, published: str) -> tuple[str, ...]:
        known = filter(None, self._git.resolve(tip, published))
        return (self._files.head, *(f"^{commit}" for commit in known))


def _made(entries: list[reflog.Entry]) -> set[str]:
    return {entry.commit for entry in entries if _MAKES_A_COMMIT.match(entry.message)}
