"""Reads and writes the connector's records, and tells a damaged one from a newer one."""

import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
import trio
from trio import to_thread

from longwatch.parsers.wire import DECODE_ERRORS, Json
from longwatch.store import disk

from ..errors import ConfigError, DamagedError
from .records import VERSION, ThreadRecord, Watermarks

Record = TypeVar("Record", ThreadRecord, Watermarks)


class NewerRecordError(ConfigError):
    """A later longwatch wrote it. It is neither read nor replaced."""


class Saver:
    """Replaces one file with the record as it is at that moment."""

    def __init__(self, path: Path, record: ThreadRecord | Watermarks) -> None:
        self.path, self._record = path, record
        self._lock = trio.Lock()
        self._saved = b""

    async def save(self) -> None:
        async with self._lock:
            if (data := msgspec.json.encode(self._record)) != self._saved:
                fields = msgspec.json.decode(data)
                sealed = msgspec.json.encode(fields | {"checksum": _checksum(fields)})
                await to_thread.run_sync(disk.replace_file, self.path, sealed + b"\n")
                self._saved = data


def read(path: Path, kind: type[Record]) -> Record:
    """Raises `DamagedError` or `NewerRecordError`. A record need not have a checksum."""
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"), type=Json)
        if type(version := fields.get("version")) is int and version > VERSION:
            raise NewerRecordError(
                f"{path} has version {version}, and this longwatch reads only version {VERSION}; "
                "upgrade longwatch"
            )
        if "checksum" in fields and fields.pop("checksum") != _checksum(fields):
            raise ValueError("its content does not match its checksum")
        record = msgspec.convert(fields, kind)
        record.check(path.stem)
    except (*DECODE_ERRORS, ValueError, IsADirectoryError, PermissionError) as error:
        raise DamagedError(f"{path} is damaged: {error}") from None
    return record


def set_aside(path: Path) -> None:
    aside, copies = path.with_suffix(".damaged"), 1
    while aside.exists():
        aside = path.with_suffix(f".{(copies := copies + 1)}.damaged")
    path.rename(aside)


def _checksum(fields: Json) -> str:
    return f"{zlib.crc32(msgspec.json.encode(fields, order='sorted')):08x}"
