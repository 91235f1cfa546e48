"""Makes the server's streams and entries match the fleet's directory. It is safe to repeat."""

import contextlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from longwatch.store.records import new_id

from ...errors import FleetDownError
from ...service.hosts.host_schemas import HostFacts
from .. import streams, subjects
from ..members import facts_in
from . import layout
from .directory import FleetDirectory, Roll
from .requester import Requester

_STREAM_EXISTS = 10058
_BUCKET = subjects.stream_of(subjects.HOSTS)


async def provision(server: Requester, roll: Roll) -> None:
    for stream in layout.streams(len(roll.servers)):
        try:
            await streams.ask(server, f"STREAM.CREATE.{stream['name']}", stream, object)
        except streams.StreamError as error:
            if error.number != _STREAM_EXISTS:
                raise
            await streams.ask(server, f"STREAM.UPDATE.{stream['name']}", stream, object)
    for host, member in roll.members.items():
        stored = await server.entry(key := subjects.entry(subjects.HOSTS, host))
        facts = facts_in(stored) if stored else HostFacts()
        is_awaiting_migration = member.projects is None
        if not stored or not (is_awaiting_migration or facts.invited_for == member.invited_for):
            data = msgspec.json.encode(replace(facts, invited_for=member.invited_for))
            unchanged = streams.after(stored.seq if stored else 0)
            if not await streams.store_if(server, key, data, unchanged):
                raise FleetDownError(f"{host} has described itself anew meanwhile")
    # A revoked host's mail stays, for whoever is next invited under its name.
    for host in roll.revoked:
        entry = {"filter": subjects.entry(subjects.HOSTS, host)}
        await streams.ask(server, f"STREAM.PURGE.{_BUCKET}", entry, object)
    # Control hosts wait for this.
    await streams.store_if(server, subjects.EPOCH, msgspec.json.encode(new_id()), streams.after(0))


async def migrate(
    server: Requester, directory: FleetDirectory, roll: Roll, tell: Callable[[str], None]
) -> None:
    """In version 1 no invitation named projects, so each worker keeps those that it had then."""
    if all(member.projects is not None for member in roll.members.values()):
        return
    # The queues had consumers then, which nothing reads now.
    for stream in (subjects.MAIL, subjects.WORK, subjects.CLAIMS):
        listed = await streams.ask(server, f"CONSUMER.NAMES.{stream}", None, _Consumers)
        for name in listed.consumers or ():
            with contextlib.suppress(streams.StreamError):
                await streams.ask(server, f"CONSUMER.DELETE.{stream}.{name}", None, object)
    had: dict[str, tuple[str, ...]] = {}
    for host, member in roll.members.items():
        if member.projects is None:
            stored = await server.entry(subjects.entry(subjects.HOSTS, host))
            facts = facts_in(stored) if stored else HostFacts()
            named = facts.projects if facts.invited_for is None else facts.invited_for
            had[host] = () if member.is_control else tuple(sorted(named))
    directory.migrate(had)
    for host, projects in had.items():
        if not roll.members[host].is_control:
            tell(
                f"{host} takes tasks of {', '.join(projects) or 'no project'} from now on; "
                "`longwatch fleet projects` changes that"
            )


class _Consumers(msgspec.Struct):
    consumers: list[str] | None = None
