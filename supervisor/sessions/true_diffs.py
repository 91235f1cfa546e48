"""Gives a request to change files the diff that it will make of them as they are now."""

import hashlib
import os
import stat
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.parsers import ApprovalRequest
from longwatch.parsers.descriptions import MAY_REPLACE, NO_FILE, FileEdit, diff_header, unified_diff
from longwatch.parsers.file_changes import Contents, FileChange, UnknownEffectError

from ..config.quantities import Size
from ..processes.confinement import beneath
from ..processes.confinement.walls import lies_in

MAX_FILE_BYTES = Size(1024 * 1024)
MAX_REQUEST_BYTES = Size(16 * 1024 * 1024)


class _File(NamedTuple):
    real_path: str
    text: Contents = None
    problem: str = ""  # This is why the text is not known, although something is there.
    version: object = None  # In that case, this differs once it has been changed.


class _Shown(NamedTuple):
    diff: str
    risks: list[str]
    is_excerpt: bool = False


def complete(
    request: ApprovalRequest, edit: FileEdit, cwd: str, *, root: str = "", is_late: bool = False
) -> ApprovalRequest:
    """It blocks. Where the result cannot be known, the request says so and shows an excerpt.

    `is_late` says that the files may have changed since the agent asked. A confined agent can read
    its own requests, so with its `root` no file outside that is read.
    """
    description, files = request.description, _read_all(edit, cwd, root)
    assert description
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    if description.kind == "plan":  # It changes nothing, and its one file holds the plan.
        plan = files[edit[0].path].text or description.subject
        description = replace(description, subject=plan, files_digest=digest)
        return replace(request, detail=plan, description=description)
    parts = [_shown(change, files, is_late) for change in edit]
    risks = [risk for risk in description.risks if risk != MAY_REPLACE]
    risks += [risk for part in parts for risk in part.risks]
    for path, file in files.items():
        if file.real_path != os.path.normpath(Path(os.path.realpath(cwd), _inside(path, cwd))):
            risks.append(f"{path} leads through a link to {file.real_path}.")
    uses = Counter(files[path].real_path for change in edit for path in _paths(change))
    risks += [
        f"The exact change to {path} cannot be known, since several steps change it in turn."
        for path, count in uses.items()
        if count > 1
    ]
    diff = "".join(part.diff for part in parts)
    description = replace(
        description,
        diff=diff,
        is_excerpt=any(part.is_excerpt for part in parts),
        risks=tuple(dict.fromkeys(risks)),
        files_digest=digest,
    )
    return replace(
        request, detail=diff.removesuffix("\n") or request.detail, description=description
    )


def _inside(path: str, cwd: str) -> str:
    """A link on the way to the session's own directory is no surprise."""
    return path.removeprefix(f"{cwd}/")


def _paths(change: FileChange) -> list[str]:
    return [change.path, change.target] if change.target else [change.path]


def _shown(change: FileChange, files: dict[str, _File], is_late: bool) -> _Shown:
    path, target, file = change.path, change.target or change.path, files[change.path]
    replaced, risks = "", []
    if target != path and ((there := files[target]).text is not None or there.problem):
        unseen = there.problem and f" That is not shown, since {there.problem}."
        risks.append(f"It replaces what {target} holds now.{unseen}")
        replaced = unified_diff(target, NO_FILE, there.text or "", "")
    try:
        if file.problem:
            raise UnknownEffectError(f"a file is there, and {file.problem}")
        if is_late and change.doubt_if_changed:
            raise UnknownEffectError(change.doubt_if_changed)
        after = change.result(file.text)
    except UnknownEffectError as doubt:
        risks.append(f"The exact change to {path} cannot be known, since {doubt}.")
        if doubt.at_worst is None:
            hunks = doubt.excerpt or change.excerpt
            excerpt = diff_header(path, target) + hunks if hunks or change.target else ""
            return _Shown(replaced + excerpt, risks, is_excerpt=bool(hunks))
        after = doubt.at_worst
    old_path = NO_FILE if file.text is None else path
    new_path = NO_FILE if after is None else target
    return _Shown(replaced + unified_diff(old_path, new_path, file.text or "", after or ""), risks)


def _read_all(edit: FileEdit, cwd: str, root: str) -> dict[str, _File]:
    files: dict[str, _File] = {}
    room = int(MAX_REQUEST_BYTES)
    for path in (path for change in edit for path in _paths(change)):
        files[path] = _read(Path(cwd, path), room, root)
        room -= len(files[path].text or "")
    return files


def _read(path: Path, room: int, root: str) -> _File:
    try:
        real = os.path.realpath(path)
    except ValueError:
        return _File(str(path), problem="its name is not valid")
    if root and (not lies_in(real, root) or ".git" in Path(real).parts):
        return _File(str(path), problem="it is outside the session's own files")
    try:
        status = path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        # Reading a pipe or a device could block, or take what is meant for another.
        if not stat.S_ISREG(status.st_mode):
            return _File(real, None, "it is not an ordinary file", status.st_ino)
        if status.st_size > MAX_FILE_BYTES:
            return _File(real, None, f"it is over {MAX_FILE_BYTES}", version)
        if status.st_size > room:
            return _File(real, None, f"the request's files are over {MAX_REQUEST_BYTES}", version)
        if root:
            with beneath.reading(Path(root), Path(real).relative_to(root)) as file:
                data = file.read(MAX_FILE_BYTES)
        else:
            data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return _File(real)
    except OSError as error:
        return _File(real, problem=f"it cannot be read: {error.strerror}")
    try:
        return _File(real, data.decode())
    except UnicodeDecodeError:
        return _File(real, None, "it is not UTF-8 text", version)
