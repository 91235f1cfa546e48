"""Who may come in over TCP: the token, one-time links, and the cookie that a link becomes."""

import hmac
import secrets
import time
from pathlib import Path

import trio

from longwatch.store import disk

from ..secrets import read_secret

LINK_SECONDS = 300
COOKIE_SECONDS = 30 * 86400
MAX_LINKS = 100


def load_token(state_dir: Path) -> str:
    """It blocks. Deleting the file and restarting signs everyone out."""
    if not (path := state_dir / "token").exists():
        disk.replace_file(path, secrets.token_urlsafe(32).encode() + b"\n")
    return read_secret(str(path))


class Access:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._links: dict[str, float] = {}
        # Cookies ignore ports, so two daemons on one host need two names.
        self.cookie_name = f"longwatch-{self._sign('name')[:8]}"

    def new_code(self) -> str:
        if len(self._links) >= MAX_LINKS:
            del self._links[next(iter(self._links))]
        self._links[code := secrets.token_urlsafe(24)] = trio.current_time() + LINK_SECONDS
        return code

    def redeem(self, code: str) -> str | None:
        """The cookie. It is signed and not stored, so it outlasts a restart."""
        if self._links.pop(code, 0.0) < trio.current_time():
            return None
        expires = str(int(time.time()) + COOKIE_SECONDS)
        return f"{expires}.{self._sign(expires)}"

    def accepts_cookie(self, cookie: str) -> bool:
        expires, _, signature = cookie.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._sign(expires).encode())
        return is_ours and expires.isdecimal() and int(expires) > time.time()

    def accepts_header(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token)

    def _sign(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()
