"""The steps that take a session's work to its base. Everything here blocks.

store/landings.py names the steps. The work has landed at the moment that the base moves. So after
a fault, a landing is taken back if the base has not moved, and is finished if it has.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from longwatch.store import Layout, landings
from longwatch.store.catalog import Worktree
from longwatch.store.landings import Intent
from longwatch.store.records import new_id
from longwatch.store.snapshots import Changes, Snapshot

from ..errors import ChangedError, ConflictError
from . import bases, checkouts, committing, copying, landable, merging, restoring, snapshots
from .git import Git
from .merging import Merged, tree_of
from .pull_requests import PullRequests
from .user_commands import GRACE_SECONDS, UserCommands

MAX_ATTEMPTS = 3  # The user may commit to the base at the very moment that we do.

Outcome = Literal["landed", "already_landed", "nothing", "conflict", "resolving", "pushed"]


class Landed(Struct, frozen=True, kw_only=True):
    """What came of a request to land."""

    outcome: Outcome
    branch: str  # The work has landed on this one, or is meant for it.
    commit: str | None = None
    changes: Changes | None = None
    conflicts: tuple[str, ...] = ()
    has_markers: bool = False  # The conflict was handed to the agent, and is still in the files.
    message_id: str | None = None  # This message asks the agent to resolve the conflict.
    pull_request: str | None = None  # This is its address.
    is_new_pull_request: bool = False


class Wish(NamedTuple):
    message: str
    onto: str = ""
    keeps_commits: bool = False
    resolves: bool = False
    unanswered: Intent | None = None  # The agent was handed this conflict, and did not answer.
    if_tree: str | None = None
    cwd: str = ""  # The patterns of `copied` start in this directory of the worktree.
    copied: Sequence[str] = ()


class Landing:
    """One attempt to land one session. Its caller holds the session's files and the repository."""

    def __init__(
        self, layout: Layout, session_id: str, worktree: Worktree, check: Callable[[], None]
    ) -> None:
        self._layout, self._session_id, self._worktree = layout, session_id, worktree
        self._id, self._check = new_id(), check
        self._commands = UserCommands(self._id, check)
        self._git = Git.in_worktree(layout.worktree(session_id))
        self._repository = Git(worktree.repository)

    def land(self, wish: Wish) -> Landed | Intent:
        """An intent is returned if there is still the step "follow" to take."""
        if wish.onto:
            landable.check_name(self._repository, wish.onto)
        branch = landable.target(self._repository, self._worktree, wish.onto)
        files = self._files(wish)
        if marked := self._unresolved(files, wish):
            if not wish.resolves:
                return Landed(outcome="conflict", branch=branch, conflicts=marked, has_markers=True)
            _check_seen(files, wish)
            return self._hand_over(
                branch, files.base, files.head, files, Merged(files.tree, marked)
            )
        approved = None
        for _ in range(1 + MAX_ATTEMPTS):
            tip = self._tip(branch)
            merged = self._merge(files, branch, tip, wish)
            if merged.conflicts and wish.resolves:
                _check_seen(files, wish)
                return self._take_in(branch, tip, files, merged, wish.message)
            if merged.conflicts:
                return Landed(outcome="conflict", branch=branch, conflicts=merged.conflicts)
            if merged.tree == tree_of(self._git, tip):
                return self._nothing(branch, tip)
            checkout = self._checkout_with_room(branch, tip, merged.tree)
            if not approved:
                _check_seen(files, wish)
                # The hooks may take minutes, so afterwards everything is looked at again.
                self._write(Intent(id=self._id, kind="land", step="commit", branch=branch))
                approved = self._pass_hooks(files, wish.message)
                files = replace(files, tree=approved.tree)
                continue
            parents = [self._commit_rest(files, approved.message)] if wish.keeps_commits else []
            intent = Intent(
                id=self._id,
                kind="land",
                step="move",
                branch=branch,
                tip=tip,
                commit=self._commit(merged.tree, approved.message, tip, *parents),
                old_files=files.tree,
                new_files=merged.tree,
                changes=snapshots.count(self._git, tip, merged.tree),
            )
            if self._move(intent, checkout):
                return self._write(replace(intent, step="follow"))
        raise ConflictError(f"{branch} keeps moving, so nothing was landed; land again")

    def propose(self, wish: Wish) -> Landed:
        """Commit on the session's branch, push that, and see that it has a pull request."""
        if wish.onto:
            landable.check_name(self._repository, wish.onto)
        requests = PullRequests(self._commands, self._worktree, wish.onto)
        branch, files = requests.base, self._files(wish)
        if marked := self._unresolved(files, wish):
            return Landed(outcome="conflict", branch=branch, conflicts=marked, has_markers=True)
        if files.tree == tree_of(self._git, files.base):
            return Landed(outcome="nothing", branch=branch)
        _check_seen(files, wish)
        intent = self._write(Intent(id=self._id, kind="pull_request", step="commit", branch=branch))
        address = requests.find_open()
        tree, message = self._pass_hooks(files, wish.message)
        commit = self._commit_rest(replace(files, tree=tree), message)
        intent = replace(intent, step="follow", commit=commit, old_files=tree, new_files=tree)
        self.follow(self._write(intent))
        known = landings.read_landings(self._layout, self._session_id)
        requests.push(commit, known.pushed)
        landings.write_landings(self._layout, self._session_id, replace(known, pushed=commit))
        return Landed(
            outcome="pushed",
            branch=branch,
            commit=commit,
            changes=snapshots.count(self._git, files.base, tree),
            pull_request=address or requests.open(wish.message),
            is_new_pull_request=not address,
        )

    def follow(self, intent: Intent) -> None:
        """Bring the session's branch and files to the commit. What was edited meanwhile stays."""
        if intent.step != "follow":
            return
        git = self._git.with_settings(snapshots.PRIVATELY)
        now, _ = snapshots.capture(git, self._layout.index_cache(self._session_id))
        wanted = merging.merge(git, intent.old_files, now, intent.new_files, intent.branch).tree
        kept = restoring.obstacles(git, Snapshot(tree=now), Snapshot(tree=wanted))
        submodules = [change.path for change in landable.checked_out_submodules(git, now, wanted)]
        restoring.restore(git, now, wanted, kept)
        ref = f"refs/heads/{self._worktree.branch}"
        git.bytes("update-ref", "-m", "longwatch land", ref, intent.commit)
        git.bytes("symbolic-ref", "HEAD", ref)  # The agent may have made a branch of its own.
        git.bytes("read-tree", "--reset", "-i", intent.commit)
        if submodules:  # One that stayed behind would look like a change of the session's.
            paths = (f":(literal){path}" for path in submodules)
            self._commands.git(git, "submodule", "update", "--checkout", "--", *paths)
        self._write(replace(intent, step="tell"))

    def settle(self, intent: Intent) -> Intent | None:
        """Deal with a step that was cut off. It returns the intent if there is more to do."""
        grace = GRACE_SECONDS if intent.step == "move" else 0
        if intent.id != self._id:
            UserCommands(intent.id, self._check).end_leftovers(grace)
        if intent.step in ("follow", "tell"):
            return intent
        if intent.step == "move":
            if self._has_moved(intent):
                return self._write(replace(intent, step="follow"))
            checkout = checkouts.find(self._repository, intent.branch)
            if checkout and checkout.resolve("HEAD") == [intent.tip]:
                checkouts.take_back(checkout, intent.tip, intent.commit)
        landings.clear_intent(self._layout, self._session_id)
        return None

    def _files(self, wish: Wish) -> Snapshot:
        files = snapshots.take(self._layout, self._session_id, self._worktree)
        landable.check_files(self._git, self._worktree, files)
        copying.check_none_added(self._git, files, Path(wish.cwd), wish.copied)
        return files

    def _unresolved(self, files: Snapshot, wish: Wish) -> tuple[str, ...]:
        if wish.unanswered and wish.unanswered.new_files == files.tree:
            return wish.unanswered.conflicts  # A binary or a deleted file has no markers.
        return merging.marked_files(self._git, files.base, files.tree)

    def _tip(self, branch: str) -> str:
        return self._repository.text("rev-parse", "--verify", f"refs/heads/{branch}")

    def _merge(self, files: Snapshot, branch: str, tip: str, wish: Wish) -> Merged:
        """A squash takes only what the diff shows, even if the branch lacks some of the base."""
        shared = self._git.attempt("merge-base", files.head, tip).stdout.decode().strip()
        if wish.keeps_commits and not shared:
            raise ConflictError(f"{branch} shares no history with the session; leave out --merge")
        is_better = shared and (wish.keeps_commits or self._git.is_ancestor(files.base, shared))
        base = shared if is_better else files.base
        last = landings.read_landings(self._layout, self._session_id).landed
        base = bases.rewritten_landing(self._git, last, base, files.head, tip) or base
        return merging.merge(self._git, base, files.tree, tip, branch)

    def _nothing(self, branch: str, tip: str) -> Landed:
        last = landings.read_landings(self._layout, self._session_id).landed
        if not last or not self._git.is_ancestor(last.commit, tip):
            return Landed(outcome="nothing", branch=branch)
        return Landed(
            outcome="already_landed", branch=branch, commit=last.commit, changes=last.changes
        )

    def _checkout_with_room(self, branch: str, tip: str, tree: str) -> Git | None:
        if checkout := checkouts.find(self._repository, branch):
            if checkout.directory.samefile(self._git.directory):
                raise ConflictError(f"{branch} is checked out in the session's own worktree")
            checkouts.check_at_rest(checkout)
            checkouts.check_room(checkout, tip, tree)
        return checkout

    def _pass_hooks(self, files: Snapshot, message: str) -> committing.Approved:
        return committing.pass_hooks(
            self._commands, self._git, self._repository, files.base, files.tree, message
        )

    def _commit(self, tree: str, message: bytes, *parents: str) -> str:
        # The identity is the one that the user has in their own checkout.
        return committing.commit(self._commands, self._repository, tree, message, *parents)

    def _commit_rest(self, files: Snapshot, message: bytes) -> str:
        """A commit with all of the session's files, which is HEAD if nothing is uncommitted."""
        if files.tree == tree_of(self._git, files.head):
            return files.head
        return self._commit(files.tree, message, files.head)

    def _move(self, intent: Intent, checkout: Git | None) -> bool:
        """It returns False if someone else has moved the base first."""
        branch, old = intent.branch, intent.tip
        if self._tip(branch) != old:
            return False
        self._write(intent)
        try:
            said = checkouts.advance(
                self._commands, self._repository, checkout, branch, old, intent.commit
            )
        except ConflictError as error:  # It may be a post-merge hook that passed a limit.
            said = str(error)
        if self._has_moved(intent):
            return True
        if self._tip(branch) != old:
            return False
        raise ConflictError(f"git cannot move {branch}, so nothing was landed:\n{said}")

    def _has_moved(self, intent: Intent) -> bool:
        return self._repository.is_ancestor(intent.commit, f"refs/heads/{intent.branch}")

    def _take_in(self, branch: str, tip: str, files: Snapshot, merged: Merged, text: str) -> Intent:
        """The merge is committed with the session's side of each conflict, and the markers are
        ordinary edits. So the agent needs no git to finish it.
        """
        self._write(Intent(id=self._id, kind="resolve", step="commit", branch=branch))
        work = self._commit_rest(files, f"{text}\n".encode())
        message = f"Merge {branch} into {self._worktree.branch}\n".encode()
        commit = self._commit(merged.unmarked, message, work, tip)
        return self._hand_over(branch, tip, commit, files, merged)

    def _hand_over(
        self, branch: str, tip: str, commit: str, files: Snapshot, merged: Merged
    ) -> Intent:
        intent = Intent(
            id=self._id,
            kind="resolve",
            step="follow",
            branch=branch,
            tip=tip,
            commit=commit,
            old_files=files.tree,
            new_files=merged.tree,
            conflicts=merged.conflicts,
            explanation=merged.explanation,
        )
        return self._write(intent)

    def _write(self, intent: Intent) -> Intent:
        landings.write_intent(self._layout, self._session_id, intent)
        return intent


def _check_seen(files: Snapshot, wish: Wish) -> None:
    """It comes just before the first effect, so a repeat still learns that the work has landed."""
    if wish.if_tree not in (None, files.tree):
        raise ChangedError("the files have changed since they were shown; nothing was landed")
