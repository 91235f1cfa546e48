"""Who may come in over TCP: the token, one-time links, and the sign-in that a link becomes."""

import hmac
import secrets
import time
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from longwatch.store import disk

from ..config.secrets import read_secret

LINK_SECONDS = 300
COOKIE_SECONDS = 30 * 86400
MAX_LINKS = 100


def load_token(state_dir: Path) -> str:
    """It blocks. Deleting the file and restarting signs everyone out."""
    if not (path := state_dir / "token").exists():
        disk.replace_file(path, secrets.token_urlsafe(32).encode() + b"\n")
    return read_secret(str(path))


class SignIn(NamedTuple):
    """A request needs the cookie and a key.

    A browser sends a cookie to every port of its host, an agent's dev server included. The keys
    are kept in the page's storage, which only its own port can read.
    """

    cookie: str
    key: str
    file_key: str  # It opens only downloads, since a person may copy a link that has it.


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

    def redeem(self, code: str) -> SignIn | None:
        """Its parts are signed and not stored, so they outlast a restart."""
        if self._links.pop(code, 0.0) < trio.current_time():
            return None
        expires = str(int(time.time()) + COOKIE_SECONDS)
        return SignIn(*(f"{expires}.{self._sign(f'{part} {expires}')}" for part in SignIn._fields))

    def accepts(self, part: Literal["cookie", "key", "file_key"], value: str) -> bool:
        expires, _, signature = value.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._sign(f"{part} {expires}").encode())
        return is_ours and expires.isdecimal() and int(expires) > time.time()

    def accepts_header(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token)

    def _sign(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()
