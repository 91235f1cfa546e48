"""Every repair is reported: which session, what was wrong, and what was done."""

from collections.abc import Callable

from msgspec import Struct


class Repair(Struct, frozen=True, omit_defaults=True):
    session: str
    fault: str
    action: str
    dropped_bytes: int | None = None
    routine: bool = False  # It is part of every restart, and nothing was lost.


RepairReporter = Callable[[Repair], None]


def log_repair(repair: Repair) -> None:
    import structlog  # It is slow to load, and most commands that read the store repair nothing.

    extra = {} if repair.dropped_bytes is None else {"dropped_bytes": repair.dropped_bytes}
    structlog.get_logger().warning(
        "repair", session=repair.session, fault=repair.fault, action=repair.action, **extra
    )
