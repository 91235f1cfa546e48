"""Gives a new worktree the ignored files that its project lists. Everything here blocks."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..config.quantities import Size
from ..errors import ConflictError
from .git import Git, shown
from .restore import ignored

MAX_FILES = 10_000
MAX_TOTAL_SIZE = Size(1024 * 1024 * 1024)


def copy_ignored(
    source: Path,
    target: Path,
    patterns: Sequence[str],
    copied_before: Collection[str] | None = (),
    settings: Mapping[str, str] | None = None,
) -> None:
    """`settings` are those of the target's git, which may have a guard."""
    names = set(matching_files(source, patterns))
    # A file that is not ignored would be landed with the work, and these are often secrets.
    allowed = ignored(Git(target, settings=settings), names, even_if_tracked=False)
    if exposed := sorted(name for name in names - allowed if not os.path.lexists(target / name)):
        raise ConflictError(
            f"`copy` matches {shown(exposed[0])}, which git does not ignore in the worktree; "
            "add it to .git/info/exclude, or commit it to .gitignore and start a new session"
        )
    copy_files(source, target, allowed, copied_before)


def copy_files(
    source: Path, target: Path, names: set[str], copied_before: Collection[str] | None
) -> None:
    """An earlier copy that was edited stays, unless `copied_before` is None."""
    links = {name for name in names if (source / name).is_symlink()}
    for name in (*names - links, *links):  # Where a link leads depends on what else is there.
        if copied_before is None or not _is_edited(source / name, target / name, copied_before):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).unlink(missing_ok=True)
            _copy(source, target, name)


def matching_files(source: Path, patterns: Sequence[str]) -> list[str]:
    return within_limits(source, (one for pattern in patterns for one in matches(source, pattern)))


def within_limits(source: Path, paths: Iterable[Path]) -> list[str]:
    """The files that these paths are or hold. It raises if they cannot be copied."""
    names, total = dict[str, None](), 0
    for match in paths:
        for folder in (folder for folder in match.parents if source in folder.parents):
            _check_no_environment(source, folder)
        for file in _files_in(source, match):
            names[str(file.relative_to(source))] = None
            total += file.lstat().st_size
            if len(names) > MAX_FILES or total > MAX_TOTAL_SIZE:
                raise ConflictError(
                    f"`copy` matches more than {MAX_FILES:,} files or {MAX_TOTAL_SIZE}; "
                    "let `setup` build what is large"
                )
    return [*names]


def check_inside(source: Path, names: Collection[str]) -> None:
    """A confined agent that works in the checkout could make a link to any folder."""
    for folder in {(source / name).parent for name in names}:
        if not folder.resolve().is_relative_to(source.resolve()):
            raise ConflictError(
                f"`copy` matches files behind the link {shown(folder)}, which leads out of the "
                "project; a confined session gets those only through `allow_read`"
            )


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def matches(top: Path, pattern: str) -> list[Path]:
    return [*top.glob(pattern)] or [*filter(os.path.lexists, [top / pattern])]


def _files_in(source: Path, path: Path) -> Iterator[Path]:
    if path.is_dir():
        _check_no_environment(source, path)
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files_in(source, child)


def _check_no_environment(source: Path, folder: Path) -> None:
    """Its scripts and its editable installs name the original by its whole path."""
    name = shown(folder.relative_to(source))
    if (folder / "conda-meta").is_dir():
        setup = f"conda env create --prefix {name} --file environment.yml"
    elif not (folder / "pyvenv.cfg").is_file():
        return
    elif (source / "uv.lock").exists():
        setup = "uv sync" if name == ".venv" else f"UV_PROJECT_ENVIRONMENT={name} uv sync"
    else:
        wanted = [f"-r {file.name}" for file in sorted(source.glob("requirements*.txt"))]
        wanted += ["-e ."] * any((source / f).exists() for f in ("pyproject.toml", "setup.py"))
        wanted += ["pytest"] * (folder / "bin/pytest").exists()
        setup = f"python3 -m venv {name}"
        setup += f" && {name}/bin/pip install {' '.join(wanted)}" * bool(wanted)
    raise ConflictError(
        f"`copy` matches the Python environment {name}, whose copy would still run the code in "
        f"{shown(source)} and not the agent's; take it out of `copy`, and give each worktree its "
        f'own with: setup = "{setup}"'
    )


def _is_edited(original: Path, copy: Path, copied_before: Collection[str]) -> bool:
    if copy.is_symlink() or not copy.is_file() or digest_of(copy) in copied_before:
        return False
    if not original.is_file():
        return True
    with original.open("rb") as file:  # A copy that was cut off has only the start.
        return file.read(copy.stat().st_size) != copy.read_bytes()


def _copy(source: Path, target: Path, name: str) -> None:
    """A link leads to the worktree's own file if it has one, so that no check runs other code."""
    file, copy = source / name, target / name
    if not file.is_symlink():
        shutil.copy2(file, copy)
        return
    end, top = file.resolve(), source.resolve()
    own = Path(os.path.normpath(target / os.path.relpath(end, top)))
    tops = (folder for folder in (top, *top.parents) if (folder / ".git").exists())
    if end.is_relative_to(top) or (end.is_relative_to(next(tops, top)) and own.exists()):
        copy.symlink_to(os.path.relpath(own, copy.parent))
    else:
        copy.symlink_to(end)
