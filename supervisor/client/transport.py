"""Talks to the daemon over its unix socket."""

import contextlib
import copy
import errno
import json
import math
import os
import re
import select
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from socket import AF_UNIX
from socket import socket as Socket
from typing import IO, TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

from ..config.api_level import API_LEVEL
from ..config.locations import UNUSABLE, ConfigFile, read_config_file, socket_path
from ..errors import BadRequestError, LongwatchError
from . import own_run

if TYPE_CHECKING:  # It is a fifth of the time of `--help`, so a request imports it.
    from http.client import HTTPMessage, HTTPResponse

Json = dict[str, Any]

TIMEOUT_SECONDS = 120  # a stream that is alive says so every 15
SLOW_SECONDS = 1.5
BLOCK_BYTES = 256 * 1024
STALE_CONFIG = "the config has changed since the daemon read it; `longwatch restart` loads it"
AGENT_STARTS_NONE = (
    "an agent's own process (LONGWATCH_RUN is set) does not start one, since every session would "
    "get its environment; a person can, with `longwatch start`"
)
BROKEN_CONFIG = (
    "the config cannot be used, so its projects are as before; `longwatch status` says why"
)
OUTDATED = "the running daemon is older than this command; run `longwatch restart`"
_ACROSS_LEVELS = ("/v1/ready", "/v1/restart", "/v1/shutdown")
_ON_ANOTHER_HOST = re.compile(r"/v1/hosts/|/v1/sessions/[^/]*%3A")


class ApiError(LongwatchError):
    """The daemon said no."""

    def __init__(self, status: int, problem: Json) -> None:
        super().__init__(problem.get("detail") or f"the daemon answered {status}")
        self.status, self.code = status, problem.get("code", "error")


class DisconnectedError(LongwatchError):
    """Whether the daemon got the request is unknown."""


class NotRunningError(DisconnectedError):
    """No daemon listens on the socket."""


class OutdatedDaemonError(LongwatchError):
    code = "outdated_daemon"


class TimedOutError(LongwatchError):
    """The time that the caller allowed has passed."""

    code = "timeout"


