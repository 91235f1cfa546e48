"""Makes sockets inside a network namespace. A socket stays there, whoever then holds it."""

import os
import socket
from collections.abc import Callable, Sequence

SECONDS = 20
# It starts before every agent, so it imports only what is built in.
_PROGRAM = """
import _socket as s, posix, sys
line = s.socket(fileno=0)
made = [s.socket(int(family)) for family in sys.argv[1:]]
fds = [posix.open("/proc/self/ns/" + kind, 0) for kind in ("user", "net")]
fds += [each.fileno() for each in made]
data = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
line.sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, data)])
"""


def entering(nsenter: str, pid: int, namespaces: Sequence[int]) -> list[str]:
    """The start of a command that runs in the namespaces which that process holds open."""
    user, net = (f"/proc/{pid}/fd/{fd}" for fd in namespaces)
    return [nsenter, f"--user={user}", f"--net={net}", "--preserve-credentials"]


def make_sockets(
    python: Sequence[str], families: Sequence[int], run: Callable[[list[str], int], object]
) -> tuple[list[int], list[socket.socket]]:
    """The descriptors of the two namespaces in which `python` runs, and a socket of each family.

    `run` is given a command and its stdin, and returns when that has ended.
    """
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            run([*python, "-IS", "-c", _PROGRAM, *(str(int(f)) for f in families)], theirs.fileno())
        ours.settimeout(SECONDS)
        _, fds, _, _ = socket.recv_fds(ours, 1, 2 + len(families))
    for fd in fds:
        os.set_inheritable(fd, False)
    if len(fds) != 2 + len(families):
        raise OSError("no socket could be made in the session's network")
    return fds[:2], [socket.socket(fileno=fd) for fd in fds[2:]]
