"""An HTTP server on loopback that keeps what is posted to it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.site import eventually


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`answer` is given each post, and returns its status. It may block."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.answer = lambda post: 200
        self.tried, self.taken = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def handle_error(self, request, address):
        pass  # The tests kill its clients on purpose.

    def notices(self, count=0, path="/"):
        """The JSON that was taken at this path, once there are at least `count`."""

        def found():
            return [post.json for post in self.taken if post.path == path]

        eventually(lambda: len(found()) >= count, f"{count} notices at {path}")
        return found()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.tried.append(post := Post(self.path, headers, body, time.time()))
        if (status := self.server.answer(post)) == 200:
            self.server.taken.append(post)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()
