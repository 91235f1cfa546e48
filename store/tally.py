"""`outlines/answers.json`: how many answers lie before certain places in the conversation.

Turn N is the Nth answer. With these marks, numbering a turn reads only the stretch since the last
of them. They are a cache: those that no longer fit the conversation are made again.
"""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from . import outlines
from .jsonl.reader import Reader
from .records import ConversationTurn

FILE_NAME = "answers.json"
STRETCH_BYTES = 128 * 1024


class _Mark(NamedTuple):
    """A line of the conversation, and the number of answers up to its end."""

    start: int = 0
    end: int = 0
    turn_id: str = ""
    answers: int = 0


def count_answers(directory: Path, reader: Reader[ConversationTurn], end: int) -> int:
    known = _read(directory)
    if known and not _fits(known[-1], reader):
        known = []
    last = next((mark for mark in reversed(known) if mark.end <= end), _Mark())
    answers, marks = last.answers, list(known)
    reader.end = min(end, reader.end)
    try:
        for line in reader.forwards(last.end):
            answers += line.record.role == "assistant"
            if line.end - (marks[-1].end if marks else 0) >= STRETCH_BYTES:
                marks.append(_Mark(line.start, line.end, line.record.id, answers))
    finally:  # What came before a damaged line need not be read again.
        if marks != known:
            outlines.write(directory, FILE_NAME, marks)
    return answers


def _read(directory: Path) -> list[_Mark]:
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode((directory / FILE_NAME).read_bytes(), type=list[_Mark])
    return []


def _fits(mark: _Mark, reader: Reader[ConversationTurn]) -> bool:
    """A repair that drops a line moves all later ones, so the last mark speaks for the rest."""
    return outlines.is_at(reader, mark.start, mark.turn_id) and reader.starts_line(mark.end)
