"""Gives a request to change a file its true diff, where the CLI does not give the file."""

import os
import stat
from pathlib import Path

from msgspec.structs import replace

from longwatch.parsers import ApprovalRequest
from longwatch.parsers.descriptions import MAY_REPLACE, NO_FILE, FileEdit, unified_diff

from ..quantities import Size

MAX_FILE_BYTES = Size(1024 * 1024)


class _NotShownError(Exception):
    pass


def complete(request: ApprovalRequest, edit: FileEdit, cwd: str) -> ApprovalRequest:
    """It blocks. If the file cannot be compared, the request says so and keeps its excerpt."""
    description, path = request.description, Path(cwd, edit.path)
    assert description
    try:
        before = _contents(path)
        after = _edited(before, edit)
    except _NotShownError as reason:
        risk = f"The diff does not show what the file holds now, since {reason}."
        return replace(request, description=replace(description, risks=(*description.risks, risk)))
    diff = unified_diff(NO_FILE if before is None else edit.path, edit.path, before or "", after)
    risks = tuple(risk for risk in description.risks if risk != MAY_REPLACE)
    if path.is_symlink():
        risks = (*risks, f"{edit.path} is a link to {os.path.realpath(path)}.")
    description = replace(description, diff=diff, is_excerpt=False, risks=risks)
    return replace(request, detail=diff.removesuffix("\n"), description=description)


def _contents(path: Path) -> str | None:
    try:
        status = path.stat()
        # Reading a pipe or a device could block, or take what is meant for another.
        if not stat.S_ISREG(status.st_mode):
            raise _NotShownError("it is not an ordinary file")
        if status.st_size > MAX_FILE_BYTES:
            raise _NotShownError(f"it is over {MAX_FILE_BYTES}")
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _NotShownError(f"it cannot be read: {error.strerror}") from None
    except ValueError:
        raise _NotShownError("it is not UTF-8 text") from None


def _edited(before: str | None, edit: FileEdit) -> str:
    if edit.old is None or (not edit.old and not before):
        return edit.new
    if not edit.old or edit.old not in (before or ""):
        raise _NotShownError("the passage to be replaced is not in it word for word")
    return (before or "").replace(edit.old, edit.new, -1 if edit.everywhere else 1)
