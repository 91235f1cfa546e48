"""What a member of a fleet stores in its state directory."""

from datetime import timedelta
from pathlib import Path
from typing import Self

from msgspec import Struct

from longwatch.store import disk
from longwatch.store.errors import CorruptError, StoreError
from longwatch.store.record_file import RecordFile
from longwatch.store.records import Moment, utc_now

from ..config.host_names import ANY_HOST, qualified
from ..config.locations import MEMBERSHIP
from ..errors import ForbiddenError, UnsupportedError
from ..service.hosts.host_schemas import LetterStatus
from ..service.messages import jobs
from ..service.schemas import SessionSummary
from ..wording.text import one_line
from . import letters, signatures, subjects
from .letters import Letter
from .membership import VERSION, Membership

SHOWN_CHARS = 200
KEPT_FOR = timedelta(days=7)  # This holds for a record whose letter is no longer under way.
OLDEST = "0"  # This is the cursor before all of a host's events.


class Ticket(Struct, frozen=True, kw_only=True):
    lineage: str  # It tells apart two machines that look alike and have each joined.
    keys: tuple[str, ...]  # There are two while the server may have either.
    lost_to: str | None = None  # This machine had the name when this one was refused.


class Place(Struct, frozen=True):
    since: Moment  # This host first followed the other then, and tells nothing from before.
    cursor: str = OLDEST


class Sighting(Struct, frozen=True):
    sessions: tuple[SessionSummary, ...] = ()


class InHand(Struct, frozen=True):
    letter: str
    session: str
    message_id: str


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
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


def _check_id(record: Record, path: Path) -> None:
    if record.id != path.stem:
        raise ValueError("it is the record of another letter")


MEMBERSHIP_FILE = RecordFile(
    MEMBERSHIP, Membership, "join the fleet again", version=VERSION, oldest=0, mended_by="person"
)
SEAT_FILE = RecordFile(
    "fleet/seat.json",
    Ticket,
    "if this host is now refused, revoke it and invite it again",
    oldest=0,
    mended_by="daemon",
)
SIGHTING_FILE = RecordFile(
    "fleet/seen/*.json", Sighting, "it is made again when that host answers", mended_by="daemon"
)
PLACE_FILE = RecordFile(
    "fleet/followed/*.json",
    Place,
    "that host is followed from now on",
    oldest=0,
    mended_by="daemon",
)
DELIVERY_FILE = RecordFile(
    "fleet/delivered/*",
    InHand,
    "its name is all that is needed, so leave it until it expires",
    oldest=0,
    mended_by="person",
)
OUTBOX_FILE = RecordFile(
    "fleet/outbox/*.json",
    Record,
    "the letter may still arrive, but is no longer followed",
    check=_check_id,
    mended_by="daemon",
)


def check_letter(path: Path) -> None:
    """For fsck. It blocks."""
    try:
        membership = MEMBERSHIP_FILE.read(path.parents[2] / MEMBERSHIP)
    except (OSError, StoreError):  # That file is reported by itself.
        return
    try:
        signatures.verify(membership, letters.SIGNED_FOR, disk.read_file(path), Letter)
    except ForbiddenError:
        raise CorruptError(path, None, "its signature does not match") from None
    except UnsupportedError as error:
        raise CorruptError(path, None, str(error)) from None
