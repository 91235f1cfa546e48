"""`notify/NAME.json`: how far one target has got."""

from pathlib import Path

from msgspec import Struct

from longwatch.store.journal import Position
from longwatch.store.record_file import RecordFile
from longwatch.store.records import Moment

from .notices import Notice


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
    cursor: str  # The events up to this id are dealt with.
    in_hand: InHand | None = None
    ahead: list[str] = []  # These are the keys of later events that were sent out of turn.
    aside: list[SetAside] = []
    reported_at: Moment | None = None  # The next daily report begins here.
    gap: Notice | None = None  # The target has yet to be told that it has missed something.


def _check(record: Record, _: Path) -> None:
    Position.parse(record.cursor)
    Position.parse((record.in_hand and record.in_hand.cursor) or "0")


FILE = RecordFile(
    "notify/*.json", Record, "its notices go on from now", check=_check, mended_by="daemon"
)
