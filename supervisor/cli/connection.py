"""The way to the daemon, for a command: it talks to a person, and knows abbreviations."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..client import letters
from ..client.autostart import ensure_daemon
from ..client.transport import Transport, host_path
from ..config.host_names import ANY_HOST, split
from ..errors import MissingError
from .output.terminal import note
from .session_names import Caution, choose_session

if TYPE_CHECKING:  # These are slow to load, so only a command that needs one imports it.
    from ..config.keys import Config
    from .offline.stored_sessions import StoredSessions

SLOW_ANSWER = "asking what the agents offer; the first time, that can take a minute"
FIRST_MATCHES = 6


class Client(Transport):
    source = "cli"
    exact = False  # With --exact, no name is short for another.

    # A command that prints an answer piece by piece replaces this, to end its line first.
    teller: Callable[[str], None] = staticmethod(note)

    def tell(self, text: str) -> None:
        self.teller(text)

    def explain_slow_answer(self) -> None:
        if sys.stderr.isatty():
            note(SLOW_ANSWER)

    def load_config(self) -> "Config":
        from ..config.loader import load_config

        return load_config(self.config_name)

    @property
    def stored(self) -> "StoredSessions":
        """What can be read of the sessions when no daemon runs."""
        from .offline.stored_sessions import StoredSessions

        return StoredSessions(self.config_file.state_dir, self.caution)

    def session_ids(self, prefix: str, limit: int) -> list[str]:
        host, own = split(prefix)
        page = self.get(host_path(host, "sessions"), prefix=own, limit=limit, include_archived=True)
        return [session["id"] for session in page["sessions"]]

    def caution(self, usual: Caution) -> Caution:
        return Caution.EXACT if self.exact else usual

    def resolve_to_change(self, prefix: str) -> str:
        """For a command that changes a session, which only a daemon can do."""
        ensure_daemon(self)
        return self.resolve(prefix, Caution.CHANGING)

    def resolve_at_work(self, prefix: str) -> str:
        """For a command that acts on a session's work, which may have outlived the daemon."""
        if not self.is_running():
            prefix = self.stored.resolve(prefix, Caution.CHANGING)
            if self.stored.is_unfinished(prefix):
                ensure_daemon(self)
        return self.resolve(prefix, Caution.CHANGING)

    def resolve(self, prefix: str, caution: Caution = Caution.LOOKING) -> str:
        host, own = split(prefix)
        if not host:
            return choose_session(prefix, self._matches(prefix), self.caution(caution))
        known = letters.of_session(self, prefix)
        if host == ANY_HOST and not known:
            raise MissingError(f"this host has sent no task {prefix}")
        if host == ANY_HOST or any(letter["status"] != "accepted" for letter in known):
            return str(known[-1]["session"])  # It may not be made yet, and its host may be off.
        matches = self._matches(prefix)
        if matches and not split(matches[0])[0]:
            host = ""  # The name was this very host's.
        own_names = [split(name)[1] for name in matches]
        return choose_session(own, own_names, self.caution(caution), host)

    def _matches(self, prefix: str) -> list[str]:
        # A whole id sorts before all that start with it, so the first few usually settle it.
        matches, (host, own) = self.session_ids(prefix, FIRST_MATCHES), split(prefix)
        if own and len(matches) == FIRST_MATCHES and prefix not in matches:
            path = host_path(host, "sessions")
            every = self.pages(path, "sessions", prefix=own, limit=1000, include_archived=True)
            matches = [session["id"] for session in every]
        return matches
