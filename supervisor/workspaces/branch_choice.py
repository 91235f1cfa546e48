"""Decides whether a new session makes its branch or continues one. Everything here blocks."""

import contextlib
import os
from typing import NamedTuple

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Worktree
from longwatch.store.errors import StoreError

from ..errors import BadRequestError, ConflictError
from . import branches, registrations
from .branches import HEADS
from .git import Git, GitError, shown


class Wanted(NamedTuple):
    name: str = ""  # With none, the branch is a new one, named by the prefix and the session's id.
    prefix: str = branches.USUAL_PREFIX

    def name_for(self, session_id: str) -> str:
        return self.name or self.prefix + session_id


def owner_of(layout: Layout, repository: str, branch: str) -> str:
    """The session whose branch this is, if any."""
    with contextlib.suppress(StoreError, GitError):
        if not (session_id := branches.session_of(Git(repository), branch)):
            return ""
        meta = catalog.read_meta(layout, session_id)
        if meta.worktree and _common(meta.worktree.repository) == _common(repository):
            now = branches.followed(layout, session_id, meta)
            return session_id * (now.branch == branch)
    return ""


def _common(repository: str) -> str:
    return os.path.realpath(Git(repository).common_directory())


def check_name(git: Git, name: str, *, is_given: bool) -> None:
    if not branches.is_valid(git, name):
        advice = "" if is_given else "; choose another id"
        raise BadRequestError(f"{name[:200]!r} is not a valid branch name{advice}")


def find(git: Git, name: str) -> str:
    """The commit of the branch to continue. It is empty if neither we nor a remote have one."""
    if tip := git.find(HEADS + name):
        return tip
    refs = branches.on_remotes(git, name)
    if refs[1:] and refs[0] != f"refs/remotes/origin/{name}":
        example = f"git branch {name} {refs[0].removeprefix('refs/remotes/')}"
        raise ConflictError(f"several remotes have a branch {name}; choose one with `{example}`")
    return git.find(*refs[:1])


def check_new(worktree: Worktree) -> None:
    git, name = Git(worktree.repository), worktree.branch
    if git.find(HEADS + name):
        raise ConflictError(
            f"{worktree.repository} already has a branch {name}; `--branch {name}` continues it"
        )
    if not name.startswith(branches.USUAL_PREFIX) and branches.would_mislead(git, name):
        raise ConflictError(
            f"{name} already means something in {worktree.repository}, such as a tag or a "
            "remote's branch; choose another name with --branch"
        )


def check_continued(layout: Layout, worktree: Worktree) -> None:
    git, name = Git(worktree.repository), worktree.branch
    if owner := owner_of(layout, worktree.repository, name):
        raise ConflictError(
            f"{name} is the branch of session {owner}; go on with that, or start from it with "
            f"`--base {name}`"
        )
    for facts in registrations.listed(git):
        if facts.get("branch") == HEADS + name:
            raise ConflictError(
                f"the branch {name} is checked out in {shown(facts['worktree'])}; switch to "
                f"another there, or start a new branch from it with `--base {name}`"
            )
    if worktree.base == HEADS + name:
        raise BadRequestError(f"{name} cannot be its own base; say with --base where it is to land")
    if not git.merge_base(worktree.found_at, worktree.base_commit):
        raise BadRequestError(
            f"{name} shares no history with {worktree.base_name}; name another with --base"
        )
