"""`inbox.jsonl`: accepted messages, and what became of them.

    queued -> sent -> running -> answered | failed | interrupted
      |  ^------'                (back when it is certain that the agent never began it)
      '-> cancelled

Each change is synced before it counts. Settled messages move to `settled.jsonl` in batches, without
their text, so opening an inbox costs the same however old the session is.
"""

import contextlib
import hashlib
import mmap
from typing import Literal, Self, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .errors import NotFoundError
from .jsonl import Reader, Writer
from .layout import Layout
from .records import Attachment, Moment, Outcome
from .repairs import RepairReporter

MAX_SETTLED_MESSAGES = 256
MAX_SETTLED_BYTES = 4 * 1024 * 1024

Mode = Literal["queue", "steer"]
Status = Literal["queued", "sent", "running"] | Outcome
OPEN_STATUSES = ("queued", "sent", "running")


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="message"):
    id: str
    at: Moment
    agent: str
    role: Literal["user", "system"] = "user"
    source: str = ""
    author: str = ""
    context: str = ""
    mode: Mode = "queue"
    text: str
    attachments: tuple[Attachment, ...] = ()


class Progress(Struct, frozen=True, omit_defaults=True, tag="progress"):
    id: str
    status: Status
    token: str = ""  # the id under which the agent knows this attempt
    run: str = ""
    turn_id: str = ""
    steered: bool = False  # the attempt was to join a running turn; after that it waits its turn
    digest: str = ""  # of the text, which is not kept once the message has ended


InboxRecord = cast("type[Message | Progress]", Message | Progress)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Inbox:
    def __init__(self, layout: Layout, session_id: str, report: RepairReporter) -> None:
        path = layout.inbox(session_id)
        self._writer = Writer(path, owner=session_id, lock=False, report=report)
        self._archive = path.with_name("settled.jsonl")
        self._session_id = session_id
        self._report = report
        # Other threads read these, so `open` is replaced and never changed.
        self.open: dict[str, Message] = {}  # in the order of acceptance
        self.progress: dict[str, Progress] = {}
        self._settled_bytes = 0

    def load(self) -> None:
        """The caller holds the session's lock."""
        self._writer.open(create=True)
        self.read()

    def read(self) -> Self:
        with contextlib.suppress(NotFoundError), Reader(self._writer.path, InboxRecord) as reader:
            for record in reader:
                self._take_in(record)
        return self

    def close(self) -> None:
        self._writer.release()

    def add(self, record: Message | Progress) -> None:
        self._writer.append(record)
        self._take_in(record)

    def with_status(self, *statuses: Status) -> list[Message]:
        return [
            message for key, message in self.open.items() if self.progress[key].status in statuses
        ]

    def by_token(self, token: str) -> Message | None:
        return next((m for key, m in self.open.items() if self.progress[key].token == token), None)

    def find(self, message_id: str) -> Progress | None:
        return self.progress.get(message_id) or self._find_archived(message_id)

    def has_other_text(self, known: Progress, text: str) -> bool:
        """Whether a known message had another text. False if that is no longer known."""
        if message := self.open.get(known.id):
            return message.text != text
        return known.digest not in ("", digest_of(text))

    def compact_if_due(self) -> None:
        settled_count = len(self.progress) - len(self.open)
        if settled_count < MAX_SETTLED_MESSAGES and self._settled_bytes < MAX_SETTLED_BYTES:
            return
        settled = [progress for key, progress in self.progress.items() if key not in self.open]
        # A crash between these two steps leaves some ids in both files, which does no harm.
        with Writer(self._archive, owner=self._session_id, lock=False, report=self._report) as old:
            old.open(create=True)
            old.append(*settled)
        self._writer.rewrite(
            record for key, message in self.open.items() for record in (message, self.progress[key])
        )
        self.progress = {key: self.progress[key] for key in self.open}
        self._settled_bytes = 0

    def _take_in(self, record: Message | Progress) -> None:
        if isinstance(record, Message):
            self.progress[record.id] = Progress(record.id, "queued")
            self.open = self.open | {record.id: record}
            return
        if record.status not in OPEN_STATUSES and record.id in self.open:
            self._settled_bytes += len(self.open[record.id].text)
            record = replace(record, digest=digest_of(self.open[record.id].text))
            self.open = {key: message for key, message in self.open.items() if key != record.id}
        self.progress[record.id] = record

    def _find_archived(self, message_id: str) -> Progress | None:
        if not self._archive.exists() or not self._archive.stat().st_size:
            return None
        # A quote inside a JSON string is escaped, so this can match only the start of a record.
        needle = b'\n{"type":"progress","id":' + msgspec.json.encode(message_id) + b","
        with (
            self._archive.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as archive,
        ):
            if (start := archive.rfind(needle)) < 0:
                return None
        with Reader(self._archive, Progress) as reader:
            return next((line.record for line in reader.forwards(start + 1)), None)
