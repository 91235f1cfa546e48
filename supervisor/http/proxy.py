"""Passes a request to the host that it names, and the response back as it comes.

`/v1/hosts/HOST/…` is that host's `/v1/…`, and `/v1/sessions/HOST:SESSION…` is short for its
`/v1/sessions/SESSION…`. So every route works on every host, and none is written twice.
"""

import re
from typing import TYPE_CHECKING, Any

import msgspec
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from longwatch.parsers.wire import DECODE_ERRORS

from ..config.host_names import ANY_HOST, qualified, split
from ..errors import ConflictError, HostDownError, LongwatchError, MissingError
from ..fleet.switch import FleetSwitch
from ..service.hosts.host_schemas import LetterView
from ..service.hosts.session_names import places_in, qualify
from ..service.service import Service
from ..wording.text import plural
from .operations import SANDBOXED, asker_of, problem_response
from .routes import operations
from .sse import cancel_on_disconnect

if TYPE_CHECKING:
    from ..fleet.fleet import Fleet
    from ..fleet.tunnel import Exchange

MAX_RENAMED_BYTES = 256 * 1024 * 1024
_ON_HOST = re.compile(r"/v1/hosts/([^/]+)(/.*)", re.DOTALL)
_SESSION_ON_HOST = re.compile(r"/v1/sessions/([^/:]+):(.+)", re.DOTALL)
_SESSION = re.compile(r"/v1/sessions/([^/]+)")
_SENT = {b"content-type", b"content-length", b"last-event-id", b"range"}
# Another host chooses nothing else, since its answer is served from this one's origin.
_RETURNED = {b"content-type", b"content-length", b"content-disposition", b"content-range"}
_RETURNED |= {b"longwatch-cut-files", b"longwatch-notes"}
_RETURNED |= {b"cache-control", b"retry-after", b"x-accel-buffering"}
_SANDBOXED = [(name.lower().encode(), value.encode()) for name, value in SANDBOXED.items()]


class Forwarding:
    def __init__(self, local: ASGIApp, service: Service, switch: FleetSwitch) -> None:
        self._local, self._service, self._switch = local, service, switch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, path = _target(scope.get("path", ""))
        fleet = self._switch.current
        if fleet and host == ANY_HOST:
            host = _taker(fleet, path)
        if not host or (fleet and host == fleet.name):
            return await self._local({**scope, "path": path} if host else scope, receive, send)
        try:
            await self._forward(host, path, Request(scope, receive), send)
        except LongwatchError as error:
            await problem_response(error.status, error.code, str(error))(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _forward(self, host: str, path: str, request: Request, send: Send) -> None:
        fleet = self._switch.require_control()
        from ..fleet.tunnel import Head
        from . import kept_messages

        # The other host could not tell who is asking, so its own guards would not hold.
        await self._service.guard.admit(asker_of(request), "reach_another_host")
        if response := await kept_messages.answer(fleet, host, path, request):
            return await response(request.scope, request.receive, send)
        if host == ANY_HOST:
            raise _not_placed(fleet, path)
        headers = tuple(pair for pair in request.headers.raw if pair[0] in _SENT)
        head = Head(request.method, path, request.scope["query_string"], headers)
        try:
            async with fleet.peers.exchange(host, head, request.stream()) as exchange:
                await _relay(host, path, exchange, request, send)
        except HostDownError as error:
            if kept := sum(letter.is_under_way for letter in _letters(fleet, host, path)):
                advice = f"`longwatch outbox` has {plural(kept, 'message')} for this session"
                raise HostDownError(f"{error}; {advice}") from None
            raise


def _letters(fleet: "Fleet", host: str, path: str) -> list[LetterView]:
    found = _SESSION.match(path)
    return fleet.outbox.of_session(qualified(host, found[1])) if found else []


def _taker(fleet: "Fleet", path: str) -> str:
    """`any:SESSION` goes on naming a task after a host has taken it."""
    letters = _letters(fleet, ANY_HOST, path)
    return split(letters[-1].session)[0] if letters else ANY_HOST


def _not_placed(fleet: "Fleet", path: str) -> LongwatchError:
    if not (letters := _letters(fleet, ANY_HOST, path)):
        return MissingError("no host has a task of that name; `longwatch outbox --all` lists them")
    last = letters[-1]
    return ConflictError(f"no host has {last.session}: {last.detail or f'it was {last.status}'}")


def _target(path: str) -> tuple[str, str]:
    if found := _ON_HOST.fullmatch(path):
        return found[1], f"/v1{found[2]}"
    if found := _SESSION_ON_HOST.fullmatch(path):
        return found[1], f"/v1/sessions/{found[2]}"
    return "", path


async def _relay(host: str, path: str, exchange: "Exchange", request: Request, send: Send) -> None:
    headers = {name: value for name, value in exchange.response.headers if name in _RETURNED}
    start = {"type": "http.response.start", "status": exchange.response.status}
    # The request says what the answer is, since the other host chooses all else.
    operation = operations.find(request.method, path)
    if exchange.response.status < 400 and operation and places_in(kind := operation.returns):
        body = _renamed(host, await exchange.read(MAX_RENAMED_BYTES), kind)
        headers[b"content-length"] = b"%d" % len(body)
        await send({**start, "headers": [*headers.items(), *_SANDBOXED]})
        return await send({"type": "http.response.body", "body": body})
    await send({**start, "headers": [*headers.items(), *_SANDBOXED]})

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_on_disconnect, request.receive, nursery.cancel_scope)
        try:
            async for data in exchange:
                await send({"type": "http.response.body", "body": data, "more_body": True})
            await send({"type": "http.response.body"})
        except LongwatchError:  # The client must not take what it has for the whole.
            await trio.aclose_forcefully(request.state.stream)
        nursery.cancel_scope.cancel()


def _renamed(host: str, data: bytes, kind: Any) -> bytes:
    try:
        answer = msgspec.json.decode(data, type=dict[str, Any])
    except DECODE_ERRORS:
        raise HostDownError(f"the answer of host {host} is not understood") from None
    return msgspec.json.encode(qualify(host, answer, kind))
