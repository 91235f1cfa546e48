"""Who must be woken when a session changes."""

from collections.abc import Callable, Iterable

Wake = Callable[[], None]


class Followers:
    def __init__(self) -> None:
        # The inner keys keep their order, so whoever began to follow first is woken first.
        self._of_session: dict[str, dict[Wake, None]] = {}
        self._sessions_of: dict[Wake, set[str]] = {}

    def follow(self, wake: Wake, sessions: Iterable[str]) -> None:
        """From now on, it follows these and no others."""
        for session_id in self._sessions_of.pop(wake, ()):
            del self._of_session[session_id][wake]
            if not self._of_session[session_id]:
                del self._of_session[session_id]
        for session_id in sessions:
            self._sessions_of.setdefault(wake, set()).add(session_id)
            self._of_session.setdefault(session_id, {})[wake] = None

    def note(self, session_id: str) -> None:
        for wake in [*self._of_session.get(session_id, ())]:
            wake()
