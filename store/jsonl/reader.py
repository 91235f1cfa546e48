"""Reads a file forwards or backwards, a line at a time. Readers never lock."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec

from longwatch.parsers.wire import DECODE_ERRORS

from ..closing import Closing
from ..errors import CorruptError, NotFoundError
from .header import Header, decode_header

BLOCK_BYTES = 16 * 1024

T = TypeVar("T")


class Damage(msgspec.Struct, frozen=True):
    line: int
    offset: int
    length: int
    reason: str


class LoadReport(msgspec.Struct):
    """What a read left out."""

    torn_bytes: int = 0  # of an unfinished last line: a crash, or a write under way
    torn_line: int | None = None  # its number, known after reading from the start to the end
    skipped: list[Damage] = []  # only with salvage

    @property
    def clean(self) -> bool:
        return not self.torn_bytes and not self.skipped


class Line(NamedTuple, Generic[T]):
    start: int
    end: int
    record: T


class Reader(Closing, Generic[T]):
    """The whole lines that a file had when it was opened, decoded as `kind`."""

    def __init__(self, path: Path, kind: type[T], *, salvage: bool = False) -> None:
        self.path = path
        self._decode = msgspec.json.Decoder(kind).decode
        self._salvage = salvage
        try:
            self._file = path.open("rb")
        except FileNotFoundError:
            raise NotFoundError(f"{path} does not exist") from None
        try:
            size = os.fstat(self._file.fileno()).st_size
            # Stopping here for good keeps us off bytes that the next writer may replace.
            self.end = start_of_line(self._file.fileno(), size)
            self.report = LoadReport(torn_bytes=size - self.end)
            first = self._file.readline() if self.end else b""
            self.start = len(first)
            self.header: Header | None = decode_header(path, first) if first else None
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[T]:
        return (line.record for line in self.forwards())

    def forwards(self, start: int = 0) -> Iterator[Line[T]]:
        offset = max(start, self.start)
        number = (2 if self.header else 1) if offset == self.start else None
        self._file.seek(offset)
        while offset < self.end and (data := self._file.readline()).endswith(b"\n"):
            yield from self._decoded(data, offset, number)
            offset += len(data)
            number = number and number + 1
        if self.report.torn_bytes:
            self.report.torn_line = number

    def backwards(self) -> Iterator[Line[T]]:
        end = self.end
        while end > self.start:
            start = start_of_line(self._file.fileno(), end - 1)
            yield from self._decoded(self._read(start, end), start, None)
            end = start

    def tail(self, count: int) -> list[T]:
        """The last `count` records, oldest first. The cost does not depend on the rest."""
        return [line.record for line in islice(self.backwards(), count)][::-1]

    def starts_line(self, offset: int) -> bool:
        return offset == 0 or (0 < offset <= self.end and self._read(offset - 1, offset) == b"\n")

    def has_at(self, offset: int, data: bytes) -> bool:
        return self._read(offset, offset + len(data)) == data

    def _decoded(self, data: bytes, offset: int, number: int | None) -> Iterator[Line[T]]:
        if data.isspace():
            return
        try:
            record = self._decode(data)
        except DECODE_ERRORS as error:
            number = number or self._line_number(offset)
            if not self._salvage:
                raise CorruptError(self.path, number, str(error)) from None
            self.report.skipped.append(Damage(number, offset, len(data), str(error)))
        else:
            yield Line(offset, offset + len(data), record)

    def _read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)

    def _line_number(self, offset: int) -> int:
        """Counts from the last damage that was met, so that much damage still costs one pass."""
        known = self.report.skipped[-1] if self.report.skipped else Damage(1, 0, 0, "")
        low, high = sorted((known.offset, offset))
        between = sum(
            self._read(start, min(start + BLOCK_BYTES, high)).count(b"\n")
            for start in range(low, high, BLOCK_BYTES)
        )
        return known.line + (between if offset > known.offset else -between)


def start_of_line(fd: int, offset: int, floor: int = 0) -> int:
    """It is 0 if the line starts well before `floor`, where the search ends."""
    for end in range(offset, floor, -BLOCK_BYTES):
        start = max(0, end - BLOCK_BYTES)
        if (newline := os.pread(fd, end - start, start).rfind(b"\n")) >= 0:
            return start + newline + 1
    return 0
