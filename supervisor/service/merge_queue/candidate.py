"""What one entry would make of the base, and the trial of that."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import trio
from msgspec.structs import replace

from longwatch.store import catalog
from longwatch.store.errors import StoreError
from longwatch.store.records import new_id
from longwatch.store.worktrees.queue_entries import Trial

from ...errors import LongwatchError
from ...workspaces import commits, conflicts, tree_merges
from ...workspaces.git import Git
from ...workspaces.landing_steps import Offer
from ...workspaces.threads import in_git_thread
from .gates import NO_GATE
from .line import Basis, Line, Place
from .parts import Parts
from .stored_entry import StoredEntry
from .trials import TrialRun

MAX_PASSED_KEPT = 10
FAILURES = (LongwatchError, StoreError, OSError)


class _Merge(NamedTuple):
    parent: Basis
    result: Basis | None  # It is None for a conflict.


class Candidate:
    """Owns an entry's place in the line, its merge with what is ahead, and its trial's task."""

    def __init__(
        self,
        parts: Parts,
        line: Line,
        session_id: str,
        stored: StoredEntry,
        wake: Callable[[], None],
    ) -> None:
        self.place, self.gate = Place(wake), NO_GATE
        self.offer: Offer | None = None
        self.error: Exception | None = None  # The trial could not be made.
        self._parts, self._line, self._id, self._stored = parts, line, session_id, stored
        self._merge: _Merge | None = None
        self._run: TrialRun | None = None
        self._task: tuple[trio.CancelScope, trio.Event] | None = None

    def take(self, offer: Offer | None) -> None:
        self.offer, self._merge = offer, None

    def has_passed(self, tree: str) -> bool:
        return bool(self.offer and self.offer.proven == tree) or self.has_passed_in_a_trial(tree)

    def has_passed_in_a_trial(self, tree: str) -> bool:
        key = self.gate.on(tree)
        return key in self._parts.passed or key in self._stored.entry.passed

    # Facts

    @property
    def merge(self) -> Literal["unknown", "owed", "conflict", "clean"]:
        offer, merge = self.offer, self._merge
        if not (offer and (offer.has_hooks or self.gate.command)):
            return "unknown"  # Nothing is tried, so nothing has to be guessed.
        if not (basis := self._line.basis_of(self.place)):
            return "unknown"
        if not merge or merge.parent.tree != basis.tree:
            return "owed"
        return "clean" if merge.result else "conflict"

    @property
    def needs_trial(self) -> bool:
        if not (self.offer and self._merge and (result := self._merge.result)):
            return False
        if result.tree == self._merge.parent.tree:  # Those ahead have all of its work.
            return False
        return self.offer.has_hooks or not self.has_passed(result.tree)

    @property
    def trial(self) -> Literal["none", "unwanted", "cut_off", "running", "passed", "failed"]:
        if not (trial := self._stored.entry.trial):
            return "none"
        if not self._is_wanted(trial):
            return "unwanted"
        if self._task:
            return "running"
        return "cut_off" if trial.step != "over" else "failed" if trial.fault else "passed"

    def _is_wanted(self, trial: Trial) -> bool:
        if self._stored.entry.state != ("rejected" if trial.is_of_base else "in_line"):
            return False
        # Its directory is given back just before its end is stored, which may fail.
        has_directory = self._parts.directories.is_kept_for(trial.directory, trial.id)
        if not (has_directory or self._task or trial.step == "over"):
            return False
        return trial.gate == self.gate.key and (not self._merge or self._is_of_merge(trial))

    def _is_of_merge(self, trial: Trial) -> bool:
        merge, offer = self._merge, self.offer
        if not (merge and merge.result and offer):
            return False
        given = trial.parent_tree, trial.given_tree, trial.given_message
        return given == (merge.parent.tree, merge.result.tree, offer.message)

    def publish(self) -> None:
        """Let those behind know what to be tried on."""
        place, merge, trial = self.place, self._merge, self._stored.entry.trial
        before = place.parent_tree, place.result, place.wants_room, place.is_being_tried
        place.parent_tree, place.result = (merge.parent.tree, merge.result) if merge else ("", None)
        is_over = False
        if trial and self._is_of_merge(trial):
            place.result = None if trial.fault else Basis(trial.commit, trial.tree)
            is_over = trial.step == "over" and not self._task
        place.rights, place.is_being_tried = self.gate.rights, bool(self._task)
        place.wants_room = place.is_being_tried or (self.needs_trial and not is_over)
        if before != (place.parent_tree, place.result, place.wants_room, place.is_being_tried):
            self._line.wake()

    # Actions

    async def merge_with_those_ahead(self) -> None:
        offer, basis, keep = (
            self.offer,
            self._line.basis_of(self.place),
            self._stored.entry.terms.keep,
        )
        assert offer and basis

        def merge() -> Basis | None:
            layout, tree = self._parts.registry.layout, offer.tree
            git = Git.in_worktree(layout.worktree(self._id))
            if basis.tree != offer.tip_tree:
                merged = tree_merges.merge(git, offer.shared, offer.chosen, basis.tree, "the base")
                tree = conflicts.settled_merge(git, merged, keep)
            if not tree:
                return None
            worktree = catalog.read_meta(layout, self._id).worktree
            repository = Git(worktree.repository) if worktree else git
            message = commits.cleaned(offer.message)
            return Basis(commits.stand_in(repository, tree, message, basis.commit), tree)

        self._merge = _Merge(basis, await in_git_thread(self._id, merge))

    async def try_work(self, nursery: trio.Nursery) -> None:
        if not (trial := self._stored.entry.trial):
            assert self._merge and self._merge.result and self.offer
            trial = self._new_trial(self._merge.parent, self._merge.result, self.offer.message)
        await self._begin(nursery, trial)

    async def try_base(self, nursery: trio.Nursery, base: Basis) -> None:
        trial = self._stored.entry.trial or replace(
            self._new_trial(base, base, ""), is_of_base=True
        )
        await self._begin(nursery, trial)

    def _new_trial(self, parent: Basis, result: Basis, message: str) -> Trial:
        trial_id, repository = new_id(), self._stored.entry.repository
        return Trial(
            id=trial_id,
            gate=self.gate.key,
            parent=parent.commit,
            parent_tree=parent.tree,
            given_tree=result.tree,
            given_message=message,
            directory=self._parts.directories.take(repository, self.gate.rights, trial_id),
            commit=result.commit,
            tree=result.tree,
            message=commits.cleaned(message),
        )

    async def _begin(self, nursery: trio.Nursery, trial: Trial) -> None:
        parts, gate, stored = self._parts, self.gate, self._stored
        run = self._run = TrialRun(parts.registry, parts.directories, self._id, gate, trial)
        scope, done = self._task = trio.CancelScope(), trio.Event()
        self.publish()  # Its room is taken before anybody else can look.

        async def save(trial: Trial) -> None:
            await stored.change(trial=trial)

        async def carry_out() -> None:
            try:
                with scope:
                    ended, passed = await run.carry_out(save, self.has_passed), stored.entry.passed
                    if gate.command and not ended.fault:
                        parts.passed.add(key := gate.on(ended.tree))
                        passed = (*passed, key)[-MAX_PASSED_KEPT:]
                    if gate.project.teardown:  # It may take long, and a crash must not skip it.
                        await stored.change(passed=passed)
                    await self._close()
                    await stored.change(trial=ended, passed=passed)
            except Exception as error:  # The entry's own task deals with it.
                self.error = error
            finally:
                self._task = None
                done.set()
                self.place.wake()

        try:
            await save(trial)
        finally:
            nursery.start_soon(carry_out)

    async def drop_trial(self) -> None:
        if self._task:
            scope, done = self._task
            scope.cancel()
            await done.wait()
            self.error = None
        if (trial := self._stored.entry.trial) and trial.step != "over":
            parts = self._parts
            if not self._run and parts.directories.is_kept_for(trial.directory, trial.id):
                self._run = TrialRun(parts.registry, parts.directories, self._id, self.gate, trial)
            await self._close()
        await self._stored.change(trial=None)

    async def _close(self) -> None:
        if run := self._run:
            await run.close()
            self._run = None
            self._parts.tidy_directories()
