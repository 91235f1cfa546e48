"""`pauses.json`: which providers are at a usage limit, and how much of each window is used."""

from datetime import datetime

from msgspec import Struct

from longwatch.parsers import Window
from longwatch.store.journal import PauseCause
from longwatch.store.record_file import RecordFile
from longwatch.store.records import Moment

from ..wording import pause_facts


class Wait(Struct, frozen=True, kw_only=True):
    """Why work does not start, and until when. It is on the wall clock, which counts sleep."""

    cause: PauseCause
    provider: str
    at: Moment
    until: Moment
    is_reset: bool = False  # The provider has named `until`. Otherwise it is our own guess.

    def is_over(self, now: datetime) -> bool:
        """If the clock was set back to before its start, nobody can tell how long it has been."""
        return not self.at <= now < self.until

    @property
    def reason(self) -> str:
        return pause_facts.reason(self.cause, self.provider, self.until, is_reset=self.is_reset)


class Pause(Wait, frozen=True, kw_only=True):
    """A usage limit. It lasts until the model answers again, and `until` is the next try."""

    since: Moment
    reset: Moment | None = None  # This was last named, though `resume` may have moved `until`.
    tries: int = 0
    session: str = ""  # This one met it first.
    key: str = ""  # The event that tells of it has this key.


class Account(Struct, omit_defaults=True):
    pause: Pause | None = None
    cleared_at: Moment | None = None  # The last pause ended then.
    windows: tuple[Window, ...] = ()


class Accounts(Struct):
    providers: dict[str, Account] = {}


FILE = RecordFile(
    "pauses.json",
    Accounts,
    "a provider that is at its limit says so again at the next try",
    mended_by="daemon",
    is_in_use=True,
)
