"""Talks to the daemon over its unix socket."""

import contextlib
import copy
import http.client
import json
import select
import socket
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode

from ..errors import BadRequestError, LongwatchError
from ..locations import ConfigFile, read_config_file, socket_path
from .naming import Caution, choose_session
from .terminal import note

Json = dict[str, Any]

TIMEOUT_SECONDS = 120  # a stream that is alive says so every 15
SLOW_SECONDS = 1.5
SLOW_ANSWER = "asking what the agents offer; the first time, that can take a minute"
FIRST_MATCHES = 6
STALE_CONFIG = "the config has changed since the daemon read it; `longwatch restart` loads it"


class ApiError(LongwatchError):
    """The daemon said no."""

    def __init__(self, status: int, problem: Json) -> None:
        super().__init__(problem.get("detail") or f"the daemon answered {status}")
        self.status, self.code = status, problem.get("code", "error")


class DisconnectedError(LongwatchError):
    """Whether the daemon got the request is unknown."""


class NotRunningError(DisconnectedError):
    pass


class _Connection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost", blocksize=256 * 1024)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(str(self._path))
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NotRunningError(
                f"no daemon is running on {self._path.parent}; "
                "`longwatch ask` or `longwatch serve` starts one"
            ) from None
        except PermissionError:
            raise LongwatchError(f"{self._path} belongs to another user") from None
        self.sock.settimeout(TIMEOUT_SECONDS)


class Client:
    def __init__(self, config_name: str | None) -> None:
        self.config_name = config_name
        self.exact = False  # With --exact, no name is short for another.
        self._is_patient = self._explains_delay = False

    def patient(self, *, is_quiet: bool = False) -> "Client":
        """For a request that may make the daemon start CLIs and ask them.

        The config decides how long that may take, so it waits for as long as the daemon is alive.
        """
        patient = copy.copy(self)
        patient._is_patient, patient._explains_delay = True, not is_quiet and sys.stderr.isatty()
        return patient

    @cached_property
    def config_file(self) -> ConfigFile:
        return read_config_file(self.config_name)

    @cached_property
    def socket(self) -> Path:
        return socket_path(self.config_file.state_dir)

    def is_running(self) -> bool:
        with contextlib.closing(_Connection(self.socket)) as connection:
            try:
                connection.connect()
            except (NotRunningError, OSError):
                return False
        return True

    def has_stale_config(self, ready: Json) -> bool:
        """Whether the config file differs from what the daemon read. `ready` is its answer."""
        return ready.get("config_digest") not in (None, self.config_file.digest)

    def get(self, path: str, **query: object) -> Json:
        return self.call("GET", path, None, **query)

    def post(self, path: str, **fields: object) -> Json:
        return self._send("POST", path, fields)

    def patch(self, path: str, **fields: object) -> Json:
        return self._send("PATCH", path, fields)

    def _send(self, method: str, path: str, fields: Json) -> Json:
        body = {name: value for name, value in fields.items() if value is not None}
        try:
            return self.call(method, path, json.dumps(body, ensure_ascii=False).encode())
        except UnicodeEncodeError:
            raise BadRequestError("an argument is not valid UTF-8") from None

    def call(
        self, method: str, path: str, body: bytes | IO[bytes] | None = None, **query: object
    ) -> Json:
        with self._request(method, path, body, query) as response:
            answer: Json = json.loads(response.read() or "{}")
            return answer

    def pages(
        self, path: str, key: str, after: str | None = None, **query: object
    ) -> Iterator[Json]:
        while True:
            page = self.get(path, after=after, **query)
            yield from page[key]
            if not (after := page["next"]):
                return

    def events(self, session: str, after: str) -> Iterator[tuple[str, Json]]:
        """Each event with its id, until the stream ends. The first is empty: we are connected."""
        with self._request(
            "GET", session_path(session, "events"), None, {"after": after}
        ) as stream:
            yield after, {}
            for line in stream:
                if line.startswith(b"id: "):
                    after = line[4:].decode().strip()
                elif line.startswith(b"data: ") and line.endswith(b"\n"):
                    yield after, json.loads(line[6:])

    def session_ids(self, prefix: str, limit: int) -> list[str]:
        page = self.get("/v1/sessions", prefix=prefix, limit=limit)
        return [session["id"] for session in page["sessions"]]

    def caution(self, usual: Caution) -> Caution:
        return Caution.EXACT if self.exact else usual

    def resolve(self, prefix: str, caution: Caution = Caution.LOOKING) -> str:
        # A whole id sorts before all that start with it, so the first few usually settle it.
        matches = self.session_ids(prefix, FIRST_MATCHES)
        if prefix and len(matches) == FIRST_MATCHES and prefix not in matches:
            every = self.pages("/v1/sessions", "sessions", prefix=prefix, limit=1000)
            matches = [session["id"] for session in every]
        return choose_session(prefix, matches, self.caution(caution))

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: bytes | IO[bytes] | None, query: Json
    ) -> Iterator[http.client.HTTPResponse]:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{path}?{urlencode(given, errors='replace')}" if given else path
        with contextlib.closing(_Connection(self.socket)) as connection:
            try:
                connection.connect()
                # A daemon that refuses a large body does so before it has read it all.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, target, body)
                if self._is_patient:
                    self._await_answer(connection)
                with connection.getresponse() as response:
                    if response.status >= 400:
                        raise ApiError(response.status, json.loads(response.read() or "{}"))
                    yield response
            except (OSError, http.client.HTTPException) as error:
                raise DisconnectedError(f"lost the connection to the daemon: {error}") from None

    def _await_answer(self, connection: _Connection) -> None:
        if not select.select([connection.sock], [], [], SLOW_SECONDS)[0] and self._explains_delay:
            note(SLOW_ANSWER)
        while not select.select([connection.sock], [], [], TIMEOUT_SECONDS)[0]:
            Client(self.config_name).get("/v1/ready")


def session_path(session: str, *parts: str) -> str:
    return "/v1/sessions/" + "/".join(
        quote(part, "", errors="replace") for part in (session, *parts)
    )
