"""`offers.json`: what each provider's CLI said that it offers."""

from datetime import timedelta

from msgspec import Struct

from longwatch.parsers import Offer
from longwatch.store.record_file import RecordFile
from longwatch.store.records import Moment, utc_now

from ..config.setting_structs import SettingsChange
from . import settings


class KnownOffer(Struct, frozen=True, kw_only=True):
    name: str  # of the provider
    offer: Offer
    asked_at: Moment | None = None  # It is None if the CLI has not been asked.
    asked_in: str = ""  # A directory can add modes and models of its own.
    error: str = ""

    def check(self, change: SettingsChange) -> None:
        """What cannot be known is let through. The agent then refuses it when it starts."""
        for setting, value in change.choices.items():
            if (self.asked_at and not self.error) or not settings.needs_survey(setting, self.offer):
                settings.check(setting, value, self.name, self.offer)

    def is_younger_than(self, age: timedelta) -> bool:
        return bool(self.asked_at and abs(utc_now() - self.asked_at) < age)


FILE = RecordFile(
    "offers.json", dict[str, KnownOffer], "it is a cache, and is made again", is_in_use=True
)
