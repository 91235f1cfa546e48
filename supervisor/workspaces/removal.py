"""Takes away a session's worktree, branch and snapshots. Each step can be redone, and blocks."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.errors import StoreError
from longwatch.store.snapshots import read_workspace

from ..errors import ConflictError
from . import losses
from .git import Git, shown
from .snapshots import PRIVATELY, REFS
from .worktrees import has_branch, is_missing, is_ours


def owned_worktree(layout: Layout, session_id: str, meta: Meta) -> Worktree | None:
    """It is None in a copy of the state directory, since what is in git is then the original's.

    It is also None if the repository is gone, and the worktree's files are then left alone.
    """
    if not (worktree := meta.worktree) or _is_a_copy(layout, session_id, meta):
        return None
    return worktree if _repository(worktree).succeeds("rev-parse") else None


def reachable_worktree(layout: Layout, session_id: str, meta: Meta) -> Worktree:
    if worktree := owned_worktree(layout, session_id, meta):
        return worktree
    raise ConflictError(
        f"the worktree of session {session_id} cannot be reached: its repository has moved or "
        "is gone, or this is a copy of the state directory"
    )


def _is_a_copy(layout: Layout, session_id: str, meta: Meta) -> bool:
    """Its directory names the state directory that made it, unless that one was moved."""
    for place in Path(meta.cwd).parents:
        original = Layout(place.parent)
        if Path(meta.cwd).is_relative_to(original.worktree(session_id)):
            with contextlib.suppress(FileNotFoundError):
                return not original.session(session_id).samefile(layout.session(session_id))
    return False


def plan(layout: Layout, session_id: str, force: bool) -> Worktree | None:
    """The worktree that goes with a session. Without `force`, it raises if that holds work."""
    try:
        meta = catalog.read_meta(layout, session_id)
    except StoreError:
        return None  # Whose worktree and branch those are cannot be told, so they stay.
    if (worktree := owned_worktree(layout, session_id, meta)) and not force:
        _check_disposable(layout, session_id, worktree)
    return worktree


def _check_disposable(layout: Layout, session_id: str, worktree: Worktree) -> None:
    path, repository = layout.worktree(session_id), _repository(worktree)
    if is_missing(path):
        last = read_workspace(layout, session_id).latest
        if not last and _snapshot_refs(repository, session_id):
            loss = "snapshots whose record is damaged"
        else:
            checked_out = _checkouts(repository).get(os.path.realpath(path), {}).get("HEAD", "")
            loss = losses.of_recorded_session(worktree, last, checked_out)
    elif worktree.stage == "checkout":  # What is there is half made, and no agent has been in it.
        loss = losses.of_recorded_session(worktree, read_workspace(layout, session_id).latest)
    elif is_ours(path):
        loss = losses.of_live_session(path, worktree)
    else:
        loss = f"files in {shown(path)}, which git no longer knows as a worktree"
    if loss:
        raise ConflictError(
            f"session {session_id} has {loss}; land its work, or discard it with --force"
        )


def free(path: Path, worktree: Worktree) -> None:
    """Delete the directory and git's record of it.

    It is renamed first, so that a kill leaves no half of it to be taken for the session's files.
    """
    doomed, repository = path.with_name(f".{path.name}.freed"), _repository(worktree)
    _delete(doomed)
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, doomed)
        disk.sync_directory(path.parent)
    if (known_as := os.path.realpath(path)) in _checkouts(repository):
        repository.bytes("worktree", "remove", "--force", "--force", known_as)
    _delete(doomed)


def remove(layout: Layout, session_id: str, worktree: Worktree) -> str:
    """It says what it left, if anything."""
    repository, remark = _repository(worktree).with_settings(PRIVATELY), ""
    free(layout.worktree(session_id), worktree)
    for directory, facts in _checkouts(repository).items():
        if facts.get("branch") == f"refs/heads/{worktree.branch}":
            remark = f"its branch {worktree.branch} stays, since {shown(directory)} is on it"
    if not remark and has_branch(worktree):
        repository.bytes("branch", "--quiet", "-D", worktree.branch)
    if refs := _snapshot_refs(repository, session_id):
        commands = "".join(f"delete {ref}\n" for ref in refs)
        repository.bytes("update-ref", "--stdin", input=os.fsencode(commands))
    return remark


def _repository(worktree: Worktree) -> Git:
    return Git.in_worktree(Path(worktree.repository))


def _snapshot_refs(repository: Git, session_id: str) -> list[str]:
    return repository.text("for-each-ref", "--format=%(refname)", f"{REFS}/{session_id}/").split()


def _checkouts(repository: Git) -> dict[str, dict[str, str]]:
    """What git lists for each of the repository's worktrees, by directory."""
    blocks = repository.text("worktree", "list", "--porcelain").strip("\n").split("\n\n")
    listed = (dict(line.partition(" ")[::2] for line in block.split("\n")) for block in blocks)
    return {os.path.realpath(facts["worktree"]): facts for facts in listed if "worktree" in facts}


def _delete(directory: Path) -> None:
    if directory.is_symlink():
        directory.unlink()
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():  # Some tools, such as Go, make directories that cannot be written.
        directory.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(directory):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
        shutil.rmtree(directory)
