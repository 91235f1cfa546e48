"""One pass that brings a private git directory and the real one into step. It blocks.

First the agent's HEAD and what it has staged are taken in. Then whatever has changed outside is
handed out. Where both have moved, the real side wins, and no commit is dropped. Each step can be
repeated, and the record is written last, so the next pass mends a crash at any point.
"""

import contextlib
import hashlib
import os
import time
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import Worktree
from longwatch.store.errors import StoreError
from longwatch.store.worktrees.private_git import FILE, Synced

from ...errors import LongwatchError
from ...processes.confinement.walls import Folder
from ...wording.text import exact_line
from .. import branches
from ..checkouts import operation_under_way
from ..git import PRIVATELY, Git, GitError, fields, in_a_note, shown
from ..trees import changes_between, set_entries
from . import given, guard, private_side
from .git_config import GitConfig
from .given import RefUpdate
from .private_side import Private, PrivateSide

MAX_TAKEN, MAX_SENT = 500, 20
LOCK_PAUSES_SECONDS = (0.05, 0.2, 0.5)  # An editor holds the index's lock now and then.
_HEADS = "refs/heads/"
_STASH = "refs/stash"
_ASIDE = f"{_HEADS}set-aside/"

log = structlog.get_logger()


class _Real(NamedTuple):
    ref: str
    head: str
    index_stamp: str  # It changes whenever the file is written.
    refs: dict[str, str]


