"""The first line of every file."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from longwatch.parsers.wire import DECODE_ERRORS

from ..errors import CorruptError, NewerFormatError

FORMAT_VERSION = 1


class Header(msgspec.Struct, frozen=True):
    type: Literal["header"]
    version: int
    id: str
    created_at: datetime
    meta: dict[str, Any] = {}


class Versioned(msgspec.Struct):
    """All that can be assumed of a format that we do not know."""

    version: int


def new_header(log_id: str, meta: dict[str, Any] | None = None) -> Header:
    return Header("header", FORMAT_VERSION, log_id, datetime.now(UTC), meta or {})


def decode_header(path: Path, line: bytes) -> Header:
    try:
        text = line.decode("utf-8-sig")
        version = msgspec.json.decode(text, type=Versioned).version
        if version > FORMAT_VERSION:
            raise NewerFormatError(path, version, FORMAT_VERSION)
        return msgspec.json.decode(text, type=Header)
    except DECODE_ERRORS as error:
        raise CorruptError(path, 1, f"not a header: {error}") from None
