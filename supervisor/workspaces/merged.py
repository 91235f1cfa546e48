"""Whether work has reached the base, by a merge, a squash, a rebase or a patch. These all block.

Commits say nothing after a squash, so files are compared. A file's change has arrived if the base
has held, at any time since the branch left it, a version of the file with that change in it.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

from longwatch.store.catalog import Worktree

from .git import Git
from .trees import RAW_DIFF, Change, Version, changes_between, read_changes

# Past these limits the work counts as not merged, which only asks for --force.
MAX_COMMITS = 10_000
MAX_TRIAL_MERGES = 500
MAX_PATHS_NAMED = 200  # More might not fit on a command line, so then all paths are looked at.


def destinations(repository: Git, worktree: Worktree) -> list[str]:
    """The commits at the ends of the base and of the user's branch, and of their upstreams."""
    branch = worktree.base.removeprefix("refs/heads/")
    # A pull request is squashed on the server, and arrives in the upstream first.
    names = [f"{worktree.base}^{{commit}}", f"refs/remotes/origin/{branch}"] if branch else []
    ref = repository.attempt("symbolic-ref", "--quiet", "HEAD").stdout.decode(errors="replace")
    if ref.strip() not in ("", f"refs/heads/{worktree.branch}"):
        names.append("HEAD")
    if refs := [name for name in (worktree.base, ref.strip()) if name]:
        names += repository.text("for-each-ref", "--format=%(upstream)", *refs).split()
    names = [name for name in names if not name.endswith(f"/{worktree.branch}")]
    return [*dict.fromkeys(filter(None, repository.resolve(*names, "refs/remotes/origin/HEAD")))]


def missing_paths(repository: Git, head: str, tree: str, destination: str) -> list[str] | None:
    """The files of `tree`, which was made on `head`, whose changes have not arrived.

    It is None if there are no changes, or if the two share no history.
    """
    point = repository.merge_base(head, destination)
    if not point or not (changes := changes_between(repository, point, tree)):
        return None
    history = _history(repository, point, destination, [change.path for change in changes])
    missing, trials = [], iter(range(MAX_TRIAL_MERGES))
    for change in changes:
        versions = history[change.path]
        tried = (version for version, _ in zip(versions, trials, strict=False))
        if change.new not in versions and not any(_includes(repository, v, change) for v in tried):
            missing.append(change.path)
    return missing


def _history(
    repository: Git, point: str, destination: str, paths: list[str]
) -> dict[str, dict[Version, None]]:
    """The versions that each file has had, newest first."""
    commits = repository.bytes("rev-list", f"-{MAX_COMMITS}", destination, f"^{point}", "--")
    named = paths if len(paths) <= MAX_PATHS_NAMED else ()
    output = repository.with_variables(GIT_LITERAL_PATHSPECS="1").bytes(
        *RAW_DIFF, "--stdin", "-m", "--no-commit-id", "--", *named, input=commits
    )
    history: dict[str, dict[Version, None]] = defaultdict(dict)
    for change in read_changes(output):
        history[change.path][change.new] = None
    return history


def _includes(repository: Git, version: Version, change: Change) -> bool:
    """Whether merging the change into this version adds nothing. No merge driver has a say."""
    _, old, new = change
    if not (version.is_regular and old.is_regular and new.is_regular):
        return False
    if new.mode not in (old.mode, version.mode):
        return False
    if old.blob == new.blob:
        return True
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("version", "old", "new")]
        for file, source in zip(files, (version, old, new), strict=True):
            file.write_bytes(repository.bytes("cat-file", "blob", source.blob))
        merge = repository.attempt("merge-file", "--stdout", *map(str, files))
        return merge.returncode == 0 and merge.stdout == files[0].read_bytes()
