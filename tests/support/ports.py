"""Ports for servers that cannot choose their own, or that must get the same one again."""

import collections
import contextlib
import itertools
import os
import socket

# The system hands out none of these, so no other test's server or client is given one by chance.
FIRST, END = 20000, 32000
MAX_CLAIMS = 50

_numbers = itertools.count(os.getpid() * MAX_CLAIMS)
_claims = collections.deque()


def free_port():
    """Until its server binds it, a UDP socket of that number keeps the other workers away."""
    for number in itertools.islice(_numbers, END - FIRST):
        address = "127.0.0.1", FIRST + number % (END - FIRST)
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            claim = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            claim.bind(address)
            socket.create_server(address).close()
            on_failure.pop_all()
            _claims.append(claim)
            if len(_claims) > MAX_CLAIMS:
                _claims.popleft().close()
            return address[1]
    raise AssertionError("no port is free")


def free_address():
    return f"127.0.0.1:{free_port()}"
