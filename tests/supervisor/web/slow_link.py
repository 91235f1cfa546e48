"""A proxy on loopback that delays and throttles every byte, those of streams and uploads too."""

import contextlib
import queue
import socket
import threading
import time

PACKET_BYTES = 4096


class SlowLink:
    """It begins as a poor mobile link. A test may set `delay` and `rate` at any time."""

    def __init__(self, address):
        self.delay = 0.15  # This is in seconds, each way.
        self.rate = 200_000  # This is in bytes a second, each way, for all connections together.
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listening = socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self._listening.getsockname()[1]}"
        self._sockets = [self._listening]
        self._wires = {"up": threading.Lock(), "down": threading.Lock()}
        self._flowing = threading.Event()
        self._flowing.set()
        in_background(self._accept)

    @contextlib.contextmanager
    def stalled(self):
        """Nothing arrives meanwhile, and no connection is closed, as in a tunnel."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self):
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                in_background(self._connect, self._listening.accept()[0])

    def _connect(self, browser):
        try:
            daemon = socket.create_connection(self._target)
        except OSError:
            return browser.close()
        self._sockets += [browser, daemon]
        # A small buffer keeps an upload's progress close to what has really arrived.
        browser.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * PACKET_BYTES)
        for source, sink, way in ((browser, daemon, "up"), (daemon, browser, "down")):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            under_way = queue.SimpleQueue()
            in_background(self._take, source, under_way, self._wires[way])
            in_background(self._hand_over, under_way, source, sink)

    def _take(self, source, under_way, wire):
        with contextlib.suppress(OSError):
            while packet := source.recv(PACKET_BYTES):
                with wire:
                    self._flowing.wait()
                    time.sleep(len(packet) / self.rate)
                under_way.put((time.monotonic() + self.delay, packet))
        under_way.put(None)

    def _hand_over(self, under_way, source, sink):
        with contextlib.suppress(OSError):
            for due, packet in iter(under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self._flowing.wait()
                sink.sendall(packet)
        for each in (source, sink):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
