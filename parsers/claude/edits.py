"""What claude's tools make of a file. tests/parsers/ holds this to the real claude."""

import re
from functools import partial
from typing import NamedTuple

from .. import wire
from ..descriptions import FileEdit, diff_hunk, excerpt_hunk
from ..file_changes import Contents, FileChange, UnknownEffectError, keeping_bom, with_crlf, with_lf
from ..wire import Json, as_objects, as_text, as_texts


class Passage(NamedTuple):
    old: str  # With none, the file is made.
    new: str
    everywhere: bool


def passages_in(fields: Json) -> list[Passage]:
    """The replacements of an Edit or a MultiEdit."""
    return [
        Passage(as_text(edit.get("old_string")), edit["new_string"], bool(edit.get("replace_all")))
        for edit in as_objects(fields.get("edits")) or [fields]
        if isinstance(edit.get("new_string"), str)
    ]


def hunks_of(passages: list[Passage]) -> str:
    return "".join(excerpt_hunk(passage.old, passage.new) for passage in passages)


def new_source(fields: Json) -> str:
    return "" if fields.get("edit_mode") == "delete" else as_text(fields.get("new_source"))


def file_edit(name: str, fields: Json) -> FileEdit | None:
    match name, fields:
        case "Write", {"file_path": str(path), "content": str(content)}:
            return (FileChange(path, partial(_written, content), diff_hunk("", content)),)
        case (("Edit" | "MultiEdit"), {"file_path": str(path)}) if passages := passages_in(fields):
            return (FileChange(path, partial(_edited, passages), hunks_of(passages)),)
        case "NotebookEdit", {"notebook_path": str(path)}:
            return (FileChange(path, partial(_cell, fields), excerpt_hunk("", new_source(fields))),)
    return None


def _written(content: str, before: Contents) -> str:
    return content and keeping_bom(content, before)


def _edited(passages: list[Passage], before: Contents) -> str:
    text = before = before or ""
    is_crlf = "\r\n" in before and before == with_crlf(before)
    for old, new, everywhere in passages:
        takes_line_end = not new and not old.endswith("\n") and f"{old}\n" in with_lf(text)
        lines = (f"{old}\n" if takes_line_end else old).split("\n")
        passage = re.compile("\r?\n".join(map(re.escape, lines)))
        if old and not passage.search(text):
            # It may yet find the passage with other quotation marks, and then changes ours too.
            raise UnknownEffectError("the passage to be replaced is not in it word for word")
        text = new.join(passage.split(text, maxsplit=0 if everywhere else 1)) if old else new
    if "\r\n" in before and not is_crlf:
        reason = "the file has both kinds of line ending, and the changed lines may get either"
        raise UnknownEffectError(reason, at_worst=text)
    return with_crlf(text) if is_crlf else text


def _cell(fields: Json, before: Contents) -> str:
    notebook, name = wire.decode_text(before or "") or {}, fields.get("cell_id")
    cells = as_objects(notebook.get("cells"))
    named = [cell for cell in cells if cell.get("id") == name]
    named += [cell for number, cell in enumerate(cells) if f"cell-{number}" == name]
    source = named[0].get("source") if named and fields.get("edit_mode") != "insert" else ""
    raise UnknownEffectError(
        "claude lays the whole notebook out anew, and drops the outputs of a cell that it changes",
        excerpt=excerpt_hunk(as_text(source) or "".join(as_texts(source)), new_source(fields)),
    )
