"""The work that would be lost with a worktree's directory, or with its whole session.

Each function gives the first loss that it finds, in words, or "". Everything here blocks.
"""

from collections.abc import Sequence
from pathlib import Path

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.snapshots import Snapshot, read_workspace

from ..wording.text import plural
from . import branches, merged, objects, old_refs, snapshots, submodules
from .checkouts import operation_under_way
from .git import Git, fields, shown
from .snapshots import MAX_FILE_SIZE

PATHS_SHOWN = 3
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=normal", "--no-renames")


def of_archiving(path: Path, worktree: Worktree) -> str:
    """An archive keeps every file, but comes back at rest and on the session's branch."""
    git = Git.in_worktree(path)
    if operation := operation_under_way(git):
        return f"{operation} in progress"
    head, tip = git.resolve("HEAD", f"refs/heads/{worktree.branch}")
    if tip != head:
        follows = not tip or git.is_ancestor(tip, head)
        if not follows or not git.succeeds("symbolic-ref", "--quiet", "HEAD"):
            return f"a checkout that has left the branch {worktree.branch}"
    return ""


def beyond_snapshot(path: Path, snapshot: Snapshot) -> str:
    """What only the directory has, of which this snapshot was just taken."""
    git = Git.in_worktree(path)
    status = fields(git.bytes(*_STATUS, "--ignore-submodules=dirty"))
    staged = [entry[3:] for entry in status if entry[0] in "AMT" and entry[1] != " "]
    loss = _beyond_snapshots(git, snapshot.left_out)
    return loss or (f"staged changes to {_listed(staged)}" if staged else "")


def of_live_session(layout: Layout, session_id: str, worktree: Worktree) -> str:
    git, left_out = Git.in_worktree(layout.worktree(session_id)), tuple[str, ...]()
    head, committed = git.resolve("HEAD", "HEAD^{tree}")
    tree, repository = committed, Git(worktree.repository)
    # A clean worktree needs no object written, so it can be removed from a full disk.
    if status := fields(git.bytes(*_STATUS, "--ignore-submodules=dirty")):
        now = snapshots.take(layout, session_id, worktree)
        tree, left_out = now.tree, now.left_out
        repository = objects.seeing(repository, layout, session_id)
    if loss := _beyond_snapshots(git, left_out):
        return loss
    if tree == committed and (staged := [entry[3:] for entry in status if entry[0] not in " ?D"]):
        return f"staged changes to {_listed(staged)}"
    return _of_snapshot(repository, worktree, Snapshot(tree=tree, head=head))


def of_recorded_session(
    layout: Layout, session_id: str, worktree: Worktree, checked_out: str = ""
) -> str:
    """`checked_out` is the commit that git still lists for a directory that is gone."""
    git, workspace = Git(worktree.repository), read_workspace(layout, session_id)
    last, has_store = workspace.latest, objects.directory(layout, session_id).exists()
    if workspace.is_outdated or (not last and old_refs.of_session(git, session_id)):
        return "files whose last snapshot failed or is damaged"
    git = objects.seeing(git, layout, session_id) if has_store else git
    return _of_snapshot(git, worktree, last, checked_out)


def _of_snapshot(git: Git, worktree: Worktree, last: Snapshot | None, checked_out: str = "") -> str:
    recorded = (last.tree, last.head) if last else ("", "")
    tree, head, *tips = git.resolve(*recorded, f"refs/heads/{worktree.branch}", checked_out)
    if last and not tree:
        return f"files of which {shown(worktree.repository)} has no record"
    destinations, superseded = merged.destinations(git, worktree), ""
    if last and [tree] != git.resolve(f"{head or '-'}^{{tree}}"):
        start = head or last.base or worktree.base_commit or "HEAD"
        missing = _missing(git, start, tree, destinations)
        if missing == []:
            superseded = head  # The files have arrived, and its commits were steps towards them.
        elif not _is_unchanged(git, start, tree, destinations):
            return "uncommitted or unmerged changes" + (
                f" to {_listed(missing)}" if missing else ""
            )
    for tip in sorted({head, *tips} - {"", superseded}):
        count = _count_own_commits(git, worktree, tip)
        missing = _missing(git, tip, tip, destinations) if count else []
        if missing != [] and not _has_caught_up(git, tip, destinations):
            paths = f", with changes to {_listed(missing)}" if missing else ""
            return f"{plural(count, 'unmerged commit')} of {worktree.branch}{paths}"
    return ""


def _missing(git: Git, head: str, tree: str, destinations: list[str]) -> list[str] | None:
    """As `merged.missing_paths`, for the destination that has most of the work."""
    least = None
    for destination in destinations:
        missing = merged.missing_paths(git, head, tree, destination)
        if missing is not None and (least is None or len(missing) < len(least)):
            least = missing
        if least == []:
            break
    return least


def _is_unchanged(git: Git, head: str, tree: str, destinations: list[str]) -> bool:
    """Whether the files are those that the branch started from, as after an undo."""
    points = (git.merge_base(head, end) for end in destinations)
    return any(git.resolve(f"{point}^{{tree}}") == [tree] for point in points if point)


def _has_caught_up(git: Git, tip: str, destinations: list[str]) -> bool:
    """Whether the base was merged into the branch after a squash, and that left no difference."""
    merges = git.text("rev-list", "--merges", "-1", tip, "--not", *destinations, "--")
    return bool(merges) and _is_unchanged(git, tip, git.find(f"{tip}^{{tree}}"), destinations)


def _count_own_commits(git: Git, worktree: Worktree, tip: str) -> int:
    kept = (*branches.lasting_refs(git), *filter(None, git.resolve(worktree.base_commit)))
    return int(git.text("rev-list", "--count", tip, "--not", *kept, "--"))


def _beyond_snapshots(git: Git, left_out: Sequence[str]) -> str:
    if operation := operation_under_way(git):
        return f"{operation} in progress"
    if nested := [path for path in left_out if path.endswith("/")]:
        return f"the nested repository {_listed(nested)}"
    if left_out:
        return f"{_listed(left_out)}, which is over {MAX_FILE_SIZE} or cannot be read"
    return _in_submodules(git)


def _in_submodules(git: Git, prefix: str = "") -> str:
    """A worktree has its own clone of each submodule, which goes with it."""
    for name in submodules.in_index(git):
        inner, path = Git.in_worktree(git.directory / name), shown(prefix + name)
        if not (inner.directory / ".git").exists():
            if inner.directory.is_dir() and any(inner.directory.iterdir()):
                return f"files in the submodule {path}, which is not checked out"
            continue
        if (inner.directory / ".git").is_dir():
            return f"the nested repository {path}"
        own = ("rev-list", "-1", "--all", "--not", "--remotes", "--tags", "--")
        committed = git.attempt("rev-parse", f"HEAD:{name}").stdout.decode(errors="replace")
        has_moved = inner.resolve("HEAD") != committed.split()
        if has_moved or inner.bytes(*_STATUS, "--ignore-submodules=none") or inner.bytes(*own):
            return f"work in the submodule {path}"
        if loss := _in_submodules(inner, f"{prefix}{name}/"):
            return loss
    return ""


def _listed(paths: Sequence[str]) -> str:
    more = len(paths) - PATHS_SHOWN
    return ", ".join(map(shown, paths[:PATHS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