class Transport:
    """Owns the way to one daemon, and how long a caller will wait for it. It retries nothing."""

    source = "python"  # Messages and decisions are stored with this.

    def __init__(self, config_name: str | None) -> None:
        self.config_name = config_name
        self.starts_daemon = self.checks_level = True
        self.deadline = math.inf  # This is on the monotonic clock.
        # No daemon that we start gets these variables of a session. Copies share the set.
        self.withheld: set[str] = set()
        self.headers: dict[str, str] = {}
        self.has_started_daemon = False
        self.has_reached_a_host = False  # From then on, a cut in the fleet is waited out.
        self._ready: Json = {}  # This is what the daemon last said of itself. Copies share it.
        self._is_patient = self._explains_delay = False

    def tell(self, text: str) -> None:
        """Progress, for a person. A library has nobody to tell."""

    def explain_slow_answer(self) -> None:
        """A patient request is taking long."""

    def patient(self, *, is_quiet: bool = False) -> Self:
        """For a request that may make the daemon start CLIs and ask them.

        The config decides how long that may take, so it waits for as long as the daemon is alive.
        """
        patient = copy.copy(self)
        patient._is_patient, patient._explains_delay = True, not is_quiet
        return patient

    def within(self, seconds: float | None) -> Self:
        """A copy with a new deadline, after which all that uses it raises `TimedOutError`."""
        limited = copy.copy(self)
        limited.deadline = math.inf if seconds is None else time.monotonic() + seconds
        return limited

    def time_left(self, at_most: float) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimedOutError("the time limit has passed")
        return min(left, at_most)

    @cached_property
    def config_file(self) -> ConfigFile:
        return read_config_file(self.config_name)

    @cached_property
    def socket(self) -> Path:
        return socket_path(self.config_file.state_dir)

    @property
    def is_an_agents(self) -> bool:
        """Whether this process descends from an agent or a check of this very daemon."""
        return own_run.belongs_to(self.config_file.state_dir)

    def is_running(self) -> bool:
        try:
            self._connect().close()
        except (NotRunningError, OSError):
            return False
        return True

    @property
    def has_crashed(self) -> bool:
        """A shutdown removes the socket, and a crash leaves it."""
        return not self.is_running() and self.socket.exists()

    def has_stale_config(self, ready: Json) -> bool:
        """Whether the config file differs from what the daemon read. `ready` is its answer."""
        if os.environ.get("LONGWATCH_CONFINED"):  # It has only a stand-in for the file.
            return False
        return bool(ready.get("config_digest") != self.config_file.digest)

    def config_warning(self, ready: Json) -> str:
        if not self.has_stale_config(ready):
            return ""
        return BROKEN_CONFIG if ready.get("config_digest") == UNUSABLE else STALE_CONFIG

    def get(self, path: str, /, **query: object) -> Json:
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
        self, method: str, path: str, body: bytes | IO[bytes] | None = None, /, **query: object
    ) -> Json:
        with self._request(method, path, body, query) as (response, _):
            answer: Json = json.loads(response.read() or "{}")
            if path == "/v1/ready":
                self._ready.update(answer)
            return answer

    def download(self, path: str, into: IO[bytes], /, **query: object) -> "HTTPMessage":
        """Writes the answer's body to a file, and returns its headers."""
        with self._request("GET", path, None, query) as (response, _):
            while piece := response.read(BLOCK_BYTES):
                into.write(piece)
            if response.length:  # A read of a given size does not notice that the body was cut.
                raise ConnectionError(f"{response.length:,} bytes of the answer did not arrive")
            return response.headers

    def pages(
        self, path: str, key: str, after: str | None = None, **query: object
    ) -> Iterator[Json]:
        while True:
            page = self.get(path, after=after, **query)
            yield from page[key]
            if not (after := page["next"]):
                return

    def events(self, path: str, after: str | None) -> Iterator[tuple[str | None, Json]]:
        """Each event with its id, until the stream ends. The first is empty: we are connected."""
        with self._request("GET", path, None, {"after": after}) as (stream, line_to_daemon):
            yield after, {}
            while True:
                seconds = self.time_left(TIMEOUT_SECONDS)
                if self.deadline < math.inf and not stream.isclosed():
                    line_to_daemon.settimeout(seconds)
                if not (line := stream.readline()):
                    return
                if line.startswith(b"id: "):
                    after = line[4:].decode().strip()
                elif line.startswith(b"data: ") and line.endswith(b"\n"):
                    yield after, json.loads(line[6:])

    def not_running(self) -> NotRunningError:
        advice = "`longwatch start` starts one"
        advice = AGENT_STARTS_NONE if self.is_an_agents else advice
        return NotRunningError(f"no daemon is running on {self.socket.parent}; {advice}")

    def _connect(self) -> Socket:
        with contextlib.ExitStack() as on_failure:
            line = on_failure.enter_context(Socket(AF_UNIX))
            while True:
                line.settimeout(self.time_left(TIMEOUT_SECONDS))
                try:
                    line.connect(str(self.socket))
                except BlockingIOError:  # The daemon has more callers than it can accept at once.
                    time.sleep(0.01)
                except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
                    raise self.not_running() from None
                except PermissionError as error:
                    if error.errno == errno.EACCES:
                        raise LongwatchError(f"{self.socket} belongs to another user") from None
                    raise LongwatchError(
                        f"a sandbox, such as codex's, forbids this process to connect to "
                        f"{self.socket}; run the command outside it"
                    ) from None
                else:
                    on_failure.pop_all()
                    return line

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: bytes | IO[bytes] | None, query: Json
    ) -> Iterator[tuple["HTTPResponse", Socket]]:
        import http.client

        if self.checks_level and path not in _ACROSS_LEVELS:
            self._check_level()
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path
        connection = http.client.HTTPConnection("localhost", blocksize=BLOCK_BYTES)
        with contextlib.closing(connection):
            try:
                connection.sock = line = self._connect()
                # A daemon that refuses a large body does so before it has read it all.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, target, body, self.headers)
                if self._is_patient:
                    self._await_answer(line)
                line.settimeout(self.time_left(TIMEOUT_SECONDS))
                with connection.getresponse() as response:
                    if response.status >= 400:
                        raise ApiError(response.status, json.loads(response.read() or "{}"))
                    self.has_reached_a_host |= bool(_ON_ANOTHER_HOST.match(path))
                    yield response, line
            except (OSError, http.client.HTTPException) as error:
                self.time_left(0)  # The deadline may be what ended the wait.
                raise DisconnectedError(f"lost the connection to the daemon: {error}") from None

    def _check_level(self) -> None:
        """An older daemon might ignore a part of a request, so it is sent none."""
        if not self._ready:
            self.get("/v1/ready")
        if self._ready.get("api_level", 0) < API_LEVEL:
            self._ready.clear()  # It may have been restarted by the next request.
            raise OutdatedDaemonError(OUTDATED)

    def _await_answer(self, line: Socket) -> None:
        def is_answered_within(seconds: float) -> bool:
            return bool(poller.poll(1000 * self.time_left(seconds)))

        poller = select.poll()  # A program that uses the library may have too many files to select.
        poller.register(line, select.POLLIN)
        if not is_answered_within(SLOW_SECONDS) and self._explains_delay:
            self.explain_slow_answer()
        while not is_answered_within(TIMEOUT_SECONDS):
            impatient = copy.copy(self)
            impatient._is_patient = False
            impatient.get("/v1/ready")


def session_path(session: str, *parts: str) -> str:
    return "/v1/sessions/" + "/".join(
        quote(part, "", errors="replace") for part in (session, *parts)
    )


def host_path(host: str, route: str) -> str:
    """With no host, it is this one's route."""
    return f"/v1/hosts/{quote(host, '', errors='replace')}/{route}" if host else f"/v1/{route}"
