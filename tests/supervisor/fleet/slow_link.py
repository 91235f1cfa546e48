"""A way to a server on loopback that carries only so many bits a second, in each direction."""

import contextlib
import socket
import threading
import time

PACKET_BYTES = 1400


class SlowLink:
    def __init__(self, server, bits_per_second):
        host, port = server.split(":")
        self._server, self.bits_per_second = (host, int(port)), bits_per_second
        self._listening, self._sockets = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self._listening.getsockname()[1]}"
        self.connections, self.carried = 0, {"up": 0, "down": 0}
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listening)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listening.accept()
                far = socket.create_connection(self._server)
                self.connections += 1
                self._sockets += [near, far]
                for way in ((near, far, "up"), (far, near, "down")):
                    way[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, way):
        free_at = 0
        with contextlib.suppress(OSError):
            while data := source.recv(PACKET_BYTES):
                # A little credit makes up for sleeps that last too long.
                free_at = (
                    max(free_at, time.monotonic() - 0.02) + 8 * len(data) / self.bits_per_second
                )
                time.sleep(max(0, free_at - time.monotonic()))
                sink.sendall(data)
                self.carried[way] += len(data)
            sink.shutdown(socket.SHUT_RDWR)
