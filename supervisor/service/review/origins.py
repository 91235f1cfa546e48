"""Where a session's worktree came from."""

import contextlib
import os

from msgspec import Struct

from longwatch.store import Layout, catalog

from ...errors import ConflictError
from ...sessions.registry import Registry
from ...workspaces import commits, remotes
from ...workspaces.git import Git, GitError, shown
from ...workspaces.threads import in_git_thread
from ..access import using

# Left to the user's config, untracked files or submodules might not be listed.
_STATUS = ("status", "--porcelain", "--no-renames", "-unormal", "--ignore-submodules=dirty")


class WorktreeOrigin(Struct, kw_only=True):
    directory: str  # The session would work here if it had no worktree.
    base_names: list[str]  # Each of these has meant the base. One may be how it was asked for.
    base_commit: str
    uncommitted: int | None  # So many paths differ in that checkout now. None if git cannot tell.
    continued_at: str = ""  # The branch was there before, at this commit.
    upstream: str = ""  # This is the base's, if it has one.
    behind: int = 0  # The base lacks so many of its commits, as of the last fetch.
    notes: tuple[str, ...] = ()  # These say what could not be fetched.


class Origins:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def describe(self, session_id: str) -> WorktreeOrigin:
        with using(self._registry, session_id):
            return await in_git_thread(session_id, _describe, self._registry.layout, session_id)


def _describe(layout: Layout, session_id: str) -> WorktreeOrigin:
    meta = catalog.read_meta(layout, session_id)
    if not (worktree := meta.worktree):
        raise ConflictError(f"session {session_id} has no worktree")
    uncommitted, upstream, behind = None, "", 0
    with contextlib.suppress(GitError):
        upstream, behind = remotes.behind(Git(worktree.repository), worktree.base)
        # A confined agent that works in the checkout itself may have started this session.
        guard = Git(layout.worktree(session_id)).guard
        uncommitted = Git(worktree.repository).guarded_by(guard).bytes(*_STATUS, "-z").count(b"\0")
        if commits.is_stand_in(Git(worktree.repository), worktree.base_commit) and meta.parent:
            uncommitted = 0  # A child has its parent's.
    inside = os.path.relpath(meta.cwd, layout.worktree(session_id))
    names = (worktree.base_name, worktree.base, worktree.base_as_given)
    return WorktreeOrigin(
        directory=os.path.normpath(os.path.join(worktree.repository, inside)),
        base_names=[*dict.fromkeys(filter(None, names))],
        base_commit=worktree.base_commit,
        uncommitted=uncommitted,
        continued_at=worktree.found_at,
        upstream=shown(upstream),
        behind=behind,
        notes=worktree.notes,
    )
