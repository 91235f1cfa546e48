"""What the connector must remember, under `slack/` in the state directory."""

import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from msgspec import Struct

from longwatch.parsers.wire import Json, as_count, as_text
from longwatch.store.record_file import RecordFile

from ..config.host_names import qualified
from . import content

TS = re.compile(r"[0-9]{1,12}\.[0-9]{1,9}")
CHANNEL = re.compile(r"[A-Z0-9_]{2,30}")
SESSION = re.compile(rf"slack-(?P<channel>{CHANNEL.pattern})-(?P<ts>{TS.pattern})")
FILE_STEM = re.compile(rf"(?P<name>{SESSION.pattern})(@(?P<guest>[A-Za-z0-9][\w.:-]*))?", re.ASCII)
LIVE_THREAD_SECONDS = 14 * 86400
GIVEN_UP = 2**53 - 1  # as an offset in `sent`: no more of this text will be posted
_FROM_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")


def when(ts: str) -> Decimal:
    """For comparing. A `ts` is an id, and a float would round it."""
    return Decimal(ts or 0)


class File(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    mimetype: str = ""
    size: int | None = None
    url_private: str = ""
    url_private_download: str = ""
    id: str = ""


class Incoming(Struct, frozen=True, omit_defaults=True):
    """A message, with Slack's own names for its fields."""

    ts: str
    thread_ts: str = ""
    user: str = ""
    bot_id: str | None = None
    subtype: str | None = None
    text: str = ""
    files: tuple[File, ...] = ()
    beside_text: str = ""  # what its blocks and attachments show, as markup


def is_from_a_person(event: Json) -> bool:
    return event.get("subtype") in _FROM_PEOPLE and not event.get("bot_id")


def read_message(event: Json) -> Incoming:
    """A field of the wrong type counts as missing, so that it costs no more than itself."""
    return Incoming(
        ts=as_text(event.get("ts")),
        thread_ts=as_text(event.get("thread_ts")),
        user=as_text(event.get("user")),
        text=as_text(event.get("text")),
        files=tuple(map(read_file, content.files_of(event))),
        beside_text=content.beside_text(event),
    )


def read_file(file: Json) -> File:
    return File(
        name=as_text(file.get("name") or file.get("title")) or None,
        mimetype=as_text(file.get("mimetype")),
        size=as_count(file.get("size")) or None,
        url_private=as_text(file.get("url_private")),
        url_private_download=as_text(file.get("url_private_download")),
        id=as_text(file.get("id")),
    )


class Card(Struct, omit_defaults=True):
    """An approval's message, until it shows the decision."""

    ts: str
    answers: dict[str, str] = {}
    last_reply: str = ""  # the `ts` of the latest message that gave one of them


class Piece(Struct, frozen=True):
    """A post that holds a text from the offset `start` on."""

    ts: str
    start: int


class ThreadRecord(Struct, kw_only=True, omit_defaults=True):
    channel: str
    ts: str
    guest: str = ""  # This is the session, if it was begun elsewhere and a notice began the thread.
    guest_created_at: str = ""  # This tells the guest from a later session of its name.
    host: str = ""  # Its own session was made on this other host.
    placing: str = ""  # This is the id of the request that any host make the session.
    # In
    joined: str  # what was said before this was not said to us
    caught_up: str  # history has been read up to here
    pending: list[Incoming] = []  # acknowledged to Slack, and not yet in the session's inbox
    handled: list[str] = []  # the latest, so that a command is not obeyed twice
    aim: tuple[str, str] | None = None  # the last command or answer: its `ts`, and its target
    project: str = ""  # `!project` chose it, and it holds even if the session is removed.
    kept: str = ""  # The thread was told that this message waits for a host.
    needs_context: bool = False  # we were first mentioned partway down
    lost_at: str = ""  # when the earlier record was found lost, until this one is rebuilt
    closed_to: str = ""  # the rebuilding has dealt with every message up to here
    # Out
    cursor: str = "0"  # the turns before this are delivered
    cursor_ts: datetime | None = None  # of the last of those, in case a repair moves the lines
    sent: dict[str, int] = {}  # how much of each text that is partly delivered
    last_pieces: dict[str, Piece] = {}  # The latest post of each, to which a line may be added.
    posting: str = ""  # the delivery id of a post whose outcome is unknown
    last_post: str = ""
    notes: dict[str, str] = {}  # replies of our own that are to be posted, by delivery id
    diffs: dict[str, int | None] = {}  # The patches that are owed, each with its turn, if any.
    cards: dict[str, Card] = {}
    progress_ts: str = ""
    # For a guest
    asked: list[str] = []  # the ids of the messages sent from here whose answers are still owed
    announced: list[str] = []  # the latest requests that a notice has told of
    last_notice: str = ""

    @property
    def name(self) -> str:
        return session_for(self.channel, self.ts)

    @property
    def session(self) -> str:
        return self.guest or qualified(self.host, self.name)

    @property
    def file_stem(self) -> str:
        """It names a guest too, so that a damaged record can be rebuilt for the right session."""
        return f"{self.name}@{self.guest}" if self.guest else self.name

    @property
    def last_activity(self) -> str:
        return max([self.joined, self.last_post, self.last_notice, *self.handled], key=when)

    def note_piece(self, subject: str, ts: str, end: int) -> None:
        """`subject` is a text's key and the offset at which this post begins, as in its id."""
        key, _, start = subject.rpartition(":")
        self.sent[key] = end
        self.last_pieces.pop(key, None)
        if end != GIVEN_UP and start.isdecimal():
            self.last_pieces[key] = Piece(ts, int(start))

    def forget_text(self, key: str) -> None:
        """Its delivery is over, and so is that of its closing line."""
        for each in (key, closing_key(key)):
            self.sent.pop(each, None)
            self.last_pieces.pop(each, None)

    def check(self, path: Path) -> None:
        """Raises `ValueError` for a value that we cannot have written."""
        cards = self.cards.values()
        optional = [self.last_post, self.progress_ts, self.lost_at, self.closed_to]
        optional += [self.last_notice, *(card.last_reply for card in cards)]
        optional += [piece.ts for piece in self.last_pieces.values()]
        times = [self.joined, self.caught_up, *self.handled, *filter(None, optional)]
        _check_times([*times, *(m.ts for m in self.pending), *(c.ts for c in cards)])
        if self.file_stem != path.stem:
            raise ValueError("it is the record of another thread")
        if not re.fullmatch("[0-9]{1,15}", self.cursor) or min([0, *self.sent.values()]) < 0:
            raise ValueError("an offset is not a whole number")
        is_aimed_by_time = self.aim and re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}T", self.aim[1])
        aimed_at = datetime.fromisoformat(self.aim[1]) if self.aim and is_aimed_by_time else None
        if any(time and not time.tzinfo for time in (self.cursor_ts, aimed_at)):
            raise ValueError("a time has no zone")


