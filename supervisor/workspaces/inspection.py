"""Decides whether a session's files may land. Everything here blocks.

What would lose work or publish a secret is always refused. What is only in doubt needs `force`.
"""

import contextlib
import re
from functools import cached_property

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.errors import StoreError
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.snapshots import read_arrivals, read_workspace

from ..errors import ChangedError
from ..wording.text import exact_line
from . import byproducts, commit_messages, conflicts, landable, objects, snapshots
from .branch_history import BranchHistory
from .checkouts import filtered_away, named
from .confined.private_git import PrivateGit
from .copied_secrets import Secrets
from .git import Git
from .landing_terms import Landed, NeedsForceError, Wish
from .trees import changed_names, changes_between

_INSTALLED = re.compile(r"(?:[^\n]*?/)??(?:node_modules|\.venv)(?=/)")


class Inspection:
    """Owns one snapshot of the files, which is all that the landing goes by."""

    def __init__(
        self, layout: Layout, session_id: str, worktree: Worktree, wish: Wish, branch: str
    ) -> None:
        """It raises if they can never land. Otherwise the repository now has their objects."""
        self._git = git = Git.in_worktree(layout.worktree(session_id))
        self._wish, self._branch, self._base_name = wish, branch, worktree.base_name or branch
        landable.check_same_repository(git, Git(worktree.repository))
        self.known = landings.read_landings(layout, session_id)
        self.files = files = snapshots.take(layout, session_id, worktree)
        self._seen = seen = objects.seeing(git, layout, session_id)
        landable.check_files(seen, worktree, files)
        self._history = BranchHistory(seen, worktree, files, self.known)
        self._history.check_files_followed()
        self._secrets = Secrets(layout, session_id, wish.copied)
        self._secrets.check(seen, [files.tree], files.base)
        objects.publish(git, layout, session_id, files)
        self._clashes = conflicts.earlier_clashes(git, files, self.known, self._base_name)
        self._byproducts = byproducts.untouched(layout, session_id)
        self._left_behind = [
            f"the session's own git has {what}, which would not land; have the agent see to that"
            for what in PrivateGit(layout, session_id).left_behind()
        ]
        self.notes = [*filter(None, [byproducts.note_on(self._byproducts)])]
        self._where, self._workspace = (layout, session_id), read_workspace(layout, session_id)
        self.last_undo = self._workspace.undo
        arrivals = set[str]()
        with contextlib.suppress(StoreError):  # Only the message depends on them here.
            arrivals = {one.commit for one in read_arrivals(layout, session_id)}
        self.message = wish.message or commit_messages.compose(git, files, wish.summary, arrivals)

    def holds_for(self, wish: Wish) -> bool:
        """Whether it can serve a later attempt, as it can until the session does anything.

        What a person has edited since then does not land, and stays in the worktree.
        """
        records = read_workspace(*self._where), landings.read_landings(*self._where)
        same = [(w.last_turn_id, w.message, w.copied) for w in (wish, self._wish)]
        if holds := records == (self._workspace, self.known) and same[0] == same[1]:
            self._wish = wish
        return holds and self._git.resolve("HEAD", self.files.tree) == [
            self.files.head,
            self.files.tree,
        ]

    def unresolved(self) -> Landed | None:
        """The conflicts of earlier merges that still wait for an edit or a choice."""
        files = self.files
        marked = conflicts.marked_files(self._git, files.base, files.tree, conflicts.OUR_MARKER)
        choices = conflicts.unchosen(self._clashes, self._wish.keep)
        if not (paths := tuple(sorted({*marked, *(choice.path for choice in choices)}))):
            return None
        return Landed(
            outcome="conflict",
            branch=self._branch,
            conflicts=paths,
            choices=choices,
            has_markers=bool(marked),
        )

    def chosen(self, tree: str) -> str:
        """The tree, with the side that was chosen for each conflict of an earlier merge."""
        return conflicts.settled(self._git, tree, self._clashes, self._wish.keep)

    def allow_writing(self, tree: str) -> None:
        """A conflict is about to be written into the files."""
        self._check_seen()
        self._insist([*self._wish.running, *self._overwritten(tree)])

    def allow_nothing(self, tip: str) -> None:
        """That there is nothing to land is no success while work is failed or lies elsewhere."""
        elsewhere = [*self._history.set_aside(tip), *self._left_behind]
        self._insist([*self._wish.failures, *self._wish.running, *elsewhere])

    def allow(self, tip: str, tree: str, *, keeps_commits: bool, published: str = "") -> None:
        """It comes just before the first effect, so a repeat still learns that it has landed."""
        self._check_seen()
        git, files, wish, history = self._git, self.files, self._wish, self._history
        starts = [files.tree, *[files.head] * keeps_commits]
        reasons = [*wish.failures, *wish.running, *self._unchecked(), *self._overwritten(tree)]
        reasons += self._half_undone() + self._secrets.check(git, starts, files.base)
        if marked := conflicts.marked_files(git, files.base, files.tree, conflicts.ANY_MARKER):
            reasons.append(f"there are conflict markers in {named(marked)}")
        reasons += self._installed(git) + history.reverted(self._base_name)
        reasons += history.set_aside(tip) + self._left_behind
        if keeps_commits:
            reasons += history.foreign_commits(self._branch, tip, published)
            reasons += history.committed_byproducts(self._byproducts, tip, published)
        if not (reasons or wish.force):  # No review is begun of what would be refused anyway.
            wish.await_review(files.tree)
        self._insist(reasons + wish.objections(files.tree))

    def allow_from_hooks(self, parent: str, given: str, tree: str) -> None:
        """A hook may rewrite a file that was shown, as a formatter does, and may add no other."""
        git = self._git
        if tree == given:
            return
        self._secrets.check(git, [tree], parent)
        staged = changed_names(git, given, tree)
        if added := sorted(staged - changed_names(git, parent, given)):
            self._insist([f"a hook added {named(added)}, which the diff did not show"])
        if (note := f"a hook changed {named(sorted(staged))}") not in self.notes:
            self.notes.append(note)

    @cached_property
    def _has_other_files(self) -> bool:
        ignored = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        return bool(self._byproducts or self._git.bytes(*ignored))

    def proven_tree(self) -> str:
        """The files, if the gate has passed on them where they are.

        A project's check may have needed an ignored file that its `setup` does not make.
        """
        wish, tree = self._wish, self.files.tree
        if not (wish.checked and wish.checked.command == wish.gate and tree in wish.checked.trees):
            return ""
        return "" if wish.is_projects_gate and self._has_other_files else tree

    def allow_commit(self, commit: str, tip: str) -> None:
        """This sees the very objects that `tip` is to gain, whichever way they came."""
        self._insist(self._secrets.check(self._git, [commit], tip))

    def _installed(self, git: Git) -> list[str]:
        """What an installer makes is no work, unless the base has such a folder too."""
        added = (
            c.path for c in changes_between(git, self.files.base, self.files.tree) if c.new.exists
        )
        folders = sorted({found[0] for path in added if (found := _INSTALLED.match(path))})
        known = (
            git.resolve(*(f"{self.files.base}:{folder}" for folder in folders)) if folders else []
        )
        new = [folder for folder, tree in zip(folders, known, strict=True) if not tree]
        return [f"it would add {named(new)}, which git should ignore"] if new else []

    def _overwritten(self, tree: str) -> list[str]:
        """The worktree is to become this tree."""
        if not (
            paths := filtered_away(self._git, changes_between(self._git, self.files.tree, tree))
        ):
            return []
        return [
            f"the worktree's {named(paths)} would be replaced, and what a filter keeps out of git "
            "would be lost there; copy that away first"
        ]

    def _half_undone(self) -> list[str]:
        undo, landed = self.last_undo, self.known.landed
        if not undo or (undo.is_done and not undo.has_failed):
            return []
        reason = "the last undo failed, and may be half done; run it again, or `undo --redo`"
        return [] if landed and landed.last_undo_id == undo.id else [reason]

    def _unchecked(self) -> list[str]:
        checked, tree = self._wish.checked, self.files.tree
        if not checked or tree in checked.trees or checked.command == self._wish.gate:
            return []
        problem = "passed, but on files that were not recorded"
        if last := self._seen.find(*reversed(checked.trees)):
            changed = sorted(changed_names(self._seen, last, tree))
            problem = f"passed before {named(changed)} changed"
        return [
            f"the check `{exact_line(checked.command[:200])}` {problem}; "
            "a message with --until runs it again"
        ]

    def _check_seen(self) -> None:
        if self._wish.if_tree not in (None, self.files.tree):
            raise ChangedError("the files have changed since they were shown; nothing was landed")

    def _insist(self, reasons: list[str]) -> None:
        if reasons and not self._wish.force:
            raise NeedsForceError.of(reasons)
        forced = (f"forced, although {reason}" for reason in reasons)
        self.notes += [note for note in forced if note not in self.notes]
