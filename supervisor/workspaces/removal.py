"""Takes away a session's worktree, branch and snapshots. Each step can be redone, and blocks."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from longwatch.store import Layout, catalog, disk, landings
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.errors import StoreError
from longwatch.store.snapshots import read_workspace

from ..errors import ConflictError
from . import losses, registrations
from .git import Git, shown
from .landing import Landing
from .snapshots import PRIVATELY, REFS
from .worktrees import checkout_commands, has_branch, is_missing, is_ours

_FREED = ".freed"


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
            checked_out = registrations.of_directory(repository, path).get("HEAD", "")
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
    doomed = path.with_name(f".{path.name}{_FREED}")
    checkout_commands(path).end_leftovers()
    _delete(doomed)
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, doomed)
        disk.sync_directory(path.parent)
    registrations.forget(_repository(worktree), path)
    _delete(doomed)


def sweep(layout: Layout) -> None:
    """Finish deleting what a crash left of freed directories."""
    for name in disk.list_names(layout.worktrees):
        if name.startswith(".") and name.endswith(_FREED):
            _delete(layout.worktrees / name)


def remove(layout: Layout, session_id: str, worktree: Worktree) -> str:
    """It says what it left, if anything."""
    repository = _repository(worktree).with_settings(PRIVATELY)
    remarks = [_settle_landing(layout, session_id, worktree)]
    free(layout.worktree(session_id), worktree)
    ref = f"refs/heads/{worktree.branch}"
    if users := [f["worktree"] for f in registrations.listed(repository) if f.get("branch") == ref]:
        remarks.append(f"its branch {worktree.branch} stays, since {shown(users[0])} is on it")
    elif has_branch(worktree):
        registrations.patiently(lambda: repository.bytes("branch", "-q", "-D", worktree.branch))
    if refs := _snapshot_refs(repository, session_id):
        commands = "".join(f"delete {ref}\n" for ref in refs)
        repository.bytes("update-ref", "--stdin", input=os.fsencode(commands))
    return "; ".join(filter(None, remarks))


def _settle_landing(layout: Layout, session_id: str, worktree: Worktree) -> str:
    """Its record goes with the session, and then nothing could mend the user's checkout."""
    if cut := landings.read_intent(layout, session_id):
        try:
            Landing(layout, session_id, worktree, lambda: None).settle(cut)
        except (ConflictError, OSError) as error:  # Removal is the cure for a full disk.
            return f"its landing was cut off, so look at the checkout of {cut.branch}: {error}"
    return ""


def _repository(worktree: Worktree) -> Git:
    return Git.in_worktree(Path(worktree.repository))


def _snapshot_refs(repository: Git, session_id: str) -> list[str]:
    return repository.text("for-each-ref", "--format=%(refname)", f"{REFS}/{session_id}/").split()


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
