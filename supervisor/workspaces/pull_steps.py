"""The steps between a session's files and its pull request. Everything here blocks.

Each is a step of a `Landing`, and so is taken back or finished after a crash as any other is.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store.pulls import Pull
from longwatch.store.records import utc_now
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent, Landings
from longwatch.store.worktrees.snapshots import Snapshot

from ..errors import ConflictError
from . import byproducts, commits, snapshots, tree_merges
from .checkouts import named
from .git import Git
from .inspection import Inspection
from .landing_steps import Landing
from .landing_terms import Landed, Wish
from .pull_remote import Remote
from .tree_merges import Merged
from .trees import changed_names, tree_of

# A forge runs these with its secrets as soon as they are pushed, before anyone has read them.
WORKFLOWS = (".github/workflows/", ".github/actions/", ".gitea/workflows/", ".forgejo/workflows/")


class _Theirs(NamedTuple):
    """What others have pushed to the session's branch."""

    tip: str
    shared: str
    is_rewritten: bool


class PullSteps:
    """Knows the route of one pull request. `message` is that of the last commit that it made."""

    def __init__(
        self, pull: Pull, token: str, objection_to: Callable[[str], str] | None = None
    ) -> None:
        """With `objection_to`, which judges commits' messages, nobody has asked for the push."""
        self.message = ""
        self.base_commit = ""  # After a push, the branch has the base up to here.
        self._pull, self._route = pull, pull.route
        self._token, self._objection_to = token, objection_to

    def remote(self, landing: Landing) -> Remote:
        return Remote(landing.commands, landing.worktree.repository, self._route, self._token)

    def start(self, landing: Landing, wish: Wish) -> Landed | Intent:
        """A session with no work yet begins from the forge's branch, not from the user's copy."""
        git, name = landing.git, self._route.base
        inspection = landing.inspect(wish, name)
        files = inspection.files
        if (files.head, files.tree) != (files.base, tree_of(git, files.base)):
            return Landed(outcome="nothing", branch=name)
        tip = git.find(ref := self.remote(landing).track_base())
        inspection.allow_writing(tree := tree_of(git, tip))
        return landing.hand_over(name, tip, tip, files, Merged(tree, ()), base=(ref, tip))

    def push(self, landing: Landing, wish: Wish) -> Landed:
        """Commit on the session's branch, take in what others have pushed there, and push that."""
        git, base, remote = landing.git, self._route.base, self.remote(landing)
        where = landing.layout, landing.session_id
        intent = landing.write(
            Intent(id=landing.id, kind="pull_request", step="commit", branch=base)
        )
        tip, there = remote.base_tip(), remote.branch_tip()
        inspection = landing.inspect(wish, base)
        files, known, self.message = inspection.files, inspection.known, inspection.message
        if unresolved := inspection.unresolved():
            return unresolved
        if files.tree == tree_of(git, files.base) and not self._pull.number:
            inspection.allow_nothing(tip)
            return Landed(outcome="nothing", branch=base)
        theirs = self._theirs(landing, known, files, tip, there)
        if theirs and (conflicts := self._merge(git, theirs, files.tree).conflicts):
            return Landed(outcome="conflict", branch=self._route.branch, conflicts=conflicts)
        commit, old_files = files.head, files.tree
        if files.tree != tree_of(git, commit) or commit not in (known.approved, known.pushed):
            commit, old_files = self._approved(landing, wish, inspection, tip, there)
        notes = [*inspection.notes]
        if theirs:
            commit = self._joined(landing, commit, theirs)
            notes.append(f"took in what others had pushed to {self._route.branch}")
        intent = replace(
            intent,
            step="follow",
            commit=commit,
            old_files=old_files,
            new_files=tree_of(git, commit),
        )
        # What was pulled into the worktree by hand is others' work too.
        is_of_others = theirs or there not in ("", known.pushed, known.approved)
        landings.remember(
            *where, approved=commit, of_others=there if is_of_others else known.of_others
        )
        landing.follow(landing.write(intent))
        if commit != there:
            remote.push(commit, "" if not there or git.is_ancestor(there, commit) else there)
        landings.remember(*where, pushed=commit, handed_over=None)
        point = git.merge_base(commit, tip)
        self.base_commit = (
            point if point != files.base and git.is_ancestor(files.base, point) else ""
        )
        return Landed(
            outcome="pushed",
            branch=base,
            commit=commit,
            changes=snapshots.count(git, point or tip, commit),
            notes=(*notes, *byproducts.saved(*where, landing.id)),
        )

    def _approved(
        self, landing: Landing, wish: Wish, inspection: Inspection, tip: str, there: str
    ) -> tuple[str, str]:
        """The commit with all of the work, and the files as the hooks have left them."""
        git, files = landing.git, inspection.files
        published = (
            there if there and git.is_ancestor(there, files.head) else inspection.known.pushed
        )
        inspection.allow(
            tip, inspection.chosen(files.tree), keeps_commits=True, published=published
        )
        self._check_unread(git, files, [each for each in (tip, git.find(published)) if each])
        approved, message = commits.pass_hooks(
            landing.commands, git, landing.repository, files.base, files.tree, inspection.message
        )
        inspection.allow_from_hooks(files.base, files.tree, approved)
        commit = landing.commit_rest(replace(files, tree=inspection.chosen(approved)), message)
        inspection.allow_commit(commit, tip)
        return commit, approved

    def _check_unread(self, git: Git, files: Snapshot, public: list[str]) -> None:
        if not self._objection_to:
            return
        changed = changed_names(git, files.base, files.tree)
        for commit in public[1:]:
            changed &= changed_names(git, commit, files.tree)
        if workflows := sorted(name for name in changed if name.startswith(WORKFLOWS)):
            raise ConflictError(f"it changes {named(workflows)}, which a person must read first")
        new = (files.head, *(f"^{commit}" for commit in public), "--")
        if words := self._objection_to(git.text("rev-list", "--format=%B", *new)):
            raise ConflictError(f"a commit says {words!r}, which would close another issue")

    def _theirs(
        self, landing: Landing, known: Landings, files: Snapshot, tip: str, there: str
    ) -> _Theirs | None:
        """It is None if the remote has nothing that the session lacks, but for our own commits."""
        git = landing.git
        if not there:
            return None
        pushed, shared = git.find(known.pushed), git.merge_base(there, files.head)
        is_rewound = (
            self._pull.number and pushed not in ("", there) and git.is_ancestor(there, pushed)
        )
        if is_rewound:
            return _Theirs(there, pushed, True)
        if shared == there:
            return None
        if there == pushed and git.is_ancestor(known.of_others or files.head, files.head):
            return None
        if (
            not pushed
            and (not shared or git.is_ancestor(shared, tip))
            and not landing.worktree.found_at
        ):
            raise ConflictError(
                f"cannot push {self._route.branch}, since {self._route.push_remote} has a branch "
                "of that name with other work; rename the session's with `git branch -m`"
            )
        if not pushed or (shared and git.is_ancestor(pushed, shared)):
            return _Theirs(there, shared or tip, False)
        # Whatever was pushed and is no longer there, somebody has taken out on purpose.
        return _Theirs(there, pushed, not git.is_ancestor(pushed, there))

    def _merge(self, git: Git, theirs: _Theirs, tree: str) -> Merged:
        merged = tree_merges.merge(git, theirs.shared, tree, theirs.tip, self._route.branch)
        if merged.clashes:  # No marker would show the agent that their side is lost.
            raise ConflictError(
                f"others have pushed changes to {named([c.path for c in merged.clashes])}, which "
                f"the session changes too; merge {self._route.branch} by hand in its worktree"
            )
        return merged

    def _joined(self, landing: Landing, commit: str, theirs: _Theirs) -> str:
        git, merged = landing.git, self._merge(landing.git, theirs, commit)
        if merged.conflicts:
            raise ConflictError("what a hook has changed conflicts with what others have pushed")
        if merged.tree == tree_of(git, theirs.tip):
            return theirs.tip
        if theirs.is_rewritten:
            return landing.commit(merged.tree, commits.cleaned(self.message), theirs.tip)
        said = f"Merge what others have pushed to {self._route.branch}\n".encode()
        return landing.commit(merged.tree, said, commit, theirs.tip)

    def take_in_others(self, landing: Landing, wish: Wish) -> Landed | Intent:
        """Merge what others have pushed into the session's files. A conflict is left as markers."""
        git, branch, remote = landing.git, self._route.branch, self.remote(landing)
        tip, there = remote.base_tip(), remote.branch_tip()
        inspection = landing.inspect(wish, self._route.base)
        files = inspection.files
        if (unresolved := inspection.unresolved()) and unresolved.has_markers:
            return self._ask_again(landing, inspection, unresolved)
        if not (theirs := self._theirs(landing, inspection.known, files, tip, there)):
            return Landed(outcome="nothing", branch=branch)
        merged = self._merge(git, theirs, files.tree)
        # They may have merged the base, or rebased onto it.
        point = git.merge_base(there, tip)
        base = (
            landing.worktree.base,
            point if point and git.is_ancestor(files.base, point) else files.base,
        )
        if merged.tree != tree_of(git, there) or merged.conflicts:
            return landing.take_in(
                inspection,
                branch,
                there,
                theirs.shared,
                merged,
                is_rewritten=theirs.is_rewritten,
                base=base,
                is_of_others=True,
            )
        inspection.allow_writing(merged.tree)
        return landing.hand_over(branch, there, there, files, merged, base=base, is_of_others=True)

    def take_in_base(self, landing: Landing, wish: Wish) -> Landed | Intent:
        git, name, tip = landing.git, self._route.base, self.remote(landing).base_tip()
        inspection = landing.inspect(wish, name)
        files = inspection.files
        if (unresolved := inspection.unresolved()) and unresolved.has_markers:
            return self._ask_again(landing, inspection, unresolved)
        shared = git.merge_base(files.head, tip) or files.base
        if not (merged := tree_merges.merge(git, shared, files.tree, tip, name)).conflicts:
            return Landed(outcome="nothing", branch=name)
        return landing.take_in(
            inspection, name, tip, shared, merged, base=(landing.worktree.base, tip)
        )

    def _ask_again(self, landing: Landing, inspection: Inspection, unresolved: Landed) -> Intent:
        files, again = inspection.files, Merged(inspection.files.tree, unresolved.conflicts)
        base = landing.worktree.base, files.base
        return landing.hand_over(unresolved.branch, files.base, files.head, files, again, base=base)

    def follow_merge(self, landing: Landing, wish: Wish) -> Intent:
        """What the forge has not merged stays in the files, even if it was pushed just after."""
        git, remote = landing.git, self.remote(landing)
        ref = remote.track_base()
        commit = git.find(self._pull.merge_commit, ref)
        pushed = git.find(landings.read_landings(landing.layout, landing.session_id).pushed, "HEAD")
        pushed = git.merge_base(pushed, remote.last_head(self._pull.number) or pushed) or pushed
        tip = git.find(f"{commit}^", commit)
        intent = Intent(
            id=landing.id,
            kind="land",
            step="follow",
            branch=self._route.base,
            tip=tip,
            commit=commit,
            old_files=tree_of(git, pushed),
            new_files=tree_of(git, commit),
            changes=snapshots.count(git, git.merge_base(pushed, tip) or tip, pushed),
            began_at=utc_now(),
            last_turn_id=wish.last_turn_id,
            entry_id=self._pull.id,
            base=(ref, commit),
        )
        return landing.write(intent)


def conflicts_with_base(git: Git, remote: Remote, head: str, tip: str) -> bool:
    """A forge's own word may mean only that it has not looked yet, or that it is a draft."""
    tip = git.find(tip) or remote.base_tip()
    shared = git.merge_base(head, tip)
    return bool(shared and tree_merges.merge(git, shared, head, tip, remote.route.base).conflicts)


def base_that_has(git: Git, remote: Remote, head: str) -> str:
    """The base's tip, if merging this commit would change nothing there."""
    tip = remote.base_tip()
    if not (shared := git.merge_base(head, tip)):
        return ""
    merged = tree_merges.merge(git, shared, head, tip, remote.route.base)
    return tip if merged.tree == tree_of(git, tip) and not merged.conflicts else ""
