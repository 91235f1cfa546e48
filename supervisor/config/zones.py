"""Time zones by name. A name keeps its meaning through daylight saving, and an offset does not."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadRequestError

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

LOCALTIME, TIMEZONE = "/etc/localtime", "/etc/timezone"
_ZERO_OFFSET = re.compile(r"[A-Za-z]{3,}[+-]?0[0:]*")  # such as UTC0


def find_zone(name: str) -> "ZoneInfo":
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # Few commands need it loaded.

    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, ImportError, TypeError):
        raise BadRequestError(
            f"there is no time zone {name[:100]!r}; give a name such as Europe/Berlin or UTC"
        ) from None


def local_zone_name() -> str:
    """The zone of this process, which `TZ` or else the system chooses."""
    given = os.environ.get("TZ", LOCALTIME).removeprefix(":")
    names = [given]
    if os.path.isabs(given):
        names = [os.path.realpath(given).rpartition("/zoneinfo")[2].partition("/")[2]]
    if given == LOCALTIME:
        with contextlib.suppress(OSError, ValueError):
            names.append(Path(TIMEZONE).read_text().strip())
    # The C library takes whatever it cannot make sense of for UTC.
    is_sound = given in ("", LOCALTIME) or os.path.isfile(given) or _ZERO_OFFSET.fullmatch(given)
    if is_sound and not time.timezone and not time.daylight:
        names.append("UTC")
    for name in names:
        with contextlib.suppress(BadRequestError):
            return find_zone(name).key
    fault = "the local time zone has no name"
    if given != LOCALTIME:
        fault = f"TZ={given[:100]!r} names no time zone"
    raise BadRequestError(f"{fault}; give one, such as --tz Europe/Berlin")
