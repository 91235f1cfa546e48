"""A CONNECT proxy and a TLS front for the fake Slack, both on loopback."""

import contextlib
import select
import shlex
import socket
import ssl
import subprocess
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer


def make_certificate(directory):
    path, key = directory / "certificate.pem", directory / "key.pem"
    command = shlex.split("openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost")
    names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run(
        [*command, *names, "-out", path, "-keyout", key], check=True, capture_output=True
    )
    return path, key


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class TlsFront(Relay):
    def __init__(self, port, certificate, key):
        self._behind, self._context = port, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(certificate, key)
        super().__init__()

    def greet(self, client):
        return self._context.wrap_socket(client, server_side=True), self._behind


class Proxy(Relay):
    def __init__(self):
        self.hosts, self.blocked, self.logins = [], set(), set()
        super().__init__()

    def greet(self, client):
        with client.makefile("rb", buffering=0) as head:
            verb, target, _ = head.readline().decode().split()
            headers = dict(
                line.decode().strip().split(": ") for line in iter(head.readline, b"\r\n")
            )
        host, port = target.split(":")
        self.hosts.append(host)
        self.logins.add(headers.get("Proxy-Authorization"))
        if verb != "CONNECT" or host in self.blocked:
            client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            raise ConnectionRefusedError
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return client, int(port)


class Handler(BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError, ValueError):
            client, port = self.server.greet(self.request)
            with client, socket.create_connection(("127.0.0.1", port)) as server:
                other = {client: server, server: client}
                while True:
                    ready = select.select(other, (), ())[0][0]
                    if not (data := ready.recv(65536)):
                        return
                    other[ready].sendall(data)
