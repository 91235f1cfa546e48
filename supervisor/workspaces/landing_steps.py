"""The steps that take a session's work to its base. Everything here blocks.

store/worktrees/landings.py names the steps. The work has landed at the moment that the base moves.
So after a fault, a landing is taken back if the base has not moved, and is finished if it has.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.records import new_id, utc_now
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.snapshots import Snapshot, write_arrival

from ..errors import ConflictError, InTheWayError
from . import (
    base_moves,
    bases,
    byproducts,
    checkouts,
    commits,
    conflicts,
    landable,
    objects,
    reflog,
    restore,
    snapshots,
    stage,
    submodules,
    tree_merges,
)
from .commits import Approved
from .confined import hooks as confined_hooks
from .confined.private_git import PrivateGit
from .git import PRIVATELY, Git
from .inspection import Inspection
from .landing_terms import Landed as Landed
from .landing_terms import Wish as Wish
from .tree_merges import Merged
from .trees import changes_between, tree_of
from .user_commands import GRACE_SECONDS, UserCommands

MAX_ATTEMPTS = 3  # The user may commit to the base at the very moment that we do.


class Offer(NamedTuple):
    """Work that may land, once its turn has come and it has passed its trial."""

    inspection: Inspection
    chosen: str  # This is its tree, with the sides that were chosen for earlier conflicts.
    shared: str  # The work is what that changes since this commit.
    tip: str
    tip_tree: str
    tree: str  # The base would have this, if nothing landed ahead of it.
    message: str
    has_hooks: bool
    proven: str  # The gate has passed on this tree already, in the session's own worktree.


class Landing:
    """One attempt to land one session. Its caller holds the session's files and the repository."""

    def __init__(
        self,
        layout: Layout,
        session_id: str,
        worktree: Worktree,
        check: Callable[[], None],
        round_id: str = "",
    ) -> None:
        """With a `round_id`, it prepares the round of the merge queue that has this message."""
        self.layout, self.session_id, self.worktree = layout, session_id, worktree
        self.id, self._check, self._began_at = round_id or new_id(), check, utc_now()
        self._is_a_round = bool(round_id)
        self.commands = UserCommands(self.id, check)
        self.git = Git.in_worktree(layout.worktree(session_id))
        self.repository = Git(worktree.repository)

    def land(self, wish: Wish, earlier: Offer | None = None) -> Landed | Offer | Intent:
        """An offer must wait or be tried. An intent has landed, and the worktree must follow."""
        branch = self._target(wish)
        if earlier and earlier.inspection.holds_for(wish):
            inspection = earlier.inspection
        else:
            inspection = self.inspect(wish, branch)
        files, is_allowed = inspection.files, False
        if unresolved := inspection.unresolved():
            return self.ask_again(inspection, unresolved, wish) if wish.resolves else unresolved
        chosen, has_hooks = inspection.chosen(files.tree), commits.has_hooks(self.repository)
        for _ in range(MAX_ATTEMPTS):
            tip = base_moves.tip_of(self.repository, branch)
            shared = self._merge_base(files, branch, tip, wish, inspection.known.landed)
            merged = tree_merges.merge(self.git, shared, chosen, tip, branch)
            if merged.conflicts and wish.resolves:
                return self.take_in(inspection, branch, tip, shared, merged)
            if not (tree := conflicts.settled_merge(self.git, merged, wish.keep)):
                choices, paths = conflicts.unchosen(merged.clashes, wish.keep), merged.conflicts
                return Landed(outcome="conflict", branch=branch, conflicts=paths, choices=choices)
            if tree == (tip_tree := tree_of(self.git, tip)):
                inspection.allow_nothing(tip)
                return self._nothing(branch, tip, inspection.known.landed)
            offer = Offer(
                *(inspection, chosen, shared, tip, tip_tree, tree, inspection.message, has_hooks),
                proven=inspection.proven_tree(),
            )
            approved = _approved(offer, wish) if wish.is_first else None
            if not approved:  # Otherwise the checkout is looked at just before it moves.
                self._checkout_with_room(branch, tip, tree)
            if not is_allowed:
                inspection.allow(tip, tree, keeps_commits=wish.keeps_commits)
                is_allowed = True
            if not approved:
                return offer
            if moved := self._move(self._commit_to_land(inspection, wish, branch, offer, approved)):
                return moved
        raise InTheWayError(f"{branch} keeps moving, so nothing was landed")

    def take_in_base(self, wish: Wish) -> Landed | Intent:
        """Merge the base into the session's files, for its agent to go on from."""
        branch = self._target(wish)
        inspection = self.inspect(wish, branch)
        if unresolved := inspection.unresolved():
            return self.ask_again(inspection, unresolved, wish)
        files, tip = inspection.files, base_moves.tip_of(self.repository, branch)
        shared = self._merge_base(files, branch, tip, wish, inspection.known.landed)
        merged = tree_merges.merge(self.git, shared, files.tree, tip, branch)
        return self.take_in(inspection, branch, tip, shared, merged)

    def inspect(self, wish: Wish, branch: str) -> Inspection:
        return Inspection(self.layout, self.session_id, self.worktree, wish, branch)

    def _target(self, wish: Wish) -> str:
        if wish.onto:
            landable.check_name(self.repository, wish.onto)
        return landable.target(self.repository, self.worktree, wish.onto)

    def _commit_to_land(
        self, inspection: Inspection, wish: Wish, branch: str, offer: Offer, approved: Approved
    ) -> Intent:
        files, tip, tree = inspection.files, offer.tip, approved.tree
        inspection.allow_from_hooks(tip, offer.tree, tree)
        self.write(Intent(id=self.id, kind="land", step="commit", branch=branch))
        parents = [self.commit_rest(files, approved.message)] if wish.keeps_commits else []
        commit = self.commit(tree, approved.message, tip, *parents)
        inspection.allow_commit(commit, tip)
        is_unchecked = wish.checked and not wish.gate and offer.tree != files.tree
        unchecked = [f"the check did not see what {branch} has gained"] if is_unchecked else []
        return Intent(
            id=self.id,
            kind="land",
            step="move",
            branch=branch,
            tip=tip,
            commit=commit,
            old_files=files.tree,
            new_files=tree,
            changes=snapshots.count(self.git, tip, tree),
            host=wish.host,
            notes=(*inspection.notes, *unchecked),
            began_at=self._began_at,
            last_turn_id=wish.last_turn_id,
            last_undo_id=inspection.last_undo.id if inspection.last_undo else "",
            entry_id=wish.entry_id,
        )

    def follow(self, intent: Intent) -> None:
        """Bring the session's branch and files to the commit. What was edited meanwhile stays."""
        if intent.step != "follow":
            return
        git, where = self.git.with_settings(PRIVATELY), (self.layout, self.session_id)
        landable.check_same_repository(git, self.repository)
        stage.sweep(git)
        now, seen = snapshots.take(*where, self.worktree), objects.seeing(git, *where)
        # After a crash, `git gc` may have taken a tree that no commit has.
        before = seen.find(intent.old_files) or now.head
        wanted = tree_merges.merge(seen, before, now.tree, intent.new_files, intent.branch)
        kept = restore.obstacles(seen, now, Snapshot(tree=wanted.tree))
        moved = landable.checked_out_submodules(seen, now.tree, wanted.tree)
        byproducts.save(*where, intent.id, changes_between(seen, now.tree, wanted.tree), kept)
        restore.switch(self.commands.marked(seen), now.tree, wanted.tree, kept)
        chosen = {} if intent.kind == "resolve" else {"clashes": ()}
        ref, logged = f"refs/heads/{self.worktree.branch}", ("-m", reflog.message(intent.id))
        head = self._new_head(ref, intent)
        landings.remember(self.layout, self.session_id, reached=head, **chosen)
        git.bytes("update-ref", "--create-reflog", *logged, ref, head)
        git.bytes("symbolic-ref", *logged, "HEAD", ref)  # The agent may have made its own branch.
        git.bytes("read-tree", "--reset", "-i", intent.commit)
        if moved:  # One that stayed behind would look like a change of the session's.
            submodules.lend_commits(git, self.repository, intent.commit)
            paths = (f":(literal){change.path}" for change in moved)
            update = ("submodule", "update", "--checkout", "--recursive", "--", *paths)
            if git.guard:
                PrivateGit(*where).sync()
                confined_hooks.run(self.commands, git, git.guard.read_walls(), *update)
            else:
                self.commands.git(git, *update)
        self.write(replace(intent, step="tell"))

    def _new_head(self, ref: str, intent: Intent) -> str:
        """A branch that the session continues is the user's, so it loses none of its commits."""
        git, head = self.git, self.worktree.found_at and self.git.find(ref)
        if not head or git.is_ancestor(head, intent.commit):
            return intent.commit
        if git.is_ancestor(intent.commit, head):
            return head
        said = f"Merge {intent.branch} into {self.worktree.branch}\n".encode()
        return self.commit(tree_of(git, intent.commit), said, intent.commit, head)

    def settle(self, intent: Intent) -> Intent | None:
        """Deal with a step that was cut off. It returns the intent if there is more to do."""
        grace = GRACE_SECONDS if intent.step == "move" else 0
        if intent.id != self.id:
            UserCommands(intent.id, self._check).end_leftovers(grace)
        if intent.step == "move":
            if base_moves.has_moved(self.repository, intent):
                return self._moved(intent)
            base_moves.take_back(self.repository, intent)
        elif intent.step != "commit" and self.repository.find(intent.commit):
            return intent
        landings.clear_intent(self.layout, self.session_id)
        return None

    def trust_branch(self) -> None:
        """The record of where the files were is lost, so they count as being at the branch."""
        tip = self.repository.find(f"refs/heads/{self.worktree.branch}")
        landings.remember(self.layout, self.session_id, reached=tip)

    def _merge_base(
        self, files: Snapshot, branch: str, tip: str, wish: Wish, last: Intent | None
    ) -> str:
        """A squash takes only what the diff shows, even if the branch lacks some of the base."""
        shared = self.git.merge_base(files.head, tip)
        if wish.keeps_commits and not shared:
            raise ConflictError(f"{branch} shares no history with the session; leave out --merge")
        is_better = shared and (wish.keeps_commits or self.git.is_ancestor(files.base, shared))
        base = shared if is_better else files.base
        return bases.rewritten_landing(self.git, last, base, files.head, tip) or base

    def _nothing(self, branch: str, tip: str, last: Intent | None) -> Landed:
        if not last or not self.git.is_ancestor(last.commit, tip):
            return Landed(outcome="nothing", branch=branch)
        return Landed(
            outcome="already_landed", branch=branch, commit=last.commit, changes=last.changes
        )

    def _checkout_with_room(self, branch: str, tip: str, tree: str) -> Git | None:
        try:
            if checkout := checkouts.find(self.repository, branch):
                if checkout.directory.samefile(self.git.directory):
                    raise ConflictError(f"{branch} is checked out in the session's own worktree")
                checkouts.check_at_rest(checkout)
                checkouts.check_room(checkout, tip, tree)
        except ConflictError as error:
            raise InTheWayError(str(error)) from None
        return checkout

    def commit(self, tree: str, message: bytes, *parents: str) -> str:
        # The identity is the one that the user has in their own checkout.
        return commits.commit(self.commands, self.repository, tree, message, *parents)

    def commit_rest(self, files: Snapshot, message: bytes) -> str:
        """A commit with all of the session's files, which is HEAD if nothing is uncommitted."""
        if files.tree == tree_of(self.git, files.head):
            return files.head
        return self.commit(files.tree, message, files.head)

    def _move(self, intent: Intent) -> Intent | None:
        """A signature may have waited for the user, so this looks at their checkout afresh."""
        if base_moves.tip_of(self.repository, intent.branch) != intent.tip:
            return None
        checkout = self._checkout_with_room(intent.branch, intent.tip, intent.commit)
        intent = self.write(replace(intent, checkout=str(checkout.directory) if checkout else ""))
        if intent.host:
            copies = landings.read_copies(self.layout, self.session_id).files
            landings.add_copies(self.layout, intent.host, copies)
            write_arrival(self.layout, intent.host, self.session_id, intent.tip, intent.commit)
        has_moved = base_moves.move(self.commands, self.repository, checkout, intent)
        return self._moved(intent) if has_moved else None

    def _moved(self, intent: Intent) -> Intent:
        intent = replace(intent, step="follow")
        with contextlib.suppress(OSError):  # It has landed, and recovery would find that out too.
            if intent.host and self.layout.session(intent.host).exists():
                landings.remember(self.layout, intent.host, reached=intent.commit)
            self.write(intent)
        return intent

    def ask_again(self, inspection: Inspection, unresolved: Landed, wish: Wish) -> Intent:
        """If only choices are left, the agent is handed any newer conflict with the base."""
        files, branch = inspection.files, unresolved.branch
        if not unresolved.has_markers:
            tip = base_moves.tip_of(self.repository, branch)
            shared = self._merge_base(files, branch, tip, wish, inspection.known.landed)
            if (merged := tree_merges.merge(self.git, shared, files.tree, tip, branch)).conflicts:
                return self.take_in(inspection, branch, tip, shared, merged)
        inspection.allow_writing(files.tree)
        again = Merged(files.tree, unresolved.conflicts)
        return self.hand_over(branch, files.base, files.head, files, again)

    def take_in(
        self,
        inspection: Inspection,
        branch: str,
        tip: str,
        shared: str,
        merged: Merged,
        *,
        is_rewritten: bool = False,
        **more: Any,
    ) -> Intent:
        """The merge is committed with the session's side of each conflict, and the markers are
        ordinary edits. So the agent needs no git to finish it. If `tip` has the session's commits
        in a form that `is_rewritten`, the old ones are left out. `more` is for the intent.
        """
        files = inspection.files
        inspection.allow_writing(merged.tree)
        self.write(Intent(id=self.id, kind="resolve", step="commit", branch=branch))
        commit = self.commit_rest(files, commits.cleaned(inspection.message))
        if not self.git.is_ancestor(tip, commit) or merged.tree != files.tree:
            said = f"Merge {branch} into {self.worktree.branch}\n\n{conflicts.MERGE_BASE}{shared}\n"
            parents = (tip,) if is_rewritten else (commit, tip)
            commit = self.commit(merged.unmarked or merged.tree, said.encode(), *parents)
        seen = objects.seeing(self.git, self.layout, self.session_id)
        objects.secure(seen, [Snapshot(tree=merged.tree, base=commit)])
        return self.hand_over(branch, tip, commit, files, merged, **more)

    def hand_over(
        self, branch: str, tip: str, commit: str, files: Snapshot, merged: Merged, **more: Any
    ) -> Intent:
        intent = Intent(
            id=self.id,
            kind="resolve",
            step="follow",
            branch=branch,
            tip=tip,
            commit=commit,
            old_files=files.tree,
            new_files=merged.tree,
            conflicts=merged.conflicts,
            explanation=merged.explanation,
            is_a_round=self._is_a_round,
            **more,
        )
        return self.write(intent)

    def write(self, intent: Intent) -> Intent:
        landings.write_intent(self.layout, self.session_id, intent)
        return intent


def _approved(offer: Offer, wish: Wish) -> Approved | None:
    """What the base may get. This alone decides that, whatever the queue has guessed before."""
    trial, wanted = wish.trial, (offer.tip_tree, offer.tree, offer.message)
    if trial and (trial.parent_tree, trial.given_tree, trial.given_message) == wanted:
        return Approved(trial.tree, trial.message)
    if offer.has_hooks or (
        wish.gate and offer.tree != offer.proven and not wish.has_passed(offer.tree)
    ):
        return None
    return Approved(offer.tree, commits.cleaned(offer.message))
