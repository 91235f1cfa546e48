"""`repairs.json`: the repairs that no person has seen yet, so that a restart does not hide them."""

from msgspec import Struct

from .record_file import RecordFile
from .records import Moment


class DatedRepair(Struct, frozen=True):
    at: Moment
    session: str
    fault: str
    action: str


class Repairs(Struct, frozen=True):
    repairs: tuple[DatedRepair, ...] = ()


REPAIRS = RecordFile("repairs.json", Repairs, "the log still has those repairs", is_in_use=True)
