"""JSON files that hold one record each, and are replaced whole. Everything here blocks.

A kind of record declares itself as a `RecordFile`. That gives it a version, a way to set damage
aside and report it, and a place in `longwatch fsck`.
"""

import contextlib
import itertools
import os
import zlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from . import disk
from .errors import CorruptError, NewerFormatError
from .repairs import Repair, RepairReporter

T = TypeVar("T")
Fields = dict[str, Any]

DECLARED: list["RecordFile[Any]"] = []


class _Envelope(Struct):
    """All that can be assumed of a record, since a later version may have any other fields."""

    version: int = 0
    checksum: str | UnsetType = UNSET


@dataclass(frozen=True)
class RecordFile(Generic[T]):
    # This is its path in the state directory, where `*` is any part of a name and `{a,b}` either.
    pattern: str
    kind: type[T]  # A struct is stored with a version. A plain dict has no room for one.
    remedy: str  # This says what follows once a damaged one is set aside, or what a person must do.
    _: KW_ONLY
    version: int = 1  # A new field with a default needs no new version.
    oldest: int = 1  # It is 0 if a release has written this record without a version.
    upgrade: Callable[[Fields], None] | None = None  # It mends the fields of an older version.
    check: Callable[[T, Path], object] | None = None  # A `ValueError` from it means damage.
    has_checksum: bool = False  # Use this where a wrong value would do harm unnoticed.
    mended_by: Literal["fsck", "daemon", "person"] = "fsck"
    is_in_use: bool = False  # A running daemon has it in memory, so fsck leaves it alone then.
    stand_in: Callable[[Path], T] | None = None  # fsck writes this in place of a damaged one.

    def __post_init__(self) -> None:
        DECLARED.append(self)

    def read(self, path: Path) -> T:
        """It raises `CorruptError`, `NewerFormatError` or `OSError`."""
        data = disk.read_file(path)
        try:
            if isinstance(self.kind, type(Struct)):
                data = self._opened(path, data)
            record = disk.decode_json(path, data, self.kind)
            if self.check:
                self.check(record, path)
        except (ValueError, OverflowError) as error:
            raise CorruptError(path, None, str(error)) from None
        return record

    def find(self, path: Path) -> T | None:
        """As `read`, but it is None if there is no such file."""
        with contextlib.suppress(FileNotFoundError):
            return self.read(path)
        return None

    def recover(self, path: Path, report: RepairReporter, session: str = "") -> T | None:
        """As `find`, but a damaged file is set aside and reported, and then counts as missing."""
        try:
            return self.find(path)
        except CorruptError as error:
            action = f"set it aside as {set_aside(path).name}; {self.remedy}"
            report(Repair(session, str(error), action))
            return None

    def write(self, path: Path, record: T) -> None:
        disk.replace_file(path, self.encode(record))

    def encode(self, record: T) -> bytes:
        fields = msgspec.to_builtins(record)
        if isinstance(record, Struct):
            fields = {"version": self.version} | fields
        if self.has_checksum:
            fields["checksum"] = _checksum(fields)
        return msgspec.json.format(msgspec.json.encode(fields)) + b"\n"

    def mend(self, path: Path) -> Path:
        """It returns where the damaged file is kept."""
        stand_in = self.stand_in and self.stand_in(path)
        kept = set_aside(path)
        if stand_in:
            self.write(path, stand_in)
        return kept

    def _opened(self, path: Path, data: bytes) -> bytes:
        """The fields as today's version has them."""
        envelope = disk.decode_json(path, data, _Envelope)
        if envelope.version > self.version:
            raise NewerFormatError(path, envelope.version, self.version)
        if envelope.version < self.oldest:
            raise ValueError(f"there is no version {envelope.version}")
        upgrade = self.upgrade if envelope.version < self.version else None
        if envelope.checksum is UNSET and not upgrade:
            return data
        fields = disk.decode_json(path, data, Fields)
        if fields.pop("checksum", None) not in (None, _checksum(fields)):
            raise ValueError("its content does not match its checksum")
        try:
            if upgrade:
                upgrade(fields)
        except (TypeError, LookupError) as error:
            raise ValueError(f"it is not of version {envelope.version}: {error}") from None
        return msgspec.json.encode(fields)


def set_aside(path: Path) -> Path:
    """Keep a damaged file under a name that nothing reads, and that no earlier one has."""
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.name}{number}.damaged") for number in numbers)
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    disk.sync_directory(path.parent)
    return kept


def remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        disk.sync_directory(path.parent)


def _checksum(fields: Fields) -> str:
    return f"{zlib.crc32(msgspec.json.encode(fields, order='sorted')):08x}"
