"""What the connector must remember, under `slack/` in the state directory."""

import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import structlog
import trio
from msgspec import Struct
from trio import to_thread

from longwatch.parsers.wire import as_objects
from longwatch.store import disk
from longwatch.store.errors import CorruptError

TS = re.compile(r"[0-9]{1,12}\.[0-9]{1,9}")
CHANNEL = re.compile(r"[A-Z0-9_]{2,30}")

log = structlog.get_logger()


def when(ts: str) -> Decimal:
    """For comparing. A `ts` is an id, and a float would round it."""
    return Decimal(ts or 0)


class File(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    mimetype: str = ""
    size: int | None = None
    url_private: str = ""
    url_private_download: str = ""


class Incoming(Struct, frozen=True, omit_defaults=True):
    """A message, with Slack's own names for its fields."""

    ts: str
    thread_ts: str = ""
    user: str = ""
    bot_id: str | None = None
    subtype: str | None = None
    text: str = ""
    files: tuple[File, ...] = ()


def read_message(event: dict[str, Any]) -> Incoming:
    def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value is not None}

    files = [*map(without_nulls, as_objects(event.get("files")))]
    return msgspec.convert(without_nulls(event) | {"files": files}, Incoming)


class Card(Struct, omit_defaults=True):
    """An approval's message, until it shows the decision."""

    ts: str
    answers: dict[str, str] = {}


class ThreadRecord(Struct, kw_only=True, omit_defaults=True):
    version: int
    channel: str
    ts: str
    # In
    joined: str  # what was said before this was not said to us
    caught_up: str  # history has been read up to here
    pending: list[Incoming] = []  # acknowledged to Slack, and not yet in the session's inbox
    handled: list[str] = []  # the latest, so that a command is not obeyed twice
    aim: tuple[str, str] | None = None  # the `ts` of the last command, and what it was aimed at
    needs_context: bool = False  # we were first mentioned partway down
    # Out
    cursor: str = "0"  # the turns before this are delivered
    cursor_ts: datetime | None = None  # of the last of those, in case a repair moves the lines
    sent: dict[str, int] = {}  # how much of each text that is partly delivered
    posting: str = ""  # the delivery id of a post whose outcome is unknown
    last_post: str = ""
    notes: dict[str, str] = {}  # replies of our own that are to be posted, by delivery id
    cards: dict[str, Card] = {}
    progress_ts: str = ""

    @property
    def session(self) -> str:
        return session_for(self.channel, self.ts)


class Watermarks(Struct, kw_only=True):
    version: int
    since: str  # for a channel that is not listed
    channels: dict[str, str] = {}


def session_for(channel: str, thread_ts: str) -> str:
    return f"slack-{channel}-{thread_ts}"


class Saver:
    """Replaces one file with the record as it is at that moment."""

    def __init__(self, path: Path, record: Struct) -> None:
        self.path, self._record = path, record
        self._lock = trio.Lock()
        self._saved = b""

    async def save(self) -> None:
        async with self._lock:
            if (data := msgspec.json.encode(self._record) + b"\n") != self._saved:
                await to_thread.run_sync(disk.replace_file, self.path, data)
                self._saved = data


def read_threads(directory: Path) -> Iterator[ThreadRecord]:
    for path in directory.glob("slack-*.json"):
        try:
            yield disk.read_json(path, ThreadRecord)
        except CorruptError as error:
            path.rename(path.with_suffix(".damaged"))
            action = "set it aside; a mention goes on with the session"
            log.warning("repair", session=path.stem, fault=str(error), action=action)
