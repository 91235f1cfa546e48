"""Passes the list of members between a fleet's servers, so that a change on one holds on all."""

import msgspec
from msgspec import Struct

from .. import streams, subjects
from .directory import FleetDirectory, Member, Roll
from .requester import Requester

SUBJECT = subjects.entry(subjects.HOSTS, "fleet.members")


class _Shared(Struct, frozen=True):
    """It has no secret, since control hosts can read it."""

    revision: int
    members: dict[str, Member]
    revoked: frozenset[str]


async def exchange(server: Requester, directory: FleetDirectory, roll: Roll) -> None:
    """The later of the stored list and this directory's replaces the other."""
    stored = await server.entry(SUBJECT)
    shared = msgspec.json.decode(stored.data, type=_Shared) if stored else None
    if shared and shared.revision > roll.revision:
        directory.adopt(shared.revision, shared.members, shared.revoked)
    elif not shared or shared.revision < roll.revision:
        data = msgspec.json.encode(_Shared(roll.revision, roll.members, roll.revoked))
        await streams.store_if(server, SUBJECT, data, streams.after(stored.seq if stored else 0))
