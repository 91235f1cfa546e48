"""The gate's process: its listeners, and the control socket on which it is given its rules."""

import json
import os
import socket
import sys
import threading
import zlib
from functools import partial
from typing import Any, NamedTuple

from . import inside, relay
from .hosts import Target
from .keeper import Keeper, Rules

PROXY = "proxy"  # This names the proxy's listener. Each other one is named for its local service.
MAX_MESSAGE_BYTES = 192 * 1024
MAX_DESCRIPTORS = 128
SOCKETS_AT_ONCE = 16
# On the daemon's socket, a connection that starts so is from the session that is named next.
PREAMBLE = b"\0confined "


class Setup(NamedTuple):
    session: str
    daemon_socket: str
    log: str
    nsenter: str
    namespaces: list[int]
    control: int
    api: int


class Gate:
    """Owns the listeners, and counts the leases. With the last lease, the process ends."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._keeper = setup, Keeper(setup.session, setup.log)
        self._lock = threading.RLock()
        self._leases = 0
        self._listeners: dict[str, socket.socket] = {}
        self._urls: dict[int, str] = {}
        self._spare: dict[int, list[socket.socket]] = {socket.AF_INET: [], socket.AF_INET6: []}

    def run(self) -> None:
        relay.start(relay.serve, socket.socket(fileno=self._setup.api), self._reach_daemon)
        relay.serve(socket.socket(fileno=self._setup.control), self._obey)

    def _lease(self, change: int) -> None:
        with self._lock:
            self._leases += change
            if not self._leases:
                os._exit(0)

    def _obey(self, line: socket.socket) -> None:
        """Only processes outside the walls reach this socket."""
        self._lease(+1)
        try:
            while (received := socket.recv_fds(line, MAX_MESSAGE_BYTES, MAX_DESCRIPTORS))[0]:
                if (reply := self._carry_out(json.loads(received[0]), received[1])) is not None:
                    line.send(json.dumps(reply).encode())
        finally:
            self._lease(-1)

    def _carry_out(self, order: dict[str, Any], fds: list[int]) -> object:
        with self._lock:
            match order["do"]:
                case "describe":
                    held = {"namespaces": self._setup.namespaces, "listeners": [*self._listeners]}
                    return {"pid": os.getpid(), **held}
                case "admit":
                    self._lease(+1)
                    relay.start(self._await_end, fds[0])
                    self._keeper.obey(Rules(*(order["rules"][name] for name in Rules._fields)))
                    self._listen(order["wanted"], dict(zip(order["new"], fds[1:], strict=True)))
                case "decide":
                    self._keeper.decide(order["target"], order["allows"])
                case "open":
                    return self._urls.get(order["port"]) or self._open(order["port"])
        return None

    def _await_end(self, lease: int) -> None:
        """The sandbox holds the other end of this pipe."""
        with open(lease, "rb", buffering=0) as pipe:
            pipe.read(1)
        self._lease(-1)

    def _listen(self, wanted: list[str], new: dict[str, int]) -> None:
        for name in self._listeners.keys() - wanted:
            self._listeners.pop(name).shutdown(socket.SHUT_RDWR)
        for name, fd in new.items():
            listener = self._listeners[name] = socket.socket(fileno=fd)
            handle = self._proxy if name == PROXY else partial(self._reach_service, name)
            relay.start(relay.serve, listener, handle)

    # The ways out

    def _proxy(self, client: socket.socket) -> None:
        from . import proxy  # h11 is a fifth of this process, and not every session needs it.

        proxy.attend(self._keeper, client)

    def _reach_service(self, name: str, client: socket.socket) -> None:
        with self._keeper.connect(Target.parse(name)) as server:
            relay.join(client, server)

    def _reach_daemon(self, client: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(self._setup.daemon_socket)
            daemon.sendall(PREAMBLE + f"{self._setup.session}\n".encode())
            relay.join(client, daemon)

    # The way in

    def _open(self, port: int) -> str:
        """A browser shares cookies among a host's ports, so each session has its own address."""
        first, second, third, _ = zlib.crc32(os.fsencode(self._setup.log)).to_bytes(4)
        address = f"127.{1 + first % 254}.{second}.{1 + third % 254}"
        listener = socket.create_server((address, 0))
        relay.start(relay.serve, listener, partial(self._reach_inside, port))
        self._urls[port] = f"http://{address}:{listener.getsockname()[1]}/"
        return self._urls[port]

    def _reach_inside(self, port: int, client: socket.socket) -> None:
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with self._socket_inside(family) as server:
                if server.connect_ex((address, port)) == 0:
                    return relay.join(client, server)
        return None

    def _socket_inside(self, family: int) -> socket.socket:
        import subprocess

        def run(argv: list[str], stdin: int) -> None:
            subprocess.run(argv, stdin=stdin, timeout=inside.SECONDS, check=False)

        with self._lock:
            if not self._spare[family]:
                enter = inside.entering(self._setup.nsenter, os.getpid(), self._setup.namespaces)
                namespaces, self._spare[family] = inside.make_sockets(
                    [*enter, sys.executable], [family] * SOCKETS_AT_ONCE, run
                )
                for fd in namespaces:
                    os.close(fd)
            return self._spare[family].pop()


def main() -> None:
    threading.stack_size(512 * 1024)
    Gate(Setup(*json.loads(sys.argv[1]))).run()
