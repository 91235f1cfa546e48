"""Our side of a session's gate: starting it, giving it rules, and reading its log. It blocks."""

import contextlib
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from longwatch.store import disk
from longwatch.store.catalog import ProcessId

from ...config.locations import socket_path
from ...errors import CannotStartError
from ...gate import hosts, inside
from ...gate.keeper import MAX_LOG_BYTES, REFUSED, Rules, explain
from ...gate.main import MAX_MESSAGE_BYTES, PROXY, Setup
from .. import tree
from ..launch import SHELL, Launch
from . import programs
from .walls import Folder, Walls

# No other address of the loopback is taken from the session's own servers.
PROXY_ADDRESS = ("127.0.0.253", 3128)
MAX_REFUSALS_TOLD = 5
SOCKETS_AHEAD = 4
LATE_ORDER_SECONDS = 2.0
_MISSING_PATH = re.compile(r"(?m)(?<![\w.])/\S{1,500}: (not found|No such file or directory)")
_START = "import sys; sys.path += sys.argv[2:]; from gate.main import main; main()"
_DETACH = '"$@" </dev/null >/dev/null 2>&1 & echo $!'  # It is nobody's child, and so no zombie.


class Entrance(NamedTuple):
    command: list[str]  # What follows this runs in the session's network.
    lease: int  # The gate lives for as long as any process has this descriptor.
    gate: ProcessId | None


class Want(NamedTuple):
    """A line of the gate's log."""

    at_ns: int
    kind: str
    target: str
    name: str  # If there is one, it was allowed, and the target is its private address.


