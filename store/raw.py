"""`raw.jsonl`: an optional mirror of the CLI's lines, for finding out what it really said."""

import os
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from .errors import NotFoundError
from .jsonl import Reader, Writer
from .layout import Layout
from .repairs import RepairReporter

MAX_RAW_BYTES = 64 * 1024 * 1024  # then it becomes raw.1.jsonl, in place of the one before


class RawLine(Struct, omit_defaults=True):
    at: datetime
    line: str
    run: str = ""
    offset: int | None = None


class RawMirror:
    def __init__(self, layout: Layout, session_id: str, report: RepairReporter) -> None:
        self._path = layout.raw(session_id)
        self._session_id = session_id
        self._report = report
        self._writer: Writer | None = None
        self._last: RawLine | None = None

    def append(self, lines: Iterable[tuple[int | None, bytes]], run: str, at: datetime) -> None:
        """Lines that are here already, because a spool is being replayed, are passed over."""
        writer = self._writer or self._open()
        if writer.size > MAX_RAW_BYTES:
            self.release()
            os.replace(self._path, self._path.with_name("raw.1.jsonl"))
            writer = self._open()
        last = self._last
        done = last.offset if last and last.run == run and last.offset is not None else -1
        records = [
            RawLine(at, line.decode(errors="backslashreplace"), run, offset)
            for offset, line in lines
            if offset is None or offset > done
        ]
        if records:
            writer.append(*records)
            self._last = records[-1]

    def release(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.abandon()  # nothing depends on the mirror, so it is not worth a sync

    def _open(self) -> Writer:
        try:
            with Reader(self._path, RawLine, salvage=True) as reader:
                self._last = next(iter(reader.tail(1)), self._last)
        except NotFoundError:
            pass
        writer = Writer(
            self._path, owner=self._session_id, sync="flush", lock=False, report=self._report
        )
        writer.open(create=True)
        self._writer = writer
        return writer
