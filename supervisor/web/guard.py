"""Stands before the API on TCP, and serves the console's own files."""

import functools
import re
from pathlib import Path

import trio
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..http.operations import json_response, problem_response
from .access import COOKIE_SECONDS, Access

LOOPBACK = {"localhost", "127.0.0.1", "[::1]"}
KEY_HEADER, KEY_PARAMETER = "longwatch-key", "console_key"
_FILE = re.compile(r"/v1/sessions/[^/]+/(diff|uploads/[^/]+)")
_SIGN_INS = re.compile(r"GET /sign-ins|DELETE /sign-ins/(?P<ended>\w+)")
TYPES = {
    "css": "text/css",
    "js": "text/javascript",
    "png": "image/png",
    "svg": "image/svg+xml",
    "webmanifest": "application/manifest+json",
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; manifest-src 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-DNS-Prefetch-Control": "off",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, api: ASGIApp, access: Access, hosts: set[str]) -> None:
        self._api, self._access = api, access
        self._hosts = LOOPBACK | {host.lower() for host in hosts}
        self._readings: dict[trio.CancelScope, str] = {}  # Each has its browser's id.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] != "http":
            return
        request = Request(scope)
        browser = self._browser_of(request)
        try:
            answer = await self._intercept(request, browser)
        except OSError as error:
            cause = f"that holds only until a restart, since it cannot be stored: {error.strerror}"
            answer = problem_response(507, "disk", cause)
        with trio.CancelScope() as reading:
            if browser and not answer and request.method == "GET":
                self._readings[reading] = browser
            try:
                await (answer or self._api)(_without_key(scope), receive, send_with_headers)
            finally:
                self._readings.pop(reading, None)

    async def _intercept(self, request: Request, browser: str) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # Any port, for an SSH tunnel. The name is what stops another site from rebinding to us.
        if re.sub(r":\d+\Z", "", host) not in self._hosts:
            return problem_response(403, "forbidden", "this host name is not in http.hosts")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return problem_response(403, "forbidden", "requests from other sites are refused")
        if request.method == "GET" and path == "/login":
            return await self._sign_in(request)
        if request.method == "GET" and path in _assets():
            return Response(
                _assets()[path], media_type=TYPES.get(path.rpartition(".")[2], "text/html")
            )
        if browser and (route := _SIGN_INS.fullmatch(f"{request.method} {path}")):
            return await self._sign_ins(browser, route["ended"])
        if browser or self._access.accepts_header(headers.get("authorization", "")):
            return None
        refusal = problem_response(401, "unauthorized", "send the token, or run `longwatch web`")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _browser_of(self, request: Request) -> str:
        """Its id, if it has both halves of one sign-in."""
        headers, owner_of, is_a_look = (
            request.headers,
            self._access.owner_of,
            request.method == "GET",
        )
        # Another port of localhost is the same site to a cookie, but not the same origin.
        is_own = "origin" in headers or is_a_look
        if not is_own or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return ""
        owners = [owner_of("key", headers.get(KEY_HEADER, ""))]
        if is_a_look:  # A stream, an image and a link can have no header.
            key = request.query_params.get(KEY_PARAMETER, "")
            owners.append(owner_of("key", key))
            owners += [owner_of("file_key", key)] if _FILE.fullmatch(request.scope["path"]) else []
        browser = owner_of("cookie", request.cookies.get(self._access.cookie_name, ""))
        return browser if browser in owners else ""

    async def _sign_ins(self, own: str, ended: str | None) -> Response:
        """A browser that is signed out loses its open streams too."""
        if ended:
            try:
                await self._access.end(ended)
            finally:
                for reading in [each for each, owner in self._readings.items() if owner == ended]:
                    reading.cancel()
        return json_response({"own": own, "browsers": self._access.browsers})

    async def _sign_in(self, request: Request) -> Response:
        """The keys come in the page, since an address would stay in the browser's history."""
        code, agent = request.query_params.get("code", ""), request.headers.get("user-agent", "")
        if not (sign_in := await self._access.redeem(code, agent)):
            return RedirectResponse("/", 303)  # The page there says what to do.
        keys = f'<meta name="keys" content="{sign_in.key} {sign_in.file_key}">'
        response = HTMLResponse(_assets()["/"].replace(b"</head>", f"{keys}</head>".encode()))
        response.set_cookie(
            self._access.cookie_name,
            sign_in.cookie,
            COOKIE_SECONDS,
            secure=request.headers.get("x-forwarded-proto") == "https",
            httponly=True,
            samesite="strict",
        )
        return response


def _without_key(scope: Scope) -> Scope:
    """The API knows nothing of it, and passes some requests on to other hosts."""
    pairs, named = scope["query_string"].split(b"&"), f"{KEY_PARAMETER}=".encode()
    return {**scope, "query_string": b"&".join(p for p in pairs if not p.startswith(named))}


@functools.cache
def _assets() -> dict[str, bytes]:
    """Read once, so that an upgrade cannot mix two versions before the restart."""
    from ..render.markup import highlighting_css  # most daemons never need its libraries

    static = Path(__file__).with_name("static")
    found = {f"/static/{f.relative_to(static)}": f.read_bytes() for f in static.rglob("*.*")}
    return found | {
        "/": found["/static/index.html"],
        "/service-worker.js": found["/static/service-worker.js"],  # Its path is its scope.
        "/static/code.css": highlighting_css().encode(),
    }
