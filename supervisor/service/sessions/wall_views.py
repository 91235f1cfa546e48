"""What a person sees of a session's walls: what they let through, and what they have refused."""

import contextlib
from datetime import UTC, datetime

from msgspec import Struct

from longwatch.store import Layout

from ...gate import hosts
from ...gate.keeper import REFUSED
from ...processes.confinement import network
from ...processes.confinement.walls import Folder
from ..schemas import SessionView

MAX_REFUSED = 50


class RefusedHost(Struct):
    host: str  # As an entry of `allow_hosts`, this would allow it.
    reached_as: str  # If there is one, this name was allowed, but led to that private address.
    at: datetime  # This was its last try.


class WallsView(Struct, kw_only=True):
    confined: bool
    writes: tuple[str, ...] = ()  # These three come on top of what every confined session has.
    reads: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    refused: tuple[RefusedHost, ...] = ()  # The latest is first. None is allowed by now.


class PortList(Struct):
    ports: list[int]


def of(layout: Layout, session: SessionView) -> WallsView:
    """It blocks."""
    if not session.confined:
        return WallsView(confined=False)
    settings = session.settings
    allowed = [*map(hosts.entry, settings.allow_hosts)]
    wants = network.wants(Folder(layout.confined(session.id)), 0)
    latest = {want.target: want for want in wants if want.kind == REFUSED}
    refused = [
        RefusedHost(want.target, want.name, datetime.fromtimestamp(want.at_ns / 1e9, UTC))
        for want in sorted(latest.values(), reverse=True)
        if _could_be_allowed(want, allowed)
    ]
    return WallsView(
        confined=True,
        writes=settings.allow_write,
        reads=settings.allow_read,
        hosts=settings.allow_hosts,
        refused=tuple(refused[:MAX_REFUSED]),
    )


def _could_be_allowed(want: network.Want, allowed: list[hosts.Target]) -> bool:
    """The agent chose the name, so one that would allow more than a single host is left out."""
    with contextlib.suppress(ValueError):
        entry = hosts.entry(want.target)
        wanted = entry._replace(port=entry.port or hosts.WEB_PORTS[-1])
        return entry.is_plain and not hosts.is_listed(allowed, wanted)
    return False
