"""Keeps a confined session's own git directory and the real one in step. Everything here blocks.

The agent commits in a directory of its own, which is mounted over the real one. Afterwards its
HEAD and what it has staged are taken in. Then whatever has changed outside is handed out. Each step
can be repeated, and the record is written last, so a crash at any point is mended by the next run.
"""

import contextlib
import hashlib
import os
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.errors import CorruptError
from longwatch.store.worktrees.private_git import FILE, Synced

from ...errors import CannotStartError
from ...processes.confinement.walls import Folder, Mount
from ...wording.text import exact_line
from ..checkouts import operation_under_way
from ..git import GIT_SECONDS, PRIVATELY, Git, GitError, shown
from . import given, guard, private_side
from .git_config import GitConfig
from .private_side import Private, PrivateSide

MAX_REFS_WATCHED = 10_000
MAX_TAKEN = 500
_HEADS = "refs/heads/"


class _Real(NamedTuple):
    ref: str
    head: str
    index_stamp: str  # It changes whenever the file is written.
    refs: dict[str, str]


class PrivateGit:
    """Owns `confined/git` of one session. The sessions that work in its worktree share that."""

    def __init__(self, layout: Layout, session_id: str) -> None:
        self.layout, self.id = layout, session_id
        self.folder = Folder(layout.confined(session_id))
        self.own_branch = f"{_HEADS}longwatch/{session_id}"

    def record(self) -> Synced | None:
        try:
            return FILE.find(self.folder.git_record)
        except CorruptError:
            return None  # The next start makes it again, and keeps the commits of both sides.

    @property
    def has_news(self) -> bool:
        return bool((known := self.record()) and known.fingerprint != self.fingerprint())

    def left_behind(self) -> tuple[str, ...]:
        """The work that only the private directory has, in words."""
        return known.left_behind if (known := self.record()) else ()

    def prepare(self, checkout: Path) -> list[Mount]:
        """Get it ready for a confined process. With these mounts, that sees no other."""
        disk.make_directory(self.folder.private_git)
        with FileLock(self.folder.git_lock):
            known, real = self.record(), Git.in_worktree(checkout)
            if not (was_guarded := guard.is_up(self.layout, self.id)):
                guard.put_up(self.layout, self.id, checkout, real)
            if not (known and known.checkout == str(checkout)):
                known, was_guarded = Synced(checkout=str(checkout)), False
            if not (was_guarded and known.fingerprint):
                _Sync(self, known).run()
        own, objects = places(real)[0::2]
        found = private_side.mounts(self.folder, objects, self.folder.private_git, str(own))
        if (checkout / ".gitmodules").exists() and own.parent.name == "worktrees":
            (own / "modules").mkdir(exist_ok=True)  # These clones are the session's own.
            found.append(Mount("write", f"{own}/modules", f"{own}/modules"))
        elif (own / "modules").is_dir():
            found.append(Mount("read", f"{own}/modules", f"{own}/modules"))
        return found

    def sync(self, seconds: float = GIT_SECONDS) -> str:
        """It returns what a person should be told, if anything. What takes too long stays owed."""
        if not self.folder.git_record.exists():
            return ""
        with FileLock(self.folder.git_lock):
            known = self.record()
            if not known or not os.path.lexists(Path(known.checkout, ".git")):
                return ""
            if guard.is_up(self.layout, self.id) or known.is_owed or self.has_news:
                return _Sync(self, known, seconds).run()
        return ""

    def fingerprint(self) -> str:
        """git replaces each file that it changes, and that changes the folder that holds it."""
        top = self.folder.private_git
        inner = (Path(path) for path, _, _ in islice(os.walk(top / "refs"), MAX_REFS_WATCHED))
        stamps = []
        for path in (top, top / "HEAD", top / "index", top / "logs/HEAD", *inner):
            with contextlib.suppress(OSError):
                stamps.append(((found := path.lstat()).st_ino, found.st_size, found.st_ctime_ns))
        return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


