"""`inbox.jsonl`: accepted messages, and what became of them. `statuses` says what can.

Each change is synced before it counts. Settled messages move to `settled.jsonl` in batches, without
their text, so opening an inbox costs the same however old the session is.
"""

import contextlib
import hashlib
import mmap
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any, Literal, Self, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..errors import NotFoundError, StoreError
from ..jsonl import Reader, Writer
from ..layout import Layout
from ..records import Attachment, Moment, Recovery, Until
from ..repairs import RepairReporter
from .seal import Extent, measure
from .statuses import OPEN_STATUSES, TRANSITIONS, ImpossibleTransitionError, Status

MAX_SETTLED_MESSAGES = 256
MAX_SETTLED_BYTES = 4 * 1024 * 1024

Mode = Literal["queue", "steer"]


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
    until: Until | None = None
    retry_of: str = ""
    is_aside: bool = False  # Its answer makes up for no failure, as that of `/compact` does not.
    attended: bool = False  # A person at a screen waits for it.
    recovery: Recovery | None = None

    @property
    def continues(self) -> bool:
        """Whether it is a later round or a later try of work that has begun."""
        return bool(self.recovery or (self.until and self.until.round > 1))

    @property
    def work_ids(self) -> tuple[str, ...]:
        """Each message whose work this is. The one that began it comes first."""
        checked = (self.until.first_message_id,) if self.until else ()
        return (*checked, *(self.recovery.of if self.recovery else ()), self.id)

    @property
    def schema(self) -> dict[str, Any] | None:
        return self.until.schema if self.until else None

    @property
    def asked_at(self) -> Moment:
        return self.recovery.since if self.recovery else self.at


class Progress(Struct, frozen=True, omit_defaults=True, tag="progress"):
    id: str
    status: Status
    token: str = ""  # the id under which the agent knows this attempt
    run: str = ""
    turn_id: str = ""
    steered: bool = False  # the attempt was to join a running turn; after that it waits its turn
    doubted: bool = False  # The record of its start may have been lost, so it must not be sent.
    digest: str = ""  # of the text, which is not kept once the message has ended


InboxRecord = cast("type[Message | Progress]", Message | Progress)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def first_messages(layout: Layout, session_id: str) -> Iterator[Message]:
    """The oldest comes first. It is only for show, so damage just ends it."""
    with contextlib.suppress(StoreError), Reader(layout.inbox(session_id), InboxRecord) as reader:
        yield from (record for record in reader if isinstance(record, Message))


