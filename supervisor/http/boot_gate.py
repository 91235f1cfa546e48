"""What the API answers while a boot is still recovering sessions."""

import re

import trio
from starlette.types import ASGIApp, Receive, Scope, Send

# Such a request recovers its own session first, and needs to know of no other.
_ABOUT_ONE_SESSION = re.compile(
    r"GET /v1/sessions/[^/:]+(/events|/turns|/messages/.+)?|POST /v1/sessions/[^/:]+/messages"
)


class BootGate:
    """Holds every other request until the boot is over, since its answer could be untrue."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.opened = trio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self.opened.is_set():
            request = f"{scope.get('method')} {scope.get('path')}"
            if not _ABOUT_ONE_SESSION.fullmatch(request):
                await self.opened.wait()
        await self._app(scope, receive, send)
