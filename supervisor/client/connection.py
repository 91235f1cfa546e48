"""What the typed client's methods share: the way to one daemon, and their arguments' forms."""

import os
from collections.abc import Mapping
from typing import Literal

from .autostart import ensure_daemon
from .results import Session
from .transport import Json, Transport

Approvals = Literal["ask", "allow", "deny"]


class Connection:
    """Owns the transport, and whether a daemon is known to have been there."""

    def __init__(
        self, config: str | os.PathLike[str] | None = None, *, start_daemon: bool = True
    ) -> None:
        """Unless `start_daemon` is false, the first call starts a daemon if none is running."""
        self._transport = Transport(None if config is None else os.fspath(config))
        self._transport.starts_daemon = start_daemon
        self._has_met_daemon = False

    def _daemon(self, timeout: float | None = None, withheld: tuple[str, ...] = ()) -> Transport:
        transport = self._transport.within(timeout)
        if not self._has_met_daemon:
            if transport.starts_daemon:
                ensure_daemon(transport, withheld=withheld)
            elif not transport.socket.exists():
                transport.get("/v1/ready")  # There is no restart to wait for, so this raises.
            self._has_met_daemon = True
        return transport


def id_of(session: Session | str) -> str:
    if not isinstance(session, Session | str):
        raise TypeError(f"expected a Session or its id, got {type(session).__name__}")
    return session if isinstance(session, str) else session.id


def as_settings(env: Mapping[str, str] | None, **choices: str | None) -> Json:
    """Those that were given, in the API's form."""
    settings = choices | {"env": dict(env) if env else None}
    return {name: value for name, value in settings.items() if value is not None}
