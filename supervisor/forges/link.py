"""HTTP to one forge with one token, within the rules that GitHub asks its clients to keep."""

import contextlib
import email.utils
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeVar, cast

import httpx2
import msgspec
import trio

from ..errors import ForgeError, ForgeRefusedError
from ..wording.text import one_line

REQUEST_SECONDS = 60
MAX_ANSWER_BYTES, MAX_LOG_BYTES = 32 * 2**20, 256 * 2**20
MAX_CACHED, MAX_PAGES = 4000, 100
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 60.0, 3600.0
# Times are in whole seconds, so a later change in the same second has the same one.
SETTLING = timedelta(seconds=2)

T = TypeVar("T")


class _Answer(NamedTuple):
    value: Any
    etag: str
    has_next: bool
    total: int


class _Problem(msgspec.Struct):
    message: str = ""
    errors: Any = None


class Link:
    """Owns the connection, the token, the answers that may still hold, and any rate limit."""

    def __init__(
        self, api: str, read_token: Callable[[], Awaitable[str]], seconds_between_writes: float
    ) -> None:
        self.token = ""
        self.poll_seconds = 0.0  # The forge has asked for this much time between polls.
        self.api, self._host = api, httpx2.URL(api).host
        self._read_token, self._write_seconds = read_token, seconds_between_writes
        self._turn, self._cache = trio.Lock(), OrderedDict[str, _Answer]()
        self._next_write = self._paused_until = -math.inf
        self._next_pause, self._ahead = FIRST_PAUSE_SECONDS, timedelta()
        try:
            self._http = httpx2.AsyncClient(timeout=REQUEST_SECONDS / 2, follow_redirects=True)
        except (ValueError, ImportError, httpx2.InvalidURL):  # Its text may have a password.
            raise ForgeError("the proxy in HTTPS_PROXY or HTTP_PROXY cannot be used") from None

    async def close(self) -> None:
        await self._http.aclose()

    def settled_before(self) -> datetime:
        """What has an earlier time than this can get no other change with that time."""
        return datetime.now(UTC) + self._ahead - SETTLING

    async def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return cast(T, (await self._get(path, kind, query)).value)

    async def pages(
        self,
        path: str,
        kind: type[T],
        items: Callable[[T], list[Any]],
        size: tuple[str, int],
        query: dict[str, str | int],
        most: int | None = None,
    ) -> list[Any]:
        """An unchanged page does not tell whether another has been added, so a full one goes on."""
        found: list[Any] = []
        for number in range(1, (most or MAX_PAGES) + 1):
            page = await self._get(path, kind, query | {size[0]: size[1], "page": number})
            found += (new := items(page.value))
            if not (new and (page.has_next or len(new) >= size[1] or page.total > len(found))):
                return found
        if not most:
            raise ForgeRefusedError(f"{path} has over {MAX_PAGES} pages, which is too many to read")
        return found

    async def send(self, method: str, path: str, kind: type[T], **body: object) -> T:
        async with self._request(method, self.api + path, json=body or None) as response:
            return self._decoded(await self._read(response) or b"null", kind)

    async def tail(self, address: str, size: int) -> str:
        """The end of a log. A redirect to another host does not take the token along."""
        end, seen = b"", 0
        async with self._request("GET", address) as response:
            async for piece in response.aiter_bytes():
                end, seen = (end + piece)[-size:], seen + len(piece)
                if seen > MAX_LOG_BYTES:
                    raise ForgeRefusedError("the log is too long to read")
        return end.decode(errors="replace")

    async def _get(self, path: str, kind: type[Any], query: dict[str, str | int]) -> _Answer:
        known = self._cache.get(key := f"{path} {query}")
        condition = {"If-None-Match": known.etag} if known else {}
        async with self._request("GET", self.api + path, condition, params=query) as response:
            if not (known and response.status_code == 304):
                value, headers = self._decoded(await self._read(response), kind), response.headers
                total = int(_number(headers.get("x-total-count")))
                known = _Answer(value, headers.get("etag", ""), "next" in response.links, total)
        self._cache.pop(key, None)
        if known.etag:
            self._cache[key] = known
        if len(self._cache) > MAX_CACHED:
            self._cache.popitem(last=False)
        return known

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, address: str, headers: dict[str, str] | None = None, **options: Any
    ) -> AsyncIterator[httpx2.Response]:
        async with self._turn:
            self._refuse_if_paused()
            self.token = self.token or await self._read_token()
            ours = {"Authorization": f"token {self.token}", "User-Agent": "longwatch"}
            ours |= {"Accept": "application/json", **(headers or {})}
            await trio.sleep_until(self._next_write if method != "GET" else 0)
            try:
                with trio.fail_after(REQUEST_SECONDS):
                    async with self._http.stream(
                        method, address, headers=ours, **options
                    ) as response:
                        await self._judge(response, method)
                        yield response
            except (httpx2.HTTPError, httpx2.InvalidURL, trio.TooSlowError) as error:
                cause = str(error).replace(self.token, "…") or type(error).__name__
                raise ForgeError(f"cannot reach {self._host}: {one_line(cause)}") from None
            finally:
                if method != "GET":
                    self._next_write = trio.current_time() + self._write_seconds

    async def _judge(self, response: httpx2.Response, method: str) -> None:
        headers, status = response.headers, response.status_code
        with contextlib.suppress(ValueError, TypeError):
            self._ahead = email.utils.parsedate_to_datetime(headers.get("date", "")) - datetime.now(
                UTC
            )
        if "x-poll-interval" in headers:
            self.poll_seconds = min(_number(headers["x-poll-interval"]), LONGEST_PAUSE_SECONDS)
        if is_spent := headers.get("x-ratelimit-remaining") == "0":
            now = time.time() + self._ahead.total_seconds()
            self._pause(_number(headers.get("x-ratelimit-reset")) - now)
        if response.request.method != method:  # A redirect has made a change into a mere look.
            raise ForgeError(f"{self._host} has moved the repository; give its new name as `repo`")
        if status < 400:
            self._next_pause = FIRST_PAUSE_SECONDS
            return
        said = _message_of(await self._read(response)).replace(self.token, "…")
        is_limit = is_spent or "retry-after" in headers or "rate limit" in said.lower()
        if status == 429 or (status == 403 and is_limit):
            if "retry-after" in headers:
                self._pause(_number(headers["retry-after"]))
            elif not is_spent:
                self._pause(self._next_pause)
                self._next_pause *= 2
            self._refuse_if_paused()
        if status == 401:
            self.token = ""  # It is read again, so a new one needs no restart.
            raise ForgeError(f"{self._host} refuses the token, which may be revoked or expired")
        if status >= 500 or status == 408:
            raise ForgeError(f"{self._host} has a fault, and answered {status}")
        raise ForgeRefusedError(f"{self._host} answered {status}: {said}".rstrip(": "), status)

    def _pause(self, seconds: float) -> None:
        self._paused_until = trio.current_time() + min(max(1.0, seconds), LONGEST_PAUSE_SECONDS)

    def _refuse_if_paused(self) -> None:
        if (left := self._paused_until - trio.current_time()) > 0:
            until = datetime.now().astimezone() + timedelta(seconds=left)
            raise ForgeError(f"the rate limit of {self._host} is used up until {until:%H:%M}")

    async def _read(self, response: httpx2.Response) -> bytes:
        data = bytearray()
        async for piece in response.aiter_bytes():
            data += piece
            if len(data) > MAX_ANSWER_BYTES:
                raise ForgeError(f"an answer of {self._host} is too large")
        return bytes(data)

    def _decoded(self, data: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise ForgeError(
                f"cannot read an answer of {self._host}, so check the forge's type and url: {error}"
            ) from None


def _message_of(data: bytes) -> str:
    with contextlib.suppress(msgspec.MsgspecError, ValueError):
        problem = msgspec.json.decode(data, type=_Problem)
        errors = problem.errors if isinstance(problem.errors, list) else []
        details = (str(each.get("message", "")) for each in errors if isinstance(each, dict))
        return one_line("; ".join(filter(None, (problem.message, *details))), 300)
    return ""


def _number(text: str | None) -> float:
    return float(text) if text and text.isdecimal() and len(text) < 15 else 0.0
