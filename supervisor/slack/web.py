"""Slack's Web API. It repeats a call only when Slack says that it did not act on it."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import httpx2
import msgspec

from longwatch.parsers import wire

from ..config import SlackSettings
from ..errors import ConfigError
from ..secrets import read_secret
from .scheduler import Priority, Scheduler

Json = dict[str, Any]

TIMEOUT_SECONDS = 20
PAGE = 200
MAX_RETRY_AFTER_SECONDS = 3600
# After these, Slack says, a part of the call may have been done.
_UNCERTAIN = {"internal_error", "fatal_error", "service_unavailable", "request_timeout"}


class RefusedError(Exception):
    """Slack did not do it, and would not if asked again."""

    def __init__(self, method: str, answer: Json) -> None:
        self.code = str(answer.get("error"))
        needed = f" (the app needs the scope {answer['needed']})" if "needed" in answer else ""
        super().__init__(f"{method}: {self.code}{needed}")


class OutageError(Exception):
    """Slack cannot be reached, and whether it did it is unknown."""


class NoSpareError(Exception):
    """The call was optional, and the rate limit has no room for it now."""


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
        while True:
            if priority is None and not self.has_spare(method, channel):
                raise NoSpareError
            await self._scheduler.wait(method, channel, priority or Priority.NEEDED)
            try:
                response = await self.http.post(
                    self._api.join(method), data=form, headers=_bearer(token)
                )
                if response.status_code == 429:
                    self._scheduler.hold(method, channel, _retry_after(response))
                    continue
            except httpx2.HTTPError as error:
                raise OutageError(f"{method}: {type(error).__name__}") from None
            if (answer := wire.decode(response.content)) is None:
                raise OutageError(f"{method}: an answer that is not JSON ({response.status_code})")
            if answer.get("error") == "ratelimited":
                self._scheduler.hold(method, channel, _retry_after(response))
            elif response.status_code >= 500 or answer.get("error") in _UNCERTAIN:
                raise OutageError(f"{method}: {answer.get('error', response.status_code)}")
            elif not answer.get("ok"):
                raise RefusedError(method, answer)
            else:
                if method == "auth.test" and "x-oauth-scopes" in response.headers:
                    self.scopes = set(
                        response.headers["x-oauth-scopes"].replace(" ", "").split(",")
                    )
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


@contextlib.asynccontextmanager
async def open_web(settings: SlackSettings) -> AsyncIterator[Web]:
    tokens = read_tokens(settings)
    async with httpx2.AsyncClient(timeout=TIMEOUT_SECONDS, follow_redirects=False) as http:
        yield Web(http, settings.api_url, tokens)


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _retry_after(response: httpx2.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(max(1, int(seconds)), MAX_RETRY_AFTER_SECONDS) if seconds.isdecimal() else 30
