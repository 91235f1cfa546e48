"""What a control host knows of the fleet's members, as each last described itself."""

import contextlib
from collections.abc import Callable

import msgspec
import trio

from longwatch.parsers.wire import DECODE_ERRORS

from ..config.host_names import check_host_name
from ..errors import BadRequestError, MissingError
from ..service.hosts.host_schemas import HostFacts
from . import streams, subjects
from .link import Link

REREAD_SECONDS = 60.0  # A revocation is told to nobody.
STORING_SECONDS = 10.0  # An entry that is not stored by then was refused.
MAX_NAMED = 20
MAX_ENTRY_BYTES = 128 * 1024


class Members:
    """Owns the list of members."""

    def __init__(self, link: Link) -> None:
        self.known: dict[str, HostFacts] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._link = link
        self._stale, self._has_read = trio.Event(), False
        # By host, this has the entry that was last overheard, and until when it is looked for.
        self._introduced: dict[str, tuple[HostFacts, float]] = {}

    def note_introduction(self, subject: str, data: bytes) -> None:
        """An entry is overheard on its way to the server's disk, so it may not be there yet."""
        facts = _facts_of(subject, data)
        self._introduced[facts.name] = facts, trio.current_time() + STORING_SECONDS
        self._stale.set()

    async def keep_up(self) -> None:
        state, until = self._link.state, trio.current_time() + REREAD_SECONDS
        await self.read()
        while self._link.state is state and trio.current_time() < until:
            with trio.move_on_after(1):
                await self._stale.wait()
            self._stale = trio.Event()
            if self._introduced:
                await self.current()

    async def current(self) -> dict[str, HostFacts]:
        """It asks the server only of what has changed, and fails at once with no connection."""
        await self._link.check()
        if not self._has_read:
            await self.read()
        for host, overheard in list(self._introduced.items()):
            with contextlib.suppress(MissingError):
                await self.get(host)
            facts, until = overheard
            is_settled = self.known.get(host) == facts or trio.current_time() > until
            if is_settled and self._introduced.get(host) is overheard:
                del self._introduced[host]
        return self.known

    async def read(self) -> dict[str, HostFacts]:
        """One that has yet to join has only its name."""
        everyone = subjects.entry(subjects.HOSTS, "*")
        found = streams.scan(self._link, subjects.stream_of(subjects.HOSTS), everyone)
        listed = [facts_in(stored) async for stored in found]
        self.known = {facts.name: facts for facts in sorted(listed, key=lambda facts: facts.name)}
        self._has_read = True
        self.on_change()
        return self.known

    async def get(self, host: str) -> HostFacts:
        key = subjects.entry(subjects.HOSTS, check_host_name(host))
        if not (stored := await streams.last(self._link, subjects.stream_of(subjects.HOSTS), key)):
            known = ", ".join(list(await self.read())[:MAX_NAMED])
            raise MissingError(f"the fleet has no host {host}; it has {known}")
        if self.known.get(host) != (facts := facts_in(stored)):
            self.known = self.known | {host: facts}
            self.on_change()
        return facts

    async def check_task(self, project: str, agent: str) -> None:
        """A host that is off counts, since the task can wait for it."""

        def is_served(members: dict[str, HostFacts]) -> bool:
            able = (facts for facts in members.values() if facts.protocol == subjects.PROTOCOL)
            return any(facts.takes(project, agent) for facts in able)

        if is_served(await self.current()) or is_served(await self.read()):
            return
        having = [name for name, facts in self.known.items() if project in facts.projects]
        if having and not any(self.known[name].is_invited_for(project) for name in having):
            raise BadRequestError(
                f"no host that has the project {project} ({', '.join(having[:MAX_NAMED])}) was "
                f"invited for it; on the server, `longwatch fleet projects DIR {having[0]} "
                f"--add {project}` lets that one take its tasks"
            )
        if having := [name for name in having if self.known[name].is_invited_for(project)]:
            raise BadRequestError(
                f"no host that has the project {project} ({', '.join(having[:MAX_NAMED])}) has "
                f"{agent or 'its agent'} installed and this version of the fleet's protocol"
            )
        projects = sorted({name for facts in self.known.values() for name in facts.projects})
        others = f"; they have {', '.join(projects[:MAX_NAMED])}" if projects else ""
        raise BadRequestError(f"no host of the fleet has the project {project}{others}")


def facts_in(stored: streams.Stored) -> HostFacts:
    return _facts_of(stored.subject, stored.data)


def _facts_of(subject: str, data: bytes) -> HostFacts:
    """A worker describes itself, so only the subject says whose it is."""
    name = subject.rpartition(".")[2]
    try:
        facts = msgspec.json.decode(data[:MAX_ENTRY_BYTES], type=HostFacts)
        return msgspec.structs.replace(facts, name=name)
    except DECODE_ERRORS:
        return HostFacts(name=name)
