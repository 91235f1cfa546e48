"""Puts a snapshot's files back into a checkout, and leaves its branch alone.

Everything here blocks.
"""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath

from longwatch.store.worktrees.snapshots import Snapshot

from . import objects, stage
from .folders import is_folder
from .git import PRIVATELY, Git, fields, joined, shown
from .trees import (
    SUBMODULE_MODE,
    Change,
    Version,
    changes_between,
    index_entries,
    private_index,
    set_entries,
)

_RULES = (".gitignore", ".gitattributes")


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
    true = objects.true_files_kept(git, source, wanted) if source else {}
    if dropped := restore(git, current, wanted, kept, true):
        quietly.bytes("update-index", "--force-remove", "-z", "--stdin", input=joined(dropped))
    with private_index(git, wanted) as private:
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
    with private_index(git, wanted) as private:
        # The rules come first, so that a file that is ignored once more is not deleted.
        delete(git.directory, _to_delete(git.directory, rules))
        _write(private, [d for d in rules if has_real_parents(git.directory, d.path)])
        doomed = _to_delete(git.directory, others)
        staying = ignored(private, doomed, even_if_tracked=True)
        delete(git.directory, doomed - staying)
        _write(private, [d for d in differences if d.path not in true])
        _write_unconverted(git, [d for d in differences if d.path in true], true)
    return staying


def switch(git: Git, current: str, wanted: str, kept: Collection[str]) -> None:
    """Go from one tree to the other, with no change to the index. It is safe to repeat.

    Each file is always whole, in its old version or its new one. So after a kill or a full disk,
    no half-written file can be taken for an edit.
    """
    stage.sweep(git)
    spared = set(kept)
    changes = [c for c in changes_between(git, current, wanted) if shown(c.path) not in spared]
    written = [change.path for change in changes if change.new.exists]
    # These come first, since they decide which files are deleted and how the others are written.
    rules = [
        p for p in written if PurePath(p).name in _RULES and has_real_parents(git.directory, p)
    ]
    _write_from(git, wanted, rules)
    if len(written) < len(changes):
        restore(git, current, wanted, [*spared, *map(shown, written)])
    _write_from(git, wanted, [path for path in written if path not in rules])


def already_there(git: Git, tree: str, paths: Collection[str]) -> set[str]:
    """Those of the paths whose file on disk is just as the tree has it."""
    if not paths:
        return set()
    with private_index(git, tree) as private:
        private.attempt("update-index", "-q", "--refresh")
        files = {path for path, (mode, _), _ in index_entries(private) if mode != SUBMODULE_MODE}
        files -= set(
            fields(private.bytes("diff-files", "--ignore-submodules=dirty", "-z", "--name-only"))
        )
    return set(map(shown, files)).intersection(paths)


def _is_occupied(top: Path, path: str, doomed: set[str]) -> bool:
    """Whether writing a new file there would destroy one that is not about to be deleted."""
    for parent in reversed(PurePath(path).parents[:-1]):
        if not is_folder(top / parent):
            return os.path.lexists(top / parent) and str(parent) not in doomed
    if not is_folder(top / path):
        return os.path.lexists(top / path)
    inside = (entry for entry in (top / path).rglob("*") if not is_folder(entry))
    return any(str(entry.relative_to(top)) not in doomed for entry in inside)


def is_file(top: Path, path: str) -> bool:
    """Whether it is a regular file, which no link leads to."""
    return has_real_parents(top, path) and (top / path).is_file() and not (top / path).is_symlink()


def has_real_parents(top: Path, path: str) -> bool:
    return all(is_folder(top / parent) for parent in PurePath(path).parents[:-1])


def _to_delete(top: Path, differences: list[Change]) -> set[str]:
    """On a second attempt a link may stand where a directory was, and it must not be followed."""
    paths = (d.path for d in differences if not d.new.exists)
    return {p for p in paths if has_real_parents(top, p) and not is_folder(top / p)}


def ignored(git: Git, paths: set[str], *, even_if_tracked: bool) -> set[str]:
    asked = joined(f"./{path}" for path in paths)  # A leading colon would be taken for magic.
    options = ["--no-index"] if even_if_tracked else []
    found = git.attempt("check-ignore", *options, "-z", "--stdin", input=asked).stdout
    return {path.removeprefix("./") for path in fields(found)}


def delete(top: Path, paths: Collection[str]) -> None:
    """As git would, it removes the directories that become empty."""
    for path in paths:
        (top / path).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # It stops at the first directory that is not empty.
            for parent in PurePath(path).parents[:-1]:
                (top / parent).rmdir()


def _write(private: Git, differences: list[Change]) -> None:
    stage.write(private, [d.path for d in differences if d.new.exists])


def _write_from(git: Git, tree: str, paths: list[str]) -> None:
    if not paths:
        return
    with private_index(git, tree) as private:
        stage.write(private, paths)


def _write_unconverted(git: Git, differences: list[Change], true: Mapping[str, str]) -> None:
    if not differences:
        return
    store = objects.alone(objects.store_of(git))
    variables = git.variables | store.variables | {"GIT_WORK_TREE": str(git.directory)}
    with private_index(Git(git.directory, variables, store.settings)) as private:
        set_entries(private, ((d.path, Version(d.new.mode, true[d.path])) for d in differences))
        _write(private, differences)
