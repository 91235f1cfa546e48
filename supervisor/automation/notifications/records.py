"""`notify/NAME.json`: how far one target has got."""

import errno
import threading
from pathlib import Path

import msgspec
from msgspec import Struct
from trio import to_thread

from longwatch.store import disk
from longwatch.store.errors import CorruptError
from longwatch.store.journal import Position
from longwatch.store.records import Moment

from .notices import Notice

VERSION = 1


class InHand(Struct):
    """It is stored before it is sent, so that a retry has the same body."""

    notice: Notice
    since: Moment
    cursor: str = ""  # The cursor moves here when it has arrived, if it is the next in order.


class SetAside(Struct):
    """The target refused it. It is tried again now and then, while later ones go on."""

    notice: Notice
    since: Moment
    overtaken_at: Moment | None = None  # The target then took another, so it does work.


class Record(Struct, kw_only=True, omit_defaults=True):
    version: int
    cursor: str  # The events up to this id are dealt with.
    in_hand: InHand | None = None
    ahead: list[str] = []  # These are the keys of later events that were sent out of turn.
    aside: list[SetAside] = []
    gap: Notice | None = None  # The target has yet to be told that it has missed something.


def read(path: Path) -> Record:
    """It blocks, and raises `CorruptError` or `OSError`."""
    record = disk.read_json(path, Record)
    try:
        if record.version != VERSION:
            raise ValueError(f"this longwatch reads only version {VERSION}")
        Position.parse(record.cursor)
        Position.parse((record.in_hand and record.in_hand.cursor) or "0")
    except ValueError as error:
        raise CorruptError(path, None, str(error)) from None
    return record


class RecordFile:
    """Writes the record when it has changed."""

    def __init__(self, path: Path) -> None:
        self._path, self._wanted, self._saved = path, b"", b""
        self._mutex = threading.Lock()

    async def save(self, record: Record) -> None:
        self._wanted = msgspec.json.encode(record) + b"\n"
        if self._wanted != self._saved or self._mutex.locked():
            await to_thread.run_sync(self._write)

    def make_sure_of_one(self) -> None:
        """It blocks. With no record, the next daemon would start the target after what it is owed.

        Only a disk that is full or failing raises. The journal is on it too, and waits for it
        anyway, whereas a fault of this one file must not stop every session.
        """
        try:
            if not self._saved:
                self._write()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise

    def _write(self) -> None:
        with self._mutex:
            data = self._wanted
            if not (self._saved and self._path.parent.is_dir()):  # Its name may be unsynced.
                disk.make_directory(self._path.parent)
            disk.replace_file(self._path, data)
            self._saved = data