class Sync:
    """The caller holds the private directory's lock."""

    def __init__(self, layout: Layout, session_id: str, known: Synced, seconds: float) -> None:
        self._layout, self._id, self._seconds = layout, session_id, seconds
        self._folder = Folder(layout.confined(session_id))
        self._before = self._known = known
        self._notes: list[str] = []
        self._is_guarded = guard.is_up(layout, session_id)
        git = Git.in_worktree(known.checkout).with_settings(PRIVATELY | {"core.fsmonitor": ""})
        self._git = git.guarded_by(self._folder if self._is_guarded else None)

    def run(self) -> str:
        """It returns what to tell a person. Only the pass that makes the directory raises."""
        if not self._folder.private_git.exists():
            self._make(self._look())
        elif real := self._take_in_or_owe():
            try:
                self._hand_out(real)
            except LongwatchError as error:  # Nothing is lost, and the next pass tries again.
                log.warning("cannot update a session's own git", session=self._id, error=str(error))
        self._save()
        return shown(" ".join(self._notes))

    def _save(self) -> None:
        if self._known != self._before:
            FILE.write(self._folder.git_record, self._known)
            self._before = self._known

    @cached_property
    def _places(self) -> tuple[Path, Path, Path]:
        return private_side.places(self._git)

    @cached_property
    def _side(self) -> PrivateSide:
        directory = self._folder.private_git
        return PrivateSide(self._folder, self._git, self._places[2], directory, self._seconds)

    @cached_property
    def _worktree(self) -> Worktree | None:
        with contextlib.suppress(StoreError):
            if (meta := catalog.read_meta(self._layout, self._id)).worktree:
                return branches.followed(self._layout, self._id, meta)
        return None

    @property
    def _own(self) -> str:
        """The session's own branch. With no worktree, it is made only when it is needed."""
        usual = branches.USUAL_PREFIX + self._id
        return _HEADS + (self._worktree.branch if self._worktree else usual)

    def _digest(self, config: GitConfig) -> str:
        hooks = [(hook, disk.signature(hook)) for hook in sorted(self._places[1].glob("hooks/*"))]
        facts = config.entries, hooks, os.environ.get("PATH")
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def _look(self) -> _Real:
        wanted = ("--format=%(HEAD)%(objectname) %(refname)", _HEADS, "refs/tags", "refs/remotes")
        lines = self._git.text("for-each-ref", *wanted).split("\n")
        rows = [(line[0], *line[1:].split(" ", 1)) for line in lines if line]
        ref, head = next(((ref, name) for mark, name, ref in rows if mark == "*"), ("", ""))
        if not ref:
            ref = os.fsdecode(self._git.attempt("symbolic-ref", "-q", "HEAD").stdout).strip()
            head = self._git.find("HEAD")
        # A record holds only text, and nobody needs a ref whose name is none.
        refs = {each: name for _, name, each in rows if shown(each) == each}
        return _Real(shown(ref), head, repr(disk.signature(self._places[0] / "index")), refs)

    # Taking in

    def _take_in_or_owe(self) -> _Real | None:
        known, fingerprint = self._known, private_side.fingerprint(self._folder)
        has_news = known.is_owed or known.is_due or fingerprint != known.fingerprint
        self._known = replace(known, fingerprint=fingerprint)
        try:
            return self._take_in(self._look()) if has_news else self._look()
        except LongwatchError as error:
            if has_news:
                problem = shown(f"commits that could not be taken in yet ({error})")
                self._known = replace(self._known, left_behind=(problem,), is_owed=True)
                self._notes += [f"The session's own git has {problem}."] * (not known.is_owed)
            return None

    def _take_in(self, real: _Real) -> _Real:
        known, git = self._known, self._git
        private = self._side.read([*filter(None, git.resolve(known.head, real.head))], known.branch)
        self._remember_offers_in_use(private)
        others = self._unknown(private.others)
        has_moved = bool(private.head) and (private.ref, private.head) != (known.ref, known.head)
        is_renamed = known.real_ref not in (real.ref, "", *real.refs) and real.ref == self._own
        is_as_left = real.head == known.real_head and (real.ref == known.real_ref or is_renamed)
        moves = has_moved and (is_as_left or self._follows(real, private))
        agrees = not has_moved or moves or real.head == private.head
        is_staged = bool(agrees and private.tree and private.tree != known.tree)
        if (moves or is_staged) and (operation := operation_under_way(git)):
            raise GitError(f"{shown(git.directory)} is in the middle of {operation}")
        if has_moved or is_staged:
            private_side.take_large_files(self._folder, git)
        # The index goes first. Were it left behind, the next commit there would undo the agent's.
        if is_staged:
            self._stage(git.find(known.tree, f"{real.head or '-'}^{{tree}}"), private.tree)
        if moves:
            self._move(real, private, is_renamed=is_renamed)
            if private.has_lost_branch and not is_renamed:
                self._take_new_name(private)
        elif not (
            agrees or private.head in known.offered or git.is_ancestor(private.head, real.head)
        ):
            others[aside := _ASIDE + private.head[:8]] = private.head
            self._notes.append(
                "The branch was moved while the agent committed, so its commits were not put on "
                f"it. Their changes are in the files, and `longwatch exec {self._id} -- git log "
                f"{_short(aside)}` shows them."
            )
        now, known = self._look() if moves or is_staged else real, self._known
        if moves and not is_renamed:  # Otherwise the new name is yet to be handed out.
            known = replace(known, real_ref=now.ref, real_head=now.head)
        if real.index_stamp == known.real_index and (private.tree or private.has_conflicts):
            known = replace(known, real_index=now.index_stamp)
        elif not private.has_conflicts:
            known = replace(known, real_index="")  # Its index is lost, or the real one is newer.
        known = replace(known, ref=shown(private.ref), head=private.head, tree=private.tree)
        left_behind = _in_words(others, private.operation)
        is_the_users = not Path(known.checkout).is_relative_to(self._layout.worktrees.resolve())
        if is_the_users and others.get(_STASH) not in (None, known.others.get(_STASH)):
            self._notes.append(
                "The agent has stashed changes of your checkout in its own git. "
                f"`longwatch exec {self._id} -- git stash pop` brings them back."
            )
        known = replace(known, others=others, left_behind=left_behind)
        self._known = replace(
            known, has_conflicts=private.has_conflicts, is_owed=False, is_due=False
        )
        return now

    def _remember_offers_in_use(self, private: Private) -> None:
        """The last of `offered` are forgotten first."""
        in_use = {*private.others.values(), *private.within}
        offered = sorted(self._known.offered, key=lambda commit: commit not in in_use)
        self._known = replace(self._known, offered=tuple(offered))

    def _follows(self, real: _Real, private: Private) -> bool:
        """Whether the real branch has only gained commits, which the agent's has too."""
        known, is_ancestor = self._known, self._git.is_ancestor
        is_on_the_way = real.ref == known.real_ref and real.head != private.head
        return (
            is_on_the_way
            and is_ancestor(known.real_head, real.head)
            and is_ancestor(real.head, private.head)
        )

    def _unknown(self, others: dict[str, str]) -> dict[str, str]:
        """Those whose commits no ref of the repository has, or has had from us."""
        had = {*self._known.refs.values(), *self._known.taken, *self._known.offered}
        return {
            shown(ref): name
            for ref, name in others.items()
            if name not in had
            and not self._git.attempt("for-each-ref", "--count=1", "--contains", name).stdout
        }

    def _stage(self, old: str, new: str) -> None:
        """What a person has staged meanwhile stays."""
        git = self._git
        for pause in (0, *LOCK_PAUSES_SECONDS):
            time.sleep(pause)
            if git.succeeds("read-tree", "-m", "-i", *filter(None, (old, new))):
                return
            if not (self._places[0] / "index.lock").exists():
                break
        old = old or git.text("mktree")
        theirs = set(fields(git.bytes("diff-index", "--cached", "-z", "--name-only", old, "--")))
        changes = changes_between(git, old, new)
        set_entries(git, ((c.path, c.new) for c in changes if c.path not in theirs))
        if both := [change.path for change in changes if change.path in theirs]:
            self._notes.append(
                f"You had staged another version of {in_a_note(both)} than the agent, and that "
                "is still staged. Look at it before you commit."
            )

    def _take_new_name(self, private: Private) -> None:
        """The agent has renamed its branch. It gets no name that means something to the user."""
        git, name, own = self._git, private.ref.removeprefix(_HEADS), self._own
        if not self._worktree or self._known.branch != own or name in ("", private.ref):
            return
        is_free = branches.is_valid(git, name) and not branches.would_mislead(git, name)
        may_rename = is_free and not (self._worktree.found_at or branches.session_of(git, name))
        if may_rename and git.succeeds("branch", "--move", "--", self._worktree.branch, name):
            self._known = replace(self._known, branch=private.ref)
        elif private.ref != self._known.ref:
            self._notes.append(
                f"The agent renamed its branch to {_short(private.ref)}, which it may not do in "
                f"your repository. Its commits are on {_short(own)}."
            )

    def _move(self, real: _Real, private: Private, *, is_renamed: bool) -> None:
        """The session's own branch may be rewritten. Any other keeps the user's commits."""
        known, git, own = self._known, self._git, self._own
        is_on_branch = private.ref == known.branch
        ref = known.branch if is_on_branch and not is_renamed else own
        floor = tip = real.refs.get(ref, "")
        if ref == own and (private.ref == own or is_on_branch or private.has_lost_branch):
            # What a continued branch had before is the user's, unless they have dropped it.
            found_at = self._worktree.found_at if self._worktree else ""
            floor = found_at if tip and found_at and git.is_ancestor(found_at, tip) else ""
        elif private.ref == ref:
            floor = known.floor if tip == known.put else tip
        logged = ("-m", f"{'merge' if private.has_merged else 'commit'}: by a confined agent")
        if not (private.ref and ref) or (floor and not git.is_ancestor(floor, private.head)):
            git.bytes("update-ref", *logged, "--no-deref", "HEAD", private.head)
            if not private.operation:
                self._notes.append(
                    f"The agent's HEAD does not follow from {_short(ref or own)}, so no branch was "
                    f"moved, and the checkout's HEAD is detached at {private.head[:12]}. "
                    "`git switch` there takes it back to a branch."
                )
            return
        git.bytes("update-ref", *logged, ref, private.head, tip)
        if real.ref != ref:
            git.bytes("symbolic-ref", *logged, "HEAD", ref)
            if known.branch != own == ref:
                self._notes.append(
                    f"The agent left the branch, so the checkout is on {_short(own)}."
                )
        if ref == known.branch:
            known = replace(known, floor=floor, put=private.head)
        taken = dict.fromkeys((private.head, *private.within, *known.taken))
        self._known = replace(known, taken=tuple(taken)[:MAX_TAKEN])

    # Handing out

    def _make(self, real: _Real) -> None:
        config, folder = GitConfig(self._git), self._folder
        given.write_settings(folder, config)
        self._known = replace(self._known, refs=real.refs)
        self._save()  # After a crash, these must not pass for the agent's work.
        tree = given.make(folder.private_git, self._git, real.refs, real.ref, real.head)
        known = replace(self._known, settings=self._digest(config), tree=tree)
        known = replace(known, real_index=real.index_stamp)
        self._known = replace(_at(known, real), fingerprint=private_side.fingerprint(folder))

    def _hand_out(self, real: _Real) -> None:
        config, known = GitConfig(self._git), self._known
        if has_new_settings := (settings := self._digest(config)) != known.settings:
            if self._is_guarded:
                guard.put_up(self._layout, self._id, Path(known.checkout), self._git)
            given.write_settings(self._folder, config)
        has_moved = (real.ref, real.head) != (known.real_ref, known.real_head)
        updates = self._ref_updates(real, has_moved=has_moved)
        # An index with conflicts is not in the real one, and must not be replaced by that.
        may_differ = real.index_stamp != known.real_index and not known.has_conflicts
        tree = given.copy_index(self._folder, self._git) if has_moved or may_differ else known.tree
        replaces = has_moved or tree not in ("", known.tree)
        failed = dict[str, str]()
        if replaces or updates or has_new_settings:
            given.write_updates(self._folder, self._git, updates, with_hooks=has_new_settings)
            self._known = replace(known, is_due=True)  # The agent may be at work meanwhile.
            if updates or has_moved:
                self._note_offer(real.head, updates)
            move = (real.ref, real.head) if has_moved else None
            updated = self._side.update(known, move, replaces)
            failed = {ref: old for ref, old, _ in updates if updated.refs.get(ref) == old}
            if not updated.is_done:
                moved = {ref: real.refs.get(ref, "") for ref, _, _ in updates}
                return self._note_refs(known.refs | moved | failed)
        # A branch that the agent is on, or has commits on, was left as it was.
        skipped = {known.ref, *known.others} - {real.ref, known.branch}
        self._note_refs(real.refs | {ref: known.refs.get(ref, "") for ref in skipped} | failed)
        known = replace(self._known, real_index=real.index_stamp)
        known = replace(known, settings=settings, tree=tree if replaces else known.tree)
        self._known = _at(known, real) if has_moved else known
        if known.is_due:
            self._known = replace(self._known, fingerprint=private_side.fingerprint(self._folder))

    def _ref_updates(self, real: _Real, *, has_moved: bool) -> list[RefUpdate]:
        """A ref has an update for each value that we may have left it at."""
        known = self._known
        changed = {ref for ref, _ in real.refs.items() ^ known.refs.items()}.union(known.sent)
        # The agent's own commits stay where they are, on whichever branch.
        changed -= {known.ref, *known.others, *[real.ref] * has_moved}
        updates = [
            RefUpdate(ref, old, new)
            for ref in sorted(changed)
            for old in dict.fromkeys((known.refs.get(ref, ""), *known.sent.get(ref, ())))
            if old != (new := real.refs.get(ref, ""))
        ]
        return updates + [
            RefUpdate(_ASIDE + name[:8], "", name)
            for ref, name in known.others.items()
            if has_moved and (ref == real.ref or ref.startswith(_ASIDE))
        ]

    def _note_offer(self, head: str, updates: list[RefUpdate]) -> None:
        """Whatever comes of the update, what was handed out must not pass for the agent's work."""
        known, ours = self._known, [one for one in updates if not one.ref.startswith(_ASIDE)]
        commits = head, *(one.new for one in ours), *(one.old for one in ours), *known.offered
        offered = (*filter(None, dict.fromkeys(commits)),)[:MAX_TAKEN]
        sent = {
            ref: (*dict.fromkeys((new, *known.sent.get(ref, ()))),)[:MAX_SENT]
            for ref, _, new in ours
        }
        self._known = replace(known, offered=offered, sent=sent)
        self._save()

    def _note_refs(self, refs: dict[str, str]) -> None:
        present = {ref: at for ref, at in refs.items() if at}
        self._known = replace(self._known, refs=present, sent={})


def _at(known: Synced, real: _Real) -> Synced:
    """Both sides have the real HEAD."""
    known = replace(known, real_ref=real.ref, real_head=real.head, ref=real.ref, head=real.head)
    return replace(known, branch=real.ref, floor=real.head, put="")


def _short(ref: str) -> str:
    return exact_line(ref.removeprefix(_HEADS))


def _in_words(others: dict[str, str], operation: str) -> tuple[str, ...]:
    named = (
        "a stash" if ref == _STASH else f"commits on the branch {_short(ref)}" for ref in others
    )
    return (*[f"{operation} in progress"] * bool(operation), *named)
