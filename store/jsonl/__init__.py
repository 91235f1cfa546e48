"""Append-only JSONL files that survive crashes: a header line, then one record per line."""

from ..errors import (
    AlreadyExistsError,
    CorruptError,
    InvalidIdError,
    LockedError,
    NewerFormatError,
    NotFoundError,
    StoreError,
)
from .header import FORMAT_VERSION, Header
from .reader import Damage, LoadReport, Reader
from .storage import Loaded, Storage
from .writer import Writer

__all__ = [
    "FORMAT_VERSION",
    "AlreadyExistsError",
    "CorruptError",
    "Damage",
    "Header",
    "InvalidIdError",
    "LoadReport",
    "Loaded",
    "LockedError",
    "NewerFormatError",
    "NotFoundError",
    "Reader",
    "Storage",
    "StoreError",
    "Writer",
]
