"""Who may come in over TCP: the token, one-time links, and the sign-in that a link becomes."""

import contextlib
import hmac
import secrets
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import trio
from trio import to_thread

from longwatch.store import disk
from longwatch.store.records import new_id, utc_now
from longwatch.store.repairs import RepairReporter
from longwatch.store.sign_ins import SIGN_INS, Browser, SignIns

from ..config.secrets import read_secret
from ..wording.text import one_line

LINK_SECONDS = 300
COOKIE_SECONDS = 30 * 86400
MAX_LINKS = MAX_BROWSERS = 100
MAX_AGENT_CHARS = 300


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
    """Owns the links, and `sign-ins.json`. Making it blocks."""

    def __init__(self, state_dir: Path, report: RepairReporter) -> None:
        self._token, self._path = load_token(state_dir).encode(), state_dir / SIGN_INS.pattern
        self._links: dict[str, float] = {}
        # Cookies ignore ports, so two daemons on one host need two names.
        self.cookie_name = f"longwatch-{self._sign('name')[:8]}"
        self._seal, self._lock = self._sign("seal")[:16], trio.Lock()
        stored = SIGN_INS.recover(self._path, report)
        self._browsers = stored.browsers if stored and stored.seal == self._seal else ()

    @property
    def browsers(self) -> list[Browser]:
        """The latest comes first."""
        oldest = utc_now() - timedelta(seconds=COOKIE_SECONDS)
        return [each for each in self._browsers if each.at > oldest]

    def new_code(self) -> str:
        if len(self._links) >= MAX_LINKS:
            del self._links[next(iter(self._links))]
        self._links[code := secrets.token_urlsafe(24)] = trio.current_time() + LINK_SECONDS
        return code

    async def redeem(self, code: str, agent: str) -> SignIn | None:
        """Its parts are signed with the token, so only its id is stored."""
        if self._links.pop(code, 0.0) < trio.current_time():
            return None
        new = Browser(id=new_id(), at=utc_now(), agent=one_line(agent, MAX_AGENT_CHARS))
        async with self._lock:
            with contextlib.suppress(OSError):  # A full disk is when a person most needs to get in.
                await self._keep([new, *self.browsers][:MAX_BROWSERS])
        return SignIn(*(f"{new.id}.{self._sign(f'{part} {new.id}')}" for part in SignIn._fields))

    async def end(self, browser_id: str) -> None:
        async with self._lock:
            await self._keep([each for each in self.browsers if each.id != browser_id])

    def owner_of(self, part: Literal["cookie", "key", "file_key"], value: str) -> str:
        """The id of the browser that was given this, if it is still signed in."""
        named, _, signature = value.partition(".")
        is_ours = hmac.compare_digest(signature.encode(), self._sign(f"{part} {named}").encode())
        return named if is_ours and any(each.id == named for each in self.browsers) else ""

    def accepts_header(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token)

    async def _keep(self, browsers: list[Browser]) -> None:
        """If the disk fails, the change holds until the daemon restarts."""
        record = SignIns(seal=self._seal, browsers=tuple(browsers))
        self._browsers = record.browsers
        await to_thread.run_sync(SIGN_INS.write, self._path, record)

    def _sign(self, text: str) -> str:
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()