class _Namespace:
    """A new network with a few sockets in it. Dropping this closes them."""

    def __init__(self) -> None:
        apart = [programs.find("bwrap"), "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
        self.fds, self.sockets = _make_sockets(apart, [socket.AF_INET] * SOCKETS_AHEAD)
        weakref.finalize(self, _close, self.fds, self.sockets)


Ahead = Future[_Namespace] | None


def begin(folder: Folder) -> Ahead:
    """Making a network takes as long as planning the walls, so the two can go side by side."""
    with _control_socket() as line:
        if _ask_on(line, folder, do="describe"):
            return None
    maker = ThreadPoolExecutor(1)
    made = maker.submit(_Namespace)
    maker.shutdown(wait=False)
    return made


@contextlib.contextmanager
def entered(walls: Walls, rules: Rules, ahead: Ahead = None) -> Iterator[Entrance]:
    folder, nsenter = Folder(walls.folder), programs.find("nsenter")
    local = (hosts.entry(text) for text in (*rules.services, *rules.allowed))
    wanted = {PROXY: PROXY_ADDRESS} | _addresses([each for each in local if each.is_local])
    with contextlib.ExitStack() as stack:
        with FileLock(folder.gate_lock):
            line = stack.enter_context(_control_socket())
            if gate := _described(line, folder):
                pid, namespaces, spare = gate["pid"], gate["namespaces"], []
            else:
                fresh = ahead.result() if ahead else _Namespace()
                line = stack.enter_context(_control_socket())
                namespaces, spare = fresh.fds, fresh.sockets
                pid = _start_gate(walls, nsenter, namespaces, line)
            command = inside.entering(nsenter, pid, namespaces)
            new = {
                name: at for name, at in wanted.items() if not gate or name not in gate["listeners"]
            }
            listeners = [stack.enter_context(each) for each in _listeners(command, new, spare)]
            watched, lease = os.pipe()
            stack.callback(os.close, lease)
            order = {"do": "admit", "rules": rules._asdict(), "wanted": [*wanted], "new": [*new]}
            try:
                fds = [watched, *(listener.fileno() for listener in listeners)]
                socket.send_fds(line, [json.dumps(order).encode()], fds)
            finally:
                os.close(watched)
            if gate:  # Its new rules must hold before the process starts.
                _ask_on(line, None, do="describe")
        yield Entrance(command, lease, tree.identify(pid))


def _described(line: socket.socket, folder: Folder) -> Any:
    """A gate with no proxy yet may be about to read the order of a daemon that was killed."""
    gate, deadline = _ask_on(line, folder, do="describe"), time.monotonic() + LATE_ORDER_SECONDS
    while gate and PROXY not in gate["listeners"] and time.monotonic() < deadline:
        time.sleep(0.02)
        gate = _ask_on(line, None, do="describe")
    return gate


def open_port(folder: Folder, port: int) -> str | None:
    """A URL on this host that leads to the port. It is None if the session has no process."""
    with _control_socket() as line:
        url: str | None = _ask_on(line, folder, do="open", port=port)
        return url


def send_verdict(folder: Folder, target: str, allows: bool) -> None:
    with _control_socket() as line, contextlib.suppress(OSError), _short(folder.gate_socket) as at:
        line.connect(at)
        line.send(json.dumps({"do": "decide", "target": target, "allows": allows}).encode())


def wants(folder: Folder, since_ns: int) -> list[Want]:
    with contextlib.suppress(OSError), folder.host_log.open(errors="replace") as log:
        rows = (line.split(" ") for line in log.read(2 * MAX_LOG_BYTES).split("\n")[:-1])
        found = (Want(int(r[0]), *r[1:]) for r in rows if len(r) == 4 and r[0].isdecimal())
        return [want for want in found if want.at_ns >= since_ns]
    return []


def refusals_since(folder: Folder, session_id: str, since_ns: int) -> list[str]:
    """Sentences for the end of a command's output."""
    refused = (want for want in wants(folder, since_ns) if want.kind == REFUSED)
    sentences = dict.fromkeys(explain(want.target, want.name, session_id) for want in refused)
    return [*sentences][:MAX_REFUSALS_TOLD]


def hints(folder: Folder, session_id: str, since_ns: int, output: str) -> list[str]:
    """What the walls may have to do with a command's failure."""
    unseen = (
        "The session is confined, so most of your files are not there. A person can show it one "
        f"with `longwatch set {session_id} --allow-read PATH`."
    )
    return refusals_since(folder, session_id, since_ns) + [unseen] * bool(
        _MISSING_PATH.search(output)
    )


def _addresses(services: Sequence[hosts.Target]) -> dict[str, tuple[str, int]]:
    """A local service has the same address inside, so no URL and no certificate has to change."""
    by_address = {
        ("127.0.0.1" if each.host == "localhost" else each.host, each.port): str(each)
        for each in services
    }
    return {name: address for address, name in by_address.items()}


def _listeners(
    enter: list[str], addresses: dict[str, tuple[str, int]], spare: list[socket.socket]
) -> Iterator[socket.socket]:
    families = [
        socket.AF_INET6 if ":" in host else socket.AF_INET for host, _ in addresses.values()
    ]
    if families != [each.family for each in spare[: len(families)]]:
        namespaces, spare = _make_sockets(enter, families)
        _close(namespaces, [])
    for listener, (name, address) in zip(spare, addresses.items(), strict=False):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError as error:
            cause = f"cannot lead {name} into the session: {error.strerror}"
            raise CannotStartError(f"{cause}; end what listens on that port inside it") from None
        listener.listen(socket.SOMAXCONN)
        yield listener


def _make_sockets(
    enter: list[str], families: Sequence[int]
) -> tuple[list[int], list[socket.socket]]:
    def run(argv: list[str], stdin: int) -> None:
        with Launch(argv, _environment(), "/").spawn(
            stdin, subprocess.PIPE, subprocess.PIPE
        ) as process:
            said = process.communicate()[1].decode(errors="replace")
        if process.returncode:
            raise programs.failure(said)

    return inside.make_sockets([*enter, sys.executable], families, run)


def _close(fds: list[int], sockets: list[socket.socket]) -> None:
    for fd in fds:
        os.close(fd)
    for each in sockets:
        each.close()


def _start_gate(walls: Walls, nsenter: str, namespaces: list[int], line: socket.socket) -> int:
    """Its sockets listen already, so nothing has to wait for it. `line` is its first lease."""
    folder = Folder(walls.folder)
    folder.host_log.touch(disk.FILE_MODE)
    with _control_socket() as control, socket.socket(socket.AF_UNIX) as api:
        for listener, path in ((control, folder.gate_socket), (api, folder.api_socket)):
            path.unlink(missing_ok=True)
            with _short(path) as address:
                listener.bind(address)
            listener.setblocking(True)
            listener.listen(socket.SOMAXCONN)
        with _short(folder.gate_socket) as address:
            line.connect(address)
        daemon, log = str(socket_path(Path(walls.state_dir))), str(folder.host_log)
        fds = control.fileno(), api.fileno()
        setup = json.dumps(Setup(walls.session, daemon, log, nsenter, namespaces, *fds))
        h11 = importlib.util.find_spec("h11")
        assert h11 and h11.origin
        places = str(Path(__file__).parents[2]), str(Path(h11.origin).parents[1])
        argv = [SHELL, "-c", _DETACH, "gate", sys.executable, "-IS", "-c", _START, setup, *places]
        launch = Launch(argv, _environment(), "/", kept=(*namespaces, *fds))
        with launch.spawn(subprocess.DEVNULL, subprocess.PIPE, subprocess.DEVNULL) as starter:
            assert starter.stdout
            return int(starter.stdout.readline())


def _ask_on(line: socket.socket, folder: Folder | None, **order: object) -> Any:
    """It is None if there is no gate, or if that was just leaving."""
    with contextlib.suppress(FileNotFoundError, ConnectionError):
        if folder:
            with _short(folder.gate_socket) as address:
                line.connect(address)
        line.send(json.dumps(order).encode())
        return json.loads(line.recv(MAX_MESSAGE_BYTES) or "null")
    return None


def _control_socket() -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.settimeout(inside.SECONDS)
    return line


@contextlib.contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address has at most 107 bytes, which a session's directory may exceed."""
    fd = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{fd}/{path.name}"
    finally:
        os.close(fd)


def _environment() -> dict[str, str]:
    needed = ("HOME", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
    return {name: os.environ[name] for name in needed if name in os.environ}
