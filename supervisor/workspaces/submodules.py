"""Checks out submodules, and finds what they hold that no snapshot does. It all blocks."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from ..errors import ConflictError
from ..wording.text import one_line
from . import submodule_clones
from .git import Git, GitError, fields, in_a_note, shown
from .trees import SUBMODULE_MODE
from .user_commands import UserCommands

MAX_DEPTH = 8


def check_out(commands: UserCommands, git: Git, repository: Git, tree: str = "HEAD") -> list[str]:
    """Fill those that the user's checkout has, and return a sentence for each of the others.

    It can be repeated for another commit. That discards all in them that is not ignored.
    """
    if not (git.directory / ".gitmodules").is_file():
        return []
    own = git.own_directory().resolve()
    homes = (repository.own_directory(), repository.common_directory())
    missing = _fill(commands, git, tree, git.directory.resolve(), own, homes, repository.directory)
    by_cause: dict[str, list[str]] = {}
    for path, cause in missing:
        by_cause.setdefault(cause, []).append(path)
    return [
        f"The submodule {in_a_note(paths)} is not checked out: {cause}."
        for cause, paths in by_cause.items()
    ]


def lend_commits(git: Git, repository: Git, tree: str) -> None:
    """Give the checkout's clones the commits of this tree that the user's have. No file changes.

    `git submodule update` then needs no network for them.
    """
    homes = (repository.own_directory(), repository.common_directory())
    _lend(git, tree, git.own_directory().resolve(), homes, repository.directory)


def _lend(git: Git, tree: str, own: Path, homes: tuple[Path, ...], users_top: Path) -> None:
    for name, path, commit in _declared(git, tree):
        with contextlib.suppress(GitError, OSError):  # git then tries the submodule's remote.
            source = submodule_clones.at(_users_clone(git, name, homes, users_top / path), git)
            if (place := own / "modules" / name).is_dir() and source.find(f"{commit}^{{commit}}"):
                submodule_clones.lend(place, source, commit)
                _lend(source, commit, place, (source.directory,), users_top / path)


def _fill(
    commands: UserCommands,
    git: Git,
    tree: str,
    top: Path,
    own: Path,
    homes: tuple[Path, ...],
    users_top: Path,
    depth: int = 0,
) -> list[tuple[str, str]]:
    """`homes` are the user's git directories. It returns each path that stays empty, and why."""
    missing = []
    for name, path, commit in _declared(git, tree):
        files, place = top / path, own / "modules" / name
        try:
            if files.resolve() != files or place.resolve() != place or depth >= MAX_DEPTH:
                raise GitError(f"it is behind a link, or more than {MAX_DEPTH} levels deep")
            source = submodule_clones.at(_users_clone(git, name, homes, users_top / path), git)
            clone = submodule_clones.at(place, git)
            files.mkdir(parents=True, exist_ok=True)
            # A confined process may have written the config of a clone that is there.
            if git.guard or not (place / "HEAD").exists() or not clone.find(f"{commit}^{{commit}}"):
                submodule_clones.make(clone, source, files)
            submodule_clones.fill(commands, clone, source, files, commit)
        except (ConflictError, OSError) as error:
            missing.append((path, one_line(shown(str(error)), 300)))
            continue
        if (files / ".gitmodules").is_file():
            inner = ((source.directory,), users_top / path, depth + 1)
            deeper = _fill(commands, clone, commit, files, place, *inner)
            missing += ((f"{path}/{below}", cause) for below, cause in deeper)
            for inner_name, _, _ in _declared(clone, commit):
                clone.bytes("config", f"submodule.{inner_name}.active", "true")
    return missing


def _declared(git: Git, tree: str) -> list[tuple[str, str, str]]:
    """The name, the path and the commit of each. An agent may have written these."""
    asked = (f"--blob={tree}:.gitmodules", "--no-includes", "-z", "--get-regexp")
    names = {}
    for entry in fields(git.attempt("config", *asked, r"^submodule\..*\.path$").stdout):
        key, _, path = entry.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        if all(_is_inside(each) for each in (name, path)):
            names[os.path.normpath(path)] = name
    if not names:
        return []
    literal = git.with_variables(GIT_LITERAL_PATHSPECS="1")
    found: list[tuple[str, str, str]] = []
    for line in fields(literal.bytes("ls-tree", "-z", "--full-tree", tree, "--", *names)):
        facts, _, path = line.partition("\t")
        if facts.startswith(SUBMODULE_MODE) and path in names:
            own, others = PurePath(names[path]), (PurePath(other) for other, _, _ in found)
            if not any(own.is_relative_to(o) or o.is_relative_to(own) for o in others):
                found.append((names[path], path, facts.split()[2]))
    return found


def _is_inside(name: str) -> bool:
    parts = PurePath(name).parts
    return bool(parts) and not {"/", "..", ".git"} & {*parts}


def _users_clone(git: Git, name: str, homes: tuple[Path, ...], users_files: Path) -> Path:
    for place in (home / "modules" / name for home in homes):
        if (place / "HEAD").is_file() and (place / "objects").is_dir():
            return place
    if not (users_files / ".git").is_dir():
        raise GitError("your checkout does not have it either; run `git submodule update --init`")
    if git.guard:  # An agent could otherwise ask for any repository that lies in the checkout.
        raise GitError("run `git submodule absorbgitdirs` in your checkout")
    return users_files / ".git"


def checked_out(top: Path) -> Iterator[str]:
    """The path of each that has a clone, at any depth."""
    for name in in_index(Git.in_worktree(top)) if (top / ".gitmodules").exists() else ():
        if (top / name / ".git").exists():
            yield name
            yield from (f"{name}/{inner}" for inner in checked_out(top / name))


def in_index(git: Git, *pathspecs: str) -> list[str]:
    listing = fields(git.bytes("ls-files", "--stage", "-z", "--", *pathspecs))
    return [line.partition("\t")[2] for line in listing if line.startswith(SUBMODULE_MODE)]


def edited(git: Git, *pathspecs: str) -> list[str]:
    """Those that have uncommitted changes."""
    options = ("--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=none", "-unormal")
    status = fields(git.bytes("status", *options, "--", *pathspecs))
    entries = (entry.split(" ", 8) for entry in status if entry.startswith("1 "))
    # A submodule's state is S, and then flags for a new commit, for edits and for new files.
    return [entry[8] for entry in entries if entry[2][2:] != ".."]


def strays(path: Path) -> Iterator[Path]:
    """The files in the directory of one that is not checked out. git never looks into that."""
    return (Path(top, name) for top, _, names in os.walk(path) for name in names)
