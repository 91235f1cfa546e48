"""`seal.json`: how much the session's logs are known to have held.

A log that was cut at the end of a line, or put back from a backup, looks whole by itself. Only a
second file can show that something is missing.

The seal is written after the bytes that it describes are synced, and is never synced itself. So it
can be old, torn or absent, which proves nothing, but it cannot claim what was never stored.
"""

import contextlib
import os
import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from .. import disk
from ..layout import Layout
from ..records import Origin

SEAL_BYTES = 384  # It is padded to this length, so that one write replaces all of it.


class Extent(Struct, frozen=True):
    """The first `size` bytes of a file."""

    size: int = 0
    crc: int = 0

    def plus(self, data: bytes) -> "Extent":
        return Extent(self.size + len(data), zlib.crc32(data, self.crc))


class Seal(Struct, frozen=True):
    inbox: Extent = Extent()
    settled: Extent = Extent()
    conversation_size: int = 0  # People may edit a conversation, so it has no checksum.
    origin: Origin | None = None  # How far the stored answers go into the agent's spool.


class _Checked(Struct):
    seal: msgspec.Raw
    crc: int


def measure(path: Path, size: int | None = None) -> Extent:
    """The extent of a whole file, or of its first `size` bytes."""
    extent = Extent()
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        length = os.fstat(file.fileno()).st_size if size is None else size
        for block in disk.read_blocks(file.fileno(), length):
            extent = extent.plus(block)
    return extent


def read_seal(layout: Layout, session_id: str) -> Seal | None:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        checked = msgspec.json.decode(layout.seal(session_id).read_bytes(), type=_Checked)
        if zlib.crc32(checked.seal) == checked.crc:
            return msgspec.json.decode(checked.seal, type=Seal)
    return None


def write_seal(layout: Layout, session_id: str, seal: Seal) -> None:
    """A failure is passed over, since an older seal is still true."""
    body = msgspec.json.encode(seal)
    line = msgspec.json.encode(_Checked(msgspec.Raw(body), zlib.crc32(body)))
    with contextlib.suppress(OSError):
        fd = os.open(layout.seal(session_id), os.O_WRONLY | os.O_CREAT, disk.FILE_MODE)
        try:
            os.pwrite(fd, line.ljust(SEAL_BYTES - 1) + b"\n", 0)
            if os.fstat(fd).st_size > SEAL_BYTES:
                os.ftruncate(fd, SEAL_BYTES)
        finally:
            os.close(fd)


def break_seal(layout: Layout, session_id: str) -> None:
    """Call this before a log is rewritten, which would make the seal untrue."""
    layout.seal(session_id).unlink(missing_ok=True)
    disk.sync_directory(layout.session(session_id))


def find_losses(layout: Layout, session_id: str, seal: Seal) -> dict[Path, str]:
    """For each log that lacks something, the words that follow its name in a report."""
    losses = {}
    for path, sealed in (
        (layout.inbox(session_id), seal.inbox),
        (layout.settled(session_id), seal.settled),
    ):
        if (found := measure(path, sealed.size)).size < sealed.size:
            losses[path] = _shrunk(sealed.size, found.size)
        elif found != sealed:
            losses[path] = "was changed by another program"
    found_signature = disk.signature(path := layout.conversation(session_id))
    if (size := found_signature[1] if found_signature else 0) < seal.conversation_size:
        losses[path] = _shrunk(seal.conversation_size, size)
    return losses


def _shrunk(before: int, now: int) -> str:
    return f"had {before} bytes and now has {now}, so records may be lost"
