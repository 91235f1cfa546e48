"""Decides each connection, and writes down the hosts that were refused or are asked for."""

import contextlib
import os
import socket
import threading
import time
from typing import NamedTuple

from . import hosts, relay
from .hosts import Target
from .registries import REGISTRIES

CONNECT_SECONDS = 30
POLL_SECONDS = 0.25
MAX_LOG_BYTES = 256 * 1024
REFUSED, ASKED = "refused", "asked"


class Rules(NamedTuple):
    allowed: list[str]  # A name among these must lead to a public address, or to a listed one.
    services: list[str]  # The user's own settings name these, so they may be at any address.
    quiet: list[str]  # Nobody is told that these were refused.
    upstream: dict[str, str]  # These are the proxies for "http" and "https", and "no".
    asks_while: str  # While this file exists, a person decides about any other host.


class RefusedError(Exception):
    pass


class Keeper:
    """Owns the rules, the log, and the connections that wait for a person."""

    def __init__(self, session: str, log: str) -> None:
        self._session, self._log = session, log
        self._changed = threading.Condition()
        self._verdicts: dict[str, tuple[int, bool]] = {}  # Each has its place among all verdicts.
        self._count = 0
        self.obey(Rules([], [], [], {}, ""))

    def obey(self, rules: Rules) -> None:
        self.rules = rules
        self._allowed, self._services, self._quiet = (
            [*map(hosts.entry, each)] for each in (rules.allowed, rules.services, rules.quiet)
        )

    def decide(self, target: str, allows: bool) -> None:
        """It holds for the connections that wait now. The daemon is asked again for the next."""
        with self._changed:
            self._count += 1
            self._verdicts[target] = self._count, allows
            self._changed.notify_all()

    def admit(self, target: Target, client: socket.socket) -> None:
        if hosts.is_listed([*self._services, *self._allowed], target):
            return
        if hosts.is_listed(self._quiet, target):
            raise RefusedError(f"longwatch does not let this session reach {target}.")
        if not self._is_granted(target, client):
            raise self._refusal(target)

    def connect(self, target: Target) -> socket.socket:
        """It connects to the very address that was judged, so DNS cannot answer twice."""
        found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        places = [Target(str(address[0]), target.port) for *_, address in found]
        if hosts.may_be_anywhere(target) and not hosts.is_listed(self._services, target):
            named = [each for each in self._allowed if not each.host.startswith("*")]
            fit = [p for p in places if hosts.is_public(p.host) or hosts.is_listed(named, p)]
            # A company's cache may answer for a registry, whose name no agent can point elsewhere.
            if not fit and target.host in REGISTRIES:
                fit = [p for p in places if hosts.is_on_a_network(p.host)]
            if not fit:
                raise self._refusal(places[0], target.host)
            places = fit
        for place in places[:-1]:
            with contextlib.suppress(OSError):
                return socket.create_connection(place, CONNECT_SECONDS)
        return socket.create_connection(places[-1], CONNECT_SECONDS)

    def _is_granted(self, target: Target, client: socket.socket) -> bool:
        if not os.path.exists(self.rules.asks_while):
            return False
        with self._changed:
            since = self._count
            if not self._note(ASKED, target):
                return False
            while (verdict := self._verdicts.get(str(target), (0, False)))[0] <= since:
                if relay.has_left(client) or not os.path.exists(self.rules.asks_while):
                    break
                self._changed.wait(POLL_SECONDS)
        if verdict[0] > since and verdict[1]:
            return True
        raise RefusedError(f"longwatch asked whether {target} may be reached, and got no yes.")

    def _refusal(self, target: Target, name: str = "") -> RefusedError:
        with self._changed:
            self._note(REFUSED, target, name)
        return RefusedError(explain(str(target), name, self._session))

    def _note(self, kind: str, target: Target, name: str = "") -> bool:
        """False if that failed, as on a full disk."""
        with contextlib.suppress(OSError), open(self._log, "a") as log:
            if log.tell() > MAX_LOG_BYTES:
                log.truncate(0)
            log.write(f"{time.time_ns()} {kind} {target} {name}\n")
            log.flush()
            return True
        return False


def explain(target: str, name: str = "", session: str = "") -> str:
    what = f"{name}, since that leads to the private address {target}" if name else target
    return (
        f"The session is confined, and was kept from reaching {what}. "
        f"A person can allow that with `longwatch set {session} --allow-host {target}`, "
        "or for all sessions with allow_hosts in the config."
    )
