"""Puts a snapshot's files back into a checkout, and leaves its branch alone.

Everything here blocks.
"""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath

from longwatch.store.worktrees.snapshots import Snapshot

from . import objects, stage
from .git import PRIVATELY, Git, fields, joined, shown
from .trees import SUBMODULE_MODE, Change, changes_between


def obstacles(git: Git, current: Snapshot, wanted: Snapshot) -> tuple[str, ...]:
    """The paths that must stay as they are, since what is there now is in no snapshot."""
    differences = changes_between(git, current.tree, wanted.tree)
    doomed = {d.path for d in differences if not d.new.exists and not d.is_submodule}
    left_out = {path.removesuffix("/") for path in (*current.left_out, *wanted.left_out)}
    return tuple(
        shown(d.path)
        for d in differences
        if d.is_submodule
        or left_out.intersection([shown(d.path), *map(shown, PurePath(d.path).parents)])
        or (not d.old.exists and _is_occupied(git.directory, d.path, doomed))
    )


def restore_work(
    git: Git,
    current: str,
    wanted: str,
    kept: Collection[str] = (),
    *,
    source: Snapshot | None = None,
) -> None:
    """As `restore`, and the next snapshot is `wanted` even where ignore rules match its files.

    Such a file is part of the work only while the index lists it, so only those entries change.
    A file that `wanted` has from the snapshot `source` gets its true bytes, and not a filter's.
    """
    quietly, spared = objects.plain(git).with_settings(PRIVATELY), set(kept)
    true = objects.true_files(git, source) if source else {}
    for change in changes_between(git, source.tree, wanted) if source and true else ():
        true.pop(change.path, None)
    if dropped := restore(git, current, wanted, kept, true):
        quietly.bytes("update-index", "--force-remove", "-z", "--stdin", input=joined(dropped))
    with with_index_of(git, wanted) as private:
        forced = set(fields(private.bytes("ls-files", "-z", "-ci", "--exclude-standard")))
    if forced:
        forced -= set(fields(quietly.bytes("ls-files", "-z")))
    if paths := [f":(literal){path}" for path in forced if shown(path) not in spared]:
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        quietly.bytes("add", "--force", "--intent-to-add", *from_stdin, input=joined(paths))


def restore(
    git: Git, current: str, wanted: str, kept: Collection[str] = (), true: Mapping[str, str] = {}
) -> set[str]:
    """Go from one tree to the other, with no change to the index. It can be cut off and repeated.

    It returns the paths that it did not delete, because they are ignored.
    """
    spared = set(kept)
    differences = [d for d in changes_between(git, current, wanted) if shown(d.path) not in spared]
    rules = [d for d in differences if PurePath(d.path).name == ".gitignore"]
    others = [d for d in differences if PurePath(d.path).name != ".gitignore"]
    with with_index_of(git, wanted) as private:
        # The rules come first, so that a file that is ignored once more is not deleted.
        _delete(git.directory, _to_delete(git.directory, rules))
        _write(private, [d for d in rules if _has_real_parents(git.directory, d.path)])
        doomed = _to_delete(git.directory, others)
        staying = ignored(private, doomed, even_if_tracked=True)
        _delete(git.directory, doomed - staying)
        _write(private, [d for d in differences if d.path not in true])
        _write_unconverted(git, [d for d in differences if d.path in true], true)
    return staying


def already_there(git: Git, tree: str, paths: Collection[str]) -> set[str]:
    """Those of the paths whose file on disk is just as the tree has it."""
    if not paths:
        return set()
    with with_index_of(git, tree) as private:
        private.attempt("update-index", "-q", "--refresh")
        listed = (line.split("\t", 1) for line in fields(private.bytes("ls-files", "-sz")))
        files = {path for entry, path in listed if not entry.startswith(SUBMODULE_MODE)}
        files -= set(fields(private.bytes("diff-files", "-z", "--name-only")))
    return set(map(shown, files)).intersection(paths)


@contextlib.contextmanager
def with_index_of(git: Git, tree: str) -> Iterator[Git]:
    with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
        private = git.with_settings(PRIVATELY).with_variables(GIT_INDEX_FILE=f"{scratch}/index")
        private.bytes("read-tree", tree)
        yield private


def _is_occupied(top: Path, path: str, doomed: set[str]) -> bool:
    """Whether writing a new file there would destroy one that is not about to be deleted."""
    for parent in reversed(PurePath(path).parents[:-1]):
        if not _is_directory(top / parent):
            return os.path.lexists(top / parent) and str(parent) not in doomed
    if not _is_directory(top / path):
        return os.path.lexists(top / path)
    inside = (entry for entry in (top / path).rglob("*") if not _is_directory(entry))
    return any(str(entry.relative_to(top)) not in doomed for entry in inside)


def is_file(top: Path, path: str) -> bool:
    """Whether it is a regular file, which no link leads to."""
    return _has_real_parents(top, path) and (top / path).is_file() and not (top / path).is_symlink()


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _has_real_parents(top: Path, path: str) -> bool:
    return all(_is_directory(top / parent) for parent in PurePath(path).parents[:-1])


def _to_delete(top: Path, differences: list[Change]) -> set[str]:
    """On a second attempt a link may stand where a directory was, and it must not be followed."""
    paths = (d.path for d in differences if not d.new.exists)
    return {p for p in paths if _has_real_parents(top, p) and not _is_directory(top / p)}


def ignored(git: Git, paths: set[str], *, even_if_tracked: bool) -> set[str]:
    asked = joined(f"./{path}" for path in paths)  # A leading colon would be taken for magic.
    options = ["--no-index"] if even_if_tracked else []
    found = git.attempt("check-ignore", *options, "-z", "--stdin", input=asked).stdout
    return {path.removeprefix("./") for path in fields(found)}


def _delete(top: Path, paths: set[str]) -> None:
    for path in paths:
        (top / path).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # It stops at the first directory that is not empty.
            for parent in PurePath(path).parents[:-1]:
                (top / parent).rmdir()


def _write(private: Git, differences: list[Change]) -> None:
    stage.write(private, [d.path for d in differences if d.new.exists])


def _write_unconverted(git: Git, differences: list[Change], true: Mapping[str, str]) -> None:
    if not differences:
        return
    with tempfile.TemporaryDirectory(prefix="longwatch-") as scratch:
        store = objects.alone(objects.store_of(git))
        places = {"GIT_WORK_TREE": str(git.directory), "GIT_INDEX_FILE": f"{scratch}/index"}
        private = Git(git.directory, git.variables | store.variables | places, store.settings)
        entries = joined(f"{d.new.mode} {true[d.path]}\t{d.path}" for d in differences)
        private.bytes("update-index", "-z", "--index-info", input=entries)
        _write(private, differences)
