"""What ACP agents make of files. tests/parsers/ holds this to the real gemini and opencode."""

import posixpath
import re
from functools import partial

from ..descriptions import FileEdit, diff_hunk, hunks_between
from ..file_changes import (
    BOM,
    Contents,
    FileChange,
    Hunk,
    UnknownEffectError,
    keeping_bom,
    lines_of,
    patched,
    read_hunks,
    with_crlf,
    with_lf,
)
from ..wire import Json, as_object, as_objects, as_text
from .tool_calls import ToolCall, is_opencodes_edit, plan_file

_OVERWRITES = (
    "opencode writes the whole file as it had prepared it, so whatever was changed in it since "
    "then is lost"
)
_STALE = (
    "the agent prepared its change from other contents. It may write what it prepared, as shown, "
    "or change only its own passage"
)


def file_edit(call: ToolCall) -> FileEdit:
    if is_opencodes_edit(call.input):
        return tuple(_as_prepared(change, call) for change in _opencodes(call.input))
    if path := plan_file(call):
        return (FileChange(path, lambda text: text),)
    changes = call.changes
    if call.kind in ("edit", "delete", "move") and not changes:
        return tuple(FileChange(path, _unknown) for path in call.fields().get("paths", ()))
    return tuple(map(_whole_file, changes))


def _unknown(before: Contents) -> str:
    raise UnknownEffectError("the agent does not say what it will hold")


def _whole_file(change: Json) -> FileChange:
    old, new = as_text(change.get("oldText")), as_text(change.get("newText"))
    keeps_crlf = "kind" in as_object(change.get("_meta"))  # Only gemini adds this.

    def result(before: Contents) -> str:
        before = before or ""
        after = with_crlf(new) if keeps_crlf and "\r\n" in before else new
        # With no old text it writes the whole file, whatever is there.
        if old and old not in (before, with_lf(before)):
            raise UnknownEffectError(_STALE, at_worst=after)
        return after

    return FileChange(as_text(change.get("path")), result, hunks_between(old, new))


# opencode takes the common indentation out of its patches, and makes its ACP diffs from those. So
# the diffs are missing or wrong, and we go by the patches and the tool's input.


def _opencodes(given: Json) -> FileEdit:
    if files := as_objects(given.get("files")):
        return tuple(_patch_of(file, as_text(given.get("patchText"))) for file in files)
    path, patch = given["filepath"], given["diff"]
    whole = given.get("newString") if given.get("oldString") == "" else given.get("content")
    if isinstance(whole, str):
        return (FileChange(path, partial(keeping_bom, whole), diff_hunk("", whole)),)
    return (FileChange(path, partial(_replaced, given), _hunks_in(patch), "", _OVERWRITES),)


def _as_prepared(change: FileChange, call: ToolCall) -> FileChange:
    """Where it does give a diff, the old text is the file from which it made the new one."""
    named = (one for one in call.changes if one.get("path") == (change.target or change.path))
    if not (change.doubt_if_changed and (old := as_text(next(named, {}).get("oldText")))):
        return change
    return change._replace(
        result=lambda before: change.result(keeping_bom(old, before)), doubt_if_changed=""
    )


def _patch_of(file: Json, patch_text: str) -> FileChange:
    path, hunks = as_text(file.get("filePath")), _hunks_in(as_text(file.get("patch")))
    if file.get("type") == "delete":
        return FileChange(path, lambda _: None, hunks)
    if file.get("type") != "add":
        result = partial(_updated, hunks, patch_text)
        return FileChange(path, result, hunks, as_text(file.get("movePath")), _OVERWRITES)
    added = re.findall(r"^\*\*\* Add File:(.*)\n((?:\+.*\n)*)", patch_text, re.MULTILINE)
    ours = [body for name, body in added if _is_named(path, name.strip())]
    if len(ours) != 1:
        return FileChange(path, _unknown, hunks)
    text = "".join(line[1:] for line in lines_of(ours[0]))
    text = text.removesuffix("\n") if text == "\n" or text.endswith("\n\n") else text
    return FileChange(path, lambda _: text, hunks)


def _is_named(path: str, name: str) -> bool:
    name = posixpath.normpath(name)
    return path == name or path.endswith(f"/{name}")


def _hunks_in(patch: str) -> str:
    return patch[patch.find("\n@@ ") + 1 :] if "\n@@ " in patch else ""


def _replaced(given: Json, before: Contents) -> str:
    """Its patch for an edit has lost the carriage returns."""
    source = before or ""
    ending = with_crlf if "\r\n" in source else with_lf
    old, new = (ending(as_text(given.get(key))) for key in ("oldString", "newString"))
    if given.get("replaceAll") and "$" in new:
        raise UnknownEffectError("opencode may take a $ in the new text for a pattern")
    if old and (source.count(old) == 1 or (old in source and given.get("replaceAll"))):
        return source.replace(old, new)
    if "\r" in source:
        raise UnknownEffectError("opencode matches the passage loosely, and hides line endings")
    return _updated(_hunks_in(given["diff"]), new, source)


def _updated(hunks: str, model_text: str, before: Contents) -> str:
    text, parsed = (before or "").removeprefix(BOM), read_hunks(hunks)
    lines = lines_of(text)
    pairs = (pair for h in parsed for pair in zip(lines[h.start :], h.side("-"), strict=False))
    true, trimmed = next((pair for pair in pairs if pair[1].strip()), ("", ""))
    if indent := true.removesuffix(trimmed) if true.endswith(trimmed) else "":
        added = (line for hunk in parsed for mark, line in hunk.lines if mark == "+")
        has_lost_spaces = "\n" in added and re.search(r"(?m)^\+?[ \t]+$", model_text)
        if has_lost_spaces or not indent.isspace():
            raise UnknownEffectError("opencode leaves white space out of its patch")
        parsed = [_indented(hunk, indent, lines) for hunk in parsed]
    return keeping_bom(patched(text, parsed), before)


def _indented(hunk: Hunk, indent: str, lines: list[str]) -> Hunk:
    """A blank line keeps the white space that it has in the file."""
    restored, old = [], iter(lines[hunk.start : hunk.start + len(hunk.lines)])
    for mark, line in hunk.lines:
        true = line if mark == "+" else next(old, "")
        if line == "\n":
            restored.append((mark, line if true.strip() else true))
        else:
            is_untouched = (mark + line).startswith(("---", "+++"))
            restored.append((mark, line if is_untouched else indent + line))
    return Hunk(hunk.start, restored)
