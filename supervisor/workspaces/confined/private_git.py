"""A confined session's own git directory, which is mounted over the real one. It all blocks."""

import contextlib
from pathlib import Path

from filelock import FileLock

from longwatch.store import Layout, disk
from longwatch.store.errors import CorruptError
from longwatch.store.worktrees.private_git import FILE, Synced

from ...processes.confinement.walls import Folder, Mount
from .. import git_crypt
from ..git import GIT_SECONDS, Git
from . import guard, private_side
from .sync import Sync


class PrivateGit:
    """Owns `confined/git` of one session. The sessions that work in its worktree share that."""

    def __init__(self, layout: Layout, session_id: str) -> None:
        self._layout, self._id = layout, session_id
        self.folder = Folder(layout.confined(session_id))

    @property
    def has_news(self) -> bool:
        """Whether it may have something that was not taken in."""
        if not (known := self._record()):
            return False
        is_changed = known.fingerprint != private_side.fingerprint(self.folder)
        return is_changed or known.is_due or known.is_owed

    def left_behind(self) -> tuple[str, ...]:
        """The work that only the private directory has, in words."""
        return known.left_behind if (known := self._record()) else ()

    def prepare(self, checkout: Path) -> list[Mount]:
        """Get it ready for a confined process. With these mounts, that sees no other."""
        disk.make_directory(self.folder.path)
        with FileLock(self.folder.git_lock):
            known, real = self._record(), Git.in_worktree(checkout)
            if not (was_guarded := guard.is_up(self._layout, self._id)):
                guard.put_up(self._layout, self._id, checkout, real)
            if not (known and known.checkout == str(checkout)):
                known, was_guarded = Synced(checkout=str(checkout)), False
            if not (was_guarded and known.fingerprint and self.folder.private_git.exists()):
                Sync(self._layout, self._id, known, GIT_SECONDS).run()
        own, common, objects = private_side.places(real)
        found = private_side.mounts(self.folder, objects, self.folder.private_git, str(own))
        if git_crypt.is_unlocked(common):  # Without them, git could not look at its files.
            found.append(Mount("read", str(own / git_crypt.KEYS), str(common / git_crypt.KEYS)))
        is_ours = checkout.is_relative_to(self._layout.worktrees.resolve())
        if is_ours and (checkout / ".gitmodules").exists():
            (own / "modules").mkdir(exist_ok=True)  # These clones are the session's own.
        if (own / "modules").is_dir():
            found.append(Mount("write" if is_ours else "read", f"{own}/modules", f"{own}/modules"))
        return found

    def sync(self, seconds: float = GIT_SECONDS) -> str:
        """It returns what a person should be told, if anything. What fails stays owed."""
        if not self.folder.git_record.exists():
            return ""
        # Whoever holds the lock for so long leaves the news to the next pass.
        with contextlib.suppress(TimeoutError), FileLock(self.folder.git_lock, seconds):
            known = self._record()
            if not known or not self.folder.private_git.exists():
                return ""
            is_in_use = guard.is_up(self._layout, self._id) and Path(known.checkout).exists()
            if is_in_use or self.has_news:
                return Sync(self._layout, self._id, known, seconds).run()
        return ""

    def _record(self) -> Synced | None:
        try:
            return FILE.find(self.folder.git_record)
        except CorruptError:
            return None  # The next start makes it again, and keeps the commits of both sides.
