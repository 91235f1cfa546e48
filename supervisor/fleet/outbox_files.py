"""`fleet/outbox/`: a record of each letter, and the letter unless it has arrived. It blocks."""

import contextlib
import time
from pathlib import Path

from longwatch.store import Repair, disk
from longwatch.store.errors import NewerFormatError
from longwatch.store.repairs import RepairReporter

from ..errors import ConflictError
from .records import KEPT_FOR, OUTBOX_FILE, Record


class OutboxFiles:
    def __init__(self, directory: Path) -> None:
        self._directory, self._tried = directory, directory / "tried"
        self._foreign: set[str] = set()  # The records of these letters are of another version.

    def read_all(self, report: RepairReporter) -> list[Record]:
        disk.make_directory(self._directory)
        disk.make_directory(self._tried)
        disk.sweep(self._directory)
        records = list[Record]()
        for path in self._directory.glob("*.json"):
            try:
                records += filter(None, [OUTBOX_FILE.recover(path, report)])
            except NewerFormatError as error:
                self._foreign.add(path.stem)
                action = "left it alone; its letter is neither sent nor followed until then"
                report(Repair("", str(error), action))
        wanted = {record.id for record in records if record.is_under_way or record.has_failed}
        wanted |= self._foreign
        for path in self._directory.glob("*.letter"):
            if path.stem not in wanted and not any(self._directory.glob(f"{path.stem}.*damaged")):
                path.unlink()
        return sorted(records, key=lambda record: record.number)

    def read_letter(self, letter_id: str) -> bytes:
        return (self._directory / f"{letter_id}.letter").read_bytes()

    def write(self, record: Record, letter: bytes = b"") -> None:
        if record.id in self._foreign:
            raise ConflictError("a newer longwatch has sent this message; upgrade this one")
        if letter:
            disk.replace_file(self._directory / f"{record.id}.letter", letter)
        OUTBOX_FILE.write(self._directory / f"{record.id}.json", record)
        if not (record.is_under_way or record.has_failed):
            (self._directory / f"{record.id}.letter").unlink(missing_ok=True)

    def note_tried(self, letter_id: str) -> None:
        (self._tried / letter_id).touch(disk.FILE_MODE)
        disk.sync_directory(self._tried)

    def was_tried(self, letter_id: str) -> bool:
        return (self._tried / letter_id).exists()

    def forget_old_tries(self) -> None:
        for path in (self._tried / name for name in disk.list_names(self._tried)):
            if time.time() - path.stat().st_mtime > KEPT_FOR.total_seconds():
                path.unlink()

    def remove(self, letter_id: str) -> None:
        for suffix in ("json", "letter"):
            with contextlib.suppress(FileNotFoundError):
                (self._directory / f"{letter_id}.{suffix}").unlink()
        disk.sync_directory(self._directory)