def stand_in(channel: str, ts: str, now: str, guest: str = "") -> ThreadRecord:
    """For a record that is lost. It takes new messages while it waits to be rebuilt."""
    return ThreadRecord(channel=channel, ts=ts, joined=now, caught_up=now, lost_at=now, guest=guest)


class Watermarks(Struct, kw_only=True):
    since: str  # for a channel that is not listed
    channels: dict[str, str] = {}
    opening: dict[str, str] = {}  # by channel, the notice whose thread may have no record yet

    def check(self, path: Path) -> None:
        _check_times([self.since, *self.channels.values()])


REBUILT = "the record is rebuilt from the thread and the session, and no message runs again"
THREAD_FILE = RecordFile(
    "slack/*/slack-*.json",
    ThreadRecord,
    REBUILT,
    check=ThreadRecord.check,
    has_checksum=True,
    mended_by="daemon",
)
MARKS_FILE = RecordFile(
    "slack/*/channels.json",
    Watermarks,
    "Slack's history is read from the last activity in any thread",
    check=Watermarks.check,
    has_checksum=True,
    mended_by="daemon",
)


def _check_times(times: list[str]) -> None:
    for ts in times:
        if not TS.fullmatch(ts):
            raise ValueError(f"{ts[:40]!r} is not a Slack time")


def closing_key(key: str) -> str:
    """For a line that ends a text, if it must be a post of its own."""
    return f"{key}-closing"


def session_for(channel: str, thread_ts: str) -> str:
    return f"slack-{channel}-{thread_ts}"