class Inbox:
    """Owns `inbox.jsonl` and `settled.jsonl`. One thread writes, and any thread may ask.

    Only `with_status("queued")` costs more when the queue is longer.
    """

    def __init__(self, layout: Layout, session_id: str, report: RepairReporter) -> None:
        self._writer = Writer(layout.inbox(session_id), owner=session_id, lock=False, report=report)
        self._archive = layout.settled(session_id)
        self._session_id = session_id
        self._report = report
        self.open: OrderedDict[str, Message] = OrderedDict()  # in the order in which they run
        self.progress: dict[str, Progress] = {}
        self._held: dict[str, Message] = {}  # These are queued, and are passed over.
        self.extent = Extent()  # of all that we know `inbox.jsonl` to hold
        self._with_agent: dict[str, Message] = {}  # Those that are sent or running.
        self._steering: dict[str, Message] = {}  # Those that may yet try to join a running turn.
        self._mutex = threading.Lock()
        self._open_bytes = self._settled_bytes = 0

    def load(self, synced: int = 0) -> None:
        """The caller holds the session's lock."""
        self._writer.open(create=True, synced=synced)
        self.read()
        self.extent = measure(self._writer.path)

    def read(self) -> Self:
        with contextlib.suppress(NotFoundError), Reader(self._writer.path, InboxRecord) as reader:
            for record in reader:
                self._take_in(record)
        return self

    def close(self) -> None:
        self._writer.release()

    def check(self, record: Message | Progress) -> None:
        """Raise unless the record is a new message, or a change that the table allows."""
        before = self.status_of(record.id)
        if isinstance(record, Message):
            if before:
                raise ImpossibleTransitionError(record.id, before, "accepted again")
        elif (before, record.status) not in TRANSITIONS:
            raise ImpossibleTransitionError(record.id, before, record.status)

    def add(self, record: Message | Progress) -> None:
        self.check(record)
        self.add_unchecked(record)

    def add_unchecked(self, *records: Message | Progress) -> None:
        """This is for repairs, and for what the conversation already says."""
        lines = [msgspec.json.encode(record) for record in records]
        self._writer.append(*map(msgspec.Raw, lines))
        for record, line in zip(records, lines, strict=True):
            self.extent = self.extent.plus(line + b"\n")
            self._take_in(record)

    @property
    def queue_length(self) -> int:
        with self._mutex:
            return len(self.open) - len(self._with_agent) - len(self._held)

    @property
    def held(self) -> list[str]:
        with self._mutex:
            return list(self._held)

    def is_held(self, message_id: str) -> bool:
        return message_id in self._held

    def hold(self, ids: Collection[str]) -> None:
        """Hold just these, as far as they are queued. The conversation stores which they are."""
        with self._mutex:
            self._held = {key: self.open[key] for key in ids if self.status_of(key) == "queued"}

    def status_of(self, message_id: str) -> Status | None:
        """It is None for a message that is unknown or archived."""
        progress = self.progress.get(message_id)
        return progress.status if progress else None

    def first(self, *statuses: Status) -> Message | None:
        """The first open message that is not held, or the first that has one of these statuses."""
        with self._mutex:
            messages = (message for key, message in self.open.items() if key not in self._held)
            return next(
                (m for m in messages if not statuses or self.progress[m.id].status in statuses),
                None,
            )

    def last(self) -> Message | None:
        with self._mutex:
            return next(reversed(self.open.values()), None)

    def work_on(self, message_id: str) -> Message | None:
        """This message if it is open, or else the open round or try of its work."""
        with self._mutex:
            return next((m for m in self.open.values() if message_id in m.work_ids), None)

    def with_status(self, *statuses: Status) -> list[Message]:
        with self._mutex:
            among = self.open if "queued" in statuses else self._with_agent
            return [m for key, m in among.items() if self.progress[key].status in statuses]

    def steering(self) -> list[Message]:
        """The queued messages that wish to join a running turn, and have not tried to."""
        with self._mutex:
            return [message for key, message in self._steering.items() if key not in self._held]

    def by_token(self, token: str) -> Message | None:
        held = self.with_status("sent", "running")
        return next((m for m in held if self.progress[m.id].token == token), None)

    def find(self, message_id: str) -> Progress | None:
        return self.progress.get(message_id) or self._find_archived(message_id)

    def all_progress(self) -> dict[str, Progress]:
        """What is known of every message that the session ever had. It reads the whole archive."""
        with contextlib.suppress(NotFoundError), Reader(self._archive, Progress) as reader:
            return {record.id: record for record in reader} | self.progress
        return dict(self.progress)

    def has_other_text(self, known: Progress, text: str) -> bool:
        """Whether a known message had another text. False if that is no longer known."""
        if message := self.open.get(known.id):
            return message.text != text
        return known.digest not in ("", digest_of(text))

    @property
    def is_displaced(self) -> bool:
        return self._writer.is_displaced

    @property
    def is_due_for_compaction(self) -> bool:
        """Compaction copies the queue, so a long queue makes it rarer."""
        settled = len(self.progress) - len(self.open)
        has_many = settled >= max(MAX_SETTLED_MESSAGES, len(self.open) // 2)
        return has_many or self._settled_bytes >= max(MAX_SETTLED_BYTES, self._open_bytes)

    def compact(self) -> None:
        """Archive the outcomes, and write the file anew from what is in memory."""
        settled = [progress for key, progress in self.progress.items() if key not in self.open]
        # A crash between these two steps leaves some ids in both files, which does no harm.
        with Writer(self._archive, owner=self._session_id, lock=False, report=self._report) as old:
            old.open(create=True)
            old.append(*settled)
        self._writer.rewrite(
            record for key, message in self.open.items() for record in (message, self.progress[key])
        )
        with self._mutex:
            self.progress = {key: self.progress[key] for key in self.open}
        self.extent, self._settled_bytes = measure(self._writer.path), 0

    def _take_in(self, record: Message | Progress) -> None:
        key = record.id
        if isinstance(record, Message):
            message, progress = record, Progress(key, "queued")
            self._open_bytes += len(message.text)
        elif key not in self.open:
            self.progress[key] = record
            return
        else:
            message, progress = self.open[key], record
        is_open = progress.status in OPEN_STATUSES
        if not is_open:
            self._open_bytes -= len(message.text)
            self._settled_bytes += len(message.text)
            progress = replace(progress, digest=digest_of(message.text))
        is_queued = progress.status == "queued"
        may_steer = message.mode == "steer" and not (progress.steered or progress.doubted)
        with self._mutex:
            begins_steering = progress.steered and not self.progress[key].steered
            self.progress[key] = progress
            _keep_if(is_open, self.open, message)
            if is_open and (begins_steering or (record is message and message.continues)):
                self._pass_the_queue(key)
            _keep_if(is_open and not is_queued, self._with_agent, message)
            _keep_if(is_queued and key in self._held, self._held, message)
            _keep_if(is_queued and may_steer, self._steering, message)

    def _pass_the_queue(self, key: str) -> None:
        """Work that has begun goes first. So does what was sent to steer, if it is given back."""

        def is_ahead(other: str) -> bool:
            has_passed = self.progress[other].steered or self.open[other].continues
            return other != key and (other in self._with_agent or has_passed)

        for name in reversed([*takewhile(is_ahead, self.open), key]):
            self.open.move_to_end(name, last=False)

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


def _keep_if(belongs: bool, group: dict[str, Message], message: Message) -> None:
    if belongs:
        group[message.id] = message
    else:
        group.pop(message.id, None)
