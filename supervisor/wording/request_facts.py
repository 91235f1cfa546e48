"""What every screen shows of a request or a tool call. The screens only draw it.

The command line imports this at every start, so at the top it uses only the standard library.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from .text import exact, exact_line

Json = Mapping[str, Any]
LineKind = Literal["header", "added", "removed", "context"]

EXCERPT = "This is only an excerpt. Its line numbers are not those of the file."
CUT = "This was too long to describe, so here is all that the agent sent."
WHOLE = "All that the agent sent:"
AS_SOURCE = "This is shown as it was written, since formatting would hide a part of it."
FILES_CHANGED = "its files have changed"  # A refusal to take a decision starts so.
MAX_INDENTED_CHARS = 100_000  # Longer JSON is shown on one line, as it came.

_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
# Markdown that is not drawn as the words that it holds.
_HIDING = re.compile(
    r"""
      ^[ \t>*+\d.)-]*\[[^\]]{1,999}\]:   # the definition of a link
    | \]\([^)\s]{0,999}\s | !\[          # a link's title, or an image
    | &(?!(?:amp|lt|gt|quot);)\#?\w+;    # an entity, which can stand for a bidi mark
    | <!-- | <[^<>|\s]+\|                # a comment, or a link in Slack's own markup
    | (?:```|~~~)[ \t]*[^\s`~]+[ \t]+\S  # words after a code block's language
    """,
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Section:
    """One part of a request. Its text has no character that hides or reorders others."""

    kind: Literal["code", "diff", "markdown", "note", "directory", "risk"]
    text: str


def name(request: Json) -> str:
    """What a request or a call is called."""
    label = (request.get("description") or {}).get("label")
    return exact_line(label or request.get("tool_name") or "A tool")


def sections(request: Json) -> list[Section]:
    """Of an approval, or of an `approval_request` or `tool_use` event, from the API's JSON.

    The risks come last, so that a long diff cannot push them away from where a person decides.
    """
    description = request["description"]
    detail = request.get("detail") or request.get("tool_input") or request.get("text", "")
    # Some requests ask in which way a command or an edit is to be allowed.
    is_only_question = request.get("questions") and (
        description["kind"] == "question" or not description.get("takes_only_options")
    )
    found = [] if is_only_question else list(_effect(description, detail))
    if directory := description.get("directory"):
        found.append(Section("directory", exact_line(directory)))
    return found + [Section("risk", exact_line(risk)) for risk in description.get("risks", ())]


def question_lines(question: Json) -> list[str]:
    """The question, and then each option with its number and description."""
    described = zip_longest(question.get("options", ()), question.get("descriptions", ()))
    options = (
        exact_line(f"{number}. {label}" + (f": {description}" if description else ""))
        for number, (label, description) in enumerate(described, 1)
    )
    return [exact(question["text"]), *options]


def diff_lines(diff: str) -> Iterator[tuple[LineKind, str]]:
    """It counts each hunk's lines, since a removed `-- comment` looks like a file's header."""
    remaining = 0
    for line in diff.split("\n"):
        if hunk := _HUNK.match(line):
            remaining = int(hunk[1] or 1) + int(hunk[2] or 1)
            yield "header", line
        elif remaining <= 0 and line.startswith(("--- ", "+++ ")):
            yield "header", line
        elif line.startswith(("+", "-")):
            remaining -= 1
            yield "added" if line[0] == "+" else "removed", line
        else:
            remaining -= 0 if line.startswith("\\") else 2
            yield "context", line


def _effect(description: Json, detail: str) -> Iterator[Section]:
    kind, subject, diff = (description.get(key, "") for key in ("kind", "subject", "diff"))
    if description.get("is_cut"):
        yield from (Section("note", CUT), Section("code", exact(_indented(detail))))
        return
    needs_detail = bool(detail) and (kind == "other" or _says_more(detail, description))
    is_plan = kind == "plan" and bool(subject)
    is_repeated = needs_detail and not is_plan and subject in detail
    if diff:
        if description.get("is_excerpt"):
            yield Section("note", EXCERPT)
        yield Section("diff", exact(diff.removesuffix("\n")))
    elif is_plan and _HIDING.search(subject):
        yield from (Section("note", AS_SOURCE), Section("code", exact(subject)))
    elif subject and not is_repeated:
        yield Section("markdown" if is_plan else "code", exact(subject))
    if needs_detail:
        if diff or (subject and not is_repeated):
            yield Section("note", WHOLE)
        yield Section("code", exact(_indented(detail)))


def _says_more(detail: str, description: Json) -> bool:
    """Whether the detail holds anything that the description does not. In doubt, it does."""
    subject, directory, diff = (description.get(k, "") for k in ("subject", "directory", "diff"))
    if detail == subject:
        return False
    if (fields := _fields(detail)) is not None:
        in_diff = {line[1:] for line in diff.split("\n")} if diff else set()
        return not all(
            isinstance(value, str)
            and (value in (subject, directory) or in_diff.issuperset(value.splitlines() or [""]))
            for value in fields.values()
        )
    if diff:
        return False  # The detail is then the same change, in the CLI's own notation.
    if not subject or not detail.startswith(subject):
        return True
    rest = detail.removeprefix(subject)
    for risk in description.get("risks", ()):
        rest = rest.replace(risk, "")
    if directory:
        rest = re.sub(rf"(?im)^\(?(in|directory):? {re.escape(directory)}[.)]?$", "", rest)
    return bool(rest.strip())


def _fields(detail: str) -> Json | None:
    from longwatch.parsers import wire

    return wire.decode_text(detail) if detail.startswith("{") else None


def _indented(detail: str) -> str:
    """JSON is laid out without being decoded, so no number or repeated key changes."""
    import msgspec

    if len(detail) > MAX_INDENTED_CHARS or not _fields(detail):
        return detail
    indented = msgspec.json.format(detail)
    return indented if len(indented) <= 4 * MAX_INDENTED_CHARS else detail