class _Sync:
    """One pass. Where both sides have moved, the real one wins, and no commit is dropped."""

    def __init__(self, owner: PrivateGit, known: Synced, seconds: float = GIT_SECONDS) -> None:
        self._owner, self._folder, self._before = owner, owner.folder, known
        self._known, self._note, self._seconds = known, "", seconds
        self._git = Git.in_worktree(known.checkout).with_settings(
            PRIVATELY | {"core.fsmonitor": ""}
        )
        self._own, self._common, self._objects = places(self._git)

    def run(self) -> str:
        known, real, fingerprint = self._known, self._look(), self._owner.fingerprint()
        is_new = not (self._folder.private_git / "HEAD").exists()
        try:
            if not is_new and (known.is_owed or known.is_due or fingerprint != known.fingerprint):
                self._known = replace(known, fingerprint=fingerprint, is_owed=True)
                if not operation_under_way(self._git):
                    real = self._take_in(real)
            if not self._known.is_owed or is_new:
                self._hand_out(real, is_new=is_new)
        except (GitError, CannotStartError) as error:
            if is_new:
                raise
            problem = f"commits that could not be taken from its own git directory ({error})"
            self._known = replace(self._known, left_behind=(shown(problem),), is_owed=True)
            self._note = f"The session has {problem}." * (not known.is_owed)
        if self._known != self._before:
            FILE.write(self._folder.git_record, self._known)
        return shown(self._note)

    def _side(self) -> PrivateSide:
        return PrivateSide(
            self._folder, self._git, self._objects, self._folder.private_git, self._seconds
        )

    def _look(self) -> _Real:
        wanted = ("refs/heads", "refs/tags", "refs/remotes")
        listing = self._git.text(
            "for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", *wanted
        )
        rows = [(line[0], *line[1:].split(" ", 1)) for line in listing.split("\n") if line]
        ref, head = next(((ref, name) for mark, name, ref in rows if mark == "*"), ("", ""))
        if not ref:
            ref = os.fsdecode(self._git.attempt("symbolic-ref", "-q", "HEAD").stdout).strip()
            head = self._git.find("HEAD")
        # A record holds only text, and nobody needs a ref whose name is none.
        refs = {each: name for _, name, each in rows if shown(each) == each}
        return _Real(ref, head, repr(disk.signature(self._own / "index")), refs)

    def _take_in(self, real: _Real) -> _Real:
        known, git = self._known, self._git
        private = self._side().read([*filter(None, git.resolve(known.head, real.head))])
        others, taken = self._unknown(private.others), known.taken
        has_moved = bool(private.head) and (private.ref, private.head) != (known.ref, known.head)
        is_as_left = (real.ref, real.head) == (known.real_ref, known.real_head)
        follows = real.ref == known.real_ref and git.is_ancestor(real.head, private.head)
        is_accepted = not has_moved or is_as_left or follows or real.head == private.head
        if has_moved and is_accepted:
            if self._move(real, private):
                taken = tuple(dict.fromkeys((private.head, *private.within, *taken)))[:MAX_TAKEN]
        elif has_moved and not git.is_ancestor(private.head, real.head):
            others[aside := f"{_HEADS}set-aside/{private.head[:8]}"] = private.head
            self._note = (
                "The branch was moved while the agent committed, so its commits were not put on "
                f"it. Their changes are in the files, and its own git has them as {aside[11:]}."
            )
        is_staged = bool(is_accepted and private.tree and private.tree != known.tree)
        if is_staged:  # What a person has staged meanwhile stays, and git refuses to replace it.
            old = git.find(known.tree, f"{real.head or '-'}^{{tree}}")
            git.attempt("read-tree", "-m", "-i", *filter(None, (old, private.tree)))
        now = self._look() if has_moved or is_staged else real
        is_in_step = has_moved and is_accepted
        self._known = replace(
            known,
            ref=shown(private.ref),
            head=private.head,
            tree=private.tree,
            real_ref=now.ref if is_in_step else known.real_ref,
            real_head=now.head if is_in_step else known.real_head,
            real_index=now.index_stamp
            if real.index_stamp == known.real_index
            else known.real_index,
            is_owed=False,
            is_due=False,
            taken=taken,
            others=others,
            left_behind=_in_words(others, private.operation),
        )
        return now

    def _unknown(self, others: dict[str, str]) -> dict[str, str]:
        """Those whose commits no ref of the repository has, or has had from us."""
        had = {*self._known.refs.values(), *self._known.taken}
        return {
            shown(ref): name
            for ref, name in others.items()
            if name not in had
            and not self._git.attempt("for-each-ref", "--count=1", "--contains", name).stdout
        }

    def _move(self, real: _Real, private: Private) -> bool:
        """Bring the real HEAD to the agent's commit. It returns whether a branch now has that.

        The session's own branch may be rewritten. One of the user's can only gain commits.
        """
        known, git, own = self._known, self._git, self._owner.own_branch
        ref = known.branch if private.ref == known.branch else own
        tip = real.refs.get(ref, "")
        floor = tip if private.ref != ref else "" if ref == own else known.floor
        is_allowed = bool(private.ref and ref) and (
            not floor or git.is_ancestor(floor, private.head)
        )
        logged = ("-m", f"{'merge' if private.has_merged else 'commit'}: by a confined agent")
        if not is_allowed:
            git.bytes("update-ref", *logged, "--no-deref", "HEAD", private.head)
            if not private.operation:
                self._note = (
                    f"The agent's HEAD does not follow from {(ref or own)[11:]}, so no branch was "
                    f"moved, and the checkout's HEAD is detached at {private.head[:12]}."
                )
            return False
        git.bytes("update-ref", *logged, ref, private.head, tip)
        if real.ref != ref:
            git.bytes("symbolic-ref", *logged, "HEAD", ref)
            if known.branch != own == ref:
                self._note = f"The agent made a branch, so the checkout is now on {own[11:]}."
        return True

    def _hand_out(self, real: _Real, *, is_new: bool) -> None:
        known, config = self._known, GitConfig(self._git)
        settings = hashlib.sha256(
            repr((config.entries, os.environ.get("PATH"))).encode()
        ).hexdigest()[:16]
        has_moved = is_new or (real.ref, real.head) != (known.real_ref, known.real_head)
        # An index with conflicts is not in the real one, and must not be replaced by that.
        with_index = has_moved or bool(known.tree and real.index_stamp != known.real_index)
        changed = {ref for ref, _ in real.refs.items() ^ known.refs.items()} - {known.ref}
        changed |= {real.ref} & real.refs.keys() if has_moved else set()
        if not (has_moved or with_index or changed or settings != known.settings):
            return
        if settings != known.settings and guard.is_up(self._owner.layout, self._owner.id):
            guard.put_up(self._owner.layout, self._owner.id, Path(known.checkout), self._git)
        if is_new:
            object_format, checkout = self._git.object_store()[0], Path(known.checkout)
            given.write_first(self._folder, checkout, self._common, object_format, real.refs)
        updates = {} if is_new else {ref: real.refs.get(ref, "") for ref in changed}
        for ref, name in known.others.items():
            if ref in updates or ref.startswith(f"{_HEADS}set-aside/"):
                updates[f"{_HEADS}set-aside/{name[:8]}"] = name
        given.write_changes(self._folder, self._own, self._common, config, updates)
        self._side().update(*(real[:2] if has_moved else ()), with_index=with_index)
        known = replace(known, refs=real.refs, settings=settings, real_index=real.index_stamp)
        if has_moved:
            known = replace(known, real_ref=real.ref, real_head=real.head, branch=real.ref)
            known = replace(known, ref=real.ref, head=real.head, floor=real.head)
        if with_index:
            known = replace(known, tree=self._staged_tree())
        # The agent may have been at work meanwhile, so the next pass looks at that.
        self._known = replace(known, fingerprint=self._owner.fingerprint(), is_due=not is_new)

    def _staged_tree(self) -> str:
        """Of the index that was handed out. git writes to the file, so that is the copy."""
        copy = self._git.with_variables(GIT_INDEX_FILE=str(self._folder.git_given / "index/index"))
        return copy.attempt("write-tree").stdout.decode().strip()


def places(git: Git) -> tuple[Path, Path, Path]:
    """The checkout's own git directory, the one that all its worktrees share, and the objects."""
    asked = git.text("rev-parse", "--absolute-git-dir", "--git-common-dir", "--git-path", "objects")
    own, common, objects = (Path(os.path.realpath(git.directory / p)) for p in asked.split("\n"))
    return own, common, objects


def _in_words(others: dict[str, str], operation: str) -> tuple[str, ...]:
    named = (
        "a stash" if ref == "refs/stash" else f"commits on the branch {exact_line(ref[11:])}"
        for ref in others
    )
    return (*[f"{operation} in progress"] * bool(operation), *named)
