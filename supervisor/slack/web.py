"""Slack's Web API. It repeats a call only when Slack says that it did not act on it."""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import httpx2
import msgspec
import trio
from httpx2.websockets import AsyncWebSocketSession

from longwatch.parsers import wire

from ..config.keys import SlackSettings
from ..config.secrets import read_secret
from ..errors import ConfigError
from .errors import NoSpareError, OutageError, Reach, refusal_of
from .rate_limits import Priority, Scheduler
from .records import when

Json = dict[str, Any]

TIMEOUT_SECONDS = 20
PAGE = 200
MAX_RETRY_AFTER_SECONDS = 3600
LONGEST_GUESSED_WAIT_SECONDS = 30  # when Slack limits a call and gives no Retry-After
UPLOAD_SECONDS = 120
UPLOAD_ATTEMPTS = 3
PING_SECONDS = 5
PONG_SECONDS = 15
MAX_FRAME_BYTES = 4 * 1024 * 1024
_RATE_LIMITED = ("ratelimited", "rate_limited")


class BadProxyError(ConfigError):
    """The environment names a proxy that cannot be used."""


class Tokens(NamedTuple):
    bot: str
    app: str


def read_tokens(settings: SlackSettings) -> Tokens:
    def read(kind: str, source: str, prefix: str) -> str:
        variable = f"SLACK_{kind.upper()}_TOKEN"
        token = read_secret(source) if source else os.environ.get(variable, "").strip()
        if not token:
            raise ConfigError(
                f"there is no {kind} token; set slack.{kind}_token_file or {variable}"
            )
        if prefix not in token[:10] or not (token.isascii() and token.isprintable()):
            raise ConfigError(f"the {kind} token must be one line that starts with {prefix}")
        return token

    return Tokens(
        read("bot", settings.bot_token_file, "xoxb-"), read("app", settings.app_token_file, "xapp-")
    )


class Web:
    def __init__(self, http: httpx2.AsyncClient, api_url: str, tokens: Tokens) -> None:
        self.http = http
        self.scopes: set[str] | None = None  # the bot token's, as Slack last listed them
        self._api = httpx2.URL(api_url.rstrip("/") + "/")
        self._tokens = tokens
        self._scheduler = Scheduler()

    def has_spare(self, method: str, channel: str) -> bool:
        return self._scheduler.has_spare(method, channel)

    async def call(
        self, method: str, priority: Priority | None = Priority.NEEDED, /, **arguments: object
    ) -> Json:
        """With no priority, the call is optional: it goes at once, or raises `NoSpareError`."""
        channel = str(arguments.get("channel", ""))
        token = self._tokens.app if method == "apps.connections.open" else self._tokens.bot
        form = {
            name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for name, value in arguments.items()
            if value is not None
        }
        guessed_wait = 1
        while True:
            if priority is None and not self.has_spare(method, channel):
                raise NoSpareError
            await self._scheduler.wait(method, channel, priority or Priority.NEEDED)
            try:
                response = await self.http.post(
                    self._api.join(method), data=form, headers=_bearer(token)
                )
            except httpx2.HTTPError as error:
                raise OutageError(f"{method}: {type(error).__name__}") from None
            answer = wire.decode(response.content)
            if response.status_code != 429 and (answer or {}).get("error") not in _RATE_LIMITED:
                return self._accept(method, response, answer)
            self._scheduler.hold(method, channel, _retry_after(response) or guessed_wait)
            guessed_wait = min(2 * guessed_wait, LONGEST_GUESSED_WAIT_SECONDS)

    def _accept(self, method: str, response: httpx2.Response, answer: Json | None) -> Json:
        status = response.status_code
        if answer is None or not (answer.get("ok") or answer.get("error")):
            raise OutageError(f"{method}: an answer that is not Slack's ({status})")
        if status >= 500:
            raise OutageError(f"{method}: {answer.get('error', status)}")
        if not answer.get("ok"):
            refusal = refusal_of(method, answer)
            raise OutageError(str(refusal)) if refusal.reach is Reach.PASSING else refusal
        if method == "auth.test" and "x-oauth-scopes" in response.headers:
            self.scopes = set(response.headers["x-oauth-scopes"].replace(" ", "").split(","))
        return answer

    async def pages(
        self, method: str, key: str, priority: Priority, /, **arguments: object
    ) -> AsyncIterator[list[Json]]:
        cursor = None
        while True:
            page = await self.call(method, priority, limit=PAGE, cursor=cursor, **arguments)
            yield page.get(key, [])
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return

    async def every(
        self, method: str, key: str, priority: Priority, /, **arguments: object
    ) -> list[Json]:
        return [
            item async for page in self.pages(method, key, priority, **arguments) for item in page
        ]

    async def replies(
        self, channel: str, ts: str, priority: Priority = Priority.NEEDED, **arguments: object
    ) -> list[Json]:
        """A thread's messages, oldest first, with the metadata that our posts carry."""
        arguments |= {"channel": channel, "ts": ts, "include_all_metadata": True}
        found = await self.every("conversations.replies", "messages", priority, **arguments)
        return sorted(found, key=lambda message: when(message["ts"]))

    def may_have_token(self, address: str) -> bool:
        with contextlib.suppress(httpx2.InvalidURL):
            url, api = httpx2.URL(address), self._api
            is_slacks = url.scheme == "https" and f".{url.host}".endswith(".slack.com")
            return is_slacks or (url.scheme, url.host, url.port) == (api.scheme, api.host, api.port)
        return False

    def download(self, address: str) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        """Redirects are not followed, so the token goes to this one host."""
        assert self.may_have_token(address)
        return self.http.stream("GET", address, headers=_bearer(self._tokens.bot))

    async def upload(self, name: str, data: bytes) -> str:
        """Returns the file's id. Nobody sees a file until it is shared, so a repeat is safe."""
        problem = ""
        for attempt in range(UPLOAD_ATTEMPTS):
            await trio.sleep(attempt)
            ticket = await self.call("files.getUploadURLExternal", filename=name, length=len(data))
            try:
                sent = await self.http.post(
                    ticket["upload_url"], content=data, timeout=UPLOAD_SECONDS
                )
                sent.raise_for_status()
                return str(ticket["file_id"])
            except httpx2.HTTPError as error:
                problem = type(error).__name__
        # Files go to a host of their own, which a firewall may block for good.
        raise refusal_of("the upload", {"error": problem})

    def socket(self, url: str) -> contextlib.AbstractAsyncContextManager[AsyncWebSocketSession]:
        return self.http.websocket(
            re.sub(r"\Aws", "http", url),  # HTTPS_PROXY is applied to "https", and not to "wss"
            max_message_size_bytes=MAX_FRAME_BYTES,
            keepalive_ping_interval_seconds=PING_SECONDS,
            keepalive_ping_timeout_seconds=PONG_SECONDS,
        )


@contextlib.asynccontextmanager
async def open_web(settings: SlackSettings) -> AsyncIterator[Web]:
    tokens = read_tokens(settings)
    try:
        http = httpx2.AsyncClient(timeout=TIMEOUT_SECONDS, follow_redirects=False)
    except (ValueError, ImportError, httpx2.InvalidURL):  # its text may hold the proxy's password
        raise BadProxyError(
            "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used; "
            "expected an address like http://host:port"
        ) from None
    async with http:
        yield Web(http, settings.api_url, tokens)


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _retry_after(response: httpx2.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(max(1, int(seconds)), MAX_RETRY_AFTER_SECONDS) if seconds.isdecimal() else 0
