"""A JSON POST, with the headers and the signature of Standard Webhooks."""

import base64
import hmac
import re
import time
from importlib.metadata import version
from urllib.parse import urlsplit

import httpx2
import msgspec
from trio import to_thread

from ...config.secrets import read_secret
from ...errors import ConfigError
from .notices import Notice
from .refusals import refusal
from .targets import NotTakenError, Target

PREFIX = "whsec_"
_LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|::1")


def read_keys(source: str) -> list[bytes]:
    """There are several while a secret is being replaced. One may be wrapped over lines."""
    written = filter(None, "".join(read_secret(source).split()).split(PREFIX))
    try:
        bare = (secret.rstrip("=") for secret in written)
        keys = [base64.b64decode(key + "=" * (-len(key) % 4), validate=True) for key in bare]
    except ValueError:
        keys = []
    if not keys or not all(keys):
        raise ConfigError(
            f"the secret {source} must be {PREFIX} and then base64; "
            f"make one with: echo {PREFIX}$(openssl rand -base64 32)"
        )
    return keys


class Webhook(Target):
    def __init__(self, url: str, secret_file: str | None) -> None:
        self._url, self._secret_file = url, secret_file
        self._agent = f"longwatch/{version('longwatch')}"
        self._client: httpx2.AsyncClient | None = None

    async def prepare(self) -> None:
        await self._ready_client()

    async def _ready_client(self) -> httpx2.AsyncClient:
        self._client = self._client or await to_thread.run_sync(self._new_client)
        return self._client

    async def send(self, notice: Notice) -> None:
        body, now = msgspec.json.encode(notice), str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "user-agent": self._agent,
            "webhook-id": notice.key,
            "webhook-timestamp": now,
        }
        if self._secret_file:
            signed = f"{notice.key}.{now}.".encode() + body
            keys = await to_thread.run_sync(read_keys, self._secret_file)
            digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in keys)
            headers["webhook-signature"] = " ".join(f"v1,{digest.decode()}" for digest in digests)
        client = await self._ready_client()
        try:
            # The answer's body is never read, so its size does not matter.
            async with client.stream("POST", self._url, content=body, headers=headers) as answer:
                status, wait = answer.status_code, answer.headers.get("retry-after", "")
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise NotTakenError(_describe(error)) from None
        if not 200 <= status < 300:
            raise refusal(status, wait)

    def _new_client(self) -> httpx2.AsyncClient:
        """It keeps no connection, and so has nothing to close. The caller sets the time limit."""
        limits = httpx2.Limits(max_keepalive_connections=0)
        try:
            if _LOOPBACK.fullmatch(urlsplit(self._url).hostname or ""):  # No proxy could reach it.
                transport = httpx2.AsyncHTTPTransport(limits=limits)
                return httpx2.AsyncClient(timeout=None, transport=transport)
            return httpx2.AsyncClient(timeout=None, limits=limits)
        except (ValueError, ImportError, httpx2.InvalidURL):  # Its text may hold a password.
            raise NotTakenError("the proxy that the environment names cannot be used") from None


def _describe(error: Exception) -> str:
    """The error's own text may quote the URL."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted"
    if isinstance(error, httpx2.ConnectError):
        return "it cannot be reached"
    return f"the request failed with {type(error).__name__}"
