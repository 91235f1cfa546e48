"""`spent.jsonl`: what the turns of removed sessions used, with none of their text.

A session's lines are added before it is removed, so a crash can leave them beside the session, or
add them twice. Readers therefore count each turn of a session once, wherever they find it.
"""

import contextlib
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from longwatch.parsers import Usage
from longwatch.parsers.wire import DECODE_ERRORS

from . import catalog, disk, history
from .errors import CorruptError, StoreError
from .jsonl.header import new_header
from .jsonl.reader import Reader
from .jsonl.writer import Writer
from .layout import Layout
from .records import ConversationTurn, new_id
from .repairs import Repair, RepairReporter

_OWNER = "spent"
_writing = threading.Lock()  # Only the daemon writes, but it removes sessions in several threads.


class Spent(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    session: str
    turn: str
    ts: datetime
    project: str = ""
    provider: str = ""
    model: str = ""
    source: str = ""
    usage: Usage | None = None


def remove_session(layout: Layout, session_id: str, report: RepairReporter) -> None:
    """Delete a session's files, and keep what it spent. Nothing may be writing to it."""
    turns = list(_of_session(layout, session_id))
    try:
        _add(layout.spent, turns, report)
        turns = []
    except (OSError, StoreError):
        pass  # Removing a session is the cure for a full disk, so it goes ahead and makes room.
    disk.remove_tree(layout.session(session_id))
    try:
        _add(layout.spent, turns, report)
    except (OSError, StoreError) as error:
        fault = f"what it spent cannot be kept: {error}"
        report(Repair(session_id, fault, "removed it, so `usage` no longer counts it"))


def read(path: Path, offset: int) -> Iterator[tuple[Spent | None, int]]:
    """Each whole line from `offset` on, and where it ends. A header or a damaged line is None."""
    decode = msgspec.json.Decoder(Spent).decode
    with path.open("rb") as file:
        file.seek(offset)
        while (line := file.readline()).endswith(b"\n"):
            offset += len(line)
            try:
                yield decode(line), offset
            except DECODE_ERRORS:
                yield None, offset


def drop_damaged_lines(path: Path) -> Path:
    """No daemon may be running. It returns a copy of the file as it was."""
    data, kept, start = path.read_bytes(), [msgspec.json.encode(new_header(_OWNER)) + b"\n"], 0
    for line, end in read(path, 0):
        kept += [data[start:end]] if line else []
        start = end
    disk.replace_file(copy := path.with_name(f"{path.name}.{new_id()}.damaged"), data)
    disk.replace_file(path, kept)
    return copy


def _of_session(layout: Layout, session_id: str) -> Iterator[Spent]:
    """Of a damaged session, it gives what can still be read."""
    project = active = source = ""
    with contextlib.suppress(StoreError, OSError):
        meta = catalog.read_meta(layout, session_id)
        project, active = meta.project, catalog.provider_of(layout, session_id, meta.active_agent)
    with (
        contextlib.suppress(StoreError, OSError),
        Reader(layout.conversation(session_id), ConversationTurn, salvage=True) as reader,
    ):
        for line, provider in history.with_providers(reader.forwards(), lambda: active):
            turn = line.record
            source = turn.source if turn.role == "user" else source
            if history.is_work(turn):
                yield Spent(
                    session=session_id,
                    turn=turn.id,
                    ts=turn.ts,
                    project=project,
                    provider=provider,
                    model=turn.model,
                    source=turn.source or source,
                    usage=turn.usage,
                )


def _add(path: Path, turns: list[Spent], report: RepairReporter) -> None:
    if not turns:
        return
    with _writing, Writer(path, owner=_OWNER, lock=False, report=report) as writer:
        try:
            writer.open(create=True)
        except CorruptError as error:
            header = msgspec.json.encode(new_header(_OWNER))
            disk.replace_file(path, [header, b"\n", path.read_bytes()])
            report(Repair("", str(error), "gave it a new header"))
        writer.append(*turns)
