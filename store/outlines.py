"""`outlines/`: a short form of each very long line of the conversation.

A listing needs only how the last turn ended, and must not pay for its whole trace. An outline is a
cache: one that is missing or does not fit is passed over, and made again.
"""

import contextlib
import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from . import disk
from .jsonl.reader import Line, Reader
from .records import ConversationTurn

LONG_LINE_BYTES = 256 * 1024
EVENTS_OF_EACH_TYPE = 10
EVENT_CHARS = 1000

# The number is where the line starts. The file's name says where it ends.
_Outline = tuple[int, ConversationTurn]


def read(directory: Path, reader: Reader[ConversationTurn]) -> Line[ConversationTurn] | None:
    """The outline of the last line that the reader can see."""
    try:
        with open(f"{directory}/{reader.end}.json", "rb") as file:
            start, turn = msgspec.json.decode(file.read(), type=_Outline)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    return Line(start, reader.end, turn) if is_at(reader, start, turn.id) else None


def is_at(reader: Reader[ConversationTurn], start: int, turn_id: str) -> bool:
    beginning = b'\n{"id":' + msgspec.json.encode(turn_id)
    return 0 < start < reader.end and reader.has_at(start - 1, beginning)


def keep_if_long(directory: Path, line: Line[ConversationTurn]) -> None:
    if line.end - line.start > LONG_LINE_BYTES:
        write(directory, f"{line.end}.json", (line.start, _abridge(line.record)))


def write(directory: Path, name: str, value: object) -> None:
    with contextlib.suppress(OSError):
        # A look by root must not leave files that the daemon cannot remove.
        if directory.parent.stat().st_uid == os.geteuid():
            directory.mkdir(disk.DIRECTORY_MODE, exist_ok=True)
            (path := directory / name).touch(disk.FILE_MODE)
            path.write_bytes(msgspec.json.encode(value))


def _abridge(turn: ConversationTurn) -> ConversationTurn:
    seen: Counter[str] = Counter()
    kept = []
    for event in reversed(turn.events):
        seen[event.type] += 1
        if seen[event.type] <= EVENTS_OF_EACH_TYPE:
            text, tool_input = event.text[:EVENT_CHARS], event.tool_input[:EVENT_CHARS]
            short = replace(event, text=text, tool_input=tool_input)
            kept.append(replace(short, scope="", blobs={}, description=None))
    return replace(turn, events=kept[::-1])
