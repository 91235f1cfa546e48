"""What codex's patches make of files. tests/parsers/ holds this to the real codex."""

from functools import partial

from ..descriptions import FileEdit, diff_hunk
from ..file_changes import Contents, FileChange, UnknownEffectError, patched, read_hunks
from ..wire import Json, as_object, as_text

_SEARCHES_AGAIN = "codex looks for each passage again, and may find it elsewhere or not at all"


def file_edit(changes: list[Json]) -> FileEdit:
    return tuple(map(change_in, changes))


def change_in(change: Json) -> FileChange:
    """codex gives hunks only for an update. For a new or a deleted file it gives the contents.

    It calls a file new even if it replaces one, and does not say that a move replaces its target.
    """
    kind, path = as_object(change.get("kind")), as_text(change.get("path"))
    text = as_text(change.get("diff"))
    if kind.get("type") == "add":
        return FileChange(path, lambda _: text, diff_hunk("", text))
    if kind.get("type") == "delete":
        return FileChange(path, lambda _: None, diff_hunk(text, ""))
    target = as_text(kind.get("move_path"))
    hunks = text.removesuffix(f"\n\nMoved to: {target}")
    hunks = hunks and hunks.removesuffix("\n") + "\n"
    return FileChange(path, partial(_updated, hunks), hunks, target, _SEARCHES_AGAIN)


def _updated(hunks: str, before: Contents) -> str:
    if before is None:
        raise UnknownEffectError("the file is not there")
    return patched(before, read_hunks(hunks))
