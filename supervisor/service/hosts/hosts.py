"""Chooses, once and from its name, whether a session is this host's or another's."""

import contextlib
from collections.abc import Iterator

from ...config.host_names import ANY_HOST, qualified, split
from ...errors import HostDownError, MissingError
from ...sessions.news import Listener, Listeners, News
from .. import schemas
from ..messages.jobs import Job
from .local import LocalSession, ThisHost
from .other_hosts import OtherHosts
from .remote import RemoteSession

HostedSession = LocalSession | RemoteSession  # The type checker holds both to each use.


class Hosts:
    """Owns the way to other hosts, and those who listen for changes in their sessions."""

    def __init__(self, here: ThisHost, news: News) -> None:
        self.here, self._news = here, news
        self.others: OtherHosts | None = None  # Only a control host has any.
        self._listeners = Listeners()

    def session(self, name: str) -> HostedSession:
        """`HOST:SESSION` is another host's."""
        if split(name)[0]:
            return RemoteSession(self.here, name, self.others)
        return LocalSession(self.here, name)

    def session_of(self, job: Job) -> HostedSession:
        """For a job with no session of its own, this stands for those that its runs will make."""
        return self.session(job.session or qualified(job.host or "", "new"))

    async def call_off(self, name: str, message_id: str, by: str) -> None:
        """End the work on one message, or take it back if it is still on its way."""
        if not await (session := self.session(name)).withdraw(message_id):
            request = schemas.StopRequest(by=by, message_id=message_id)
            await self.session(session.name_for(message_id)).stop(request)

    async def find(self, wanted: str, session_id: str) -> str:
        """The other host that has a session which was meant for the `wanted` one, if any has.

        It raises while a host that may have it is away.
        """
        if not (wanted and (others := self.others)):
            return ""
        hosts, away = [wanted], None
        if wanted == ANY_HOST:
            placed = others.outbox.of_session(qualified(ANY_HOST, session_id))
            hosts = [split(letter.session)[0] for letter in placed if letter.status == "accepted"]
            members = await others.peers.known_members()
            hosts = hosts or [name for name, facts in members.items() if facts.version]
        for host in hosts:
            try:
                await self.session(qualified(host, session_id)).get_session()
            except MissingError:
                continue
            except HostDownError as error:
                away = error
            else:
                return "" if host == others.peers.name else host
        if away:
            raise away
        return ""

    @contextlib.contextmanager
    def watching(self, listener: Listener) -> Iterator[None]:
        with self._listeners.including(listener), self._news.listeners.including(listener):
            yield

    def changed(self, session: str) -> None:
        """The fleet calls this for a session of another host."""
        self._news.watchers.note("sessions", session)
        self._listeners.tell(session)
