"""What claude's tools make of a file. tests/requests/ holds this to the real claude."""

from functools import partial
from typing import NamedTuple

from .. import wire
from ..descriptions import FileEdit, diff_hunk, excerpt_hunk
from ..file_changes import Contents, FileChange, UnknownEffectError, keeping_bom, with_crlf, with_lf
from ..wire import Json, as_objects, as_text, as_texts

_SAMPLE_CHARS = 4096  # The commoner line ending among these becomes that of the whole file.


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
            return (FileChange(path, partial(keeping_bom, content), diff_hunk("", content)),)
        case (("Edit" | "MultiEdit"), {"file_path": str(path)}) if passages := passages_in(fields):
            return (FileChange(path, partial(_edited, passages), hunks_of(passages)),)
        case "NotebookEdit", {"notebook_path": str(path)}:
            return (FileChange(path, partial(_cell, fields), excerpt_hunk("", new_source(fields))),)
    return None


def _edited(passages: list[Passage], before: Contents) -> str:
    text, sample = with_lf(before or ""), (before or "")[:_SAMPLE_CHARS]
    for old, new, everywhere in passages:
        if not old:
            text = new
        elif old not in text:
            # It may yet find the passage with other quotation marks, and then changes ours too.
            raise UnknownEffectError("the passage to be replaced is not in it word for word")
        else:
            takes_line_end = not new and not old.endswith("\n") and f"{old}\n" in text
            text = text.replace(f"{old}\n" if takes_line_end else old, new, -1 if everywhere else 1)
    return with_crlf(text) if 2 * sample.count("\r\n") > sample.count("\n") else text


def _cell(fields: Json, before: Contents) -> str:
    cells, name = (
        as_objects((wire.decode_text(before or "") or {}).get("cells")),
        fields.get("cell_id"),
    )
    named = [cell for cell in cells if cell.get("id") == name]
    named += [cell for number, cell in enumerate(cells) if f"cell-{number}" == name]
    source = named[0].get("source") if named and fields.get("edit_mode") != "insert" else ""
    raise UnknownEffectError(
        "claude lays the whole notebook out anew, and drops the outputs of a cell that it changes",
        excerpt=excerpt_hunk(as_text(source) or "".join(as_texts(source)), new_source(fields)),
    )
