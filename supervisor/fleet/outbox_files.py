"""`fleet/outbox/`: a record of each letter, and the letter unless it has arrived. It blocks."""

import contextlib
import time
from datetime import timedelta
from pathlib import Path
from typing import Self

from msgspec import Struct

from longwatch.store import Repair, disk
from longwatch.store.errors import CorruptError, NewerFormatError
from longwatch.store.records import Moment, utc_now
from longwatch.store.repairs import RepairReporter

from ..config.host_names import ANY_HOST, qualified
from ..errors import ConflictError
from ..service import jobs
from ..service.hosts.host_schemas import LetterStatus
from ..wording.text import one_line
from . import subjects
from .letters import Letter

VERSION = 1
SHOWN_CHARS = 200
KEPT_FOR = timedelta(days=7)  # This holds for a record whose letter is no longer under way.


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int
    id: str
    number: int  # Letters are posted in the order of this.
    at: Moment
    to: str  # This is a host, or "any".
    session: str
    message_id: str
    text: str
    digest: str  # This is of the whole text.
    project: str = ""
    queue: str = ""  # A task waits in this one.
    status: LetterStatus = "kept"
    detail: str = ""
    taken_by: str = ""
    epoch: str  # The server had this one when the letter was last sent to it.
    stored_as: int = 0  # This is its number in the server's queue, once that is known to have it.
    is_in_doubt: bool = False  # The host may have had the message by another way.
    has_ended: bool = False  # Its host has told of the end of its work.
    is_superseded: bool = False  # It failed, and its session has been sent another since.
    is_told_elsewhere: bool = False  # A schedule or a Slack thread says so itself if this fails.
    settled_at: Moment | None = None

    @classmethod
    def of(cls, letter: Letter, message_id: str, epoch: str) -> Self:
        session, text = letter.session, letter.message.text if letter.message else ""
        queue = subjects.queue(session.project or "", session.provider or "")
        return cls(
            version=VERSION,
            id=letter.id,
            number=0,
            at=utc_now(),
            to=letter.host,
            session=session.id or "",
            message_id=message_id,
            text=one_line(text, SHOWN_CHARS),
            digest=subjects.token(text),
            project=session.project or "",
            queue=queue if letter.host == ANY_HOST else "",
            epoch=epoch,
            is_told_elsewhere=not letter.message or letter.message.source == jobs.SOURCE,
        )

    @property
    def has_failed(self) -> bool:
        """A cancellation counts if it may have come too late."""
        return self.status != "accepted" and not self.is_under_way and bool(self.detail)

    @property
    def host(self) -> str:
        return self.taken_by or self.to

    @property
    def names(self) -> set[str]:
        """A task is also known as `any:SESSION`."""
        return {qualified(host, self.session) for host in (self.to, self.host)}

    @property
    def is_under_way(self) -> bool:
        return self.status in ("kept", "taken")

    @property
    def has_expired(self) -> bool:
        return not self.is_under_way and utc_now() - (self.settled_at or self.at) > KEPT_FOR


class _Versioned(Struct):
    version: int


def read_record(path: Path) -> Record:
    """The version comes first, since a later one may have any other fields."""
    data = disk.read_file(path)
    if (version := disk.decode_json(path, data, _Versioned).version) > VERSION:
        raise NewerFormatError(path, version, VERSION)
    if (record := disk.decode_json(path, data, Record)).id != path.stem or version < VERSION:
        raise CorruptError(path, None, "its id or its version is wrong")
    return record


class OutboxFiles:
    def __init__(self, directory: Path) -> None:
        self._directory, self._tried = directory, directory / "tried"
        self._foreign: set[str] = set()  # The records of these letters are of another version.

    def read_all(self, report: RepairReporter) -> list[Record]:
        disk.make_directory(self._directory)
        disk.make_directory(self._tried)
        disk.sweep(self._directory)
        records = []
        for path in self._directory.glob("*.json"):
            try:
                records.append(read_record(path))
            except NewerFormatError as error:
                self._foreign.add(path.stem)
                action = "left it alone; its letter is neither sent nor followed until then"
                report(Repair("", str(error), action))
            except CorruptError as error:
                path.rename(path.with_suffix(".damaged"))
                action = "set it aside; the letter may still arrive, but is no longer followed"
                report(Repair("", f"the record of a letter is damaged: {error}", action))
        wanted = {record.id for record in records if record.is_under_way or record.has_failed}
        wanted |= self._foreign
        for path in self._directory.glob("*.letter"):
            if path.stem not in wanted and not path.with_suffix(".damaged").exists():
                path.unlink()
        return sorted(records, key=lambda record: record.number)

    def read_letter(self, letter_id: str) -> bytes:
        return (self._directory / f"{letter_id}.letter").read_bytes()

    def write(self, record: Record, letter: bytes = b"") -> None:
        if record.id in self._foreign:
            raise ConflictError("a newer longwatch has sent this message; upgrade this one")
        if letter:
            disk.replace_file(self._directory / f"{record.id}.letter", letter)
        disk.write_json(self._directory / f"{record.id}.json", record)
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
